"""Exported training steps follow the Trainer, on ONNX Runtime and in C."""

import re
import subprocess

import numpy as np
import onnx
import pytest
from sklearn.datasets import load_digits

import mirrorgrad as mg
import mirrorgrad.nn.functional as F
from interop.runtimes import STRICT, CFailure, CStep, OnnxStep, compile_c, session
from mirrorgrad import nn, optim

PIXELS, LABELS = load_digits(return_X_y=True)
PIXELS = (PIXELS / 16).astype("float32")
runtimes = pytest.mark.parametrize("exported", [CStep, OnnxStep])


@pytest.fixture(autouse=True)
def seeded():
    mg.seed(0)


def mlp():
    return nn.Sequential(nn.Linear(64, 32), nn.ReLU(), nn.Linear(32, 10)), PIXELS


def cnn():
    return nn.Sequential(
        nn.Conv2d(1, 6, 3, padding=1), nn.BatchNorm2d(6), nn.ReLU(), nn.MaxPool2d(2),
        nn.Conv2d(6, 8, 3, stride=2, padding=1), nn.ReLU(), nn.Dropout(0.2), nn.Flatten(),
        nn.Linear(32, 10),
    ), PIXELS.reshape(-1, 1, 8, 8)  # fmt: skip


class Recurrent(nn.Module):
    def __init__(self):
        self.lstm = nn.LSTM(8, 6, batch_first=True, bidirectional=True)
        self.head = nn.Linear(12, 10)

    def forward(self, x):
        return self.head(self.lstm(x)[0][:, -1])


class Attending(nn.Module):
    def __init__(self):
        self.embed = nn.Embedding(17, 8)
        self.block = nn.TransformerEncoderLayer(8, 2, 16, activation="gelu", batch_first=True)
        self.head = nn.Linear(8, 10)

    def forward(self, tokens):
        return self.head(self.block(self.embed(tokens)).mean(axis=1))


class Branching(nn.Module):
    """Scans within a scan, with branches in them that save different things."""

    def __init__(self):
        self.mix, self.head = nn.Linear(8, 8), nn.Linear(8, 10)

    def forward(self, x):
        def refine(h, _):
            def squash(h):
                return mg.cond(h.max() > 1.5, np.sin, lambda h: np.tanh(self.mix(h)), h)

            return mg.cond(h.mean() > 0.3, squash, lambda h: h * h + 0.2, h), None

        def read(h, row):
            return mg.scan(refine, h + row, np.arange(2))[0], None

        return self.head(mg.scan(read, x[:, 0], np.swapaxes(x, 0, 1))[0])


def trainer_of(model, optimizer=None, loss=None):
    loss, optimizer = loss or nn.CrossEntropyLoss(), optimizer or optim.Adam(3e-3)
    return mg.Trainer(model, loss, optimizer, executor="interpreter")


def follow(trainer, step, x, y, sizes, tolerance):
    rng = np.random.default_rng(0)
    batches = [rng.choice(len(x), size) for size in sizes]
    ours, theirs = ([each.update(x[b], y[b]) for b in batches] for each in (step, trainer))
    np.testing.assert_allclose(ours, theirs, atol=tolerance, rtol=0)
    return ours


@runtimes
@pytest.mark.parametrize("make", [mlp, cnn])
def test_a_hundred_steps_on_digits(make, exported, tmp_path):
    model, x = make()
    trainer = trainer_of(model)
    step = exported(trainer, tmp_path, x[:32], LABELS[:32])
    losses = follow(trainer, step, x, LABELS, [32] * 100, 1e-3)
    assert np.mean(losses[-10:]) < 0.7 * losses[0]


@runtimes
@pytest.mark.parametrize(
    ("make", "x"),
    [
        (Recurrent, PIXELS.reshape(-1, 8, 8)),
        (Attending, (PIXELS[:, 18:30] * 16).astype("int64")),
        (Branching, PIXELS.reshape(-1, 8, 8)),
    ],
    ids=["lstm", "transformer", "branches"],
)
def test_sequence_models_go_on_from_a_trained_state_with_any_batch(make, x, exported, tmp_path):
    trainer = trainer_of(make(), optim.AdamW(optim.CosineAnnealingLR(1e-2, 20), clip_norm=0.5))
    trainer.fit(x[:16], LABELS[:16], batch_size=8)
    follow(trainer, exported(trainer, tmp_path, x[:8], LABELS[:8]), x, LABELS, [8, 1, 5, 8], 1e-4)


class Pair(nn.Module):
    def __init__(self):
        self.y, self.y_new = nn.Parameter(np.ones(3)), nn.Parameter(np.arange(3.0))
        self.frozen = nn.Parameter(np.full(3, 0.5), requires_grad=False)

    def forward(self, a, b):
        return a * self.y * self.frozen, b * self.y_new


@runtimes
def test_several_inputs_and_targets_in_float64_from_a_loaded_trainer(exported, tmp_path):
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 5, 3))
    trainer = trainer_of(
        Pair(), optim.MomentumSGD(0.1, 0.9), lambda p, t: sum(map(F.mse_loss, p, t))
    )
    trainer.update((a, b), (c, d))
    trainer.save(tmp_path / "saved")
    step = exported(mg.Trainer.load(tmp_path / "saved"), tmp_path, (a, b), (c, d))
    for _ in range(3):
        assert step.update((b, a), (c, d)) == pytest.approx(trainer.update((b, a), (c, d)), 1e-12)


class Settling(nn.Module):
    """A while loop that needs no gradient."""

    def __init__(self):
        self.head = nn.Linear(64, 10)

    def forward(self, x):
        x, halvings = mg.while_loop(
            lambda s: s[0].sum() > 3, lambda s: (s[0] / 2, s[1] + 1), (x, np.float32(0))
        )
        return self.head(x * halvings)


