"""The `mirrorgrad` command."""

import re
import subprocess
import sys

import mirrorgrad as mg
from mirrorgrad import cli, demo


def test_version():
    printed = subprocess.check_output([sys.executable, "-m", "mirrorgrad", "--version"], text=True)
    assert printed.strip() == f"mirrorgrad {mg.__version__}"


def test_with_no_command_it_prints_help(capsys):
    assert cli.main([]) == 0
    assert "demo" in capsys.readouterr().out


def test_the_demo_learns_the_digits_and_opens_its_page(tmp_path, monkeypatch, capsys):
    opened = []
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr(demo.webbrowser, "open", lambda url: opened.append(url) or True)
    assert cli.main(["demo"]) == 0
    assert float(re.search(r"accuracy: ([\d.]+)%", capsys.readouterr().out)[1]) >= 96
    page = tmp_path / "mirrorgrad-demo.html"
    assert opened == [page.as_uri()] and "d_fc1.weight" in page.read_text(encoding="utf-8")


def test_without_scikit_learn_the_demo_names_the_extra(tmp_path, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "sklearn.datasets", None)
    assert cli.main(["demo", "--no-browser", "-o", str(tmp_path / "page.html")]) == 1
    assert 'pip install ".[notebook]"' in capsys.readouterr().err


def test_a_bad_output_path_is_refused_before_training(tmp_path, capsys):
    assert cli.main(["demo", "-o", str(tmp_path / "absent" / "page.html")]) == 1
    printed = capsys.readouterr()
    assert printed.out == "" and "folder that exists" in printed.err
