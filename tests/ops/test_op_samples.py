"""Every built-in op, on the samples that its definition carries."""

import functools
import zlib
from typing import NamedTuple

import numpy as np
import pytest

import mirrorgrad as mg
from mirrorgrad.ir.types import bind_sizes
from mirrorgrad.ops import BUILT_IN
from mirrorgrad.ops.base import TensorOp
from mirrorgrad.ops.elementwise import Elementwise
from mirrorgrad.ops.samples import Sample
from ops.op_checks import (
    assert_same,
    check_derivatives,
    is_float,
    leaves,
    noise_like,
    over_floats,
    verified,
)
from ops.op_references import reference

N = 4
AWKWARD = [0.0, 0.0, 1.0, 1.0, -1.0, 2.0, -0.5, np.nan, np.inf, -np.inf]


class Case(NamedTuple):
    op: TensorOp
    sample: Sample

    def rng(self):
        return np.random.default_rng(zlib.crc32(self.op.name.encode()))

    def operands(self, dtype, n=N):
        rng, arrays = self.rng(), []
        for draw in self.sample.operands:
            shape = [n if size == "n" else size for size in draw.shape]
            pick = rng.integers if draw.dtype else rng.uniform
            arrays.append(np.asarray(pick(draw.low, draw.high, shape), draw.dtype or dtype))
        return arrays

    def attrs(self, n=N):
        """With `n=None` the sizes stay symbolic."""
        attrs = self.sample.attrs
        return attrs if n is None else {key: bind_sizes(attrs[key], {"n": n}) for key in attrs}

    def function(self, n=N):
        return lambda *operands: self.op(*operands, **self.attrs(n))

    def value(self, operands, n=N):
        return np.asarray(self.function(n)(*operands))

    @property
    def differentiable(self):
        operands = self.operands("float64")
        return any(map(is_float, operands)) and is_float(self.value(operands))

    def with_gradients(self, n=N):
        """`f(upstream, operands)` gives the value, and the gradient of each float operand."""
        differentiable = self.differentiable

        def f(upstream, operands):
            if not differentiable:
                return self.function(n)(*operands)
            restricted, floats = over_floats(self.function(n), operands)
            value, pullback = mg.vjp(restricted, *floats)
            return value, pullback(upstream)

        return f

    def arguments(self, dtype, n=N):
        operands = self.operands(dtype, n)
        return *noise_like([self.value(operands, n)], self.rng()), operands


CASES = {
    f"{name}-{at}": Case(op, sample)
    for name, op in BUILT_IN.items()
    for at, sample in enumerate(op.samples)
}


def cases(holds=lambda case: True):
    chosen = {name: case for name, case in CASES.items() if holds(case)}
    return pytest.mark.parametrize("case", chosen.values(), ids=chosen)


both_floats = pytest.mark.parametrize("dtype", ["float32", "float64"])


@functools.cache
def symbolic_program(case, dtype):
    types = [mg.TensorType(draw.shape, draw.dtype or dtype) for draw in case.sample.operands]
    upstream = case.op.infer(*types, **case.attrs(None))
    return verified(case.with_gradients(None), upstream, types)


def test_every_op_has_samples():
    assert len(BUILT_IN) > 100
    assert [name for name, op in BUILT_IN.items() if not op.samples] == []


@cases()
@both_floats
def test_value_matches_an_independent_formula(case, dtype):
    operands = case.operands(dtype)
    got = mg.run(verified(case.function(), *operands), *operands)
    wide = [x.astype("float64") if is_float(x) else x for x in operands]
    expected = np.asarray(reference(case.op.name)(*wide, **case.attrs()))
    if is_float(expected):
        fixed = "float32" if case.op.name == "uniform" else dtype
        expected = expected.astype(case.attrs().get("dtype", fixed))
    assert_same(got, expected, dtype)
    assert_same(case.value(operands), expected, dtype)
    promised = case.op.infer(*(mg.TensorType(x.shape, x.dtype) for x in operands), **case.attrs())
    assert promised == mg.TensorType(expected.shape, expected.dtype)


