"""Progress bars, for a notebook or a terminal."""

from __future__ import annotations

import sys
from typing import Any


def progress_bar(
    title: str, total: int | None, unit: str, show: bool = True, **options: Any
) -> Any:
    """Plain text in both: unlike a widget, it is still there when the notebook is opened again."""
    from tqdm import tqdm

    in_notebook = "ipykernel" in sys.modules
    stream = sys.stdout if in_notebook else sys.stderr  # a notebook paints stderr red
    return tqdm(total=total, desc=title, unit=unit, disable=not show, file=stream, **options)
