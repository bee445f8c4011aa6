"""Noticing that a model, loss or optimizer may have changed, at the cost of comparing two ints."""

from __future__ import annotations

from typing import Any, TypeVar

_T = TypeVar("_T")


class _Edits:
    #: Goes up when a setting or a layer changes anywhere, so that a trace may be stale.
    settings = 0
    #: Goes up with that, and also when any stored numbers are handed out or a mode is switched.
    anything = 0

    def note(self, setting: bool) -> None:
        self.settings += setting
        self.anything += 1


EDITS = _Edits()


class Watched:
    """Base of objects whose public attributes end up in a trace."""

    _is_watched = False

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_watched and not name.startswith("_"):
            EDITS.note(setting=True)
        object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        if self._is_watched and not name.startswith("_"):
            EDITS.note(setting=True)
        object.__delattr__(self, name)


def watch(item: _T) -> _T:
    """From now on, count a change to it as an edit. Merely building new layers is none."""
    if isinstance(item, Watched):
        item._is_watched = True
    return item
