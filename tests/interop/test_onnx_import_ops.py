"""What the shipped node tests leave out: more attributes, symbolic batches, and gradients."""

import numpy as np
import pytest

import mirrorgrad as mg
from interop.onnx_graphs import (
    assert_gradients_match_differences,
    assert_like_runtime,
    one_node,
    parsed,
    random,
)

LINE, IMAGE, VOLUME = random(2, 4, 7), random(2, 4, 6, 7), random(2, 4, 5, 4, 6)
SAME = {"auto_pad": "SAME_LOWER", "strides": [2, 3]}
DEEP = {"strides": [2, 1, 2], "pads": [1, 0, 1, 0, 1, 1]}
FAR = 2**63 - 1


def ints(*values):
    return np.array(values, np.int64)


def floats(*values):
    return np.array(values, np.float32)


def case(op, *inputs, **attrs):
    return pytest.param(one_node(op, inputs, **attrs), inputs[0], id=op)


def recurrent(op, gates, *more, sides=2, **attrs):
    weights = (random(sides, gates * 3, n, seed=1) / 2 for n in (4, 3))
    given = random(sides, gates * 6), np.array([5, 2], np.int32), random(sides, 2, 3), *more
    attrs = {"direction": "bidirectional", "hidden_size": 3, "outputs": 2} | attrs
    return case(op, random(5, 2, 4), *weights, *given, **attrs)


