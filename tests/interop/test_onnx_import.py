"""The module that from_onnx returns: its parameters, inputs, batch sizes and names."""

import copy
import subprocess
import sys

import numpy as np
import onnx
import pytest

import mirrorgrad as mg
from interop.onnx_graphs import (
    assert_gradients_match_differences,
    assert_same,
    one_node,
    parsed,
    random,
    runtime_results,
)
from mirrorgrad.cli import main

MLP = """g (float[1, 2, 2] x) => (float[1, 2] y) {
    flat = Reshape(x, shape)  h = Gemm<transB = 1>(flat, w1, b1)  a = Tanh(h)  y = MatMul(a, w2)
}"""


def mlp():
    return parsed(MLP, shape=[1, 4], w1=random(8, 4), b1=random(8), w2=random(8, 2))


def trainer_of(model, loss=None, executor="interpreter"):
    return mg.Trainer(model, loss or mg.nn.MSELoss(), mg.optim.Adam(0.05), executor=executor)


def test_an_inference_graph_for_one_sample_trains_on_batches():
    x = random(50, 2, 2)
    y, model = (x[:, 0, 0] > x[:, 1, 1]).astype(int), mg.from_onnx(mlp())
    trainer = trainer_of(model, mg.nn.CrossEntropyLoss(), "numba")
    trainer.fit(x.astype(float), y, epochs=20, batch_size=16)
    assert (model(x).argmax(1) == y).mean() > 0.95
    np.testing.assert_allclose(trainer.predict(x), copy.deepcopy(model)(x), atol=1e-4)


def test_weights_are_trained_and_statistics_and_settings_are_not():
    text = """g (float[n, 3] x) => (float[] y) {
        n = BatchNormalization(x, ones, shift, mean, ones)
        wide = Cast<to = 1>(high)  c = Clip(n, low, wide)  p = Pow(c, two)  d = Dropout(p, ratio)
        s = Mul(d, gain)  h = Mul(s, val_3)  m = Add(h, mask)  y = Softmax(m)
    }"""
    scalars = {"low": -1, "high": 1, "two": 2, "ratio": 0.5, "gain": 2, "val_3": 0.5}
    proto = parsed(
        text, ones=np.ones(3, "f4"), shift=random(3), mean=random(3, seed=1),
        mask=np.array([0, 0, -np.inf], "f4"), **{n: np.float32(v) for n, v in scalars.items()},
    )  # fmt: skip
    model, x = mg.from_onnx(proto), random(8, 3)
    assert_same(model(x), runtime_results(proto, x))
    before = model.state_dict()
    trainer_of(model).update(x, random(8, 3, seed=1))
    moved = {name: (array != before[name]).any() for name, array in model.state_dict().items()}
    assert moved == {
        "ones": True, "shift": True, "gain": True, "mean": False, "ones.running_var": False
    }  # fmt: skip


def test_dropout_follows_the_graph_and_the_modules_mode():
    x = np.ones((40, 50), np.float32)
    model = mg.from_onnx(one_node("Dropout", [x, np.float32(0.25), True], outputs=2))
    mg.seed(0)
    y, mask = model(x)
    np.testing.assert_allclose(y, mask / 0.75)
    assert mask.mean() == pytest.approx(0.75, abs=0.03)
    assert (model.eval()(x)[0] == x).all()


def test_inputs_go_by_position_or_name_and_an_initializer_is_a_default():
    text = "g (float[2] w, float[2] a, float[2] b) => (float[] y, float[] w) { y = Sub(a, b) }"
    model, a, b = mg.from_onnx(parsed(text, w=random(2))), np.ones(2), np.zeros(2)
    assert list(model.input_types) == ["a", "b"] and model.output_names == ["y", "w"]
    model(a, b)[1][:] = 0  # a result is a copy
    assert_same(model(b=b, a=a), [np.ones(2, "f4"), random(2)])
    assert (model(a, b, w=a)[1] == 1).all() and (model(a, b, b)[1] == 0).all()
    for call in (lambda: model(a), lambda: model(a, b, a=a), lambda: model(a, b, c=a)):
        with pytest.raises(mg.MirrorgradError, match=r"takes the inputs \['a', 'b'\]"):
            call()


def test_an_input_of_the_wrong_shape_or_dtype_is_named():
    with pytest.raises(mg.MirrorgradError, match=r"'x' has shape \(3, 4\).*\(1, 2, 2\)"):
        mg.from_onnx(mlp())(random(3, 4))
    with pytest.raises(mg.MirrorgradError, match="'in0' must be int64"):
        mg.from_onnx(one_node("Neg", [np.arange(3)]))(random(3))


MIXING = "g (float[%d, 3] x) => (float[] y) { h = Mul(x, w)  y = Softmax<axis = 0>(h) }"


def test_a_fixed_batch_is_not_widened_where_that_would_change_the_answer():
    model = mg.from_onnx(parsed(MIXING % 4, w=np.zeros(3, "f4")))
    trainer = trainer_of(model)
    trainer.update(random(4, 3), random(4, 3))
    with pytest.raises(mg.MirrorgradError, match="only for the 4 that it was exported with"):
        trainer.update(random(8, 3), random(8, 3))


