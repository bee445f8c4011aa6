"""The front door to pictures and widgets. Their packages load when they are first used."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mirrorgrad_render import Picture
    from mirrorgrad_widgets import Explanation, Explorer

__all__ = ["draw", "explain", "explore"]


def draw(
    f: Any,
    *args: Any,
    entry: str | None = None,
    adjoint: bool = True,
    fold_above: int | None = None,
) -> Picture:
    """Draw the forward pass and its adjoint side by side.

    `f` is a function, a `Program`, an `nn.Module`, a `Trainer`, or one step of a run, `run[t]`.
    With arguments, the picture shows every value and gradient; a `TensorType` gives only a shape.

    `entry` picks a function of a program, and `adjoint=False` draws it as it is, in one column.
    A graph of more than `fold_above` ops is folded, module by module. By default that is 40, and
    a picture that is too wide to read is folded too.

    >>> draw(lambda x, y: np.sin(x) * y, 2.0, 5.0).save("picture.svg")
    """
    from mirrorgrad_render import picture_of, subject_of

    return picture_of(subject_of(f, args, entry, adjoint), fold_above)


def explain(
    f: Any, *args: Any, entry: str | None = None, fold_above: int | None = None
) -> Explanation:
    """Step through one forward and one backward pass, op by op, with the numbers.

    Takes what `draw` takes. The widget's `.slider` is the step, and `.save_html(path)` writes a
    page that needs no kernel.

    >>> explain(lambda x1, x2: np.log(x1) + x1 * x2 - np.sin(x2), 2, 5)
    """
    from mirrorgrad_render import subject_of
    from mirrorgrad_widgets import Explanation

    return Explanation(subject_of(f, args, entry), fold_above)


def explore(run: Any, *, fold_above: int | None = None) -> Explorer:
    """Go through a training run, iteration by iteration, with the numbers of each on the graph.

    `run` is a `Run`, or a `Trainer` that has made some steps. The widget's `.slider` is the
    iteration, and `.save_html(path)` writes a page that needs no kernel.

    >>> explore(trainer.fit(x, y, epochs=20, batch_size=32))
    """
    from mirrorgrad_widgets import Explorer

    return Explorer(run, fold_above)
