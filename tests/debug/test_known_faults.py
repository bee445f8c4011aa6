"""Each fault is named first, at its line, and the fix that the finding suggests clears it."""

import numpy as np
import pytest

import mirrorgrad as mg
import mirrorgrad.nn.functional as F
from mirrorgrad.ops.layers import attention

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(20, 3)), RANDOM.normal(size=(20, 1))
W1, W2 = RANDOM.normal(size=(3, 4)), RANDOM.normal(size=(4, 1))
LABELS, IGNORED = np.array([0, 2, 1]), np.full(3, -100)
SEEN = np.array([[True, True, False], [False, False, False], [True, False, False]])
RAMP = np.array([1.0, 2.0, 3.0])


def f32(*values):
    return np.array(values, np.float32)


def repeated(h, factor, count):
    for _ in range(count):
        h = F.relu(factor * h)  # repeated
    return np.sum(h)


def tanh_with(rule):
    @mg.custom_vjp
    def squash(x):
        return np.tanh(x)

    squash.defvjp(lambda x: (np.tanh(x), np.tanh(x)), lambda y, g: (rule(y, g),))
    return squash


bad_tanh, good_tanh = tanh_with(lambda y, g: g - y * y), tanh_with(lambda y, g: g * (1 - y * y))


def network(w1, w2):
    hidden = np.tanh(X @ w1)  # network
    return np.mean((hidden @ w2 - Y) ** 2)