CASES = [
    case("Conv", LINE, random(6, 2, 3), random(6), group=2, pads=[2, 0], dilations=[2]),
    case("Conv", IMAGE, random(3, 4, 3, 2), **SAME),
    case("Conv", VOLUME, random(2, 2, 2, 3, 2), random(2), group=2, dilations=[2, 1, 1], **DEEP),
    case("ConvTranspose", LINE, random(4, 2, 3), strides=[3], output_padding=[2], pads=[0, 1]),
    case("ConvTranspose", IMAGE, random(4, 1, 3, 4), random(2), group=2, **SAME),
    case("ConvTranspose", IMAGE, random(4, 2, 3, 2), strides=[2, 3], auto_pad="SAME_UPPER"),
    case("ConvTranspose", IMAGE, random(4, 2, 3, 3), strides=[2, 2], output_shape=[12, 14]),
    case("ConvTranspose", VOLUME, random(4, 2, 3, 2, 2), dilations=[2, 1, 1], **DEEP),
    case("MaxPool", LINE, kernel_shape=[2], strides=[2], ceil_mode=1, outputs=2),
    case("MaxPool", IMAGE, kernel_shape=[3, 3], outputs=2, storage_order=1, **SAME),
    case("MaxPool", VOLUME, kernel_shape=[2, 2, 3], ceil_mode=1, outputs=2, **DEEP),
    case("AveragePool", IMAGE, kernel_shape=[3, 3], **SAME),
    case("AveragePool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], auto_pad="VALID", ceil_mode=1),
    case("AveragePool", VOLUME, kernel_shape=[3, 2, 3], ceil_mode=1, **DEEP),
    case("AveragePool", VOLUME, kernel_shape=[3, 2, 3], ceil_mode=1, count_include_pad=1, **DEEP),
    case("LpPool", IMAGE, kernel_shape=[3, 2], strides=[2, 2], ceil_mode=1, p=3),
    case("Pad", IMAGE, ints(0, 0, 2, -1, 0, -1, 1, 3), np.float32(1.5)),
    *(case("Pad", LINE, ints(3, -2), None, ints(-1), mode=m) for m in ("reflect", "edge", "wrap")),
    case("Slice", IMAGE, ints(-1, 9, -99), ints(-FAR, 1, -FAR), ints(0, 2, 3), ints(-1, -2, -1)),
    case("Slice", IMAGE, ints(1), ints(FAR)),
    case("Split", LINE, axis=2, num_outputs=3, outputs=3),
    case("CumSum", LINE, np.int64(0), exclusive=1, reverse=1),
    case("ReduceL2", LINE, axes=[0, -1], keepdims=0, opset=13),
    case("ReduceLogSumExp", LINE, ints(1)),
    case("TopK", LINE, ints(3), axis=1, outputs=2),
    case("Mod", LINE, floats(0.7), fmod=1),
    case("Selu", LINE * 100),
    case("LRN", IMAGE, size=3, alpha=0.5),
    case("Gemm", random(2, 3), random(4, 3), random(1, 4), transB=1, alpha=0.5, beta=2.0),
    case("Einsum", LINE, random(7, 4), equation="...ij, ji -> ...j"),
    case("Resize", IMAGE, None, floats(1, 1, 2, 1.5), mode="linear"),
    case("Resize", IMAGE, None, None, ints(4, 9), axes=[2, 3], mode="cubic"),
    case("GatherElements", random(3, 4), ints([2, -1], [0, 0]), axis=0),
    *(
        case("ScatterND", random(4, 3), ints([1], [-1], [1], [1]), -random(4, 3), reduction=r)
        for r in ("add", "mul", "max", "min")
    ),
    recurrent("RNN", 1, activations=["LeakyRelu", "Softsign"], activation_alpha=[0.2]),
    recurrent("GRU", 3, linear_before_reset=1, clip=0.8),
    recurrent("GRU", 3, sides=1, direction="reverse"),
    recurrent("LSTM", 4, random(2, 2, 3, seed=2), random(2, 9), outputs=3, clip=0.9),
    recurrent("LSTM", 4, input_forget=1, activations=["HardSigmoid", "Tanh", "Relu"] * 2,
              activation_alpha=[0.2, 0.3], activation_beta=[0.5, 0.4]),
]  # fmt: skip


@pytest.mark.parametrize(("proto", "x"), CASES)
def test_an_op_matches_onnx_runtime_and_finite_differences(proto, x):
    assert_like_runtime(proto, x)
    assert_gradients_match_differences(proto, x)


def test_a_query_that_sees_no_key_gets_a_finite_gradient():
    mask = np.array([[True, False, True], [False, False, False]])
    inputs = random(1, 2, 2, 4), random(1, 2, 3, 4), random(1, 2, 3, 4, seed=1), mask
    assert_gradients_match_differences(one_node("Attention", inputs, opset=23), inputs[0])


def test_arithmetic_on_shapes_stays_symbolic():
    proto = parsed(
        """g (float[n, t, 6] x) => (float[] y, int64[] sizes) {
            s = Shape(x)  narrow = Cast<to = 6>(s)  wide = Cast<to = 7>(narrow)
            n = Gather(wide, zero)  t = Gather(wide, one)  rows = Mul(n, t)
            all = ReduceProd<keepdims = 0>(s)  width = Div(all, rows)
            a = Unsqueeze(rows, first)  b = Unsqueeze(width, first)  flat = Concat<axis = 0>(a, b)
            matrix = Reshape(x, flat)
            steps = Range(zero, rows, one)  column = Unsqueeze(steps, second)
            ramp = Cast<to = 1>(column)
            open = Concat<axis = 0>(a, rest)  is_open = Equal(open, rest)
            target = Where(is_open, second, open)  spread = Expand(w, target)
            ones = ConstantOfShape<value = float[1] {1}>(flat)
            y = Sum(matrix, ramp, spread, ones)  sizes = Identity(flat)
        }""",
        zero=0, one=1, first=[0], second=[1], rest=[-1], w=random(1, 6),
    )  # fmt: skip
    program = assert_like_runtime(proto, random(3, 5, 6))
    assert str(program[program.entry].signature.results[0]) == "f32[n*t, 6]"


BRANCH = """g (float[n, 3] x) => (float[] y) {
    total = ReduceSum<keepdims = 0>(x)  is_positive = Greater(total, zero)
    y = If(is_positive) <
        then_branch = a () => (float[] r) <float[3] inner = {1, 2, 3}> { r = Mul(x, inner) },
        else_branch = b () => (float[] r) { r = %s }>
}"""
LOOP = """g (float[n, 3] x) => (%s) {
    %s = Loop(%s, x) <body = b (int64 i, bool c, float[n, 3] h) => (bool d, float[n, 3] k %s) {
        f = Cast<to = 1>(i)  m = MatMul(h, w)  s = Add(m, f)  k = Tanh(s)  %s
    }>
}"""
SCAN = """g (float[n, 4, 3] x) => (float[] last, float[] all) {
    first = ReduceSum<keepdims = 0>(x, one)
    last, all = Scan(first, x) <
        num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
        scan_output_axes = [-1], scan_output_directions = [1],
        body = b (float[n, 3] h, float[n, 3] row) => (float[n, 3] k, float[n, 3] out) {
            m = MatMul(h, w)  s = Add(m, row)  k = Tanh(s)  out = Neg(k)
        }>
}"""
LAST, BOTH = ("float[] y", "y"), ("float[] y, float[] all", "y, all")


@pytest.mark.parametrize(
    ("text", "shape", "op"),
    [
        (BRANCH % "MatMul(x, w)", (2, 3), "cond"),
        (BRANCH % "MatMul(x, w)", (5, 3), "cond"),
        (BRANCH % "Concat<axis = 1>(x, x)", (2, 3), "guard"),
        (LOOP % (*BOTH, "four, yes", ", float[n, 3] s", "d = Identity(c)"), (2, 3), "scan"),
        (LOOP % (*LAST, '"", yes', "", "d = Less(i, two)"), (2, 3), "while_loop"),
        (LOOP % (*LAST, "two, yes", "", "d = Less(i, four)"), (2, 3), "while_loop"),
        (LOOP % (*BOTH, "four, yes", ", float[n, 3] s", "d = Less(i, two)"), (2, 3), "tanh"),
        (SCAN, (2, 4, 3), "scan"),
    ],
)
def test_control_flow_stays_in_the_program(text, shape, op):
    constants = {"zero": np.float32(0), "one": [1], "two": 2, "four": 4, "yes": True}
    proto = parsed(text, w=random(3, 3), **constants)
    for x in random(*shape), -random(*shape):
        program = assert_like_runtime(proto, x, symbolic=op != "guard")
        assert op in {node.op.name for node in program[program.entry].nodes}
        assert_gradients_match_differences(proto, x)


def test_the_models_own_functions_are_opened():
    proto = parsed(
        """g (float[n, 3] x) => (float[] y) {
            h = local.Layer<slope = 0.5>(x, w)  y = local.Layer(h, w)
        }
        <domain: "local", opset_import: ["" : 18]>
        Layer <slope: float = 0.1> (a, b) => (c) {
            h = MatMul(a, b)  c = LeakyRelu<alpha: float = @slope>(h)
        }""",
        w=random(3, 3),
    )
    program = assert_like_runtime(proto, random(4, 3))
    assert program[program.entry].nodes[-1].origin.scope == ("Layer",)


def test_noise_is_fresh_at_every_call_and_has_the_spread_asked_for():
    x = np.zeros((100, 50), np.float32)
    model = mg.from_onnx(one_node("RandomNormalLike", [x], mean=3.0, scale=2.0))
    mg.seed(0)
    first, second = model(x), mg.grad(lambda x: np.sum(x * model(x)))(x)
    assert not np.allclose(first, second)
    np.testing.assert_allclose([second.mean(), second.std()], [3, 2], atol=0.1)
