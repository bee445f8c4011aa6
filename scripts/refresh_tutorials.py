"""Run the tutorials, and store their outputs with static pictures and no widget state.

python scripts/refresh_tutorials.py
"""

from pathlib import Path

import nbformat
from nbclient import NotebookClient

TUTORIALS = Path(__file__).resolve().parent.parent / "tutorials"
WIDGET = "application/vnd.jupyter.widget-view+json"


def refreshed(path: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(
        notebook, timeout=300, record_timing=False, store_widget_state=False, coalesce_streams=True
    ).execute()
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = [output for output in cell.outputs if _is_lasting(output)]
            for output in cell.outputs:
                if "text/html" in output.get("data", {}):  # it holds the same picture
                    output.data.pop("image/svg+xml", None)
    return notebook


def _is_lasting(output: nbformat.NotebookNode) -> bool:
    """A widget is dead without its kernel, and a progress bar's timings change with every run."""
    data = output.get("data", {})
    is_progress = "step/s" in output.get("text", "") + data.get("text/plain", "")
    return WIDGET not in data and not is_progress


if __name__ == "__main__":
    for tutorial in sorted(TUTORIALS.glob("*.ipynb")):
        nbformat.write(refreshed(tutorial), tutorial)
        print(f"Refreshed {tutorial.name}")
