"""How a function is stored in networkx, and the one way to read it back.

A node holds `op` (its name), `definition`, `attrs`, `types`, `names` and `origin`. An edge's key is
the argument position that it feeds, and its `result` says which result of its source it carries.
An edge with the key "token" carries no value: it orders two effects.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, NoReturn

import networkx as nx

from mirrorgrad.errors import UnsupportedError
from mirrorgrad.ir.collector import collector_paused as collector_paused
from mirrorgrad.ir.op import Attrs, Op
from mirrorgrad.ir.types import Type
from mirrorgrad.origin import Origin

TOKEN = "token"


class Value(NamedTuple):
    """One result of one node."""

    node: int
    result: int = 0


class Node(NamedTuple):
    """A node as passes see it, with its arguments in order."""

    id: int
    op: Op
    args: tuple[Value, ...]
    attrs: Attrs
    types: tuple[Type, ...]
    names: tuple[str | None, ...]
    origin: Origin
    effect: bool = False

    @property
    def results(self) -> list[Value]:
        return [Value(self.id, index) for index in range(len(self.types))]

    @property
    def callees(self) -> list[str]:
        return [self.attrs[name] for name in self.op.callee_attrs]


class _OpenDict(dict[str, Any]):
    __slots__ = ()


class FrozenDict(_OpenDict):
    """`networkx.freeze` still lets attributes be written; this does not."""

    __slots__ = ()

    def _refuse(self, *_: Any, **__: Any) -> NoReturn:
        raise UnsupportedError(
            "a program cannot be changed in place",
            "build a new one with a pass, or annotate function.graph.copy()",
        )

    __setitem__ = __delitem__ = __ior__ = _refuse
    update = pop = popitem = clear = setdefault = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return FrozenDict, (dict(self),)


class Graph(nx.MultiDiGraph):
    node_attr_dict_factory = edge_attr_dict_factory = graph_attr_dict_factory = _OpenDict


def write_graph(nodes: Sequence[Node], **boundary: Any) -> nx.MultiDiGraph:
    graph = Graph(**boundary)
    last_effect = None
    with collector_paused():
        for node in nodes:
            graph.add_node(
                node.id, op=node.op.name, definition=node.op, attrs=node.attrs,
                types=node.types, names=node.names, origin=node.origin,
            )  # fmt: skip
            for position, arg in enumerate(node.args):
                graph.add_edge(arg.node, node.id, position, result=arg.result)
            if node.effect:
                if last_effect is not None:
                    graph.add_edge(last_effect, node.id, TOKEN)
                last_effect = node.id
        graph.graph.__class__ = FrozenDict
        for _, data in graph.nodes(data=True):
            data.__class__ = FrozenDict
        for _, _, data in graph.edges(data=True):
            data.__class__ = FrozenDict
    return nx.freeze(graph)


def read_nodes(graph: nx.MultiDiGraph) -> tuple[Node, ...]:
    """The nodes in running order. networkx keeps edges in no useful order, so sort them here."""
    nodes: list[Node] = []
    with collector_paused():
        incoming: dict[int, list[tuple[int, Value]]] = {node: [] for node in graph}
        for source, target, key, data in graph.edges(keys=True, data=True):
            if key != TOKEN:
                incoming[target].append((key, Value(source, data["result"])))
        stored = dict(graph.nodes(data=True))
        for node, data in stored.items():
            args = tuple([value for _, value in sorted(incoming[node])])
            op, types = data["definition"], data["types"]
            effect = op.has_effect([stored[a.node]["types"][a.result] for a in args], types)
            nodes.append(
                Node(node, op, args, data["attrs"], types, data["names"], data["origin"], effect)
            )
    return tuple(nodes)
