"""What each ONNX op means, in Mirrorgrad's ops. One file for each family."""

from mirrorgrad.interop.onnx_in.ops import (
    control,
    creation,
    elementwise,
    images,
    indexing,
    layers,
    recurrent,
    reductions,
    resizing,
    shapes,
)

__all__ = [
    "control", "creation", "elementwise", "images", "indexing", "layers", "recurrent",
    "reductions", "resizing", "shapes",
]  # fmt: skip
