"""A training run, iteration by iteration."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mirrorgrad.errors import ArgumentError, StructureError
from mirrorgrad.ir.function import Function
from mirrorgrad.train.run import Run, Step
from mirrorgrad.train.trainer import Trainer
from mirrorgrad_render import Picture, picture_of, subject_of
from mirrorgrad_render.scene import Reading, Scene, Side, card_key
from mirrorgrad_render.summaries import show_scalar
from mirrorgrad_widgets.charts import chart_of, first_fault
from mirrorgrad_widgets.view import Frame, View

_MAX_SAVED_FRAMES = 300
_MAX_SAVED_BYTES = 4_000_000


class Explorer(View):
    """`slider.value` is the iteration on show. Its numbers are from before its update."""

    def __init__(self, run: Run | Trainer, fold_above: int | None = None) -> None:
        self.run = _run_of(run)
        self._fold_above = fold_above
        # A batch of another shape may have been traced anew, and then needs a picture of its own.
        self._pictures: list[tuple[Function, Picture]] = []
        frame, losses, norms = self._frame(0), self.run.losses, self.run.gradient_norms
        self._fault = first_fault(losses, *norms.values())
        content = {
            "last": len(self.run) - 1,
            "label": "Iteration",
            "interval": 100,
            "charts": [chart_of("Loss", {"loss": losses}), chart_of("Gradient norm", norms)],
        }
        super().__init__(self._pictures[0][1], content, frame, "A training run, step by step")
        self.slider.observe(self._follow, "value")

    def _frame(self, index: int) -> Frame:
        step = self.run[index]
        function = step.program[step.program.entry]
        if all(function is not known for known, _ in self._pictures):
            picture = picture_of(subject_of(step), self._fold_above, roomy=True)
            self._pictures.append((function, picture))
        at = next(at for at, (known, _) in enumerate(self._pictures) if known is function)
        scene = self._pictures[at][1].scene
        reading = scene.read(step.values)
        summary = f"Iteration {index:,}: loss {show_scalar(step.loss)}"
        return {
            "index": index,
            "picture": at,
            "summary": summary,
            "fault": _fault_in(scene, reading, step),
            **reading._asdict(),
        }

    def _send_pictures(self) -> None:
        self.canvas.pictures = [picture.svg for _, picture in self._pictures]

    def _follow(self, change: Mapping[str, Any]) -> None:
        try:
            frame = self._frame(change["new"])
        except Exception as error:  # a callback has no cell to report to
            self.canvas.error = f"Iteration {change['new']:,} cannot be shown. {error}"
            return
        with self.canvas.hold_sync():
            self._send_pictures()
            self.canvas.frame, self.canvas.error = frame, ""

    def _saved_frames(self) -> tuple[Sequence[Frame], str]:
        count = self.slider.max + 1
        most = min(_MAX_SAVED_FRAMES, _MAX_SAVED_BYTES // len(json.dumps(self.canvas.frame)))
        chosen = set(
            np.linspace(0, count - 1, min(max(most, 2), count)).round().astype(int).tolist()
        )
        if self._fault is not None:
            chosen.update(range(max(self._fault - 5, 0), min(self._fault + 2, count)))
        frames = [self._frame(index) for index in sorted(chosen)]
        self._send_pictures()
        note = (
            f"To stay small, this page holds the graph's numbers for {len(frames):,} of the "
            f"{count:,} iterations. In a notebook, mg.explore(run) reaches them all."
        )
        return frames, note if len(frames) < count else ""


def _fault_in(scene: Scene, reading: Reading, step: Step) -> dict[str, str] | None:
    """Where a loss or gradient that is NaN or inf comes from. A mask's harmless -inf is neither."""
    side: Side = "adjoint" if np.isfinite(step.loss) else "forward"
    if side == "adjoint" and np.isfinite([*step.gradient_norms.values()]).all():
        return None
    faulty = {at for at in range(len(scene.twins)) if card_key(side, at) in reading.faulty}
    if not faulty:
        return None
    start = max(faulty)  # the last op: the first of the backward pass, or the loss itself
    if side == "forward":
        chain = {start}
        for link in sorted(scene.links, key=lambda link: -link.target):
            if link.target in chain and link.source in faulty:
                chain.add(link.source)
        start = min(chain)
    name = "".join(span.text for span in scene.twins[start].forward.lines[0]).rstrip(" =")
    where = "at" if side == "forward" else "in the adjoint of"
    return {"card": card_key(side, start), "text": f"NaN or inf starts {where} {name}"}


def _run_of(given: Any) -> Run:
    run = given.run if isinstance(given, Trainer) else given
    if not isinstance(run, Run):
        raise StructureError(
            f"explore takes a Run or a Trainer, but got a {type(given).__name__}",
            "pass what trainer.fit returns; to step through a function, use mg.explain",
        )
    if not len(run):
        raise ArgumentError(
            "this run has no iterations yet", "call trainer.fit or trainer.update first"
        )
    return run
