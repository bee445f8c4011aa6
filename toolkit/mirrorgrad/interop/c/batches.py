"""Which batch sizes a schedule is safe for. C checks nothing, so each one is checked here."""

from __future__ import annotations

from typing import NamedTuple

from mirrorgrad.errors import MirrorgradError
from mirrorgrad.interop.c.scheduling import Schedule
from mirrorgrad.ir.dims import Size
from mirrorgrad.ir.op import attr_key
from mirrorgrad.ir.types import bind_sizes, mentions_sizes
from mirrorgrad.ops.elementwise import Elementwise
from mirrorgrad.runtime.compiler.schedule import launches_in
from mirrorgrad.runtime.frames import with_sizes


class Batches(NamedTuple):
    """The first size of the first input may be anything from `least` to `most`."""

    least: int
    most: int
    #: The symbolic size that stands for it, if there is one. Any other is fixed at its example.
    name: str | None


def safe_batches(schedule: Schedule) -> Batches:
    entry = schedule.entry
    sizes, example = entry.sizes, next(iter(entry.data.values()))
    rows = entry.program[entry.program.entry].signature.params[0].shape[:1]
    most = len(example) if rows else 1
    # A type rule may fail on a real size, as batch norm's does on 1. Elementwise rules cannot.
    nodes = {
        (node.op, types, attr_key(node.attrs)): (node, types)
        for function in schedule.functions
        for node in function.nodes
        for types in [function.types_of(node.args)]
        if not isinstance(node.op, Elementwise) and mentions_sizes((*types, *node.types))
    }
    buffers = {
        buffer.size
        for launch in launches_in(schedule.steps)
        for buffer, _ in launch.arrays
        if isinstance(buffer.size, Size)
    }
    for node, types in nodes.values():
        with_sizes(node, types, sizes)  # a fault of the example itself is the user's to see
    if not rows or str(rows[0]) not in sizes:
        return Batches(most, most, None)
    name, room = str(rows[0]), {size: size.bind(sizes) for size in buffers}

    def is_safe(count: int) -> bool:
        fewer = {**sizes, name: count}
        try:
            for node, types in nodes.values():
                with_sizes(node, types, fewer)
            return all(0 <= bind_sizes(size, fewer) <= room[size] for size in buffers)
        except MirrorgradError:
            return False

    least = most
    while least > 1 and is_safe(least - 1):
        least -= 1
    return Batches(least, most, name)
