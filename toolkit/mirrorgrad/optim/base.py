"""What all optimizers share. An optimizer holds only settings; its step is traced into IR."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from mirrorgrad.errors import ArgumentError, StructureError
from mirrorgrad.ir.recording import Array
from mirrorgrad.ir.types import TensorType
from mirrorgrad.origin import definition_of
from mirrorgrad.trace.edits import Watched
from mirrorgrad.trace.tracer import Tracer

#: A number, or a function from the count of steps taken so far to a number.
LearningRate: TypeAlias = float | Callable[[Array], Array]


def check_range(name: str, value: Any, below: float = math.inf) -> float:
    if not isinstance(value, int | float | np.number) or not 0 <= value < below:
        limit = "of 0 or more" if below == math.inf else f"from 0 up to, but not including, {below}"
        shown = "the model's parameters" if hasattr(value, "__next__") else repr(value)
        raise ArgumentError(
            f"{name} cannot be {shown}",
            f"give a number {limit}; an optimizer takes settings only, as in Adam(lr=1e-3)",
        )
    return float(value)


def adaptable(number: Array) -> Array:
    """A traced scalar that takes each parameter's dtype, as a Python number would."""
    return number.alias(weak=True) if isinstance(number, Tracer) else float(number)


class Optimizer(Watched):
    """Base of optimizers. To write one, name its `slots` and define `update` in NumPy.

    >>> class SignMomentum(Optimizer):
    ...     slots = ("average",)
    ...     def update(self, p, g, average, *, lr, step):
    ...         average = 0.9 * average + 0.1 * g
    ...         return p - lr * np.sign(average), average

    `lr` is a number or a schedule. With `clip_norm`, gradients are first scaled down together so
    that their joint norm is at most that. `weight_decay` then adds `weight_decay * p` to each.
    """

    #: The arrays that it keeps for each parameter. They start at zero.
    slots: tuple[str, ...] = ()

    def __init__(
        self, lr: LearningRate, weight_decay: float = 0, *, clip_norm: float | None = None
    ) -> None:
        self.lr = lr if callable(lr) else check_range("lr", lr)
        self.weight_decay = check_range("weight_decay", weight_decay)
        self.clip_norm = None if clip_norm is None else check_range("clip_norm", clip_norm)

    def update(self, p: Array, g: Array, *slots: Array, lr: Array, step: Array) -> Any:
        """The new parameter, followed by the new slots if there are any. `step` counts from 1."""
        raise NotImplementedError(f"{type(self).__name__} must define update")

    def initial_state(self, params: Mapping[str, TensorType]) -> dict[str, np.ndarray]:
        """The count of steps, any other scalars, and then each slot for every parameter."""
        state = {"num_steps": np.zeros((), np.int64), **self._initial_scalars()}
        for slot in self.slots:
            state |= {f"{name}_{slot}": np.zeros(t.shape, t.dtype) for name, t in params.items()}
        return state

    def step(
        self, params: Sequence[Array], gradients: Sequence[Array], state: Sequence[Array]
    ) -> tuple[list[Array], list[Array]]:
        """From parameters, gradients and state to the new parameters and the new state."""
        count, first_slot = len(params), 1 + len(self._initial_scalars())
        lr = adaptable(self.lr(state[0]) if callable(self.lr) else self.lr)
        step = state[0] + 1
        scalars, shared = self._advance(state[1:first_slot], lr)
        shared = shared or {"lr": lr, "step": adaptable(step * 1.0)}
        rows = []
        for at, (p, g) in enumerate(zip(params, self._clipped(gradients))):
            new = self.update(*self._decayed(p, g, lr), *state[first_slot + at :: count], **shared)
            rows.append(self._checked(new))
        new_params, *new_slots = zip(*rows)
        return list(new_params), [step, *scalars, *(new for slot in new_slots for new in slot)]

    def _initial_scalars(self) -> dict[str, np.ndarray]:
        return {}

    def _advance(self, scalars: Sequence[Array], lr: Array) -> tuple[list[Array], dict[str, Array]]:
        """The new scalars, and any keywords for `update` in place of the usual ones."""
        return [], {}

    def _decayed(self, p: Array, g: Array, lr: Array) -> tuple[Array, Array]:
        return p, g + self.weight_decay * p if self.weight_decay else g

    def _clipped(self, gradients: Sequence[Array]) -> Sequence[Array]:
        if self.clip_norm is None:
            return gradients
        first, *rest = (np.sum(np.square(g.astype(np.float64))) for g in gradients)
        scale = np.minimum(self.clip_norm / (np.sqrt(sum(rest, first)) + 1e-6), 1.0)
        return [g * adaptable(scale) for g in gradients]

    def _checked(self, new: Any) -> Sequence[Array]:
        row = new if isinstance(new, tuple | list) else [new]
        if len(row) != 1 + len(self.slots) or any(part is None for part in row):
            raise StructureError(
                f"the optimizer's update must return the new parameter and {len(self.slots)} slots",
                f"return {', '.join(['p', *self.slots])}",
            ).at(definition_of(getattr(self, "function", self.update)))
        return row

    def __repr__(self) -> str:
        settings = (f"{name}={value!r}" for name, value in vars(self).items() if value)
        return f"{type(self).__name__}({', '.join(settings)})"
