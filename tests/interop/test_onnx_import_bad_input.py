"""Models and files that from_onnx must refuse, and say why."""

import contextlib
import os

import numpy as np
import onnx
import pytest

import mirrorgrad as mg
from interop.onnx_graphs import one_node, parsed, random

X = random(2, 3)


def graph(body, opset=18, more="", **initializers):
    return parsed(f"g (float[n, 3] x) => (float[] y) {{ {body} }} {more}", opset, **initializers)


def refusal(source, *inputs):
    with pytest.raises(mg.MirrorgradError) as caught:
        model = mg.from_onnx(source)
        assert inputs, "it should have been refused as it was read"
        model(*inputs)
    return str(caught.value)


def test_one_error_lists_everything_that_is_missing_and_where():
    message = refusal(
        graph(
            """a = Det(x)  b = Cast<to = 10>(a)  c = com.vendor.Fused(b)
            y = If(c) <then_branch = t () => (float[] r) { r = Unique(x) },
                       else_branch = e () => (float[] r) { r = Det(w) }>""",
            w=np.ones(2, np.complex64),
        )
    )
    for part in ("node 1: a = Det(x)", "r = Det(w)", "Unique", "com.vendor.Fused", "float16"):
        assert part in message
    assert "the dtype complex64\n    the initializer 'w'" in message


RECURSIVE = '<domain: "local", opset_import: ["" : 18]> F (a) => (b) { b = local.F(a) }'


@pytest.mark.parametrize(
    ("proto", "words"),
    [
        (graph("y = Softmax(x)", opset=12), "opset 13 or later"),
        (graph("y = Relu(x)", opset=999), "upgrade onnx"),
        (graph("a = Relu(y)  y = Relu(a)"), "cycle"),
        (graph("y = Add(x, ghost)"), "'ghost', which nothing defines"),
        (graph("a = Relu(x)"), "'y', which nothing defines"),
        (graph("y = Relu(x)  y = Neg(x)"), "defined twice"),
        (graph("y = Add(x)"), "cannot have 1 inputs"),
        (graph("y = Concat(x, x)"), "axis is missing"),
        (graph('y = Softmax<axis = "last">(x)'), "no attribute 'axis' of this type"),
        (graph("y = ReduceMean<axes = [0]>(x)"), "in opset 18 it has no attribute 'axes'"),
        (graph("y = local.F(x)", more=RECURSIVE), "calls itself"),
        (b"", "no graph"),
        (b"not a model at all", "not an ONNX model"),
        (3, "cannot read a int"),
        ("no/such/file.onnx", "No such file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_malformed_model_is_refused_as_it_is_read(proto, words):
    assert words in refusal(proto)


@pytest.mark.parametrize("dims", [[2**40, 2**40], [-1, 3], [10**6, 10**6], [1] * 99])
def test_a_tensor_must_have_the_size_that_it_claims(dims):
    proto = graph("y = Add(x, w)", w=random(3))
    proto.graph.initializer[0].dims[:] = dims
    assert "the tensor 'w'" in refusal(proto)


@pytest.mark.parametrize(
    "body",
    [
        "y = ConstantOfShape(huge)",
        "y = Tile(x, huge)",
        "y = Pad(x, pads)",
        "y = Range(one, far, one)",
        'y = Resize(x, "", "", huge)',
    ],
)
def test_a_few_bytes_cannot_ask_for_all_the_memory(body):
    message = refusal(graph(body, huge=[10**10] * 2, pads=[10**6] * 4, one=1, far=10**12), X)
    assert "limit" in message and "node 1" in message


def test_an_absurd_window_is_refused():
    proto = one_node("Conv", [X[None], random(1, 2, 1)], dilations=[2**62])
    assert f"dilation is {2**62}" in refusal(proto, X[None])


def test_a_fault_while_running_names_the_node():
    message = refusal(graph("h = Relu(x)  y = Gather(h, at)", at=[7]), X)
    assert "Gather: index 7 is out of range" in message and "y = Gather(h, at)" in message
    assert "node 1" in refusal(graph("y = Add(x, w)", w=random(5)), X)


def test_no_damage_to_a_file_gives_anything_but_an_answer_or_a_refusal():
    x = random(1, 2, 4, 4)
    whole = one_node("Conv", [x, random(1, 2, 1, 1), random(1)], pads=[1] * 4).SerializeToString()
    for end in range(len(whole) - 4):
        refusal(whole[:end])
    for at in range(len(whole)):
        for byte in (0, 0x7F, 0xFF, whole[at] ^ 1):
            with contextlib.suppress(mg.MirrorgradError):
                mg.from_onnx(whole[:at] + bytes([byte]) + whole[at + 1 :])(x)


@pytest.fixture
def stored(tmp_path):
    """Writes a model whose weight is at a location. Good data lies beside it, and one level up."""
    folder = tmp_path / "model"
    folder.mkdir()
    for path in (folder / "data", tmp_path / "outside"):
        path.write_bytes(b"skip" + random(3).tobytes())

    def write(location, **entries):
        proto = graph("y = Add(x, w)", w=random(3))
        (weight,) = proto.graph.initializer
        weight.ClearField("raw_data")
        weight.data_location = onnx.TensorProto.EXTERNAL
        for key, value in {"location": location, "offset": 4, **entries}.items():
            weight.external_data.add(key=key, value=str(value))
        (folder / "model.onnx").write_bytes(proto.SerializeToString())
        return folder / "model.onnx"

    return write


def test_external_data_is_read_from_beside_the_model(stored):
    np.testing.assert_array_equal(mg.from_onnx(stored("data"))(X), X + random(3))
    assert "pass the path" in refusal(stored("data").read_bytes())


def test_external_data_outside_the_folder_is_refused(stored, tmp_path):
    os.symlink(tmp_path / "outside", tmp_path / "model" / "link")
    os.symlink(tmp_path, tmp_path / "model" / "up")
    for location in ("../outside", tmp_path / "outside", "link", "up/outside", "..\\outside"):
        assert "outside the model's folder" in refusal(stored(location))


def test_external_data_that_is_missing_or_short_is_refused(stored):
    assert "no such file" in refusal(stored("gone"))
    assert "no such file" in refusal(stored(""))
    assert "has only 16 bytes" in refusal(stored("data", offset=8))
    assert "its shape needs 12" in refusal(stored("data", length=2**60))
    assert "not a number" in refusal(stored("data", offset="four"))
