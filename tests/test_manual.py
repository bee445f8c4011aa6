"""Every example in the README and the manual runs, and the assertions in them hold."""

import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import mirrorgrad as mg
from peers import require, require_program

ROOT = Path(__file__).parents[1]
PAGES = {
    path.name: path.read_text("utf-8")
    for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
}


def blocks(page, languages="python|sh|c"):
    return re.findall(rf"^```({languages})\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_the_examples_run(page, tmp_path, monkeypatch):
    """A block of C is saved under the name in its first comment, for a later command to build."""
    if "import torch" in PAGES[page]:
        require("torch")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    names = {"__name__": "manual", "mg": mg, "np": np}
    for at, (language, code) in enumerate(blocks(page)):
        if language == "python":
            Path(f"block{at}.py").write_text(code, "utf-8")  # findings quote their source
            exec(compile(code, str(tmp_path / f"block{at}.py"), "exec"), names)
        elif language == "c":
            Path(re.match(r"/\* (\S+) \*/", code)[1]).write_text(code)
        elif page != "README.md":
            require_program("cc")
            subprocess.run(["sh", "-ec", code], check=True, capture_output=True)


def test_ci_runs_the_commands_in_the_readme():
    """They make virtual environments, and one of them is this test run."""
    commands = {
        line.partition("#")[0].strip()
        for _, code in blocks("README.md", "sh")
        for line in code.splitlines()
    }
    script = (ROOT / ".ci" / "run").read_text("utf-8")
    assert commands and [command for command in commands if command not in script] == []


def test_the_readme_lists_every_page():
    linked = re.findall(r"\| \[.*?\]\(docs/([\w-]+\.md)\) \|", PAGES["README.md"])
    assert sorted(linked) == sorted(set(PAGES) - {"README.md"})


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    folder = ROOT if page == "README.md" else ROOT / "docs"
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", PAGES[page], flags=re.DOTALL)
    for target, heading in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        path = folder / (target or page)
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text("utf-8"), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
            assert heading in anchors, f"{target}#{heading}"