@runtimes
def test_a_while_loop_on_the_data(exported, tmp_path):
    trainer = trainer_of(Settling())
    step = exported(trainer, tmp_path, PIXELS[:9], LABELS[:9])
    follow(trainer, step, PIXELS, LABELS, [9, 1, 4], 1e-5)


@runtimes
@pytest.mark.parametrize("label", [10, -1])
def test_a_bad_label_is_an_error_and_changes_nothing(label, exported, tmp_path):
    trainer = trainer_of(mlp()[0])
    step = exported(trainer, tmp_path, PIXELS[:4], LABELS[:4])
    with pytest.raises(Exception, match=r"BAD_INDEX|out of data bounds"):
        step.update(PIXELS[:2], np.array([0, label]))
    follow(trainer, step, PIXELS, LABELS, [4, 4], 1e-5)


def test_the_names_in_an_onnx_step(tmp_path):
    model, x = cnn()
    trainer = trainer_of(model, optim.SGD(0.1))
    graph = onnx.load(mg.to_onnx(trainer, tmp_path / "step.onnx", x[:4], LABELS[:4])).graph
    first = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    assert set(first) == {*model.state_dict(), "random_key", "optimizer/num_steps"}
    np.testing.assert_equal({name: first[name] for name in model.state_dict()}, model.state_dict())
    assert [each.name for each in graph.input] == ["x", "y", *first]
    assert [each.name for each in graph.output] == ["loss", *(f"{name}_new" for name in first)]
    assert {node.domain for node in graph.node} == {""}
    assert len(trainer.run) == 0


def test_onnx_inference_is_the_inference_form_in_familiar_ops(tmp_path):
    model, x = cnn()
    trainer = trainer_of(model)
    trainer.fit(x[:64], LABELS[:64], batch_size=16)
    path = mg.to_onnx(model, tmp_path / "model.onnx", x[:1].astype("float64"))
    (found,) = session(path).run(["y"], {"x": x[:7]})
    np.testing.assert_allclose(found, trainer.predict(x[:7]), atol=1e-5)
    graph = onnx.load(path).graph
    assert {"Conv", "MaxPool", "Gemm", "Relu"} <= {node.op_type for node in graph.node}
    assert [tensor.name for tensor in graph.initializer] == list(trainer.params)
    assert model.training


def test_c_predicts_for_fewer_rows_and_refuses_what_it_cannot_take(tmp_path):
    trainer = trainer_of(
        nn.Sequential(nn.Linear(64, 10), nn.BatchNorm1d(10), nn.Dropout()), optim.SGD(0.1)
    )
    step = CStep(trainer, tmp_path, PIXELS[:6], LABELS[:6], "-O3")
    follow(trainer, step, PIXELS, LABELS, [6, 2], 1e-5)
    for rows in (1, 6):
        expected = trainer.predict(PIXELS[:rows])
        np.testing.assert_allclose(step.predict(PIXELS[:rows], expected), expected, atol=1e-4)
    for rows in (0, 1, 7):  # batch norm cannot train on one
        with pytest.raises(CFailure, match="BAD_BATCH"):
            step.update(PIXELS[:rows], LABELS[:rows])


@pytest.mark.parametrize("make", [mlp, cnn])
def test_the_example_runs_clean_under_the_sanitizers_and_allocates_nothing(make, tmp_path):
    model, x = make()
    trainer = trainer_of(model)
    sources = sorted(
        path.name for path in mg.to_c(trainer, tmp_path, x[:8], LABELS[:8]).glob("*.c")
    )
    checks = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    compile_c(tmp_path, *STRICT, "-O1", *checks, *sources)
    done = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    losses = list(map(float, re.findall(r"loss (\S+)", done.stdout)))
    np.testing.assert_allclose(
        losses, [trainer.update(x[:8], LABELS[:8]) for _ in losses], atol=1e-3
    )
    assert len(losses) == 100
    assert "alloc(" not in "".join((tmp_path / name).read_text() for name in sources)


def test_two_models_link_into_one_cpp_program(tmp_path):
    trainers = {name: trainer_of(nn.Linear(64, 10)) for name in ("left", "right")}
    for name, trainer in trainers.items():
        mg.to_c(trainer, tmp_path, PIXELS[:2], LABELS[:2], name=name)
        compile_c(tmp_path, *STRICT, "-c", f"{name}.c", f"{name}_weights.c")
    (tmp_path / "app.cpp").write_text("""
        #include <cstdio>
        #include <memory>
        #include "left.h"
        #include "right.h"
        int main() {
            auto a = std::make_unique<left_instance>();
            auto b = std::make_unique<right_instance>();
            left_init(a.get());
            right_init(b.get());
            float x[64] = {}, p[10], q[10];
            if (left_predict(a.get(), 1, x, p) || right_predict(b.get(), 1, x, q)) return 1;
            auto *bias = (float *)((char *)&a->state + left_tensors[1].offset);
            std::printf("%s %.7g %.7g %.7g", left_tensors[1].name, bias[0], p[0], q[0]);
        }""")
    objects = [path.name for path in tmp_path.glob("*.o")]
    compile_c(tmp_path, "-Wall", "-Werror", "app.cpp", *objects, compiler="c++")
    name, *numbers = subprocess.check_output([tmp_path / "a.out"], text=True).split()
    biases = [trainers[side].params["bias"][0] for side in ("left", "left", "right")]
    assert (name, list(map(float, numbers))) == ("bias", pytest.approx(biases))
