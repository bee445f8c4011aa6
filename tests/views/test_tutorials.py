"""The tutorials run, and what is stored in them can be read with no kernel."""

import re
import runpy
from pathlib import Path

import nbformat
import pytest

ROOT = Path(__file__).resolve().parents[2]
TUTORIALS = sorted((ROOT / "tutorials").glob("*.ipynb"))
each_tutorial = pytest.mark.parametrize("path", TUTORIALS, ids=lambda path: path.stem)


def outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def pictures(notebook):
    return sum(
        "<img" in output.get("data", {}).get("text/html", "") for output in outputs(notebook)
    )


@each_tutorial
def test_it_runs_with_its_own_assertions_and_no_warning(path):
    fresh = runpy.run_path(str(ROOT / "scripts" / "refresh_tutorials.py"))["refreshed"](path)
    assert [output for output in outputs(fresh) if output.get("name") == "stderr"] == []
    assert pictures(fresh) == pictures(nbformat.read(path, as_version=4)) > 0


@each_tutorial
def test_it_is_stored_with_no_widget_state_and_no_local_path(path):
    stored = path.read_text(encoding="utf-8")
    assert "vnd.jupyter.widget" not in stored
    assert not re.search(r"ipykernel_\d|/(tmp|home|Users)/\w+[/.]", stored)


def test_nbconvert_shows_the_still_pictures():
    from nbconvert import HTMLExporter

    page, _ = HTMLExporter(template_name="basic").from_filename(str(TUTORIALS[0]))
    assert page.count("data:image/svg+xml;base64,") == pictures(nbformat.read(TUTORIALS[0], 4))
