"""Memory for kernels, which starts on a cache line."""

from __future__ import annotations

import numpy as np

CACHE_LINE = 64


def aligned(size: int) -> int:
    return -(-size // CACHE_LINE) * CACHE_LINE


def aligned_bytes(size: int) -> np.ndarray:
    spare = np.zeros(size + CACHE_LINE, np.uint8)
    start = -spare.ctypes.data % CACHE_LINE
    return spare[start : start + size]
