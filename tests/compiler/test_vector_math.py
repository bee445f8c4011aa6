import numpy as np
import pytest
from scipy import special

import mirrorgrad as mg

FUNCTIONS = {
    "exp": (np.exp, np.exp),
    "log": (np.log, np.log),
    "tanh": (np.tanh, np.tanh),
    "erf": (mg.erf, special.erf),
}


def compiled(function, x):
    return mg.run(mg.trace(function, mg.TensorType(("n",), x.dtype)), x, executor="numba")


def whole_range(dtype):
    """Random bit patterns reach every exponent. The rest crowd where the formulas switch or end."""
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    patterns = np.frombuffer(rng.bytes(400_000 * info.bits // 8), dtype)
    edges = np.log(np.array([info.max, info.smallest_normal, info.smallest_subnormal], float))
    near = [edge + rng.uniform(-2, 2, 20_000) for edge in (*edges, 0, 1, 4, 9, 20)]
    special_values = [0, -0.0, np.inf, -np.inf, np.nan, info.max, info.min, info.smallest_subnormal]
    parts = [*near, rng.uniform(-6, 6, 400_000), 1 + rng.normal(0, 1e-3, 20_000), special_values]
    return np.concatenate([patterns, *(np.asarray(part, dtype) for part in parts)])


def places(x):
    """Each float's place in the order of all floats."""
    bits = np.abs(x).view(f"i{x.itemsize}").astype(np.int64)
    return np.where(np.signbit(x), -bits, bits)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_within_four_ulps_of_numpy_over_the_whole_range(name, dtype):
    ours, reference = FUNCTIONS[name]
    x = whole_range(dtype)
    with np.errstate(all="ignore"):
        got, expected = compiled(ours, x), reference(x)
    assert got.dtype == expected.dtype
    numbers = ~np.isnan(expected)
    np.testing.assert_array_equal(np.isnan(got), ~numbers)
    np.testing.assert_array_equal(np.signbit(got[numbers]), np.signbit(expected[numbers]))
    np.testing.assert_array_equal(np.isinf(got), np.isinf(expected))
    assert np.abs(places(got[numbers]) - places(expected[numbers])).max() <= 4


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_result_does_not_depend_on_its_place_in_the_array(name):
    x = np.random.default_rng(1).uniform(0.1, 3, 67).astype(np.float32)
    program = mg.trace(FUNCTIONS[name][0], mg.TensorType(("n",), "float32"))
    alone = [mg.run(program, x[at : at + 1], executor="numba")[0] for at in range(len(x))]
    np.testing.assert_array_equal(mg.run(program, x, executor="numba"), alone)