@pytest.mark.parametrize(
    "nodes",
    [
        "top = ReduceMax(x)  scale = Max(top, one)  y = Div(x, scale)",
        "high = Greater(x, one)  f = Cast<to = 1>(high)  count = ReduceSum(f)  y = Add(x, count)",
    ],
)
def test_samples_are_kept_apart_where_only_large_values_would_mix_them(nodes):
    proto = parsed(f"g (float[1, 3] x) => (float[] y) {{ {nodes} }}", one=np.float32(1))
    x = 5 * random(4, 3)
    expected = np.concatenate([runtime_results(proto, row[None])[0] for row in x])
    assert_same(mg.from_onnx(proto)(x), [expected])


def test_a_layer_is_trained_though_it_gives_only_an_exponent():
    text = """g (float[n, 3] x) => (float[] y, int64[] best) {
        e = MatMul(x, w)  y = Pow(base, e)  scores = MatMul(x, v)  best = ArgMax(scores)
    }"""
    proto = parsed(text, w=random(3, 3), v=random(3, 2), base=np.full(3, 2, "f4"))
    assert list(mg.from_onnx(proto).state_dict()) == ["w", "v", "base"]
    assert_gradients_match_differences(proto, random(2, 3))


def test_a_huge_declared_batch_is_not_tried():
    with pytest.raises(mg.MirrorgradError, match="only for the 1000000000000"):
        mg.from_onnx(parsed(MIXING % 10**12, w=random(3)))(random(2, 3))


def test_a_graph_for_one_sample_that_cannot_be_widened_takes_them_one_by_one():
    text = "g (float[1, 3] x) => (float[] y) { h = Concat<axis = 1>(x, w)  y = Softmax(h) }"
    proto, x = parsed(text, w=random(1, 2)), random(5, 3)
    expected = np.concatenate([runtime_results(proto, row[None])[0] for row in x])
    assert_same(mg.from_onnx(proto)(x), [expected])
    losses = trainer_of(mg.from_onnx(proto)).fit(x, np.eye(5)[[4] * 5], epochs=5).losses
    assert losses[-1] < losses[0]


def test_a_nan_is_blamed_on_its_node(tmp_path):
    proto = parsed("g (float[n] x) => (float[] y) { h = Sub(x, w)  y = Log(h) }", w=np.float32(2))
    onnx.save(proto, tmp_path / "log.onnx")
    finding = mg.diagnose(mg.from_onnx(tmp_path / "log.onnx"), np.ones(3, "f4")).findings[0]
    assert (finding.kind, finding.op, finding.name) == ("nonfinite", "log", "y")
    assert "log.onnx, node 2" in str(finding) and "y = Log(h)" in str(finding)


@pytest.mark.parametrize(
    "names",
    [
        ("self", "forward", "training", "_x", "_held", "lambda"),
        ("a\"b'\\", "x\ny = 1", "<b>&{}", "__import__('os')", "\0\x1b", "é" * 500),
        ("x", "y", "x0", "loss", "num_steps", "__metadata__"),
    ],
)
def test_names_are_only_text(names, tmp_path):
    proto, x, y = mlp(), random(3, 2, 2), random(3, 2)
    expected = mg.from_onnx(proto)(x)
    new, graph = dict(zip(("x", "w1", "b1", "w2", "h", "y"), names)), proto.graph
    for item in (*graph.input, *graph.output, *graph.initializer):
        item.name = new.get(item.name, item.name)
    for node, name in zip(graph.node, ["", *(f"/{name}/{name}" for name in names)]):
        node.name = name
        node.input[:], node.output[:] = (
            [new.get(n, n) for n in s] for s in (node.input, node.output)
        )
    graph.input[0].type.tensor_type.shape.dim[1].dim_param = names[1]
    model = mg.from_onnx(proto)
    assert list(model.state_dict()) == list(names[1:4])
    assert_same(model(**{names[0]: x}) if names[0] != "self" else model(x), [expected])
    assert_same(mg.run(mg.parse(str(mg.trace(model, x))), x), [expected])
    assert "tanh" in mg.draw(model, x).svg
    trainer = trainer_of(model)
    trainer.update(x, y)
    trainer.save(tmp_path / "saved")
    assert mg.Trainer.load(tmp_path / "saved").update(x, y) == trainer.update(x, y)


def test_show_draws_a_file_of_any_name_with_its_adjoint(tmp_path):
    (tmp_path / "model").write_bytes(mlp().SerializeToString())
    assert main(["show", str(tmp_path / "model"), "-o", str(tmp_path / "model.svg")]) == 0
    assert "d_w1" in (tmp_path / "model.svg").read_text()


def test_onnx_is_needed_only_to_read_a_model():
    code = "import sys; sys.modules['onnx'] = None; import mirrorgrad as mg; mg.from_onnx('a')"
    ended = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install onnx" in ended.stderr
