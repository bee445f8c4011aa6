"""Running one function again and again on the interpreter, and keeping every value."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from mirrorgrad.ir.function import Function
from mirrorgrad.ir.graph import Value
from mirrorgrad.ir.op import PARAM
from mirrorgrad.ir.program import Program
from mirrorgrad.runtime.frames import with_sizes
from mirrorgrad.runtime.interpreter import interpreter, run_node


def evaluate(
    program: Program, function: Function, arrays: Sequence[Any], sizes: Mapping[str, int]
) -> dict[Value, Any]:
    """Binding symbolic sizes takes longer than the arithmetic of a small model, so it is kept."""
    key = "sized nodes", id(function), tuple(sizes.items())
    if key not in program.derived:
        nodes = [node for node in function.nodes if node.op is not PARAM]
        sized = [with_sizes(node, function.types_of(node.args), sizes) for node in nodes]
        program.derived[key] = function, sized  # held, so that its id stays its own
    values, driver = dict(zip(function.params, arrays)), interpreter(program.__getitem__, sizes)
    for node in program.derived[key][1]:
        values.update(zip(node.results, run_node(node, [values[a] for a in node.args], driver)))
    return values
