"""The native driver, which walks a table of kernel launches with no Python in between.

It comes back to Python every twentieth of a second or so, where Ctrl-C is seen, and then goes on.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from mirrorgrad.runtime.compiler import threads
from mirrorgrad.runtime.compiler.cache import load_kernels
from mirrorgrad.runtime.compiler.kernels import written_kernel
from mirrorgrad.runtime.compiler.native.buffers import address_of, at_address
from mirrorgrad.runtime.compiler.native.calls import call_kernel, clock

_SLICE = 0.05
# The driver is compiled from its source alone, so it writes these as numbers.
_DONE, _PAUSED = 0, 2
_LAUNCH, _AGAIN, _END = 0, 1, 2


class Pointer(NamedTuple):
    """An address: that of a slot, plus an offset that may move with a scan's step."""

    slot: int
    offset: int
    per_step: int
    per_parity: int


def _drive(table: Any, start: int, stop: int, share: int, pool: int, timing: int) -> int:
    """`start` is the address of the slots. The table begins with where to resume, and the step."""
    slots = at_address(start)
    at, step, budget = table[0], table[1], 50_000_000
    while table[at] != 2:
        if budget < 0:
            table[0], table[1] = at, step
            return 2
        if table[at] == 1:  # the end of a scan's body: its length, and where it begins
            step, budget = step + 1, budget - 10
            if step < table[at + 1]:
                at = table[at + 2]
            else:
                at, step = at + 3, 0
            continue
        count, pointers, arguments = table[at + 7], at + 9, at + 9 + 4 * table[at + 7]
        for i in range(count):
            p = pointers + 4 * i
            moved = table[p + 2] * step + table[p + 3] * (step & 1)
            table[arguments + i] = slots[table[p]] + table[p + 1] + moved
        began = clock() if timing else 0
        if table[at + 4]:  # the launch's first four entries are the job that threads share
            table[at + 4] = address_of(table, arguments)
            call_kernel(share, address_of(table, at + 1), pool, 0)
        elif call_kernel(table[at + 1], address_of(table, arguments), table[at + 2], table[at + 3]):
            return 1
        if timing:
            at_address(timing)[table[at + 6]] += clock() - began
        budget -= table[at + 5]
        at = arguments + count + table[at + 8]
    return 0


@functools.cache
def _driver() -> Any:
    source = written_kernel(_drive, (np.dtype("int64"),))
    prototype = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int64)
    return prototype(load_kernels([source])[source])


class Table:
    def __init__(self) -> None:
        self._entries = [2, 0]
        self._is_shared = False
        #: While this is an array, each launch adds its time to the entry with its number.
        self.times: np.ndarray | None = None

    def launch(
        self, address: int, pointers: Sequence[Pointer], sizes: Sequence[int], extent: int,
        seconds: float, is_shared: bool, number: int,
    ) -> None:  # fmt: skip
        is_shared = is_shared and extent > 1 and threads.worker_count() > 0
        self._is_shared |= is_shared
        parts = min(math.ceil(seconds / _SLICE), extent)  # a long launch is cut up, to pause within
        for part in range(parts):
            self._entries += [
                _LAUNCH, address, extent * part // parts, extent * (part + 1) // parts, is_shared,
                math.ceil(seconds / parts * 1e9), number, len(pointers), len(sizes),
                *(entry for pointer in pointers for entry in pointer), *[0] * len(pointers), *sizes,
            ]  # fmt: skip

    @contextlib.contextmanager
    def repeating(self, length: int) -> Iterator[None]:
        body = len(self._entries)
        yield
        self._entries += [_AGAIN, length, body]

    def runner(self) -> Callable[[Any], bool]:
        """A function from the slots' addresses to whether every kernel accepted its indices."""
        drive, entries = _driver(), [*self._entries, _END]
        table = (ctypes.c_int64 * len(entries))(*entries)
        pool = threads.pool() if self._is_shared else None
        args = (ctypes.c_int64 * 4)(ctypes.addressof(table), *(pool.addresses if pool else (0, 0)))

        def run(slots: Any) -> bool:
            table[0], table[1] = 2, 0
            args[3] = 0 if self.times is None else self.times.ctypes.data
            status = _PAUSED
            while status == _PAUSED:
                if pool:
                    pool.wake()
                status = drive(args, slots, 0)
            return status == _DONE

        return run
