"""What the IR needs to know of an op. The definitions are in `mirrorgrad.ops`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from mirrorgrad.ir.types import FunctionType, Type, type_of

Attrs: TypeAlias = Mapping[str, Any]
Signatures: TypeAlias = Callable[[str], FunctionType]

#: The latest definition of each name. Nodes keep the definition that they were made with.
OPS: dict[str, Op] = {}


class Op:
    """An operation that a node can perform."""

    #: The attributes that name other functions of the program.
    callee_attrs: tuple[str, ...] = ()
    #: True if the op always has exactly one result.
    single_result = True
    #: The operator that formulas write it with, such as "+".
    symbol: str | None = None
    #: Writes the op in formulas, from its operands' text and its attributes. None means a call.
    notation: Callable[..., str | None] | None = None

    def __init__(self, name: str) -> None:
        self.name = name
        OPS[name] = self

    def result_types(
        self, operands: Sequence[Type], attrs: Attrs, signatures: Signatures
    ) -> tuple[Type, ...]:
        """The type rule. It raises the user's error if the operands do not fit."""
        raise NotImplementedError

    def has_effect(self, operands: Sequence[Type], results: Sequence[Type]) -> bool:
        """Whether a node of these types may touch a mutable cell, so that its order matters."""
        return False

    def __repr__(self) -> str:
        return f"<op {self.name}>"


class _Constant(Op):
    def result_types(
        self, operands: Sequence[Type], attrs: Attrs, signatures: Signatures
    ) -> tuple[Type, ...]:
        return (type_of(attrs["value"]),)


PARAM = Op("param")
CONST = _Constant("const")


def attr_key(value: Any) -> Any:
    """A hashable form of an attribute that tells 0.0 from -0.0, and finds NaN equal to itself."""
    if isinstance(value, np.ndarray | np.generic):
        return value.dtype.str, value.shape, value.tobytes()
    if isinstance(value, Mapping):
        return frozenset((name, attr_key(item)) for name, item in value.items())
    if isinstance(value, tuple | list):
        return tuple(map(attr_key, value))
    return repr(value) if isinstance(value, float) else value
