"""SetupTrainer and append_loss."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mirrorgrad as mg
from mirrorgrad import nn, optim, passes
from passes.blame import refused

SQUARE = mg.TensorType((2, 2), "float64")
X, Y, ZEROS = np.array([[1.0, 2], [3, 4]]), np.full((2, 2), 0.5), np.zeros((2, 2))
LOSS = nn.MSELoss(reduction="sum")


def model(f, count, **attrs):
    f.__name__ = "backbone"
    return mg.trace(f, *[SQUARE] * count).with_attrs(**attrs)


def stateless(**attrs):
    return model(lambda x, y: x + y, 2, **attrs)


def set_up(program, loss=LOSS, optimizer=None, loss_args=(SQUARE, SQUARE)):
    return passes.verify(passes.SetupTrainer(loss, optimizer or optim.SGD(0.1), loss_args)(program))


def argument_names(function):
    return [argument.name for argument in function.arguments]


def test_without_state(executor):
    program = set_up(stateless(param_num=1, state_num=0))
    assert set(program) == {"backbone", "backbone_loss", "backbone_loss_adjoint", "optimizer"}
    assert program.attrs["input_num"] == 1
    assert argument_names(program["backbone_loss"]) == ["x", "y", "targets"]
    assert argument_names(program["optimizer"]) == ["params", "gradients", "optim_states"]
    assert "y_adjoint" in program["backbone_loss_adjoint"].names.values()

    def run(entry, *args):
        return mg.run(program, *args, entry=entry, executor=executor)

    assert_allclose(run("backbone", X, Y), X + Y)
    assert run("backbone_loss", X, Y, ZEROS) == 41
    loss, gradients = run("backbone_loss_adjoint", X, Y, ZEROS)
    assert loss == 41
    assert_allclose(gradients, [[[3, 5], [7, 9]]])
    params, (steps,) = run("optimizer", (Y,), gradients, program.attrs["optim_state"])
    assert_allclose(params, [[[0.2, 0], [-0.2, -0.4]]], atol=1e-15)
    assert (steps, steps.dtype) == (1, np.int64)


def test_with_state(executor):
    backbone = model(lambda x, y, z: (x + y, z + 1), 3, param_num=1, state_num=1)
    program = set_up(backbone, optimizer=optim.MomentumSGD(0.1, 0.1))
    params, z, state = (Y,), ZEROS, program.attrs["optim_state"]
    for step, expected in enumerate([41, 26.24], 1):
        (loss, z), gradients = mg.run(program, X, *params, z, ZEROS, executor=executor)
        params, state = mg.run(
            program, params, gradients, state, entry="optimizer", executor=executor
        )
        assert_allclose(loss, expected)
        assert_allclose(z, np.full((2, 2), step))
    assert_allclose(params, [[[-0.07, -0.45], [-0.83, -1.21]]])
    assert mg.parse(str(program)) == program


@pytest.mark.parametrize(
    ("program", "options", "message"),
    [
        (mg.trace(np.add, X, Y), {}, "needs a function named backbone"),
        (stateless(state_num=0), {}, "no attribute param_num"),
        (stateless(param_num=1), {}, "no attribute state_num"),
        (stateless(param_num=-1, state_num=0), {}, "not a count"),
        (stateless(param_num=3, state_num=0), {}, "do not fit"),
        (stateless(param_num=1, state_num=1), {}, "returns only 1"),
        (model(lambda x, y, z: (x, z[0]), 3, param_num=1, state_num=1), {}, "takes the states"),
        (None, {"loss": lambda p, t: p - t}, "must be a scalar"),
        (None, {"loss": nn.MSELoss(reduction="none")}, "must be a scalar"),
        (None, {"loss": lambda p, t: (p.sum(), p)}, "must be a scalar"),
        (None, {"loss": nn.MSELoss}, "not a loss"),
        (None, {"loss": "mse"}, "not a loss"),
        (None, {"loss_args": [mg.TensorType((2,))] * 2}, "the model predicts"),
        (None, {"loss_args": [SQUARE]}, "takes different arguments"),
        (None, {"loss_args": [X, X]}, "not a list of TensorTypes"),
        (None, {"optimizer": optim.SGD}, "not an optimizer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_mistake_has_its_own_message(program, options, message):
    with refused(message):
        set_up(program or stateless(param_num=1, state_num=0), **options)


@pytest.mark.parametrize("as_program", [False, True])
def test_append_loss(as_program):
    def loss(predictions, targets):
        return np.sum((predictions - targets) ** 2)

    backbone = model(lambda x, y: (x + y, 2 * x), 2)
    given = mg.trace(loss, SQUARE, SQUARE) if as_program else loss
    program = passes.verify(passes.append_loss(backbone, given, num_outputs=1))
    value, extra = mg.run(program, X, Y, ZEROS)
    assert (program.entry, value) == ("backbone_loss", 41)
    assert_allclose(extra, 2 * X)


def test_the_optimizer_holds_only_the_ops_of_its_formula():
    optimizer = set_up(stateless(param_num=1, state_num=0))["optimizer"]
    ops = [op for _, op in optimizer.graph.nodes(data="op") if op not in ("param", "const")]
    assert ops == ["add", "multiply", "subtract"]