@cases(lambda case: case.op.expand)
@both_floats
def test_a_composite_equals_its_expansion(case, dtype):
    def opened(*operands):
        expansion = case.op.expand(*operands, **case.attrs())
        return case.function()(*operands) if expansion is None else expansion

    operands = case.operands(dtype)
    assert_same(mg.run(verified(opened, *operands), *operands), case.value(operands))


@cases(lambda case: case.differentiable and case.op.name != "stop_gradient")
def test_both_modes_match_differences_to_second_order(case):
    f, floats = over_floats(case.function(), case.operands("float64"))
    check_derivatives(lambda *xs: [f(*xs)], floats, case.rng(), order=2)


@cases(lambda case: case.differentiable)
def test_float32_derivatives_are_the_float64_ones_rounded(case):
    def derivatives(dtype):
        f, floats = over_floats(case.function(), case.operands("float32"))
        directions = tuple(v.astype(dtype) for v in noise_like(floats, case.rng()))
        floats = tuple(x.astype(dtype) for x in floats)

        def first(*xs):
            value, pullback = mg.vjp(f, *xs)
            return pullback(noise_like([np.zeros(value.shape)], case.rng())[0])

        return leaves([mg.jvp(f, floats, directions)[1], mg.jvp(first, floats, directions)])

    (tangent, *narrow), (wide_tangent, *wide) = derivatives("float32"), derivatives("float64")
    assert_same(tangent, wide_tangent.astype(case.value(case.operands("float32")).dtype), "float32")
    assert_same(narrow, [x.astype("float32") for x in wide])


@cases()
@both_floats
def test_one_symbolic_program_serves_every_size(case, dtype):
    for n in (2, 5):
        args = case.arguments(dtype, n)
        fixed = verified(case.with_gradients(n), *args)
        assert_same(mg.run(symbolic_program(case, dtype), *args), mg.run(fixed, *args))


@cases()
@both_floats
def test_numba_agrees_with_the_interpreter(case, dtype):
    program, rng = symbolic_program(case, dtype), case.rng()
    upstream, operands = case.arguments(dtype)
    rounds = [operands]
    for pool in [AWKWARD[:-3], AWKWARD[:-3], AWKWARD, AWKWARD, AWKWARD]:
        if case.op.name == "astype":  # what integer a NaN becomes is undefined
            pool = AWKWARD[:-3]
        rounds.append(
            [rng.choice(pool, x.shape).astype(dtype) if is_float(x) else x for x in operands]
        )
    for given in rounds:
        compiled = mg.run(program, upstream, given, executor="numba")
        assert_same(compiled, mg.run(program, upstream, given), dtype)


@cases(lambda case: isinstance(case.op, Elementwise) and case.op.name != "astype")
@both_floats
def test_the_executors_agree_on_huge_and_tiny_numbers(case, dtype):
    program, rng = symbolic_program(case, dtype), case.rng()
    upstream, operands = case.arguments(dtype)
    pool = np.outer([1, -1], [1e-30, 1e-8, 0.5, 30, 100, 800, 1e10, 1e30]).ravel()
    for _ in range(6):
        given = [rng.choice(pool, x.shape).astype(dtype) if is_float(x) else x for x in operands]
        compiled = mg.run(program, upstream, given, executor="numba")
        assert_same(compiled, mg.run(program, upstream, given), dtype)


def outcome(program, args, executor):
    try:
        return mg.run(program, *args, executor=executor)
    except mg.MirrorgradError as error:
        return error.problem


# The samples of `index` need a first row to exist.
@cases(lambda case: case.op.name != "index" and any("n" in x.shape for x in case.sample.operands))
@pytest.mark.parametrize("n", [0, 1])
def test_the_executors_agree_on_one_row_and_on_none(case, n):
    program, operands = symbolic_program(case, "float64"), case.operands("float64", n)
    upstream = bind_sizes(program[program.entry].signature.params[0], {"n": n})
    args = np.ones(upstream.shape, upstream.dtype), operands
    compiled, interpreted = outcome(program, args, "numba"), outcome(program, args, "interpreter")
    if isinstance(interpreted, str):
        assert compiled == interpreted
    else:
        assert_same(compiled, interpreted)
