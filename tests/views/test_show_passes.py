"""What show_passes marks."""

import functools

import numpy as np
import pytest

import mirrorgrad as mg
from mirrorgrad import nn, optim, passes


def changed(pane):
    return [line.strip() for line, is_changed in pane["lines"] if is_changed]


def test_only_what_a_pass_removed_is_marked():
    program = mg.trace(lambda x: np.sin(x) * np.sin(x) + np.exp(x), 1.0)
    view = mg.show_passes(program, [passes.cse, passes.cse])
    before, after = view.canvas.frame["panes"]
    assert len(before["marked"]) == 1 and "sin(x)" in changed(before)[0] and not after["marked"]
    view.slider.value = 2
    assert view.canvas.frame["summary"] == "Nothing has changed."


def test_references_vanish():
    higher_order = functools.partial(passes.gradient, mode="higher_order")
    program = mg.trace(lambda x: np.sin(x) * x, 2.0)
    view = mg.show_passes(program, [higher_order, passes.partial_eval, passes.dead_code])
    view.slider.value = 3
    before, after = view.canvas.frame["panes"]
    assert "ref_write" in before["svg"] and "ref_" not in after["svg"]
    assert view.canvas.frame["summary"].endswith("→ 0.")


def test_setup_trainer_gives_four_functions():
    def backbone(x, w):
        return x @ w

    program = mg.trace(backbone, np.ones((3, 2)), np.ones((2, 1)))
    setup = passes.SetupTrainer(nn.MSELoss(), optim.SGD(0.1), [mg.TensorType((3, 1))] * 2)
    view = mg.show_passes(program.with_attrs(param_num=1, state_num=0), [setup])
    assert {each["name"]: each["status"] for each in view.canvas.frame["functions"]} == {
        "backbone": "", "backbone_loss": "new", "backbone_loss_adjoint": "new", "optimizer": "new",
    }  # fmt: skip
    view.show_function("optimizer")
    before, after = view.canvas.frame["panes"]
    assert before is None and any("w_new" in line for line in changed(after))


@pytest.mark.parametrize(
    ("given", "remedy"), [(["cse"], "without calling them"), ([len], "returns a new one")]
)
def test_what_is_no_pass_is_refused(given, remedy):
    with pytest.raises(mg.MirrorgradError, match=remedy):
        mg.show_passes(mg.trace(np.sin, 1.0), given)
