"""Run the tutorials, and store their outputs with static pictures and no widget state.

python scripts/refresh_tutorials.py
"""

import re
from pathlib import Path

import nbformat
from nbclient import NotebookClient

TUTORIALS = Path(__file__).resolve().parent.parent / "tutorials"
WIDGET = "application/vnd.jupyter.widget-view+json"
#: Its timings change with every run.
PROGRESS_BAR = re.compile(r"^\r?(fit|compiling): .*\n?", re.MULTILINE)


def refreshed(path: Path) -> nbformat.NotebookNode:
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(
        notebook, timeout=300, record_timing=False, store_widget_state=False, coalesce_streams=True
    ).execute()
    notebook.metadata.language_info = {"name": "python"}
    for cell in notebook.cells:
        if cell.cell_type == "code":
            cell.outputs = list(filter(_is_lasting, map(_tidied, cell.outputs)))
    return notebook


def _tidied(output: nbformat.NotebookNode) -> nbformat.NotebookNode:
    if "text" in output:
        output.text = PROGRESS_BAR.sub("", output.text)
    elif "text/html" in output.get("data", {}):  # it holds the same picture
        output.data.pop("image/svg+xml", None)
    return output


def _is_lasting(output: nbformat.NotebookNode) -> bool:
    if "text" in output:
        return bool(output.text.strip())
    return WIDGET not in output.get("data", {})


if __name__ == "__main__":
    for tutorial in sorted(TUTORIALS.glob("*.ipynb")):
        nbformat.write(refreshed(tutorial), tutorial)
        print(f"Refreshed {tutorial.name}")
