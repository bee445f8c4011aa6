"""Keeping a trainer and the user's model in step with each other, at no cost to a plain step."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mirrorgrad.errors import ArgumentError, MirrorgradError
from mirrorgrad.ir.library import Library
from mirrorgrad.ir.types import TensorType
from mirrorgrad.nn.backbone import Backbone, trace_model
from mirrorgrad.nn.module import Module
from mirrorgrad.nn.randomness import RANDOM_KEY
from mirrorgrad.passes.append_loss import append_loss
from mirrorgrad.passes.setup_trainer import TRAINING_FORM, Optimizer, SetupTrainer
from mirrorgrad.trace.variables import Variable
from mirrorgrad.train.blocks import Contents
from mirrorgrad.train.engine import Engine
from mirrorgrad.train.history import same_bytes
from mirrorgrad.train.stepping import Training


def for_any_batch_size(make: Callable[[list[TensorType]], Any], batch: Contents) -> Any:
    """`make(types)` with a symbolic batch size if the user's code allows it, or else this one."""
    exact = [type_ for _, type_ in batch]
    size = exact[0].shape[:1]
    symbolic = [
        TensorType(("n", *t.shape[1:]), t.dtype) if size and t.shape[:1] == size else t
        for t in exact
    ]
    try:
        return make(symbolic)
    except (MirrorgradError, TypeError, ValueError, AssertionError):
        pass  # if it is a real mistake, it shows again below, with plain numbers in its message
    return make(exact)


class ModelLink:
    """While training runs, the engine has the numbers and the model's variables are lent to it."""

    def __init__(self, model: Module, engine: Engine) -> None:
        self.model, self._engine = model, engine
        self._loans: dict[str, tuple[Variable, Callable[[], np.ndarray]]] = {}

    def modes(self) -> list[bool]:
        """What of train() and eval() bears on the training form."""
        return [module.training or not self.model.training for module in self.model.modules()]

    def float_dtype(self) -> np.dtype | None:
        dtypes = {parameter.dtype for parameter in self.model.parameters()}
        return np.result_type(*dtypes) if dtypes else None

    def set_up(
        self, loss: Callable[..., Any], optimizer: Optimizer, batch: Contents
    ) -> tuple[Training, Backbone]:
        """Trace the model and the loss for batches like this, and run SetupTrainer on them."""
        input_count = sum(name[0] == "x" for name, _ in batch)

        def make(types: Sequence[TensorType]) -> tuple[Training, Backbone]:
            backbone = trace_model(self.model, types[:input_count])
            if not backbone.params:
                raise ArgumentError(
                    f"this {type(self.model).__name__} has no parameter to train",
                    "wrap its weights in nn.Parameter, and leave some with requires_grad=True",
                )
            program, count = backbone.program, backbone.predictions.size
            form = program[TRAINING_FORM if TRAINING_FORM in program else "backbone"]

            def flat_loss(*values: Any) -> Any:
                predictions, targets = backbone.predictions.build(values[:count]), values[count:]
                return loss(predictions, targets[0] if len(targets) == 1 else targets or None)

            flat_loss.__wrapped__ = loss  # type: ignore[attr-defined]
            variables = [
                *[None] * input_count,
                *backbone.params.values(),
                *backbone.states.values(),
            ]
            loss_args = [*form.signature.results[:count], *types[input_count:]]
            trained = SetupTrainer(flat_loss, optimizer, loss_args, variables=variables)(program)
            inference = program["backbone"]
            if form is inference or inference.signature != form.signature:
                return Training(trained), backbone
            plain = Library(f for f in program.values() if f is not form).program(inference)
            evaluation = append_loss(plain, flat_loss, loss_args, None, count, variables=variables)
            return Training(trained, evaluation), backbone

        return for_any_batch_size(make, batch)

    def adopt(self, backbone: Backbone) -> None:
        """Call before the engine is arranged for a new trace. From then on these are its arrays."""
        self.take_back()
        self._loans = {
            name: (variable, self._fetcher(name))
            for name, variable in {**backbone.params, **backbone.states}.items()
            if variable is not RANDOM_KEY
        }

    def take_back(self) -> None:
        """Give the model its numbers."""
        for variable, _ in self._loans.values():
            variable.array  # noqa: B018 - reading it ends the loan

    def _fetcher(self, name: str) -> Callable[[], np.ndarray]:
        return lambda: self._engine.state[name].copy()

    def borrow(self) -> None:
        """Take up any change that was made to the model's numbers, and keep them from here on."""
        for name, (variable, fetch) in self._loans.items():
            if not variable.is_lent_to(fetch):
                if not same_bytes(variable.array, self._engine.state[name]):
                    self._engine.set({name: variable.array})
                variable.lend(fetch)