# The kind and op, words of the message, words of the fix, the fault, and the fault once mended.
CASES = {
    "branch not taken": (
        "nonfinite", "sqrt", "0 * NaN", "guard the input of sqrt",
        (lambda x: np.sum(np.where(x > 0, np.sqrt(x), x)), np.array([-1.0, 4.0])),
        lambda x: np.sum(np.where(x > 0, np.sqrt(np.where(x > 0, x, 1.0)), x)),
    ),
    "length at zero": (
        "nonfinite", "sqrt", "multiply before it only turns that into NaN", "np.linalg.norm",
        (lambda x: np.sqrt(np.sum(x * x)), np.zeros(2)),
        lambda x: np.linalg.norm(x) + np.sqrt(np.sum(x * x) + 1e-12),
    ),
    "log of softmax": (
        "nonfinite", "log", "underflowed", "log_softmax",
        (lambda z: -np.log(F.softmax(z))[0], np.array([-431.0, 279.0, 427.0])),
        lambda z: -F.log_softmax(z)[0],
    ),
    "sigmoid by hand": (
        "nonfinite", "exp", "gradient is not finite", "F.sigmoid",
        (lambda x: np.sum(1 / (1 + np.exp(-x))), f32(-200, 0)),
        lambda x: np.sum(F.sigmoid(x)),
    ),
    "masked row": (
        "nonfinite", "softmax", "Row 1 ", "-1e9",
        (lambda s: np.sum(F.softmax(s + np.where(SEEN, 0, -np.inf))[::2] * RAMP), X[:3]),
        lambda s: np.sum(F.softmax(s + np.where(SEEN, 0, -1e9))[::2] * RAMP),
    ),
    "masked row in attention": (
        "nonfinite", "softmax", "inside attention", "unmasked",
        (lambda q: np.sum(attention(q, q, q, SEEN, scale=1.0, causal=False)), X[:3]),
        lambda q: np.sum(attention(q, q, q, SEEN | np.eye(3, dtype=bool), scale=1.0, causal=False)),
    ),
    "every label ignored": (
        "nonfinite", "cross_entropy", "no valid target in this batch", 'reduction="sum"',
        (lambda z: F.cross_entropy(z, IGNORED), X[:3]),
        lambda z: F.cross_entropy(z, IGNORED, reduction="sum") / max(1, np.sum(IGNORED >= 0)),
    ),
    "angle of parallel vectors": (
        "nonfinite", "arccos", "slope of arccos is infinite", "np.clip(x, -1 + 1e-6, 1 - 1e-6)",
        (lambda u: np.arccos(u @ u), np.array([1.0, 0.0])),
        lambda u: np.arccos(np.clip(u @ u, -1 + 1e-6, 1 - 1e-6)),
    ),
    "entropy with a zero": (
        "nonfinite", "log", "log(0) is -inf at element [1]", "np.maximum(x, 1e-12)",
        (lambda p: -np.sum(p * np.log(p)), np.array([0.5, 0.0, 0.5])),
        lambda p: -np.sum(p * np.log(np.maximum(p, 1e-12))),
    ),
    "constant column": (
        "nonfinite", "divide", "divide(0, 0)", "divisor",
        (lambda x: np.sum((x - x.mean()) / x.std() * RAMP), np.ones(3)),
        lambda x: np.sum((x - x.mean()) / (x.std() + 1e-3) * RAMP),
    ),
    "exploding": (
        "exploding", "multiply", "about 1.5 at each", "near 1",
        (lambda h: repeated(h, 1.5, 210), f32(1, 2)), lambda h: repeated(h, 1.0, 210), "repeated",
    ),
    "exploding to infinity": (
        "exploding", "multiply", "range of float32", "near 1",
        (lambda h: repeated(h, 1.5, 210), f32(1e3)), lambda h: repeated(h, 1.0, 210), "repeated",
    ),
    "vanishing": (
        "vanishing", "multiply", "about 0.5 at each of 50", "near 1",
        (lambda h: repeated(h, 0.5, 50), f32(1, 2)), lambda h: repeated(h, 1.0, 50), "repeated",
    ),
    "column minus row": (
        "broadcast", "subtract", "became (3, 3)", "p.ravel()",
        (lambda p, t: np.mean((p - t) ** 2), Y[:3], RAMP),
        lambda p, t: np.mean((p.ravel() - t) ** 2),
    ),
    "column times row": (
        "broadcast", "multiply", "became (3, 3)", "ravel()",
        (lambda p, t: -np.mean(t * np.log(p) + (1 - t) * np.log(1 - p)),
         RAMP[:, None] / 4, RAMP / 5),
        lambda p, t: -np.mean(t * np.log(p.ravel()) + (1 - t) * np.log(1 - p.ravel())),
    ),
    "no keepdims": (
        "broadcast", "subtract", "other rows", "keepdims=True",
        (lambda x: np.sum((x - x.mean(axis=1)) ** 2), X[:3]),
        lambda x: np.sum((x - x.mean(axis=1, keepdims=True)) ** 2),
    ),
    "double softmax": (
        "double_softmax", "softmax", "ln(1+(K-1)/e) = 0.5514", "remove this softmax",
        (lambda z: F.cross_entropy(F.softmax(z), LABELS), X[:3]),
        lambda z: F.cross_entropy(z, LABELS),
    ),
    "double softmax by hand": (
        "double_softmax", "softmax", "K = 3", "remove this softmax",
        (lambda z: -np.log((e := np.exp(F.softmax(z))) / e.sum())[0], RAMP),
        lambda z: -np.log((e := np.exp(z)) / e.sum())[0],
    ),
    "exploding gradient of the factor": (
        "exploding", "multiply", "about 1.5 at each", "near 1",
        (lambda h, w: repeated(h, w, 210), f32(1, 2), np.float32(1.5)),
        lambda h, w: repeated(h, w / 1.5, 210), "repeated",
    ),
    "clones behind a transpose": (
        "symmetric", "matmul", "stay clones", "random numbers",
        (lambda w: np.sum(np.tanh(X @ w.T) ** 2), np.full((4, 3), 0.5)),
        lambda w: np.sum(np.tanh(X @ (w.T * W1)) ** 2),
    ),
    "dead relu": (
        "dead_units", "relu", "off for every sample", "leaky_relu",
        (lambda w, b: np.sum(F.relu(w * RAMP + b)), -1.0, 0.0),
        lambda w, b: np.sum(F.leaky_relu(w * RAMP + b)),
    ),
    "dead maximum": (
        "dead_units", "maximum", "off for every sample", "leaky_relu",
        (lambda w, b: np.mean((np.maximum(w * RAMP + b, 0) - RAMP) ** 2), -1.0, 0.0),
        lambda w, b: np.mean((F.leaky_relu(w * RAMP + b) - RAMP) ** 2),
    ),
    "clones": (
        "symmetric", "matmul", "stay clones", "random numbers",
        (network, np.full((3, 4), 0.5), np.full((4, 1), 0.5)),
        lambda w1, w2: network(w1 * W1, w2), "network",
    ),
    "cut path": (
        "disconnected", "stop_gradient", "No gradient reaches w", "remove it",
        (lambda w, b: (mg.stop_gradient(2 * w) + b - 1) ** 2, 1.0, 2.0),
        lambda w, b: (2 * w + b - 1) ** 2,
    ),
    "rounding": (
        "disconnected", "round", "round has no slope", "x + mg.stop_gradient(hard - x)",
        (lambda w: np.sum(np.round(w) * RAMP), RAMP / 4),
        lambda w: np.sum((w + mg.stop_gradient(np.round(w) - w)) * RAMP),
    ),
    "wrong rule": (
        "wrong_rule", "squash", "expected", "g * slope",
        (lambda x: np.sum(3 * np.sin(bad_tanh(x * x))), RAMP / 3),
        lambda x: np.sum(3 * np.sin(good_tanh(x * x))),
    ),
    "confidently wrong": (
        "saturated", "sigmoid", "although the loss is 1", "binary_cross_entropy_with_logits",
        (lambda z: np.mean(F.sigmoid(z) ** 2), f32(30, 40)),
        lambda z: F.binary_cross_entropy_with_logits(z, f32(0, 0)),
    ),
    "huge weights": (
        "saturated", "tanh", "is saturated", "smaller weights",
        (network, 100 * W1, W2), lambda w1, w2: network(w1 / 100, w2), "network",
    ),
    "variance by hand": (
        "precision", "subtract", "float64 gives", "np.var",
        (lambda x: np.mean(x * x) - np.mean(x) ** 2, f32(1e4, 1e4 + 1, 1e4 + 2)),
        lambda x: np.var(x),
    ),
}  # fmt: skip


