"""The examples in the README and the manual run, and the assertions in them hold."""

import re
from pathlib import Path

import numpy as np
import pytest

import mirrorgrad as mg

ROOT = Path(__file__).parents[1]
# This page's snippets use the reader's own function and trainer.
FRAGMENTS = {"views.md"}
PAGES = {
    path.name: re.findall(r"```python\n(.*?)```", path.read_text("utf-8"), re.DOTALL)
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


@pytest.mark.parametrize("page", [page for page in PAGES if PAGES[page] and page not in FRAGMENTS])
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(PAGES[page]), page, "exec"), {"__name__": "manual", "mg": mg, "np": np})


def test_the_readme_lists_every_page():
    linked = re.findall(r"\]\(docs/([\w-]+\.md)\)", (ROOT / "README.md").read_text("utf-8"))
    assert sorted(linked) == sorted(set(PAGES) - {"README.md"})
