"""Writing part of a graph as one expression, such as `d_v3 * cos(x2)`.

Every formula that users see is made here from the nodes that a rule really emitted.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from mirrorgrad.ir.function import Function
from mirrorgrad.ir.graph import Node, Value
from mirrorgrad.ir.op import CONST

_ATOM, _UNARY = 9, 7
_PRECEDENCE = {
    **dict.fromkeys(["<", "<=", ">", ">=", "==", "!="], 1),
    "|": 2, "^": 3, "&": 4, "+": 5, "-": 5,
    **dict.fromkeys(["*", "/", "//", "%", "@"], 6),
    "**": 8,
}  # fmt: skip


def show_number(number: np.ndarray | float) -> str:
    value = np.asarray(number).item()
    return f"{value:.4g}" if isinstance(value, float) else str(value)


def formula(
    function: Function, value: Value, name: Callable[[Value], str | None], max_ops: int = 12
) -> str | None:
    """The expression that computes `value`, going back as far as the values that `name` names.

    `value` itself is spelled out unless `name` names it. Gives None if that takes more than
    `max_ops` ops, or passes through a node that has several results.
    """
    budget = max_ops

    def spell(current: Value) -> tuple[str, int]:
        nonlocal budget
        node = function.nodes[current.node]
        text = name(current)
        if text is None and (number := function.literal(current)) is not None:
            text = show_number(number)
        if text is None and node.op is CONST:
            text = "const"
        if text is not None:
            return text, _UNARY if text.startswith("-") else _ATOM
        budget -= 1
        if budget < 0 or len(node.types) != 1:
            raise _TooLongError
        return _combine(node, [spell(arg) for arg in node.args], function)

    try:
        return spell(value)[0]
    except _TooLongError:
        return None


class _TooLongError(Exception):
    pass


def _combine(node: Node, operands: list[tuple[str, int]], function: Function) -> tuple[str, int]:
    def wrapped(position: int, at_least: int) -> str:
        text, precedence = operands[position]
        return text if precedence >= at_least else f"({text})"

    op = node.op
    if op.symbol and len(operands) == 1:
        return op.symbol + wrapped(0, _UNARY + 1), _UNARY
    if op.symbol:
        level = _PRECEDENCE[op.symbol]
        left = wrapped(0, level + (op.symbol == "**" or level == 1))
        right = wrapped(1, _ATOM if operands[1][1] == _UNARY else level + 1)
        return f"{left} {op.symbol} {right}", level
    if op.notation:
        atoms = [wrapped(position, _ATOM) for position in range(len(operands))]
        if text := op.notation(atoms, function.types_of(node.args), **node.attrs):
            return text, _ATOM
    attrs = [f"{key}={_show_attr(attr)}" for key, attr in node.attrs.items() if attr is not False]
    return f"{op.name}({', '.join([*(text for text, _ in operands), *attrs])})", _ATOM


def _show_attr(attr: object) -> str:
    if isinstance(attr, tuple) and len(attr) == 1:
        return _show_attr(attr[0])
    return show_number(attr) if isinstance(attr, float) else str(attr)
