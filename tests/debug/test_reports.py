import json
import re
from pathlib import Path

import numpy as np
import pytest

import mirrorgrad as mg
from mirrorgrad import nn


def length(x):
    squares = x * x
    return np.sqrt(np.sum(squares))  # <script>


def test_a_report_as_text_html_and_json():
    report = mg.diagnose(length, np.zeros(2))
    line = length.__code__.co_firstlineno + 2
    assert repr(report).startswith("1 error")
    assert f"line {line}" in repr(report) and "Fix: " in repr(report)
    assert "&lt;script&gt;" in report._repr_html_() and "<script>" not in report._repr_html_()
    data = json.loads(report.to_json())
    assert data["ok"] is False
    assert (data["findings"][0]["op"], data["findings"][0]["line"]) == ("sqrt", line)


def test_a_finding_carries_its_program_and_path():
    (finding,) = mg.diagnose(length, np.zeros(2)).findings
    nodes = finding.program[finding.entry].nodes
    assert mg.run(finding.program, *finding.arguments, entry=finding.entry) == 0
    assert [nodes[hop.node].op.name for hop in finding.path] == ["sqrt", "sum", "multiply", "param"]
    assert {hop.side for hop in finding.path} == {"adjoint"}


def test_the_example_in_the_manual_prints_what_the_manual_shows():
    page = (Path(__file__).parents[2] / "docs" / "debugging.md").read_text(encoding="utf-8")
    code, shown = re.findall(r"```\w+\n(.*?)```", page, re.DOTALL)
    setup, _, last = code.strip().rpartition("\n")
    names = {}
    exec(compile(setup, "example.py", "exec"), names)
    # The page has the source line too, which code that is run from a string lacks.
    assert repr(eval(last, names)) == re.sub(r"\n    return .*", "", shown).strip()


def test_two_causes_give_two_findings():
    report = mg.diagnose(lambda x, y: np.log(x) + np.arccos(y), -1.0, 2.0)
    assert [finding.op for finding in report.findings] == ["log", "arccos"]


def test_argnums_chooses_the_gradients():
    def f(x, y):
        return x + np.sqrt(y)

    assert mg.diagnose(f, 1.0, 0.0, argnums=0).ok
    assert not mg.diagnose(f, 1, 0).ok


def test_a_layer_that_is_never_called():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.used, self.spare = nn.Linear(3, 2), nn.Linear(2, 2)

        def forward(self, x):
            return self.used(x)

    (finding,) = mg.diagnose(Net(), np.ones((4, 3), np.float32)).findings
    assert (finding.kind, finding.name) == ("disconnected", "spare.weight")


@pytest.mark.parametrize("check", [mg.diagnose, mg.gradcheck])
def test_bad_input(check):
    with pytest.raises(KeyError, match="mine"):
        check(lambda x: {}["mine"], 1.0)
    with pytest.raises(mg.MirrorgradError, match="without calling it"):
        check(3.0)
    with pytest.raises(mg.MirrorgradError, match="argnums=2"):
        check(length, 1.0, argnums=2)
    with pytest.raises(mg.MirrorgradError, match="astype"):
        check(length, np.arange(3))
    with pytest.raises(mg.MirrorgradError, match="no float"):
        check(np.argmax, np.ones(3))


def test_an_exercise_may_report_a_wrong_answer():
    assert not mg.Report([mg.Finding("wrong_answer", "error", "not yet")]).ok
    with pytest.raises(mg.MirrorgradError, match="no 'error' of the kind 'typo'"):
        mg.Finding("typo", "error", "")
