"""One forward and backward pass, op by op."""

from __future__ import annotations

from typing import Any

from mirrorgrad_render import Subject, picture_of
from mirrorgrad_widgets.lesson import lesson_of
from mirrorgrad_widgets.view import View


class Explanation(View):
    """`slider.value` is the step on show: the inputs, each op, and then each op's adjoint."""

    def __init__(self, subject: Subject, fold_above: int | None = None) -> None:
        picture = picture_of(subject, fold_above)
        #: For each step: its `title`, `text`, `cards`, `rows` of equations, `arrays` and `source`.
        self.steps: list[dict[str, Any]] = lesson_of(picture)
        content = {
            "last": len(self.steps) - 1,
            "label": "Step",
            "interval": 1500,
            "steps": self.steps,
        }
        frame = {"index": 0, "picture": 0, **picture.reading._asdict()}
        super().__init__(picture, content, frame, "Backpropagation, step by step")