@pytest.mark.parametrize("case", CASES)
def test_the_fault_is_named_and_its_fix_clears_it(case):
    kind, op, message, fix, (f, *args), mended, *marker = CASES[case]
    report = mg.diagnose(f, *args)
    (finding,) = report.findings
    assert not report.ok
    assert (finding.kind, finding.op, finding.file) == (kind, op, __file__)
    if marker:
        assert finding.source.endswith(f"# {marker[0]}")
    else:
        assert finding.line == f.__code__.co_firstlineno
    assert message in finding.message
    assert fix in finding.fix
    assert mg.diagnose(mended, *args).ok


@pytest.mark.parametrize("case", CASES)
def test_a_program_gives_the_same_finding(case):
    kind, op, _, _, (f, *args), *_ = CASES[case]
    finding = mg.diagnose(mg.trace(f, *args), *args).findings[0]
    assert (finding.kind, finding.op) == (kind, op)


def in_scan(f):
    def looped(*args):
        return mg.scan(lambda total, _: (total + f(*args), None), np.zeros((), float), RAMP)[0]

    return looped


def in_branch(f):
    return lambda *args: mg.cond(np.sum(args[0]) < 1e9, f, lambda *a: 2 * f(*a), *args)


@pytest.mark.parametrize("wrap", [mg.function, mg.checkpoint, in_scan, in_branch])
@pytest.mark.parametrize("case", CASES)
def test_the_fault_is_found_inside_calls_branches_and_loops(case, wrap):
    kind, op, _, _, (f, *args), *_ = CASES[case]
    finding = mg.diagnose(wrap(f), *args).findings[0]
    assert (finding.kind, finding.op) == (kind, op)
    assert finding.function != finding.entry
    assert finding.program[finding.entry].nodes[finding.entry_node].callees


def test_the_guarded_branch_has_the_right_gradient():
    mended = CASES["branch not taken"][5]
    np.testing.assert_allclose(mg.grad(mended)(np.array([-1.0, 4.0])), [1, 0.25])


PAST = np.tril(np.ones((3, 3), bool))
HEALTHY = {
    "causal mask": (lambda s: np.sum(F.softmax(np.where(PAST, s, -np.inf)) * RAMP), X[:3]),
    "mask as an argument": (
        lambda s, m: np.sum(F.softmax(s + m) * RAMP), X[:3], np.where(PAST, 0, -np.inf),
    ),
    "unused NaN": (lambda x: (np.log(-x), np.sum(x))[1], RAMP),
    "NaN in data that is selected away": (
        lambda w: np.sum(np.where(RAMP > 1, w + np.array([np.nan, 1, 2]), 0)), RAMP,
    ),
    "bias": (lambda x, b: np.mean((x + b) ** 2), X[:3], RAMP),
    "keepdims": (lambda x: np.sum((x / np.sum(x * x, 1, keepdims=True)) ** 3), X[:3]),
    "pairs of numbers": (lambda a, b: np.mean((a[:, None] - b) ** 2), RAMP, RAMP / 2),
    "pairs of points": (lambda a: np.mean((a[:, None] - a[None]) ** 2), X[:3]),
    "pairs by a product": (
        lambda a, b: np.mean(np.sum(a * a, 1, keepdims=True) + np.sum(b * b, 1) - 2 * a @ b.T),
        X[:3], X[3:6],
    ),
    "float32 exp": (lambda x: np.sum(np.exp(x)), f32(-3, 10, 80)),
    "relu at zero": (lambda x: np.sum(F.relu(x)), np.array([0.0, 1.0])),
    "relu alone at zero": (F.relu, 0.0),
    "satisfied margin": (lambda w: np.mean(F.relu(1 - w * RAMP)), 5.0),
    "logistic regression from zero": (
        lambda w: F.cross_entropy(X[:3] @ w, LABELS), np.zeros((3, 3)),
    ),
    "confidently right": (lambda z: F.binary_cross_entropy(F.sigmoid(z), f32(1, 0)), f32(30, -30)),
    "perfect fit": (lambda w: np.sum((w * f32(1e3, 7e3) - f32(100, 700)) ** 2), f32(0.1)),
    "shift without gradient": (lambda z: np.sum(np.exp(z - mg.stop_gradient(z.max()))), RAMP),
    "float mask": (lambda x, m: np.sum(np.where(m > 0, x, 0)), RAMP, RAMP - 1),
    "count of steps": (repeated, RAMP, 1.0, 5),
    "gradient penalty": (lambda w: np.sum(mg.grad(in_scan(network))(w, W2) ** 2), W1),
    "square root by Newton": (
        lambda a, x: mg.while_loop(lambda x: abs(x * x - a) > 1e-12, lambda x: (x + a / x) / 2, x),
        2.0, 100.0,
    ),
}  # fmt: skip


@pytest.mark.parametrize("check", [mg.diagnose, mg.gradcheck])
@pytest.mark.parametrize("case", HEALTHY)
def test_no_alarm(case, check):
    report = check(*HEALTHY[case])
    assert report.ok, report
