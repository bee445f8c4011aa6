"""Predicted times, from which variants and threads are chosen.

The rates are those of one core with 256-bit vectors. They are constants, not measurements, so that
a program rounds the same way on every run.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from mirrorgrad.runtime.compiler.kernels import Work
from mirrorgrad.runtime.compiler.native.tiles import DEPTH, ROWS
from mirrorgrad.runtime.compiler.products import Product, Variant, variants

_LAUNCH = 2e-8
_SECONDS_PER_EFFORT = 1 / 45e9
_SECONDS_PER_BYTE = 1 / 50e9
_SECONDS_PER_TILE_STEP = 6.6 / 3e9  # twelve fused multiply-adds, two in a cycle
_SECONDS_PER_TILE = 12e-9
_SECONDS_PER_PACKED_ROW = {"straight": 1e-9, "transposed": 2.5e-9, "scattered": 8e-9}
_SECOND_LEVEL_CACHE = 2**18
#: Handing work to another thread costs about a microsecond, and its data must change cores.
WORTH_SHARING = 12e-6


def loop_seconds(work: Work) -> float:
    return _LAUNCH + max(work.effort * _SECONDS_PER_EFFORT, work.bytes * _SECONDS_PER_BYTE)


def product_seconds(product: Product, variant: Variant) -> float:
    count, m, n, k = product[1:5]
    itemsize, panels = np.dtype(product.dtype).itemsize, math.ceil(n / product.width)
    if variant.blas:
        # It wakes threads of its own, which on a busy machine can take milliseconds.
        call = 3e-3 if m * n * k > 2**18 else 3e-7
        steps = m * max(n, 4) * k / (ROWS * product.width)
        return count * (call + 0.9 * steps * _SECONDS_PER_TILE_STEP)
    blocks = math.ceil(m / variant.block)
    tiles = math.ceil(m / ROWS) * panels
    seconds = tiles * (k * _SECONDS_PER_TILE_STEP + math.ceil(k / DEPTH) * _SECONDS_PER_TILE)
    if product.b_column != 1 or variant.always_pack or n < product.width:
        kind = (
            "straight"
            if product.b_column == 1
            else "transposed"
            if product.b_step == 1
            else "scattered"
        )
        seconds += blocks * panels * k * _SECONDS_PER_PACKED_ROW[kind]
    elif abs(product.b_step) * itemsize * min(k, DEPTH) > 2**15:
        seconds *= 1.08  # the panel does not stay in the first-level cache
    if min(variant.block, m) * k * itemsize > _SECOND_LEVEL_CACHE:
        seconds *= 1.1
    if count * blocks * panels == 1 and seconds > WORTH_SHARING:
        seconds *= 1.5  # one piece of work cannot be shared
    return _LAUNCH + count * seconds


@functools.lru_cache(maxsize=1024)
def ranked_variants(product: Product) -> list[Variant]:
    return sorted(variants(product), key=lambda variant: product_seconds(product, variant))
