"""Deciding which nodes share a card.

A group's ops are consecutive in running order, so the groups never form a cycle.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Sequence
from typing import NamedTuple

from mirrorgrad.ir.function import Function
from mirrorgrad.ir.graph import Node, Value
from mirrorgrad.ir.op import CONST, PARAM

#: Without modules there is no natural place to fold, so a flat function may be this much longer.
_FLAT_ALLOWANCE = 3
_MAX_CARDS = 300
_MAX_BUNDLED = 4
#: A module with more than this share of the ops is not folded: nothing would be left to see.
_MAX_SHARE = 0.85


class Group(NamedTuple):
    nodes: list[Node]
    #: The path of the module that the nodes belong to, if that is why they are together.
    label: str = ""
    #: True for one op's parameters, which share a card only to save width, and all show in full.
    is_bundle: bool = False

    @property
    def is_folded(self) -> bool:
        return len(self.nodes) > 1 and not self.is_bundle


def is_source(node: Node) -> bool:
    return node.op is PARAM or node.op is CONST


def deepest_scope(function: Function) -> int:
    return max((len(node.origin.scope) for node in function.nodes), default=0)


def fold(function: Function, fold_above: int, depth: int | None = None) -> list[Group]:
    """The groups, sources first. A scalar constant is in none, unless it is a result.

    With `depth`, the modules at that depth are folded however few the ops are.
    """
    ops = [node for node in function.nodes if not is_source(node)]
    sources = [
        node
        for node in function.nodes
        if is_source(node)
        and (function.literal(Value(node.id)) is None or Value(node.id) in function.results)
    ]
    groups = [Group([node]) for node in ops]
    for level in range(deepest_scope(function), 0, -1):
        if len(groups) <= fold_above and (depth is None or level < depth):
            break
        coarser = _by_scope(ops, level)
        if any(len(group.nodes) > _MAX_SHARE * len(ops) for group in coarser):
            break
        groups = coarser
    most = min(fold_above * _FLAT_ALLOWANCE, _MAX_CARDS)
    if len(groups) > most:
        groups = _elided(groups, max(most // 15, 1))
    return [*_placed(sources, groups, most), *groups]


def bundled(groups: Sequence[Group], trained: Collection[int]) -> list[Group]:
    """The groups, with a layer's weight and bias on one card. `trained` are the nodes of those."""
    users = _users(groups)
    siblings: dict[tuple[str, int], list[Group]] = {}
    for at, group in enumerate(groups):
        first = group.nodes[0].id
        is_own = first in trained and not group.is_folded and len(users.get(first, ())) == 1
        siblings.setdefault(("used by", min(users[first])) if is_own else ("alone", at), []).append(
            group
        )
    merged = []
    for members in siblings.values():
        if 1 < len(members) <= _MAX_BUNDLED:
            merged.append(Group([member.nodes[0] for member in members], is_bundle=True))
        else:
            merged += members
    return merged


def _users(groups: Sequence[Group]) -> dict[int, set[int]]:
    users: dict[int, set[int]] = {}
    for at, group in enumerate(groups):
        for node in group.nodes:
            for arg in node.args:
                users.setdefault(arg.node, set()).add(at)
    return users


def _by_scope(ops: Sequence[Node], depth: int) -> list[Group]:
    groups = []
    for scope, run in itertools.groupby(ops, lambda node: node.origin.scope[:depth]):
        if len(scope) == depth:
            groups.append(Group(list(run), ".".join(scope)))
        else:
            groups += [Group([node]) for node in run]
    return groups


def _elided(groups: list[Group], kept: int) -> list[Group]:
    """Both ends as they are, and the middle in a few equal stretches."""
    middle = groups[kept:-kept]
    size = -(-len(middle) // max(kept // 2, 1))
    stretches = [
        Group([node for group in middle[start : start + size] for node in group.nodes])
        for start in range(0, len(middle), size)
    ]
    return [*groups[:kept], *stretches, *groups[-kept:]]


def _placed(sources: Sequence[Node], groups: Sequence[Group], most: int) -> list[Group]:
    """Groups for the sources. A folded group takes in the parameters that only it uses,
    and hides its constants."""
    users = _users(groups)
    is_folded = [group.is_folded for group in groups]
    loose = []
    for position, source in enumerate(sources):
        used_by = users.get(source.id, set())
        if not position or not used_by or not all(is_folded[at] for at in used_by):
            loose.append(source)
        elif source.op is PARAM and len(used_by) == 1:
            groups[min(used_by)].nodes.append(source)
        elif source.op is PARAM:
            loose.append(source)
    kept = len(loose) if len(loose) <= most // 2 else max(most // 15, 1)
    rest = [Group(loose[kept:])] if loose[kept:] else []
    return [*(Group([source]) for source in loose[:kept]), *rest]
