"""Notebook widgets. Users reach them through `mirrorgrad.display`."""

from mirrorgrad_widgets.exercise import Exercise
from mirrorgrad_widgets.explain import Explanation
from mirrorgrad_widgets.explore import Explorer
from mirrorgrad_widgets.pipeline import Pipeline
from mirrorgrad_widgets.view import View

__all__ = ["Exercise", "Explanation", "Explorer", "Pipeline", "View"]
