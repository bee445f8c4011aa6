"""Published worked examples, kinks, and faults that other gradient libraries have had."""

import numpy as np
import pytest

import mirrorgrad as mg
import mirrorgrad.nn.functional as F
from mirrorgrad import passes
from ops.op_checks import verified


@pytest.fixture
def differentiate(executor):
    """Gives the value, and the gradient of every argument."""

    def run(f, *args):
        args = [np.asarray(arg, float) for arg in args]
        program = passes.gradient(verified(f, *args))
        passes.verify(program)
        return mg.run(program, *args, executor=executor)

    return run


def near(expected, digits=12):
    return pytest.approx(np.asarray(expected, float), abs=0.51 * 10.0**-digits)


def test_the_example_in_baydins_survey(differentiate):
    value, grads = differentiate(lambda a, b: np.log(a) + a * b - np.sin(b), 2, 5)
    assert np.array([value, *grads]) == near([11.652, 5.5, 1.716], 3)


def test_the_neuron_in_cs231n(differentiate):
    def neuron(w, x):
        return 1 / (1 + np.exp(-(w[0] * x[0] + w[1] * x[1] + w[2])))

    value, (dw, dx) = differentiate(neuron, [2, -3, -3], [-1, -2])
    assert np.array([value, *dw, *dx]) == near([0.73, -0.2, -0.39, 0.2, 0.39, -0.59], 2)


@pytest.mark.parametrize("larger", [max, np.maximum])
def test_the_circuit_in_cs231n(differentiate, larger):
    value, grads = differentiate(lambda x, y, z, w: 2 * (x * y + larger(z, w)), 3, -4, 2, -1)
    assert (value, *grads) == (-20, -8, 6, 2, 0)


def test_mazurs_network(differentiate):
    def error(w):
        hidden = 1 / (1 + np.exp(-(w[0] @ [0.05, 0.10] + 0.35)))
        output = 1 / (1 + np.exp(-(w[1] @ hidden + 0.60)))
        return np.sum((output - [0.01, 0.99]) ** 2) / 2

    w = np.reshape([0.15, 0.20, 0.25, 0.30, 0.40, 0.45, 0.50, 0.55], (2, 2, 2))
    value, (dw,) = differentiate(error, w)
    after, _ = differentiate(error, w - 0.5 * dw)
    found = np.array([value, dw[1, 0, 0], dw[0, 0, 0], after])
    assert found == near([0.298371109, 0.082167041, 0.000438568, 0.291027774], 9)


def doubled_twice(a):
    b = a + a
    return b + b


def depthwise(w):
    return F.conv2d(np.ones((1, 2, 6, 6)), w, stride=2, padding=1, groups=2).sum()


def dilated(w):
    return F.conv2d(np.arange(25.0).reshape(1, 1, 5, 5), w, dilation=3).sum()


SQUARE = np.array([[1.0, 2.0], [3.0, 4.0]])

