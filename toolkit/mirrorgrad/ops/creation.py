"""Arrays that are made from sizes alone. The compiler works them out once, ahead of the run."""

from __future__ import annotations

import numpy as np

from mirrorgrad.ir.dims import Size
from mirrorgrad.ir.types import TensorType
from mirrorgrad.ops.base import TensorOp
from mirrorgrad.ops.samples import Sample

arange = TensorOp(
    "arange",
    lambda stop: TensorType((stop,), "int64"),
    lambda stop: np.arange(stop, dtype=np.int64),
    rules=[],
    samples=[Sample(stop=3)],
    notation=lambda operands, types, stop: f"arange({stop})",
    always_recorded=True,
    tvm="arange",
)
size_value = TensorOp(
    "size_value",
    lambda of: TensorType((), "int64"),
    lambda of: np.int64(of),
    rules=[],
    samples=[Sample(of=3)],
    notation=lambda operands, types, of: (
        f"({of})" if isinstance(of, Size) and not of.text.isidentifier() else str(of)
    ),
    always_recorded=True,
    tvm="shape_of shape_to_tensor",
)
