"""Relax modules, checked against NumPy and PyTorch."""

import re
from pathlib import Path

import numpy as np
import pytest

import mirrorgrad as mg
from mirrorgrad import nn, optim, passes
from mirrorgrad.errors import ParseError
from mirrorgrad.ir.verifier import verify
from peers import require

MODEL = Path(__file__).with_name("model.relax.txt")
RANDOM = np.random.default_rng(0)


def real(*shape):
    return RANDOM.normal(size=shape)


def module(expression, *arrays):
    """`main(a, b, ...)`, which returns the expression and the sum of its squares."""
    params = [f'{n}: R.Tensor({x.shape}, "{x.dtype}")' for n, x in zip("abcde", arrays)]
    text = f"""
    @R.function
    def main({", ".join(params)}):
        y = {expression}
        return y, R.sum(y * y)
    """
    program = verify(mg.from_relax(text))
    assert mg.parse(str(program)) == program
    return program


@pytest.mark.parametrize("executor", ["interpreter", "numba"])
def test_a_module_with_calls_branches_tuples_and_named_sizes(executor):
    program = verify(mg.from_relax(MODEL))
    x, w, bias = real(5, 3), real(3, 2), real(2)
    hidden = np.maximum(x @ w + bias, 0)
    total = -hidden.sum() / 2
    (value, (flat,)), grads = mg.run(
        passes.gradient(program, require_grads=["x"]), x, (w, (bias,)), executor=executor
    )
    assert value == pytest.approx(total**3)
    np.testing.assert_allclose(flat, hidden.ravel())
    np.testing.assert_allclose(grads[0], -1.5 * total**2 * (hidden > 0) @ w.T)


def test_names_lines_and_attributes_are_kept():
    program = mg.from_relax(MODEL)
    assert (program.entry, dict(program.attrs)) == ("main", {"param_num": 1})
    (node,) = [node for node in program["main"].nodes if node.names == ("lv",)]
    assert node.origin.source == MODEL.read_text("utf-8").splitlines()[node.origin.line - 1].strip()
    assert (node.op.name, node.origin.file) == ("matmul", str(MODEL))
    assert {"w", "größe", "flat", "gv"} <= set(program["main"].names.values())


def test_a_backbone_goes_through_setup_trainer():
    program = mg.from_relax("""
        from tvm.script import relax as Rx
        @tvm.script.ir_module
        class Line:
            I.module_attrs({"param_num": 1, "state_num": 1})
            @Rx.function
            def backbone(x: Rx.Tensor((3,), "float64"), w: Rx.Tensor((), "float64"),
                         seen: Rx.Tensor((), "int32")):
                return x * w, seen + Rx.const(3)
    """)
    row = mg.TensorType((3,))
    program = passes.SetupTrainer(nn.MSELoss(reduction="sum"), optim.SGD(0.1), [row, row])(program)
    x = np.array([1.0, 2.0, 3.0])
    assert mg.run(program, x, 2.0, 0, x, entry="backbone_loss_adjoint") == ((14, 3), (28,))


X, POSITIVE, WHOLE = real(3, 4), np.abs(real(3, 4)) + 0.5, np.int32([7, -7, 6, -1])
AT = np.array([3, 0, 3])


