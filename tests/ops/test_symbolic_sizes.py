"""The algebra of symbolic dimensions."""

import operator

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mirrorgrad as mg
from mirrorgrad.errors import ShapeError, SymbolicSizeError
from mirrorgrad.ir.dims import Size, exact_quotient
from mirrorgrad.ir.types import bind_sizes

n, m = Size.named("n"), Size.named("m")
ROWS = mg.TensorType(("n", 3))

EXPRESSIONS = st.recursive(
    st.sampled_from(["n", "m"]) | st.integers(-4, 6),
    lambda part: (
        st.tuples(st.sampled_from([operator.add, operator.sub, operator.mul]), part, part)
        | st.tuples(st.sampled_from([operator.floordiv, operator.mod]), part, st.integers(1, 4))
    ),
    max_leaves=8,
)


def evaluate(expression, names):
    if not isinstance(expression, tuple):
        return names.get(expression, expression)
    return expression[0](*(evaluate(part, names) for part in expression[1:]))


@settings(max_examples=300)
@given(EXPRESSIONS, st.integers(0, 9), st.integers(0, 9))
def test_a_size_binds_to_what_integers_give(expression, rows, columns):
    sizes = {"n": rows, "m": columns}
    assert bind_sizes(evaluate(expression, {"n": n, "m": m}), sizes) == evaluate(expression, sizes)


@pytest.mark.parametrize(
    ("left", "right"),
    [
        (n + m, m + n),
        ((n + 1) * (n - 1), n**2 - 1),
        (n - n, 0),
        (np.int64(2) * n, n + n),
        ((2 * n + 1) // 2, n),
        ((n + 2) // 2, n // 2 + 1),
        ((n - 1) // 2 + 1, (n + 1) // 2),
        ((4 * n + 3) % 2, 1),
        (3 * n * m // n, 3 * m),
        (exact_quotient(n, 2) // 1 * 2, n),
        (exact_quotient(n * n - 1, n + 1), n - 1),
    ],
)
def test_equal_sizes_have_one_form(left, right):
    assert (type(left), left, hash(left), str(left)) == (
        type(right),
        right,
        hash(right),
        str(right),
    )


def test_a_quotient_that_cannot_be_a_size_is_none():
    assert [exact_quotient(*pair) for pair in [(n, m), (n, 2 * n), (n, 0), (7, 2)]] == [None] * 4


def test_halves_join_to_the_whole_and_an_odd_size_is_refused(executor):
    program = mg.trace(lambda x: np.concatenate(np.split(x, 2)[::-1]) - x, mg.TensorType(("n",)))
    assert mg.run(program, np.arange(4.0), executor=executor).tolist() == [2, 2, -2, -2]
    with pytest.raises(ShapeError, match="not a whole number with n = 5"):
        mg.run(program, np.arange(5.0), executor=executor)


@pytest.mark.parametrize(
    "f",
    [
        lambda x, y: x / len(x),
        lambda x, y: list(x),
        lambda x, y: np.zeros(x.shape) + x,
        lambda x, y: np.ones(x.shape[0]) @ x,
        lambda x, y: x if x.shape[0] == 1 else -x,
        lambda x, y: x if x.shape[0] != np.int64(1) else -x,
        lambda x, y: x if x.shape == y.shape else -x,
    ],
)
def test_python_cannot_branch_or_loop_on_a_name(f):
    with pytest.raises(SymbolicSizeError, match="example array"):
        mg.trace(f, ROWS, mg.TensorType(("m", 3)))


def test_shapes_with_the_same_names_are_equal():
    program = mg.trace(lambda x, y: x if x.shape == y.shape else -x, ROWS, ROWS)
    assert mg.run(program, np.ones((1, 3)), np.ones((1, 3))).tolist() == [[1, 1, 1]]


def test_one_name_is_one_size():
    program = mg.trace(lambda x, y: x + y, ROWS, ROWS)
    with pytest.raises(ShapeError, match="n = 2"):
        mg.run(program, np.ones((2, 3)), np.ones((1, 3)))
