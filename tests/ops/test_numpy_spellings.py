"""Traced NumPy against real NumPy, and its derivatives against finite differences."""

import ast
import math

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from scipy import special

import mirrorgrad as mg
from mirrorgrad.ir.tree import flatten
from ops.op_checks import assert_same, check_derivatives, is_float, leaves, verified
from ops.spellings import ANY_SIZE, FIXED_SIZE, SYMBOLIC, inputs

GLOBALS = {
    "np": np, "math": math, "special": special, "sliding_window_view": sliding_window_view,
    "C": np.array([0.5, -1.5, 2.0, 3.0]), "M": np.arange(8.0).reshape(4, 2),
}  # fmt: skip


def as_function(expression):
    """The expression as a function of the inputs that it mentions, and their names."""
    used = {node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)}
    names = [name for name in inputs() if name in used]
    return eval(f"lambda {', '.join(names)}: {expression}", dict(GLOBALS)), names


@pytest.mark.parametrize("expression", ANY_SIZE + FIXED_SIZE)
def test_value_shape_and_dtype_are_numpys(expression):
    f, names = as_function(expression)
    args = [inputs()[name] for name in names]
    assert_same(mg.run(verified(f, *args), *args), f(*args))


def _derivative_case(expression):
    """The float64 results as a function of the float64 inputs, if there are both."""
    f, names = as_function(expression)
    given = {name: inputs()[name] for name in names}
    varied = [name for name in names if np.asarray(given[name]).dtype == np.float64]
    kept = [at for at, result in enumerate(leaves(f(**given))) if is_float(result)]

    def floats(*values):
        results = flatten(f(**given | dict(zip(varied, values))))[0]
        return [results[at] for at in kept]

    differentiable = varied and kept and "f" not in names
    return differentiable and (floats, [np.asarray(given[name]) for name in varied])


@pytest.mark.parametrize("expression", list(filter(_derivative_case, ANY_SIZE + FIXED_SIZE)))
def test_derivatives_match_differences(expression):
    check_derivatives(*_derivative_case(expression), np.random.default_rng(0))


def test_pandas_data_on_either_side_of_an_operator():
    frame, series = pd.DataFrame([[1.0, 2.0], [3.0, 4.0]]), pd.Series([5.0, 7.0])
    gradient = mg.grad(lambda w: np.sum((series - w) ** 2) + np.sum(frame * w) + w @ series)
    assert gradient(np.ones(2)).tolist() == [-8 + 4 + 5, -12 + 6 + 7]


def _symbolic(f, names):
    def stand_in(name):
        example = inputs()[name]
        if name not in SYMBOLIC:
            return example
        return mg.TensorType(("n", *example.shape[1:]), example.dtype)

    return verified(f, *map(stand_in, names))


@pytest.mark.parametrize("expression", ANY_SIZE)
def test_a_symbolic_trace_serves_every_size(expression):
    f, names = as_function(expression)
    program = _symbolic(f, names)
    for n in (3, 6):
        args = [inputs(n)[name] for name in names]
        assert_same(mg.run(program, *args), f(*args))


@pytest.mark.parametrize("expression", list(filter(_derivative_case, ANY_SIZE)))
def test_a_symbolic_gradient_serves_every_size(expression):
    f, names = as_function(expression)
    floats = tuple(at for at, name in enumerate(names) if is_float(inputs()[name]))

    def loss(*args):
        return sum(np.sum(np.sin(result * 1.0)) for result in flatten(f(*args))[0])

    args = [inputs(5)[name] for name in names]
    gradient = mg.grad(loss, floats)
    assert_same(mg.run(_symbolic(gradient, names), *args), gradient(*args))
