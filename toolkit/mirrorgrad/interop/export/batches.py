"""Which batch sizes an exported function holds for."""

from __future__ import annotations

from collections.abc import Iterable

from mirrorgrad.errors import MirrorgradError
from mirrorgrad.interop.export.entries import Entry
from mirrorgrad.ir.function import Function
from mirrorgrad.ir.op import attr_key
from mirrorgrad.ir.types import mentions_sizes
from mirrorgrad.ops.elementwise import Elementwise
from mirrorgrad.runtime.frames import with_sizes


class BatchRules:
    """A type rule may fail on a real size, as batch norm's does on 1. Elementwise rules cannot."""

    def __init__(self, entry: Entry, functions: Iterable[Function]) -> None:
        self._sizes = entry.sizes
        self._nodes = {
            (node.op, types, attr_key(node.attrs)): (node, types)
            for function in functions
            for node in function.nodes
            for types in [function.types_of(node.args)]
            if not isinstance(node.op, Elementwise) and mentions_sizes((*types, *node.types))
        }
        self._check(self._sizes)  # a fault of the example itself is the user's to see
        rows = entry.program[entry.program.entry].signature.params[0].shape[:1]
        #: The first size of the first input, in the example.
        self.example = len(next(iter(entry.data.values()))) if rows else 1
        #: The symbolic size that stands for it, if there is one.
        self.name = str(rows[0]) if rows and str(rows[0]) in self._sizes else None

    def sizes(self, count: int) -> dict[str, int]:
        """Any other size is as in the example."""
        return {key: count if key == self.name else size for key, size in self._sizes.items()}

    def allow(self, count: int) -> bool:
        if self.name is None:
            return count == self.example
        try:
            self._check(self.sizes(count))
        except MirrorgradError:
            return False
        return True

    def _check(self, sizes: dict[str, int]) -> None:
        for node, types in self._nodes.values():
            with_sizes(node, types, sizes)
