"""NumPy's functions, as people write them, in terms of ops. Importing this registers them."""

from mirrorgrad.trace.numpy_api import (
    creating,
    indexing,
    joining,
    multiplying,
    reducing,
    reshaping,
    ufuncs,
)

__all__ = ["creating", "indexing", "joining", "multiplying", "reducing", "reshaping", "ufuncs"]
