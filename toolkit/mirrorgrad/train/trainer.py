"""The trainer: a model, a loss and an optimizer, compiled into one step."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from mirrorgrad.errors import ArgumentError, ShapeError, StructureError
from mirrorgrad.ir.dims import show_shape
from mirrorgrad.ir.program import Program
from mirrorgrad.ir.tree import flatten
from mirrorgrad.ir.types import as_array
from mirrorgrad.nn.backbone import Backbone, trace_model
from mirrorgrad.nn.module import Module
from mirrorgrad.nn.randomness import RANDOM_KEY, check_seed
from mirrorgrad.passes.setup_trainer import Optimizer, check_optimizer
from mirrorgrad.runtime.executors import check_executor, run
from mirrorgrad.trace.edits import EDITS
from mirrorgrad.train.blocks import Contents
from mirrorgrad.train.data import Batch, as_arrays, check_count, sample_count
from mirrorgrad.train.engine import Engine, Lane
from mirrorgrad.train.fitting import Fit, named_metrics
from mirrorgrad.train.history import DEFAULT_BUDGET, History
from mirrorgrad.train.model_link import ModelLink, for_any_batch_size
from mirrorgrad.train.run import Run, Step
from mirrorgrad.train.stepping import Training, fits

_LANES_KEPT = 16


class Trainer:
    """Trains a model, and records every step so that it can be looked at later.

    `loss` is a loss object or any function `(predictions, targets) -> scalar`. `seed` decides the
    order of batches and the dropout masks. `executor` is "numba" or "interpreter". `budget` bounds
    the memory of the record, in bytes.

    The model is traced at the first batch. Changes to its weights, to what is frozen, or to the
    settings of the model, the loss or the optimizer take effect at the next step.

    >>> trainer = Trainer(model, nn.CrossEntropyLoss(), optim.Adam(lr=3e-3))
    >>> run = trainer.fit(x, y, epochs=20, batch_size=32)
    """

    def __init__(
        self,
        model: Module,
        loss: Callable[..., Any],
        optimizer: Optimizer,
        seed: int = 0,
        executor: str = "numba",
        *,
        budget: int = DEFAULT_BUDGET,
    ) -> None:
        if not isinstance(model, Module):
            raise StructureError(
                f"the model is a {type(model).__name__}, not an nn.Module",
                "make an instance of a subclass of mirrorgrad's nn.Module",
            )
        if not callable(loss) or isinstance(loss, type):
            raise StructureError(
                f"{loss!r} is not a loss",
                "pass an instance, as in nn.MSELoss(), or a function (predictions, targets)",
            )
        self._start(_new_history(executor, seed, budget), [], check_optimizer(optimizer))
        self._link, self._loss = ModelLink(model, self._engine), loss

    def _start(
        self, history: History, trainings: Sequence[Training], optimizer: Optimizer | None
    ) -> None:
        self._engine, self._run, self._optimizer = Engine(history), Run(history), optimizer
        self._link: ModelLink | None = None
        self._loss: Any = None
        #: One for each kind of batch that has been traced. The one in use is last.
        self._trainings = list(trainings)
        self._lanes: dict[Any, Lane] = {}
        self._predictors: dict[Contents, Backbone] = {}
        self._settings_seen, self._edits_seen = EDITS.settings, -1
        self._modes: list[bool] = []
        self._last_x: Any = None

    @classmethod
    def _resumed(
        cls,
        history: History,
        trainings: Sequence[Training],
        state: Mapping[str, np.ndarray],
        optimizer: Optimizer | None = None,
    ) -> Trainer:
        """A trainer that has programs and a state, and no Python model."""
        trainer = cls.__new__(cls)
        trainer._start(history, trainings, optimizer)
        trainer._engine.arrange(
            trainings[-1].contents, {**trainings[-1].first_optimizer_state, **state}
        )
        return trainer

    @classmethod
    def from_program(
        cls,
        program: Program,
        params: Sequence[Any] | Mapping[str, Any],
        states: Sequence[Any] | Mapping[str, Any] = (),
        *,
        executor: str = "numba",
        seed: int = 0,
        budget: int = DEFAULT_BUDGET,
    ) -> Trainer:
        """A trainer for the output of `passes.SetupTrainer`, from these first values."""
        needed = {"backbone", "backbone_loss", "backbone_loss_adjoint", "optimizer"}
        if (
            not isinstance(program, Program)
            or needed - set(program)
            or "optim_state" not in program.attrs
        ):
            raise StructureError(
                "this is not a program that SetupTrainer has been through",
                "apply passes.SetupTrainer(loss, optimizer, loss_args) to it first",
            )
        training = Training(program)
        names = training.model_state
        state = _by_name(params, names[: len(training.params)], training.contents, "params")
        state |= _by_name(states, names[len(training.params) :], training.contents, "states")
        return cls._resumed(_new_history(executor, seed, budget), [training], state)

    # What it has

    @property
    def model(self) -> Module | None:
        """The model that is being trained. A loaded or forked trainer has only its program."""
        return self._link.model if self._link else None

    @property
    def loss(self) -> Any:
        return self._loss

    @loss.setter
    def loss(self, loss: Callable[..., Any]) -> None:
        if self._link is None:
            raise ArgumentError("this trainer's loss is part of its program", "make a new Trainer")
        self._loss = loss
        EDITS.note(setting=True)

    @property
    def optimizer(self) -> Any:
        """It may be changed or replaced between steps. State of the same name carries over."""
        return self._optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Optimizer) -> None:
        self._optimizer = check_optimizer(optimizer)
        EDITS.note(setting=True)

    @property
    def executor(self) -> str:
        return self._engine.history.executor

    @property
    def run(self) -> Run:
        """The record of every step so far, from `fit` and `update` alike."""
        return self._run

    @property
    def program(self) -> Program:
        """SetupTrainer's four functions."""
        return self._current_training().program

    @property
    def params(self) -> dict[str, np.ndarray]:
        """A copy of each parameter, by name."""
        if self._link:
            return {name: p.array.copy() for name, p in self._link.model.named_parameters()}
        return {name: self._engine.state[name].copy() for name in self._trainings[-1].params}

    @property
    def states(self) -> dict[str, np.ndarray]:
        """A copy of each array of model state, such as a running mean, by name."""
        if self._link:
            return {name: b.array.copy() for name, b in self._link.model.named_buffers()}
        training = self._trainings[-1]
        names = training.model_state[len(training.params) :]
        return {name: self._engine.state[name].copy() for name in names}

    # What it does

    def update(self, x: Any, y: Any = None) -> float:
        """Take one step on a batch, and return the loss from before it.

        `x` is a tuple for a model with several inputs. Float data takes the parameters' dtype.
        """
        may_repeat, self._last_x = x is self._last_x, x
        return self._engine.step_on_copy(self._lane_for_user(x, y), may_repeat)

    def fit(
        self,
        x: Any,
        y: Any = None,
        epochs: int = 1,
        batch_size: int | None = None,
        shuffle: bool = True,
        *,
        drop_last: bool = False,
        validation: tuple[Any, Any] | None = None,
        metrics: Any = (),
        stop_when: Callable[[Step], Any] | None = None,
        stop_on_nonfinite: bool = True,
        progress: bool = True,
    ) -> Run:
        """Train on arrays, lists or DataFrames, or on one iterable of `(x, y)` batches.

        `batch_size=None` takes the whole set at each step. After each epoch, the loss on
        `validation=(x, y)` and the `metrics` ("accuracy", or functions of predictions and targets)
        go into `run.metrics`. Training ends early when `stop_when(step)` is true, or at the first
        NaN or infinity, which leaves the parameters as they were before that step.
        """
        fit = Fit(self, validation, metrics, stop_when, stop_on_nonfinite)
        epochs = check_count("epochs", epochs, least=0)
        if y is not None or hasattr(x, "shape"):
            data = Batch(as_arrays(x), as_arrays(y))
            fit.on_arrays(data, epochs, batch_size, shuffle, drop_last, progress)
        elif batch_size is None:
            fit.on_batches(x, epochs, progress)
        else:
            raise ArgumentError(
                "an iterable's batches have their size already", "leave out batch_size"
            )
        return self._run

    def predict(self, x: Any) -> Any:
        """The model's output in its inference form: no dropout, and running statistics."""
        inputs = Batch(as_arrays(x), ())
        contents = self._contents(inputs)
        arrays = [
            a.astype(type_.dtype, copy=False) for a, (_, type_) in zip(inputs.arrays, contents)
        ]
        self._notice_edits()
        if self._link is None:
            training = self._stored_training(contents, inputs_only=True)
            program, tree = training.program, None
            held: list[Any] = [self._engine.state[name] for name in training.model_state]
        else:
            program, params, states, tree = self._predictor(self._link, contents)
            held = [*params.values(), *states.values()]
        args = program["backbone"].argument_tree.build([*arrays, *held])
        result = run(program, *args, entry="backbone", executor=self.executor)
        if not program.attrs["state_num"]:
            return result
        outputs = flatten(result)[0][: -program.attrs["state_num"]]
        if tree is not None and tree.size == len(outputs):
            return tree.build(outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def evaluate(self, x: Any, y: Any, metrics: Any = ()) -> dict[str, float]:
        """The loss of the inference form on this data, and any metrics, by name."""
        batch = Batch(as_arrays(x), as_arrays(y))
        contents = self._contents(batch)
        self._notice_edits()
        training = self._training_for(contents)
        program = training.evaluation or training.program
        arrays = [
            a.astype(type_.dtype, copy=False) for a, (_, type_) in zip(batch.arrays, contents)
        ]
        flat = training.loss_arguments(arrays, self._engine.state)
        args = program["backbone_loss"].argument_tree.build(flat)
        loss = flatten(run(program, *args, entry="backbone_loss", executor=self.executor))[0][0]
        found, measures = {"loss": float(loss)}, named_metrics(metrics)
        predictions = self.predict(x) if measures else None
        targets = batch.as_given()[1]
        return found | {name: float(f(predictions, targets)) for name, f in measures.items()}

    def __repr__(self) -> str:
        model = type(self.model).__name__ if self._link else "a program"
        return f"<Trainer of {model}: {len(self._run):,} steps on {self.executor}>"

    # From a batch to the step that takes it

    def _lane_for_user(self, x: Any, y: Any) -> Lane:
        if type(x) is np.ndarray and type(y) is np.ndarray:
            return self._lane_for((x, y), 1)
        inputs = as_arrays(x)
        return self._lane_for(inputs + as_arrays(y), len(inputs))

    def _lane_for(self, arrays: Sequence[np.ndarray], input_count: int) -> Lane:
        """The lane for this batch, with the batch in it."""
        if self._edits_seen != EDITS.anything:
            self._notice_edits()
        key = input_count, *[(array.shape, array.dtype) for array in arrays]
        lane = self._lanes.get(key)
        if lane is None or lane.states is not self._engine.states:
            batch = Batch(
                as_arrays(tuple(arrays[:input_count])), as_arrays(tuple(arrays[input_count:]))
            )
            lane = self._new_lane(batch)
            self._lanes = {**dict(list(self._lanes.items())[1 - _LANES_KEPT :]), key: lane}
        lane.stepper.load(arrays)
        return lane

    def _new_lane(self, batch: Batch) -> Lane:
        if not batch.inputs or any(array.ndim and not len(array) for array in batch.inputs):
            sample_count(batch)
        contents = self._contents(batch)
        try:
            return self._engine.lane(self._training_for(contents), contents)
        except ShapeError:
            if all(array.ndim for array in batch.arrays):
                sample_count(batch)  # the likelier mistake, and the plainer message
            raise

    def _contents(self, batch: Batch) -> Contents:
        if self._link:
            return batch.contents(self._link.float_dtype())
        types = self._trainings[-1].batch_types
        own = batch.contents(None)
        return (
            tuple(
                (name, type(given)(given.shape, wanted.dtype))
                if np.can_cast(given.dtype, wanted.dtype, "same_kind")
                else (name, given)
                for (name, given), wanted in zip(own, types)
            )
            + own[len(types) :]
        )

    def _training_for(self, batch: Contents) -> Training:
        known = next((t for t in self._trainings if fits(t.batch_types, batch)), None)
        if self._link is None:
            known = known or self._stored_training(batch)
        if known is None or (self._link and known.contents != self._engine.states[0].contents):
            known = self._traced(batch)
        self._trainings = [*(t for t in self._trainings if t is not known), known]
        return known

    def _traced(self, batch: Contents) -> Training:
        assert self._link is not None and self._optimizer is not None
        training, backbone = self._link.set_up(self._loss, self._optimizer, batch)
        # An edit elsewhere may have changed nothing here, and then the compiled step still serves.
        training = next(
            (t for t in self._engine.history.trainings[-4:] if t.is_like(training)), training
        )
        held = {**backbone.params, **backbone.states}
        first = {
            n: np.array([self._engine.history.seed, 0]) for n, v in held.items() if v is RANDOM_KEY
        }
        self._link.adopt(backbone)
        self._engine.arrange(training.contents, {**training.first_optimizer_state, **first})
        self._link.borrow()
        self._settings_seen, self._edits_seen = EDITS.settings, EDITS.anything
        return training

    def _stored_training(self, batch: Contents, inputs_only: bool = False) -> Training:
        for training in reversed(self._trainings):
            types = training.batch_types[: training.input_count if inputs_only else None]
            if fits(types, batch):
                return training
        raise ShapeError(
            f"this trainer's program takes {list(types)}, but got {[type_ for _, type_ in batch]}",
            "pass data of those shapes and dtypes; a trainer without its model cannot trace again",
        )

    def _predictor(self, link: ModelLink, inputs: Contents) -> Backbone:
        for backbone in self._predictors.values():
            if fits(backbone.program["backbone"].signature.params[: len(inputs)], inputs):
                return backbone
        backbone = for_any_batch_size(lambda types: trace_model(link.model, types, False), inputs)
        self._predictors[inputs], self._settings_seen = backbone, EDITS.settings
        return backbone

    def _current_training(self) -> Training:
        self._notice_edits()
        if self._trainings:
            return self._trainings[-1]
        if self._last_batch is None:
            raise ArgumentError(
                "the trainer has seen no data, so its model has not been traced yet",
                "call update or fit first",
            )
        return self._training_for(self._last_batch)

    _last_batch: Contents | None = None

    def _notice_edits(self) -> None:
        modes = self._link.modes() if self._link else []
        if self._settings_seen != EDITS.settings or modes != self._modes:
            if self._lanes:
                self._last_batch = next(reversed(self._lanes.values())).stepper.batch.contents
            self._lanes, self._predictors = {}, {}
            if self._link:
                self._trainings = []
            elif self._optimizer is not None:
                self._trainings = [t.with_optimizer(self._optimizer) for t in self._trainings]
                self._engine.arrange(
                    self._trainings[-1].contents, self._trainings[-1].first_optimizer_state
                )
        if self._link and self._trainings:
            self._link.borrow()
        self._modes, self._settings_seen, self._edits_seen = modes, EDITS.settings, EDITS.anything


def _new_history(executor: str, seed: int, budget: int) -> History:
    whole = int(budget) if isinstance(budget, float) and np.isfinite(budget) else budget
    return History(
        check_executor(executor), check_seed(seed), check_count("budget", whole, least=0)
    )


def _by_name(given: Any, names: Sequence[str], contents: Contents, what: str) -> dict[str, Any]:
    if isinstance(given, np.ndarray):
        given = [given]
    if len(given) != len(names) or (isinstance(given, Mapping) and set(given) != set(names)):
        raise StructureError(
            f"the program has the {what} {list(names)}, but got {len(given)} that do not match",
            "give one array for each, in that order or by name",
        )
    arrays = {
        n: as_array(given[n if isinstance(given, Mapping) else at]) for at, n in enumerate(names)
    }
    for name, type_ in contents:
        if name in arrays and arrays[name].shape != type_.shape:
            raise ShapeError(
                f"{name} has shape {show_shape(arrays[name].shape)}, but the program takes "
                f"{show_shape(type_.shape)}",
                "give each array the shape that backbone was traced with",
            )
    return arrays
