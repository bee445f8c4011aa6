"""Turning what users pass to a layer into operands for its ops."""

from __future__ import annotations

from typing import Any

from mirrorgrad.ir.recording import Array
from mirrorgrad.ops.elementwise import cast
from mirrorgrad.trace.recorder import array_or_traced


def floats(x: Array, like: Array = None) -> Array:
    """`x` as an array. Integers, such as pixels, become floats of the dtype of `like`."""
    x = array_or_traced(x)
    dtype: Any = "float64" if like is None else like.dtype
    return x if x.dtype.kind == "f" else cast(x, dtype)
