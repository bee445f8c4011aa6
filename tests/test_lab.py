"""`mirrorgrad lab` hands out the tutorials, and never takes back a student's work."""

import sys
import zipfile
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder
from jupyterlab.labapp import LabApp

from mirrorgrad import cli, lab

ROOT = Path(__file__).parents[1]
NAMES = sorted(path.name for path in (ROOT / "tutorials").glob("*.ipynb"))


def test_it_copies_every_tutorial_and_starts_jupyterlab_there(tmp_path, monkeypatch):
    started = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(LabApp, "launch_instance", started.append)
    assert cli.main(["lab", "--no-browser", "--port", "8890"]) == 0
    folder = tmp_path / "mirrorgrad-tutorials"
    assert sorted(path.name for path in folder.glob("*.ipynb")) == NAMES
    assert started == [[f"--ServerApp.root_dir={folder}", "--no-browser", "--port=8890"]]


@pytest.mark.parametrize("has_record", [True, False])
def test_a_new_release_replaces_only_unedited_copies(has_record, tmp_path, monkeypatch, capsys):
    sources, folder = [tmp_path / f"{name}.ipynb" for name in "abc"], tmp_path / "my course"
    monkeypatch.setattr(lab, "tutorials", lambda: sources)

    def release(text):
        for source in sources:
            source.write_text(text)
        assert cli.main(["lab", str(folder), "--copy-only"]) == 0
        return [(folder / source.name).read_text() for source in sources]

    release("old")
    (folder / "a.ipynb").write_text("mine")
    (folder / "b.ipynb").unlink()
    if not has_record:
        next(folder.glob(".*.json")).write_text("[1, 2")
    assert release("new") == ["mine", "new", "new" if has_record else "old"]
    assert "Kept your edits to a.ipynb" in capsys.readouterr().out
    assert release("newer")[:2] == ["mine", "newer"]


def test_what_goes_wrong_is_said_plainly(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    assert cli.main(["lab", str(tmp_path / "file")]) == 1
    assert "could not be copied" in capsys.readouterr().err
    monkeypatch.setitem(sys.modules, "jupyterlab", None)
    assert cli.main(["lab", str(tmp_path / "folder")]) == 1
    assert "pip install jupyterlab" in capsys.readouterr().err


def test_the_wheel_holds_the_tutorials_and_the_c_templates(tmp_path):
    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    held = set(zipfile.ZipFile(wheel).namelist())
    assert {f"mirrorgrad/tutorials/{name}" for name in NAMES} <= held
    assert "mirrorgrad/interop/c/templates/model.h.in" in held
