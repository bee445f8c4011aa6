"""What an export has fixed besides the shapes, and whether a notebook has changed it since."""

from __future__ import annotations

import dis
import functools
import inspect
from collections.abc import Iterable, Mapping
from types import CodeType, FrameType, FunctionType, ModuleType
from typing import Any

import torch

from mirrorgrad.interop.pytorch.original import is_setting

#: How far into a configuration to look, and the size from which a container is data instead.
_DEPTH, _MOST_ITEMS = 4, 256


class Surroundings:
    def __init__(self) -> None:
        #: Each global that the user's code reads, with the dict that holds it and its value then.
        self._globals: dict[tuple[int, str], tuple[dict[str, Any], Any]] = {}
        self._objects: list[Any] = []
        self._tensors: list[Any] = []
        self._state: Any = None

    def note_globals(self, frame: FrameType) -> None:
        space = frame.f_globals
        for name in _globals_read(frame.f_code) & space.keys():
            self._globals.setdefault((id(space), name), (space, space[name]))

    def settle(self, objects: Iterable[Any], tensors: Iterable[Any]) -> None:
        """Take them as they are now. That is after the call, which may have changed them itself."""
        held = [*objects, *(value for _, value in self._globals.values())]
        self._objects = list({id(each): each for each in held}.values())
        self._tensors = [tensor for tensor in tensors if not tensor.is_inference()]
        self._state = self._present()

    def _present(self) -> Any:
        outlines = [_outline(each, _DEPTH) for each in self._objects]
        return outlines, [tensor._version for tensor in self._tensors]

    def are_unchanged(self) -> bool:
        return self._state == self._present() and all(
            space.get(name) is value for (_, name), (space, value) in self._globals.items()
        )


@functools.lru_cache(maxsize=1024)
def _globals_read(code: CodeType) -> frozenset[str]:
    """`co_names` would also have every attribute's name."""
    return frozenset(i.argval for i in dis.get_instructions(code) if i.opname == "LOAD_GLOBAL")


def _outline(value: Any, depth: int) -> Any:
    """The numbers, strings and code in it. A dict in which a hook keeps tensors has none."""
    if is_setting(value):
        return repr(value)
    if isinstance(value, FunctionType | staticmethod | classmethod):
        return getattr(inspect.unwrap(value), "__code__", None)  # type: ignore[arg-type]
    if not depth or isinstance(value, torch.Tensor | torch.nn.Module):
        return None
    if isinstance(value, ModuleType):  # not the modules that it imports in turn
        is_followed = depth == _DEPTH and not _is_library(value.__name__)
        return _outline(vars(value), 1) if is_followed else None
    if isinstance(value, type):
        return [_outline(vars(c), 1) for c in value.__mro__ if not _is_library(c.__module__)]
    if not isinstance(value, Mapping | list | tuple):
        if not hasattr(value, "__dict__"):
            return None
        return _outline(type(value), 1), _outline(vars(value), depth)
    if len(value) > _MOST_ITEMS:
        return None
    items = value.items() if isinstance(value, Mapping) else enumerate(value)
    return {key: found for key, item in items if (found := _outline(item, depth - 1))}


def _is_library(name: str) -> bool:
    return name.partition(".")[0] in ("builtins", "numpy", "torch")
