"""What cannot be exported is named, nothing half-written is left, and names stay names."""

import sys
from pathlib import Path

import numpy as np
import pytest

import mirrorgrad as mg
from interop.runtimes import CStep, OnnxStep
from mirrorgrad import nn, optim

X, Y = np.linspace(0.1, 1, 6, dtype="float32").reshape(2, 3), np.ones((2, 3), "float32")
exporters = pytest.mark.parametrize("export", [mg.to_c, mg.to_onnx])


class Scaled(nn.Module):
    def __init__(self, then=np.tanh):
        self.w, self.then = nn.Parameter(np.ones(3, "float32")), then

    def forward(self, x):
        return self.then(x * self.w)


def trainer_of(model):
    return mg.Trainer(model, nn.MSELoss(), optim.SGD(0.1), executor="interpreter")


@exporters
def test_one_error_lists_each_op_that_needs_python_with_its_line(export, tmp_path):
    first, second = (
        mg.define_op(np.cbrt, rules=[lambda g, out, x: g], name=name, result_type=lambda x: x)
        for name in ("first_root", "second_root")
    )

    def roots(x):
        x = first(x)
        return second(x)

    with pytest.raises(mg.MirrorgradError) as caught:
        export(trainer_of(Scaled(roots)), tmp_path / "out", X, Y)
    for words in ["first_root", "x = first(x)", "second_root", "return second(x)", "result_type"]:
        assert words in str(caught.value)
    assert list(tmp_path.iterdir()) == []


def test_onnx_names_an_op_that_its_runtime_lacks_in_float64(tmp_path):
    with pytest.raises(NotImplementedError, match=r"(?s)arctan of float64.*model\.float"):
        mg.to_onnx(Scaled(np.arctan).double(), tmp_path / "out.onnx", X)


@exporters
@pytest.mark.parametrize(
    ("data", "words"),
    [((None, None), "no example"), ((X[:0], Y[:0]), "empty"), ((X[:, :2], Y), "broadcast")],
)
def test_bad_examples(export, data, words, tmp_path):
    with pytest.raises(mg.MirrorgradError, match=words):
        export(trainer_of(Scaled()), tmp_path / "out", *data)
    assert list(tmp_path.iterdir()) == []


@exporters
def test_examples_of_two_lengths_for_a_trainer_that_takes_any(export, tmp_path):
    trainer = trainer_of(Scaled())
    trainer.update(X, Y)
    with pytest.raises(ValueError, match="x has length 2, but y has length 1"):
        export(trainer, tmp_path / "out", X, Y[:1])


@exporters
def test_what_is_not_a_model(export, tmp_path):
    with pytest.raises(TypeError, match="Trainer, not a function"):
        export(lambda x: x, tmp_path / "out", X, Y)


@pytest.mark.parametrize("name", ["a b", "1st", "x;", "main", "stdio", "", None])
def test_a_name_that_c_cannot_take(name, tmp_path):
    with pytest.raises(ValueError, match="cannot be the name"):
        mg.to_c(trainer_of(Scaled()), tmp_path, X, Y, name=name)


@pytest.mark.parametrize("exported", [CStep, OnnxStep])
def test_names_never_become_code(exported, tmp_path):
    model = Scaled()
    for name in ['"}; */ exit(3); /*', "a\\\n#error ??/", "größe $name %s", "loss", "x", "w_new"]:
        setattr(model, name, nn.Parameter(np.ones(1, "float32")))
    trainer = trainer_of(model)
    step = exported(trainer, tmp_path, X, Y)
    for _ in range(2):
        assert step.update(X, Y) == pytest.approx(trainer.update(X, Y))


def test_exporting_again_replaces_only_what_was_not_edited(tmp_path):
    def files():
        return {path.name: path.read_text() for path in tmp_path.iterdir()}

    trainer = trainer_of(Scaled())
    mg.to_c(trainer, tmp_path, X, Y)
    before = files()
    trainer.update(X, Y)
    (tmp_path / "main.c").write_text(before["main.c"] + "/* mine */")
    with pytest.warns(UserWarning, match="main.c has been edited"):
        mg.to_c(trainer, tmp_path, X, Y)
    assert {name for name, text in files().items() if text != before[name]} == {
        "main.c", "model_weights.c",
    }  # fmt: skip

    trainer.update(X, Y)
    (tmp_path / "model.h").write_text("/* mine */")
    before = files()
    with pytest.raises(OSError, match=r"edited model\.h"):
        mg.to_c(trainer, tmp_path, X, Y)
    assert files() == before


@exporters
def test_a_full_disk_leaves_nothing_behind(export, tmp_path, monkeypatch):
    write, allowed = Path.write_bytes, iter(range(2 if export is mg.to_c else 0))

    def until_full(path, content):
        write(path, content[:10])
        if next(allowed, None) is None:
            raise OSError(28, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", until_full)
    with pytest.raises(mg.MirrorgradError, match="No space left"):
        export(trainer_of(Scaled()), tmp_path / ("new/out" if export is mg.to_c else "out"), X, Y)
    assert list(tmp_path.iterdir()) == []


@exporters
def test_a_path_through_a_file(export, tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(mg.MirrorgradError, match="could not be"):
        export(trainer_of(Scaled()), tmp_path / "file" / "out", X, Y)


def test_without_onnx_the_error_has_the_pip_line(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(ImportError, match="pip install onnx"):
        mg.to_onnx(Scaled(), tmp_path / "out.onnx", X)
