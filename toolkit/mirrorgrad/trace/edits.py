"""Noticing that a model, loss or optimizer may have changed, at the cost of comparing two ints."""

from __future__ import annotations

from typing import Any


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

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            EDITS.note(setting=True)
        object.__setattr__(self, name, value)
