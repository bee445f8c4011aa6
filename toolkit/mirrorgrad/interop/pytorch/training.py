"""A Trainer that is given PyTorch's objects: the module stays the one that the user works with."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from mirrorgrad import optim
from mirrorgrad.errors import ArgumentError, UnsupportedError
from mirrorgrad.interop.pytorch.model import TorchModel, overwrite, settings_of, tensors_of
from mirrorgrad.ir.types import as_array
from mirrorgrad.nn.module import Parameter
from mirrorgrad.trace.variables import Variable
from mirrorgrad.train.history import same_bytes


class Link:
    """Keeps a converted model in step with its original. A change on either side counts."""

    def __init__(self, model: TorchModel) -> None:
        self._model, self._module = model, model._original.module
        self._layout = self._present_layout()
        self._seen = {name: as_array(t).copy() for name, t in tensors_of(self._module).items()}
        self._switches = self._present_switches()

    def _present_layout(self) -> list[Any]:
        shapes = [(name, tensor.shape) for name, tensor in tensors_of(self._module).items()]
        return [*shapes, *self._module.named_modules()]

    def _present_switches(self) -> dict[tuple[Any, str], Any]:
        """Modes, settings and what is frozen, each under the converted object that it is for."""
        switches: dict[tuple[Any, str], Any] = {}
        for part in self._model._parts().values():
            module = part._original.module
            for name, value in {**settings_of(vars(module)), "training": module.training}.items():
                switches[part, name] = value
            for name, tensor in module._parameters.items():
                if isinstance(parameter := vars(part)[name], Parameter):
                    switches[parameter, "requires_grad"] = tensor.requires_grad
        return switches

    @contextmanager
    def shared(self) -> Iterator[None]:
        if self._present_layout() != self._layout:
            raise ArgumentError(
                f"the layers of this {type(self._module).__name__} have changed since the Trainer "
                "was made",
                "make a new Trainer",
            )
        before, self._switches = self._switches, self._present_switches()
        for (owner, name), value in self._switches.items():
            if before.get((owner, name), value) != value:
                setattr(owner, name, value)
        tensors = tensors_of(self._module)
        variables = dict(self._model._named(Variable))
        for name, variable in variables.items():
            if not same_bytes(array := as_array(tensors[name]), self._seen[name]):
                variable.assign(array)
        try:
            yield
        finally:
            for name, variable in variables.items():
                if not same_bytes(variable.array, as_array(tensors[name])):
                    overwrite(tensors[name], variable.array)
                self._seen[name] = as_array(tensors[name]).copy()


def optimizer_like(theirs: Any, model: Any) -> optim.Optimizer:
    """Mirrorgrad's optimizer with the same settings, if it would take the same steps."""
    kinds: dict[type, Any] = {
        torch.optim.SGD: optim.SGD, torch.optim.Adam: optim.Adam, torch.optim.AdamW: optim.AdamW,
        torch.optim.RMSprop: optim.RMSprop,
    }  # fmt: skip
    if type(theirs) not in kinds:
        raise UnsupportedError(
            f"{type(theirs).__name__} has no counterpart here",
            "pass optim.SGD, MomentumSGD, Adam, AdamW or RMSprop, or write it with optim.Custom",
        )
    group, kind = theirs.param_groups[0], kinds[type(theirs)]
    if kind is optim.SGD and group["momentum"]:
        kind = optim.MomentumSGD
    elif group.get("decoupled_weight_decay"):
        kind = optim.AdamW
    settings = {name: group[name] for name in inspect.signature(kind).parameters if name in group}
    settings["lr"] = float(settings["lr"])
    module = model._original.module if isinstance(model, TorchModel) else torch.nn.Module()
    ours = {id(p) for p in module.parameters() if p.requires_grad}
    obstacles = {
        "has several parameter groups": len(theirs.param_groups) > 1,
        "does not hold exactly the model's trainable parameters": (
            {id(p) for p in group["params"] if p.requires_grad} != ours
        ),
        "has taken steps, and its state would be lost": bool(theirs.state),
        "has a scheduler, which would never be stepped": "initial_lr" in group,
        **{f"uses {name}": group.get(name) for name in ("amsgrad", "maximize", "dampening")},
    }
    for obstacle in (text for text, applies in obstacles.items() if applies):
        spelled = ", ".join(f"{name}={value!r}" for name, value in settings.items())
        raise UnsupportedError(
            f"this torch.optim.{type(theirs).__name__} {obstacle}",
            f"pass mg.optim.{kind.__name__}({spelled}); freeze with requires_grad = False, and "
            "give a schedule such as mg.optim.StepLR as lr",
        )
    return kind(**settings)
