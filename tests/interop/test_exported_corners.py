"""Exports where a runtime's own ops would round, pass over a NaN, or fail."""

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import mirrorgrad as mg
import mirrorgrad.nn.functional as F
from interop.runtimes import CStep, OnnxStep, session
from mirrorgrad import nn, optim
from passes.random_programs import Case

runtimes = pytest.mark.parametrize("exported", [CStep, OnnxStep])


class Applying(nn.Module):
    def __init__(self, f, w=1):
        self.f, self.w = f, nn.Parameter(w if np.ndim(w) else np.float32(w))

    def forward(self, x):
        return self.f(x, self.w)


def trainer_of(model, loss=lambda p, _: np.sum(p)):
    return mg.Trainer(model, loss, optim.SGD(0.1), executor="interpreter")


def on_runtime(f, x, folder):
    return session(mg.to_onnx(Applying(f), folder / "model.onnx", x)).run(None, {"x": x})


@runtimes
@pytest.mark.parametrize("seed", [2, 3, 7, 13, 25, 45])
def test_random_programs_descend_as_plain_python_says(seed, exported, tmp_path):
    kinds = ("arithmetic", "call", "scan", "scan", "passed", "cond", "cond", "checkpoint", "rule")
    case = Case(seed, kinds)
    point, x = case.point, np.array([case.steps])
    model = Applying(lambda x, w: case.f(w[0], w[1:], x[0]), point.copy())
    step = exported(trainer_of(model), tmp_path, x, None)
    for _ in range(3):
        assert step.update(x, None) == pytest.approx(case.value(point), abs=1e-9), case.text
        point = point - 0.1 * case.gradient(point)


def test_a_reverse_scan_of_any_length_runs_on_both_onnx_runtimes(tmp_path):
    def f(x, w):
        return mg.scan(lambda c, row: (np.tanh(c + w * row), c), x[0], x[1:], reverse=True)

    x = np.arange(8, dtype="float32").reshape(4, 2) / 8
    path = mg.to_onnx(Applying(f), tmp_path / "model.onnx", x)
    for running in session(path), ReferenceEvaluator(str(path)):
        for rows in (1, 2, 3):
            found, expected = running.run(None, {"x": x[:rows]}), f(x[:rows], np.float32(1))
            for ours, theirs in zip(found, expected, strict=True):
                np.testing.assert_allclose(ours, theirs, atol=1e-6, strict=True)


def test_a_confident_mistake_keeps_its_loss_in_onnx(tmp_path):
    x, y = np.float32([-12, -16, -19, -30]), np.ones(4, "float32")
    trainer = trainer_of(Applying(lambda x, w: F.sigmoid(x * w)), nn.BCELoss())
    assert OnnxStep(trainer, tmp_path, x, y).update(x, y) == pytest.approx(19.25)
    np.testing.assert_allclose(
        on_runtime(lambda x, _: np.log(F.sigmoid(x)), x, tmp_path), [x], 1e-5
    )


@runtimes
@pytest.mark.parametrize("place", [0, 3])
def test_max_pooling_does_not_hide_a_nan_from_the_loss(place, exported, tmp_path):
    x = np.ones((1, 1, 2, 2), "float32")
    x.flat[place] = np.nan
    trainer = trainer_of(Applying(lambda x, w: F.max_pool2d(x, 2) * w))
    assert np.isnan(exported(trainer, tmp_path, x, None).update(x, None))


def test_an_onnx_step_refuses_a_batch_that_would_spoil_the_running_variance(tmp_path):
    x = np.float32([[1, 2], [3, 5], [4, 4]])
    trainer = trainer_of(nn.BatchNorm1d(2), nn.MSELoss())
    step = OnnxStep(trainer, tmp_path, x, x)
    with pytest.raises(Exception, match="needs_at_least_2_rows"):
        step.update(x[:1], x[:1])
    assert step.update(x[:2], x[:2]) == pytest.approx(trainer.update(x[:2], x[:2]))


def test_a_none_among_the_examples_is_not_skipped(tmp_path):
    with pytest.raises(mg.MirrorgradError, match="None cannot be an input"):
        mg.to_onnx(nn.Linear(2, 2), tmp_path / "model.onnx", None, np.ones((1, 2)))


def test_sums_and_products_of_large_integers_are_exact_in_onnx(tmp_path):
    def f(x, _):
        return x.sum(1), x.prod(1), x.prod(keepdims=True), x @ x.T

    x = np.array([[2**60 + 1, 3, -5], [-(2**55) - 1, 2**31 + 1, 7]])
    np.testing.assert_equal(on_runtime(f, x, tmp_path), list(f(x, None)))


@pytest.mark.parametrize(
    "f",
    [
        F.elu, F.softplus, F.sigmoid, lambda x: np.log1p(x * x + x), lambda x: np.logaddexp(x, 0),
        lambda x: np.arctan2(x, 1), lambda x: np.arctan2(1, x),
    ],
)  # fmt: skip
def test_an_exported_function_has_its_gradient_when_it_is_read_back(f, tmp_path):
    x = np.float32([0, 1e-9, 1, -1, 20, 200, -200])
    back = mg.from_onnx(mg.to_onnx(Applying(lambda x, _: f(x)), tmp_path / "model.onnx", x))
    ours, theirs = (mg.grad(lambda x, each=each: np.sum(each(x)))(x) for each in (back, f))
    np.testing.assert_allclose(ours, theirs, atol=1e-6, equal_nan=False)
