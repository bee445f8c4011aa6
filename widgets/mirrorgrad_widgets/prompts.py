"""What the panel of an exercise shows for each question: the givens, the rule and the working."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from mirrorgrad.debug.exercises.setting import MAX_ELEMENTS
from mirrorgrad.ir.graph import Node, Value
from mirrorgrad_render.equations import Equations, Term
from mirrorgrad_render.summaries import show_array, show_scalar
from mirrorgrad_widgets.page import Data


def prompt_of(equations: Equations, value: Value) -> Data:
    terms, name = equations.terms_to[value], equations.adjoint_name(value)
    users = list({term.user.id: term.user for term in terms}.values())
    rules = [f"{term.name} = {_rule(equations, term)}" for term in terms]
    working = [
        f"{term.name} = {numbers}"
        for term in terms
        if not equations.forward.type_of(value).shape
        and (numbers := equations.rule_in_numbers(term))
    ]
    law = f"∂{equations.goal}/∂{equations.name(value)}"
    if total := equations.total(value):
        rules.append(f"{name} = {law if total == '1' else total}")
    return {
        "label": name,
        "law": law,
        "uses": [f"{equations.targets(node)} = {equations.definition(node)}" for node in users],
        "givens": _givens(equations, users),
        "rules": rules or [f"No gradient passes from {equations.goal} to {equations.name(value)}."],
        "working": working,
    }


def _rule(equations: Equations, term: Term) -> str:
    rule = equations.rule(term)
    return "".join(span.text for span in rule[0]) if rule else equations.stand_in(term.user)


def _givens(equations: Equations, users: Sequence[Node]) -> list[Data]:
    """The forward values around these ops, in full: a card has room for only a few digits."""
    subject, givens = equations.subject, []
    for value in dict.fromkeys(value for node in users for value in (*node.args, *node.results)):
        computed = subject.computed(value)
        is_named = equations.is_tensor(value) and equations.forward.literal(value) is None
        if is_named and computed and subject.values:
            givens.append({"name": equations.name(value), "text": _full(subject.values[computed])})
    return givens


def _full(value: Any) -> str:
    array = np.asarray(value)
    if not array.ndim:
        return show_scalar(array, 6)
    if not 0 < array.size <= MAX_ELEMENTS:
        return show_array(array)
    if array.ndim > 2:
        return "\n\n".join(map(_full, array))
    cells = [[show_scalar(number) for number in row] for row in np.atleast_2d(array)]
    widths = [max(map(len, column)) for column in zip(*cells)]
    return "\n".join("  ".join(map(str.rjust, row, widths)) for row in cells)
