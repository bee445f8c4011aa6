"""Every op, one definition each and one file per family. Importing this registers them all."""

from mirrorgrad.ops import (
    activations,
    arithmetic,
    control,
    convolution,
    creation,
    cumulative,
    gathering,
    layers,
    logic,
    losses,
    products,
    reductions,
    references,
    shapes,
    slicing,
    tapes,
    transcendental,
    windows,
)

__all__ = [
    "activations", "arithmetic", "control", "convolution", "creation", "cumulative", "gathering",
    "layers", "logic", "losses", "products", "reductions", "references", "shapes", "slicing",
    "tapes", "transcendental", "windows",
]  # fmt: skip
