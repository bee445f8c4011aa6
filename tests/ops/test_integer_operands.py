"""Integer and bool operands on both executors, with zeros and the ends of each range."""

import itertools

import numpy as np
import pytest

import mirrorgrad as mg
from mirrorgrad.errors import DTypeError
from mirrorgrad.ops.elementwise import UFUNCS
from ops.op_checks import assert_same, verified

#: The float functions convert first and then share their code, so two of them stand for all.
ELEMENTWISE = [
    ufunc
    for ufunc in UFUNCS
    if ufunc in (np.sqrt, np.arctan2, np.divide)
    or any(types[0] == "l" for types in ufunc.types if ufunc is not np.power)
]
WHOLE_ARRAY = [
    np.sum, np.prod, np.max, np.min, np.any, np.all, np.argmax, np.cumsum, np.cumprod, np.sort,
    lambda x: np.mean(x % 100), lambda x: x @ x, lambda x: np.where(x, x, x[::-1]),
    lambda x: x[::-1] ** 2,
]  # fmt: skip


def edge_values(dtype):
    if dtype == "bool":
        return [False, True]
    ends = np.iinfo(dtype)
    return [ends.min, ends.max, 0, 1, 2, 7, 64] + [-1, -7] * (ends.min < 0)


def defined_results(functions, *arrays):
    for function in functions:
        try:
            yield function, function(*arrays[: getattr(function, "nin", 1)])
        except DTypeError:
            continue


@pytest.mark.parametrize("dtype", ["int64", "int32", "uint8", "bool"])
def test_both_executors_give_numpys_values(dtype, executor):
    x, y = np.array(list(itertools.product(edge_values(dtype), repeat=2)), dtype).T
    used = []

    def everything(x, y):
        found = dict(defined_results(ELEMENTWISE + WHOLE_ARRAY, x, y))
        used.extend(found)
        return list(found.values())

    results = mg.run(verified(everything, x, y), x, y, executor=executor)
    assert len(used) > 35
    for function, result in zip(used, results):
        with np.errstate(all="ignore"):
            expected = function(*(x, y)[: getattr(function, "nin", 1)])
        if expected.dtype == np.uint64 or (dtype, function) == ("bool", WHOLE_ARRAY[-1]):
            expected = expected.astype(np.int64)  # Mirrorgrad's widest integer
        assert_same({repr(function): result}, {repr(function): expected})


def test_a_negative_power_of_an_integer_is_an_error(executor):
    program = mg.trace(np.power, np.array([2]), np.array([1]))
    with pytest.raises(mg.MirrorgradError, match="make the base a float"):
        mg.run(program, np.array([2]), np.array([-1]), executor=executor)
