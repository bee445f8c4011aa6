"""The text form of a program, in Python's syntax."""

from __future__ import annotations

import base64
import html
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from mirrorgrad.ir.dims import Size
from mirrorgrad.ir.function import Function, distinct_names
from mirrorgrad.ir.graph import Node, Value
from mirrorgrad.ir.library import identifier
from mirrorgrad.ir.op import CONST, PARAM
from mirrorgrad.ir.types import DTYPE_NAMES, type_of

if TYPE_CHECKING:
    from mirrorgrad.ir.program import Program

FORMAT_VERSION = 1
_MAX_LISTED_ELEMENTS = 64


def print_program(program: Program, brief: bool = False) -> str:
    """The program as text. `brief` leaves out large constants, and then it cannot be read back."""
    header = f"program(format={FORMAT_VERSION}, entry={program.entry!r}"
    if program.attrs:
        header += f", attrs={print_attr(program.attrs, brief)}"
    functions = [print_function(function, brief) for function in program.values()]
    return "\n\n".join([header + ")\n", *functions])


def print_function(function: Function, brief: bool = False) -> str:
    arguments = function.arguments
    nested = {i: a.name for i, a in enumerate(arguments) if a.tree.kind != "leaf"}
    wanted = {**function.names, **nested}
    names = distinct_names({key: identifier(name) for key, name in wanted.items()})

    def operand(value: Value) -> str:
        literal = None if value in names else function.literal(value)
        return names[value] if literal is None else print_array(literal)

    header, lines = [], []
    params = iter(function.params)
    for position, argument in enumerate(arguments):
        leaves = [next(params) for _ in range(argument.tree.size)]
        name = names[position if position in nested else leaves[0]]
        header.append(f"{name}: {argument.tree.show(map(str, function.types_of(leaves)))}")
        if position in nested:
            for leaf, path in zip(leaves, argument.tree.paths()):
                lines.append(f"{names[leaf]} = {name}{''.join(f'[{step!r}]' for step in path)}")
    for node in function.nodes:
        if node.op is not PARAM and (node.op is not CONST or Value(node.id) in names):
            targets = [names[value] for value in node.results]
            lines.append(_statement(node, targets, [operand(arg) for arg in node.args], brief))
    lines.append(f"return {function.result_tree.show(map(operand, function.results))}")
    result_types = function.result_tree.show(map(str, function.signature.results))
    head = "@private\n" * function.private
    head += f"def {function.name}({', '.join(header)}) -> {result_types}:\n"
    return head + "".join(f"    {line}\n" for line in lines)


def _statement(node: Node, targets: list[str], operands: list[str], brief: bool) -> str:
    if node.op is CONST:
        return f"{targets[0]} = {print_array(node.attrs['value'], brief)}"
    attrs = [f"{name}={print_attr(value, brief)}" for name, value in node.attrs.items()]
    call = f"{node.op.name}({', '.join([*operands, *attrs])})"
    if len(targets) == 1:
        return f"{targets[0]}: {node.types[0]} = {call}"
    return f"{', '.join(targets)} = {call}" if targets else call


def print_attr(value: Any, brief: bool = False) -> str:
    if isinstance(value, np.ndarray):
        return print_array(value, brief)
    if isinstance(value, np.dtype):
        return f"dtype({DTYPE_NAMES[value]})"
    if isinstance(value, Size):
        return f"size({value})"
    if isinstance(value, tuple):
        items = [print_attr(item, brief) for item in value]
        return f"({', '.join(items)}{',' * (len(items) == 1)})"
    if isinstance(value, Mapping):
        return "{" + ", ".join(f"{k!r}: {print_attr(v, brief)}" for k, v in value.items()) + "}"
    return repr(value)


def print_array(array: np.ndarray, brief: bool = False) -> str:
    """`f32[2]([0.5, 1.0])`: the type, then the elements in C order, exactly."""
    flat = array.ravel()
    plain_nans = array.dtype.kind != "f" or (
        np.where(np.isnan(flat), np.nan, flat).astype(flat.dtype).tobytes() == flat.tobytes()
    )
    if flat.size <= _MAX_LISTED_ELEMENTS and plain_nans:
        numbers = ", ".join(map(str, flat))
        body = f"[{numbers}]" if array.ndim else numbers
    elif flat.tobytes() == flat[:1].tobytes() * flat.size and plain_nans:
        body = str(flat[0])
    elif brief:
        body = "..."
    else:
        data = flat.astype(flat.dtype.newbyteorder("<")).tobytes()
        body = f"base64={base64.b64encode(data).decode()!r}"
    return f"{type_of(array)}({body})"


def highlight(text: str, max_lines: int = 400) -> str:
    """HTML for a notebook, coloured by JupyterLab's own theme."""
    from pygments import highlight as colour
    from pygments.formatters import HtmlFormatter
    from pygments.lexers import PythonLexer

    lines = text.splitlines()
    shown = colour("\n".join(lines[:max_lines]), PythonLexer(), HtmlFormatter())
    if len(lines) <= max_lines:
        return shown
    return shown + f"<p>{html.escape(f'{len(lines) - max_lines:,} more lines: use print()')}</p>"
