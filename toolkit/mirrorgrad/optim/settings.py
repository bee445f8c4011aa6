"""The built-in optimizers and schedules as plain data, for checkpoints."""

from __future__ import annotations

from typing import Any

import numpy as np

from mirrorgrad.optim.optimizers import SGD, Adam, AdamW, MomentumSGD, RMSprop
from mirrorgrad.optim.schedules import CosineAnnealingLR, StepLR, WarmupLR

_CLASSES = {
    kind.__name__: kind
    for kind in (SGD, MomentumSGD, Adam, AdamW, RMSprop, StepLR, CosineAnnealingLR, WarmupLR)
}


class _NotBuiltInError(Exception):
    pass


def _plain(value: Any) -> Any:
    if type(value) in _CLASSES.values():
        settings = {k: _plain(v) for k, v in vars(value).items() if not k.startswith("_")}
        return {"class": type(value).__name__, **settings}
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if not isinstance(value, int | float | np.number | None):
        raise _NotBuiltInError
    return value.item() if isinstance(value, np.number) else value


def describe(optimizer: Any) -> Any:
    """None if any part of it is the user's own code, which then lives on only in the program."""
    try:
        return _plain(optimizer)
    except _NotBuiltInError:
        return None


def rebuild(description: Any) -> Any:
    if not isinstance(description, dict):
        return description
    settings = {name: rebuild(value) for name, value in description.items() if name != "class"}
    try:
        return _CLASSES[description["class"]](**settings)
    except (TypeError, ValueError):  # it had been given attributes that its constructor refuses
        return None
