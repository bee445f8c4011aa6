"""Python's own `if` and `while` follow the values given, and never mislead."""

import numpy as np
import pytest

import mirrorgrad as mg
from mirrorgrad import passes
from passes.blame import refused


def piecewise(x):
    if x > 0:
        return x * x
    return -x


def halve(x):
    while x > 1:
        x = x / 2
    return x


def unused(x):
    mg.function(piecewise)(x)
    return x


def test_grad_and_jit_trace_again():
    for slope in (mg.grad(piecewise), mg.jit(mg.grad(piecewise)), mg.grad(mg.jit(piecewise))):
        assert [slope(x) for x in (3.0, -3.0, 2.0)] == [6, -1, 4]
    compiled = mg.jit(mg.grad(halve))
    assert [compiled(x) for x in (5.0, 0.5, 1.5, 6.0)] == [1 / 8, 1, 1 / 2, 1 / 8]


@pytest.mark.parametrize(
    "f",
    [
        piecewise,
        unused,
        lambda x: mg.checkpoint(piecewise)(x),
        lambda x: mg.grad(piecewise)(x),
        lambda x: mg.jvp(piecewise, (x,), (1.0,))[1],
        lambda x: mg.vjp(piecewise, x)[1](1.0)[0],
        lambda x: mg.cond(x < 9, lambda: piecewise(x), lambda: x),
        lambda x: mg.scan(lambda c, _: (c + piecewise(x), None), x, length=2)[0],
    ],
)
@pytest.mark.parametrize("mode", ["first_order", "higher_order"])
def test_a_guard_survives_every_pass(f, mode, executor):
    program = passes.gradient(mg.trace(f, 3.0), mode=mode)
    for clean_up in (passes.cse, passes.inline, passes.partial_eval, passes.simplify):
        program = passes.verify(clean_up(program))
    assert mg.run(program, 2.0, executor=executor) == (f(2.0), (mg.grad(f)(2.0),))
    with refused("mg.cond", "if x > 0"):
        mg.run(program, -3.0, executor=executor)


def test_a_guard_comes_before_what_it_protects():
    pick = mg.jit(lambda x, at: x[at] if at < len(x) else -1.0)
    assert [pick(np.arange(3.0), at) for at in (1, 7, 2)] == [1, -1, 2]


def test_a_branch_on_a_reference_sees_the_last_write():
    def f(x):
        cell = mg.ref(x)
        mg.function(lambda: cell.write(-cell.read()))()
        return piecewise(cell.read())

    assert (mg.grad(f)(3.0), mg.grad(f)(-3.0)) == (1, -6)


def test_a_type_alone_cannot_decide_a_branch():
    with refused("mg.cond", "if x > 0"):
        mg.trace(piecewise, mg.TensorType())