@pytest.mark.parametrize(
    ("expression", "arrays", "expected"),
    [
        ("a / R.const(-2)", [WHOLE], np.int32([-3, 3, -3, 0])),
        ("a % R.const(2)", [WHOLE], np.int32([1, -1, 0, -1])),
        ("R.floor_mod(a, R.const(2))", [WHOLE], WHOLE % 2),
        ("R.mean(a)", [WHOLE], np.int32(1)),
        ("R.power(a, b) - R.sqrt(a)", [POSITIVE, X], POSITIVE**X - np.sqrt(POSITIVE)),
        ("R.log(R.sigmoid(a)) * R.atan(a)", [X], -np.log1p(np.exp(-X)) * np.arctan(X)),
        ("R.where(a < b, a, R.zeros_like(a))", [X, X[0]], np.where(X[0] > X, X, 0)),
        ("R.clip(a, R.prim_value(0), T.float64(0.5))", [X], X.clip(0, 0.5)),
        ("a.astype('float32')", [X], np.float32(X)),
        ("R.variance(a, axis=[-1], keepdims=True)", [X], X.var(1, keepdims=True)),
        ("R.cumsum(a)", [X], X.cumsum()),
        ("R.cumsum(a, exclusive=True)", [WHOLE], np.int32([0, 7, 0, 6])),
        ("R.cumprod(a, exclusive=True)", [WHOLE], np.int32([1, 7, -49, -294])),
        ("R.reshape(a, (0, -1, 2))", [X], X.reshape(3, 2, 2)),
        ("R.split(R.flatten(a), 5)[3]", [X], X.ravel()[9:]),
        ("R.concat(R.split(a, [1, 3], axis=1), axis=-1)", [X], X),
        ("R.permute_dims(R.expand_dims(a, [0]))", [X], X[None].T),
        ("R.strided_slice(a, [1], [-1], [-9], [-2])", [X], X[:, ::-2]),
        ("R.collapse_sum_to(a, R.shape([3, 1]))", [X], X.sum(1, keepdims=True)),
        ("R.triu(a, 1)", [X], np.triu(X, 1)),
        ("R.take(a, b, axis=1)", [X, AT], X[:, AT]),
        ("R.take(a, b, axis=1, mode='wrap')", [X, WHOLE], X.take(WHOLE, 1, mode="wrap")),
        ("R.take(a, b, axis=1, mode='clip')", [X, WHOLE], X.take(WHOLE, 1, mode="clip")),
        ("R.grad.take_backward(a, b, c, 0, mode='')", [np.ones(3), X[0], AT], [1.0, 0, 0, 2]),
        ("R.full(R.shape_of(a), R.const('-inf', 'float64'))", [X], np.full((3, 4), -np.inf)),
        ("R.arange(5, 0, -2) + R.ones((3,), 'int64')", [], [6, 4, 2]),
        ("R.one_hot(a, 1.0, 0.0, 4, axis=0)", [AT], np.eye(4)[AT].T),
        ("R.linear(a, b, c)", [X, POSITIVE, X[:, 0]], X @ POSITIVE.T + X[:, 0]),
        ("R.nn.cross_entropy_with_logits(a, b)", [X, POSITIVE], -np.sum(X * POSITIVE) / 3),
        ("R.nn.pad(a, [0, 0, 2, 1], 'reflect')", [X], np.pad(X, [(0, 0), (2, 1)], "reflect")),
    ],
)
def test_ops_agree_with_numpy(expression, arrays, expected):
    found, _ = mg.run(module(expression, *arrays), *arrays)
    np.testing.assert_allclose(found, expected, rtol=1e-12, strict=True)


IMAGE, FOUR, LABELS = real(2, 4, 7, 6), real(4), RANDOM.integers(0, 4, (2, 7, 6))
CEIL = "pool_size=[3, 2], strides=[2, 2], padding=[1, 1, 1, 1], ceil_mode=True"
NETWORK_OPS = {
    "R.nn.conv2d(a, b, strides=[2, 1], padding=[1, 0, 2, 3], dilation=[1, 2], groups=2)": (
        [IMAGE, real(6, 2, 3, 2)],
        lambda F, a, b: F.conv2d(F.pad(a, (0, 3, 1, 2)), b, None, (2, 1), 0, (1, 2), 2),
    ),
    "R.nn.conv2d(a, b, data_layout='NHWC', kernel_layout='HWIO', out_layout='CNHW')": (
        [IMAGE, real(2, 3, 6, 5)],
        lambda F, a, b: F.conv2d(a.permute(0, 3, 1, 2), b.permute(3, 2, 0, 1)).transpose(0, 1),
    ),
    "R.nn.conv2d_transpose(a, b, 2, [1, 2], [1, 0], [2, 1], 2)": (
        [IMAGE, real(4, 3, 3, 2)],
        lambda F, a, b: F.conv_transpose2d(a, b, None, 2, (1, 2), (1, 0), 2, (2, 1)),
    ),
    "R.nn.conv1d(a, b, 2, 1)": (
        [IMAGE[0], real(3, 7, 2)], lambda F, a, b: F.conv1d(a, b, None, 2, 1),
    ),
    f"R.nn.max_pool2d(a, {CEIL})": (
        [IMAGE], lambda F, a: F.max_pool2d(a, (3, 2), 2, 1, ceil_mode=True),
    ),
    f"R.nn.avg_pool2d(a, {CEIL})": (
        [IMAGE], lambda F, a: F.avg_pool2d(a, (3, 2), 2, 1, True, False),
    ),
    "R.nn.avg_pool2d(a, 3, 2, 1, ceil_mode=True, count_include_pad=True)": (
        [IMAGE], lambda F, a: F.avg_pool2d(a, 3, 2, 1, True, True),
    ),
    "R.nn.max_pool2d(a, 2, 2, 1, ceil_mode=True)": (
        [IMAGE], lambda F, a: F.max_pool2d(a, 2, 2, 1, ceil_mode=True),
    ),
    "R.nn.nll_loss(R.nn.log_softmax(a, 1), b, c, ignore_index=2)": (
        [IMAGE, LABELS, FOUR**2],
        lambda F, a, b, c: F.cross_entropy(a, b, c.detach(), ignore_index=2),
    ),
    "R.nn.softmax(R.nn.silu(a)) + R.nn.softplus(a, 2.0, 1.0)": (
        [X], lambda F, a: F.softmax(F.silu(a), -1) + F.softplus(a, 2, 1),
    ),
    "R.nn.layer_norm(a, b, c, axes=[-1, -2])": (
        [IMAGE, real(6, 7), real(6, 7)], lambda F, a, b, c: F.layer_norm(a, (7, 6), b.T, c.T),
    ),
    "R.nn.group_norm(a, b, c, 2, 1, [2, 3])": (
        [IMAGE, FOUR, real(4)], lambda F, a, b, c: F.group_norm(a, 2, b, c),
    ),
    "R.nn.batch_norm(a, b, c, b, c, axis=1)[0]": (
        [IMAGE, FOUR, real(4)], lambda F, a, b, c: F.batch_norm(a, None, None, b, c, True),
    ),
}  # fmt: skip