#: A function, its arguments, and the gradient of each.
GRADIENTS = {
    "whole powers of 0": (lambda x: x**0 + x**1 + x**2, [0], [1]),
    "float powers of 0": (lambda x: x**0.0 + x**1.0 + x**2.0, [0], [1]),
    "an array of powers of 0": (lambda x: np.sum(x ** np.arange(3)), [0], [1]),
    "cumprod through 0": (lambda x: np.cumprod(x).sum(), [[0, 2, 3]], [[9, 0, 0]]),
    "prod through 0": (np.prod, [[2, 0, 3]], [[0, 6, 0]]),
    "a repeated index": (lambda x: x[[0, 0, 2]].sum(), [[5, 6, 7]], [[2, 0, 1]]),
    "depthwise convolution": (
        depthwise, [np.ones((2, 1, 3, 3))], [[[[[4, 6, 6], [6, 9, 9], [6, 9, 9]]]] * 2],
    ),
    "tanh under a factor": (lambda x: 3 * np.tanh(x), [1], [3 / np.cosh(1) ** 2]),
    "a transposed product": (
        lambda x: np.sum(x @ (SQUARE + 4).T * SQUARE), [SQUARE], [[[19, 22], [43, 50]]],
    ),
    "a logit of 0": (
        lambda z: F.binary_cross_entropy_with_logits(z, np.zeros(1)), [[0]], [[0.5]],
    ),
    "a shared sum": (doubled_twice, [1], [4]),
    # Kinks
    "relu at 0": (lambda x: F.relu(x).sum(), [[-1, 0, 1]], [[0, 0, 1]]),
    "abs at 0": (lambda x: abs(x).sum(), [[-1, 0, 1]], [[-1, 0, 1]]),
    "clip at its bounds": (lambda x: x.clip(0, 1).sum(), [[-1, 0, 1, 2]], [[0, 1, 1, 0]]),
    "clip at its one bound": (lambda x: x.clip(0).sum(), [[-1, 0, 1]], [[0, 1, 1]]),
    "max of equals": (np.max, [np.ones(4)], [[0.25] * 4]),
    "min of equals": (np.min, [[1, 5, 1]], [[0.5, 0, 0.5]]),
    "maximum with itself": (lambda x: np.maximum(x, x), [3], [1]),
    "maximum of equals": (np.maximum, [3, 3], [0.5, 0.5]),
    "minimum of equals": (np.minimum, [3, 3], [0.5, 0.5]),
    "max pooling of equals": (
        lambda x: F.max_pool2d(x[None, None], 2).sum(), [np.ones((2, 2))], [[[1, 0], [0, 0]]],
    ),
    "norm at 0": (np.linalg.norm, [[0, 0]], [[0, 0]]),
    "arctan2 at the origin": (np.arctan2, [0, 0], [0, 0]),
    "leaky_relu at 0": (lambda x: F.leaky_relu(x, 0.1), [0], [0.1]),
    "sort of equals": (lambda x: np.sort(x) @ [1, 2, 3], [[5, 5, 4]], [[2, 3, 1]]),
    "std of equals": (np.std, [[2, 2]], [[0, 0]]),
    # Gradients that TVM gets wrong
    "where with a broadcast branch": (
        lambda row, s: np.where(SQUARE > 1, row, s).sum(), [[7, 8], 9], [[1, 2], 1],
    ),
    "the fill of full_like": (
        lambda x, fill: np.full_like(x, fill).sum(), [np.ones((2, 3)), 5], [np.zeros((2, 3)), 6],
    ),
    "triu": (lambda x: np.triu(x, 1).sum(), [np.ones((2, 3))], [[[0, 1, 1], [0, 0, 1]]]),
    "dilated convolution": (dilated, [np.ones((1, 1, 2, 2))], [[[[[12, 24], [72, 84]]]]]),
}  # fmt: skip


@pytest.mark.parametrize(("f", "args", "expected"), GRADIENTS.values(), ids=GRADIENTS)
def test_gradient(differentiate, f, args, expected):
    for found, wanted in zip(differentiate(f, *args)[1], expected, strict=True):
        assert np.shape(found) == np.shape(wanted)
        assert found == near(wanted)


def test_cross_entropy_of_huge_logits(differentiate):
    value, (dz,) = differentiate(lambda z: F.cross_entropy(z, np.array([0])), [[-431, 279, 427]])
    assert np.array([value, *dz[0]]) == near([858, -1, 0, 1])


def test_mean_and_concatenate_over_a_symbolic_size(executor):
    def f(x, y):
        return np.mean(np.concatenate([x, 3 * y]))

    program = passes.gradient(mg.trace(f, mg.TensorType(("n",)), mg.TensorType(("m",))))
    for n, m in [(1, 3), (6, 2)]:
        _, (dx, dy) = mg.run(program, np.ones(n), np.ones(m), executor=executor)
        assert (dx, dy) == (near([1 / (n + m)] * n), near([3 / (n + m)] * m))


def test_parameters_of_equal_value_stay_apart_through_every_pass(executor):
    program = passes.gradient(mg.trace(lambda a, b: a + b, 3.0, 3.0))
    for step in (passes.inline, passes.partial_eval, passes.simplify, passes.cse, passes.dead_code):
        program = step(program)
        assert mg.run(program, 3.0, 3.0, executor=executor) == (6, (1, 1))


def test_nothing_accumulates_between_calls():
    gradient = mg.grad(lambda a, b, d: (a + b) * d, (0, 1, 2))
    assert [gradient(3, 2, 1), gradient(3, 2, 1)] == [(1, 1, 5)] * 2


def test_a_long_chain_needs_no_recursion():
    def chain(x):
        y = x
        for _ in range(5000):
            y = y + x
        return y

    assert mg.grad(chain)(1.0) == 5001
