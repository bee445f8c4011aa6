"""Notebook widgets. Users reach them through `mirrorgrad.explain` and `mirrorgrad.explore`."""

from mirrorgrad_widgets.explain import Explanation
from mirrorgrad_widgets.explore import Explorer
from mirrorgrad_widgets.view import View

__all__ = ["Explanation", "Explorer", "View"]
