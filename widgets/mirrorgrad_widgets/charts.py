"""A run's curves, as data for chart.js."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

_MAX_POINTS = 600
_MAX_SERIES = 6


def chart_of(title: str, series: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """Of many series, the chart shows a few, evenly spaced from the first to the last."""
    names = list(series)
    if len(names) > _MAX_SERIES:
        title += f" ({_MAX_SERIES} of {len(names)})"
        names = [names[at] for at in np.linspace(0, len(names) - 1, _MAX_SERIES, dtype=int)]
    curves = {name: np.asarray(series[name], dtype=float) for name in names}
    finite = np.concatenate([curve[np.isfinite(curve)] for curve in curves.values()] or [[]])
    positive = finite[finite > 0]
    return {
        "title": title,
        "log": bool(positive.size and finite.min() >= 0 and positive.min() < positive.max() / 30),
        "fault": first_fault(*series.values()),
        "series": [{"name": name, "points": _points(curve)} for name, curve in curves.items()],
    }


def first_fault(*curves: np.ndarray) -> int | None:
    """The first iteration at which any curve is NaN or inf."""
    faults = [np.flatnonzero(~np.isfinite(curve)) for curve in curves]
    return min((int(found[0]) for found in faults if found.size), default=None)


def _points(curve: np.ndarray) -> list[list[float]]:
    """Thinned to the lowest and highest point of each stretch, so that no spike is lost."""
    kept = np.flatnonzero(np.isfinite(curve))
    if kept.size > _MAX_POINTS:
        stretches = np.array_split(kept, _MAX_POINTS // 2)
        kept = np.unique([[s[curve[s].argmin()], s[curve[s].argmax()]] for s in stretches])
    return [[int(at), float(f"{curve[at]:.5g}")] for at in kept]
