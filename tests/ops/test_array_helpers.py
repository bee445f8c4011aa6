"""The array functions that Mirrorgrad adds to NumPy's, on plain and on traced arrays."""

import numpy as np
import pytest
from scipy import special

import mirrorgrad as mg
from ops.op_checks import assert_same, check_derivatives, verified

X = np.random.default_rng(0).uniform(0.2, 2, (3, 4))
HELPERS = {
    "rsqrt": (mg.rsqrt, X**-0.5),
    "erf": (mg.erf, special.erf(X)),
    "logsumexp": (lambda x: mg.logsumexp(1e3 * x) / 1e3, special.logsumexp(1e3 * X) / 1e3),
    "logsumexp along": (lambda x: mg.logsumexp(x, -1, True), special.logsumexp(X, 1)[:, None]),
    "one_hot": (lambda x: x * mg.one_hot(x.argmax(1), 4), X * np.eye(4)[X.argmax(1)]),
    "gather_nd": (lambda x: mg.gather_nd(x, [[0, 1], [2, -1]]), X[[0, 2], [1, 3]]),
    "gather_nd of rows": (lambda x: mg.gather_nd(x, [[2], [2]]), X[[2, 2]]),
    "scatter_add": (
        lambda x: mg.scatter_add(x, [0, 0], x[:, 2:], axis=-1),
        X + np.outer(X[:, 2] + X[:, 3], [1, 0, 0, 0]),
    ),
    "reshape_like": (lambda x: mg.reshape_like(x.ravel(), x), X),
    "collapse_sum_to": (lambda x: mg.collapse_sum_to(x, (1, 4)), X.sum(0, keepdims=True)),
    "collapse_sum_like": (lambda x: mg.collapse_sum_like(x, x[:, :1]), X.sum(1, keepdims=True)),
    "shape_of": (lambda x: x[0, :2] * mg.shape_of(x), X[0, :2] * [3, 4]),
}


@pytest.mark.parametrize(("f", "expected"), HELPERS.values(), ids=HELPERS)
def test_value_and_derivatives(f, expected):
    assert_same(f(X), expected)
    for stand_in in (X, mg.TensorType(("n", 4))):
        assert_same(mg.run(verified(f, stand_in), X), expected)
    check_derivatives(lambda x: [f(x)], [X], np.random.default_rng(1))
