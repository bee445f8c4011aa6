"""Notebook widgets. Users reach them through `mirrorgrad.explain`, `explore` and `show_passes`."""

from mirrorgrad_widgets.explain import Explanation
from mirrorgrad_widgets.explore import Explorer
from mirrorgrad_widgets.pipeline import Pipeline
from mirrorgrad_widgets.view import View

__all__ = ["Explanation", "Explorer", "Pipeline", "View"]