@pytest.mark.parametrize("expression", NETWORK_OPS)
def test_network_ops_and_their_gradients_agree_with_pytorch(expression):
    torch = require("torch")
    arrays, reference = NETWORK_OPS[expression]
    tensors = [torch.tensor(array, requires_grad=array.dtype.kind == "f") for array in arrays]
    expected = reference(torch.nn.functional, *tensors)
    expected.square().sum().backward()
    program = passes.gradient(module(expression, *arrays), require_grads=[0], target_index=1)
    (found, _), (gradient,) = mg.run(program, *arrays)
    np.testing.assert_allclose(found, expected.detach().numpy(), atol=1e-9, strict=True)
    np.testing.assert_allclose(gradient, tensors[0].grad.numpy(), atol=1e-9)
    if re.match(r"R\.nn\.(\w+_pool2d)", expression):
        backward = re.sub(r"nn\.(\w+)\(", r"grad.\1_backward(b, ", expression)
        found, _ = mg.run(module(backward, IMAGE, found), IMAGE, 2 * found)
        np.testing.assert_allclose(found, tensors[0].grad.numpy(), atol=1e-9)


def test_nll_loss_backward():
    expected = np.zeros((3, 4))
    expected[[0, 2], 3] = -0.5
    program = module("R.grad.nll_loss_backward(R.const(1, 'float64'), a, b, ignore_index=0)", X, AT)
    np.testing.assert_allclose(mg.run(program, X, AT)[0], expected)


@pytest.mark.parametrize(
    ("statement", "culprit", "message"),
    [
        ("y = R.call_tir(cls.f, (x,), out_sinfo=None)", "R.call", "before LegalizeOps"),
        ("y = R.nn.rleu(x)", "R.nn", "did you mean R.nn.relu"),
        ("y = R.sum(x, dim=0)", "R.sum", "unexpected keyword"),
        ("y = R.sum(x, axis='0')", "R.sum", "axis cannot be '0'"),
        ("y = x + R.const(1)", "x +", "does not promote"),
        ("y = x + R.zeros((4,), 'float32')", "x +", "do not broadcast"),
        ("y = R.astype(x, 'float16')", "R.astype", "not supported"),
        ("y = x * metadata['relax.expr.Constant'][0]", "metadata", "not in the module's text"),
        ("y: R.Tensor((3, 3), 'float32') = x", "R.Tensor", "the value is f32[n, 3]"),
        ("y: R.Tensor(('n + 1', 3)) = x", "R.Tensor", "the value is f32[n, 3]"),
        ("y = R.match_cast(x, R.Tensor(('m', 'm')))", "R.Tensor", "matches only itself"),
        ("y = R.reshape(x, (m, 3))", "m,", "m has no value"),
        ("y = R.nn.max_pool2d(x, layout='NCHW4c')", "R.nn", "packed"),
        ("y = cls.other(x)", "cls", "no function other"),
        ("y = cls.main(x)", "cls", "needs a full type"),
        ("y = x[0]", "x[", "only a tuple"),
        ("y = open('x')", "open", "not covered"),
        ("y = x +* x", "*", "invalid syntax"),
        ("for i in x: pass", "for", "not covered"),
        ("if R.sum(x): y = x", "if", "gives no value"),
    ],
)
@pytest.mark.parametrize("margin", ["", "\t  "])
def test_a_mistake_is_named_with_its_line_and_column(statement, culprit, message, margin):
    lines = [
        "@I.ir_module", "class M:", "    @R.function",
        "    def main(x: R.Tensor(('n', 3), 'float32')):",
        f"        {statement}", "        return x",
    ]  # fmt: skip
    with pytest.raises(ParseError, match=re.escape(message)) as caught:
        mg.from_relax("".join(f"{margin}{line}\n" for line in lines))
    assert f"line 5, column {len(margin) + 9 + statement.index(culprit)}:" in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("def f(x: f64): return x", "mg.parse"),
        ("@I.ir_module\nclass M:\n  @T.prim_func\n  def f(): pass", "TIR"),
        ("@I.ir_module\nclass M: pass\n@I.ir_module\nclass N: pass", "second module"),
        ("@R.function\ndef f(x: R.Tensor): return x", "known dtype and rank"),
        ("N = 2\nN += 1\n@R.function\ndef f(): return R.ones((N,), 'bool')", "N has no value"),
    ],
)
def test_a_text_that_is_no_module(text, message):
    with pytest.raises(ParseError, match=message):
        mg.from_relax(text)
