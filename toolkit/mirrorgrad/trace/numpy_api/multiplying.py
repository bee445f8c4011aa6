"""NumPy's products, all by way of matmul and einsum."""

from __future__ import annotations

import string
from collections import Counter
from typing import Any

import numpy as np

from mirrorgrad.errors import UnsupportedError
from mirrorgrad.ir.dims import Dim, show_shape
from mirrorgrad.ir.recording import Array
from mirrorgrad.ops.products import einsum
from mirrorgrad.ops.shapes import stretched
from mirrorgrad.ops.typing_rules import axes_in_order, require
from mirrorgrad.trace import aliasing
from mirrorgrad.trace.dispatch import spells
from mirrorgrad.trace.recorder import traced

_LETTERS = "ijklmnopqrstuvwxyzabcdefgh" + string.ascii_uppercase


@spells(np.dot)
def _dot(a: Array, b: Array) -> Array:
    a, b = traced(a).alias(), traced(b).alias()
    if not a.ndim or not b.ndim:
        return a * b
    return a @ b if b.ndim <= 2 else _tensordot(a, b, (-1, -2))


@spells(np.vdot)
def _vdot(a: Array, b: Array) -> Array:
    return traced(a).ravel() @ traced(b).ravel()


@spells(np.inner)
def _inner(a: Array, b: Array) -> Array:
    return _tensordot(a, b, (-1, -1)) if np.ndim(a) and np.ndim(b) else _dot(a, b)


@spells(np.outer)
def _outer(a: Array, b: Array) -> Array:
    return einsum(traced(a).ravel(), traced(b).ravel(), spec="i,j->ij")


@spells(np.tensordot)
def _tensordot(a: Array, b: Array, axes: Any = 2) -> Array:
    a, b = traced(a), traced(b)
    if isinstance(axes, int | np.integer):
        axes = range(a.ndim - axes, a.ndim), range(axes)
    of_a, of_b = axes_in_order(axes[0], a.ndim), axes_in_order(axes[1], b.ndim)
    require(
        [a.shape[at] for at in of_a] == [b.shape[at] for at in of_b],
        f"axes {of_a} of shape {show_shape(a.shape)} and {of_b} of {show_shape(b.shape)} differ",
        "sum over axes of equal sizes",
    )
    left, right = _LETTERS[: a.ndim], list(_LETTERS[a.ndim : a.ndim + b.ndim])
    for here, there in zip(of_a, of_b):
        right[there] = left[here]
    kept = [c for c in left if c not in right] + [c for c in right if c not in left]
    return einsum(a, b, spec=f"{left},{''.join(right)}->{''.join(kept)}")


def _spelled_out(subscripts: str, operands: list[Array]) -> tuple[list[str], str]:
    """The terms and the result, with letters in place of `...` and nothing left implicit."""
    inputs, arrow, output = subscripts.replace(" ", "").partition("->")
    terms = inputs.split(",")
    unnamed = [x.ndim - len(term.replace("...", "")) for term, x in zip(terms, operands)]
    require(
        len(terms) == len(operands)
        and all(count >= 0 if "..." in term else count == 0 for term, count in zip(terms, unnamed))
        and set((inputs + output).replace("...", "")) <= set(_LETTERS + ","),
        f"{subscripts!r} does not fit the shapes {', '.join(show_shape(x.shape) for x in operands)}",
        "write one term for each operand, with one letter for each axis",
    )
    spare = "".join(c for c in _LETTERS if c not in subscripts)[: max(unnamed)]
    if not arrow:
        output = "..." + "".join(
            sorted(c for c, n in Counter(inputs).items() if n == 1 and c != ",")
        )
    require(
        "..." in output or not spare, "the result leaves out `...`", "add `...` after the arrow"
    )
    terms = [
        term.replace("...", spare[len(spare) - count :]) for term, count in zip(terms, unnamed)
    ]
    return terms, output.replace("...", spare)


@spells(np.einsum)
def _einsum(subscripts: str, *arrays: Array, optimize: Any = False) -> Array:
    if not isinstance(subscripts, str):
        raise UnsupportedError("lists of axis numbers are not covered", 'write letters: "ij,j->i"')
    operands: list[Array] = [traced(array) for array in arrays]
    first = operands[0]
    terms, output = _spelled_out(subscripts, operands)
    for at, term in enumerate(terms):
        while repeated := [c for c in term if term.count(c) > 1]:
            one = term.index(repeated[0])
            two = term.index(repeated[0], one + 1)
            shape = operands[at].shape
            require(shape[one] == shape[two], f"{term!r} joins unequal axes", "make them equal")
            operands[at] = np.diagonal(operands[at], 0, one, two)
            term = terms[at] = term[:one] + term[one + 1 : two] + term[two + 1 :] + repeated[0]
    sizes: dict[str, Dim] = {}
    for term, operand in zip(terms, operands):
        sizes.update((c, size) for c, size in zip(term, operand.shape) if sizes.get(c, 1) == 1)
    operands = [
        stretched(x, [sizes[c] if size == 1 else size for c, size in zip(term, x.shape)])
        for term, x in zip(terms, operands)
    ]
    result = einsum(*operands, spec=f"{','.join(terms)}->{output}")
    only_rearranges = len(terms) == 1 and len(output) == len(terms[0])
    return aliasing.maybe_view(first, result) if only_rearranges else result
