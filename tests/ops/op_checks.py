"""Comparisons that the tests of ops and of NumPy's spellings share."""

import numpy as np

import mirrorgrad as mg
from mirrorgrad import passes
from mirrorgrad.ir.tree import flatten

STEP = 1e-6


def leaves(value):
    return [np.asarray(leaf) for leaf in flatten(value)[0]]


def is_float(value):
    return np.asarray(value).dtype.kind == "f"


def verified(f, *args):
    program = mg.trace(f, *args)
    passes.verify(program)
    return program


def assert_same(got, expected, precision=None):
    """Equal in shape and dtype, and in value up to the rounding of `precision`."""
    got, expected = leaves(got), leaves(expected)
    assert [(x.shape, x.dtype) for x in got] == [(x.shape, x.dtype) for x in expected]
    for ours, theirs in zip(got, expected):
        if is_float(theirs):
            tolerance = 3e-5 if np.dtype(precision or theirs.dtype) == np.float32 else 1e-11
            np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(ours, theirs)


def noise_like(values, rng):
    return [rng.uniform(-1, 1, np.shape(x)).astype(np.asarray(x).dtype) for x in values]


def slope_along(f, args, directions):
    """Central differences. `f` gets fresh arrays, so it may change them in place."""
    ahead, behind = (
        leaves(f(*(x + step * v for x, v in zip(args, directions)))) for step in (STEP, -STEP)
    )
    return [(a - b) / (2 * STEP) for a, b in zip(ahead, behind)]


def check_derivatives(f, args, rng, order=1):
    """Both modes against differences. `f` takes float64 arrays and returns a list of them."""
    directions = noise_like(args, rng)
    slopes = slope_along(f, args, directions)
    upstream = noise_like(slopes, rng)

    def forward(*xs):
        return mg.jvp(f, xs, tuple(directions))[1]

    def reverse(*xs):
        return list(mg.vjp(f, *xs)[1](upstream))

    for tangent, slope in zip(forward(*args), slopes, strict=True):
        assert np.shape(tangent) == slope.shape
        np.testing.assert_allclose(tangent, slope, rtol=1e-6, atol=1e-6)
    gradients = reverse(*args)
    assert [np.shape(g) for g in gradients] == [np.shape(x) for x in args]
    np.testing.assert_allclose(
        sum(np.sum(g * v) for g, v in zip(gradients, directions)),
        sum(np.sum(g * slope) for g, slope in zip(upstream, slopes)),
        rtol=1e-6,
        atol=1e-6,
    )
    if order > 1:
        check_derivatives(forward, args, rng, order - 1)
        check_derivatives(reverse, args, rng, order - 1)


def over_floats(f, args):
    """`f` as a function of its float arguments alone, and those arguments."""
    places = [at for at, x in enumerate(args) if x.dtype.kind == "f"]

    def restricted(*floats):
        given = dict(zip(places, floats))
        return f(*(given.get(at, x) for at, x in enumerate(args)))

    return restricted, [args[at] for at in places]
