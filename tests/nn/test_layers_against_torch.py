"""Every layer, function and loss, against its namesake in PyTorch."""

import inspect
from dataclasses import dataclass

import numpy as np
import pytest

import mirrorgrad as mg
from mirrorgrad import nn
from mirrorgrad.ir.tree import flatten, map_leaves
from mirrorgrad.nn import functional as F
from mirrorgrad.nn.backbone import trace_model

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RNG = np.random.default_rng(1)


def real(*shape):
    return RNG.normal(size=shape)


def unit(*shape):
    return RNG.uniform(0.05, 0.95, shape)


def ids(high, *shape):
    return RNG.integers(high, size=shape)


@dataclass
class Case:
    name: str
    settings: tuple
    options: dict
    args: tuple = ()
    kwargs: dict = None
    training: bool = True

    def on(self, *args, training=True, **kwargs):
        return Case(self.name, self.settings, self.options, args, kwargs, training)

    def __str__(self):
        words = [self.name, *self.options, *self.kwargs, "eval" * (not self.training)]
        return "-".join(filter(None, words))

    def build(self, library, convert=lambda x: x):
        options = {key: map_leaves(convert, value) for key, value in self.options.items()}
        return getattr(library, self.name)(*self.settings, **options).train(self.training)


def layer(name, *settings, **options):
    return Case(name, settings, options)


# The batch size is 3 throughout, and no other axis of an input has that size.
ROWS, IMAGES, SIGNALS, STEPS = real(3, 4), real(3, 4, 7, 6), real(3, 4, 9), real(5, 3, 4)
EXTREME = np.array([[-431.0, 279, 427, 0], [0, 0, 1e3, -1e3], [30, -30, 19, 21]])
LABELS, CLASS_WEIGHTS = np.array([0, 3, 1]), unit(4)
FUTURE = np.triu(np.ones((5, 5), bool), 1)
PADDED = np.arange(5) >= np.array([[5], [2], [4]])
KEYS = real(6, 3, 4)
ACTIVATIONS = [
    *map(layer, ["ReLU", "LeakyReLU", "ELU", "GELU", "SiLU", "Sigmoid", "Tanh", "Softplus"]),
    layer("LeakyReLU", 0.3), layer("ELU", 0.6), layer("GELU", "tanh"), layer("Softplus", 2.0, 3.0),
    layer("Softmax", 0), layer("Softmax", dim=1), layer("LogSoftmax", dim=0),
    layer("LogSoftmax", -1),
]  # fmt: skip
CONVOLUTIONS = [
    {}, {"stride": 2, "padding": 1}, {"dilation": 2, "bias": False}, {"groups": 2, "padding": 3},
    {"padding": "same", "dilation": 3}, {"padding": "valid"},
    *({"padding": 2, "padding_mode": mode} for mode in ("reflect", "replicate", "circular")),
    {"padding": "same", "padding_mode": "reflect"},
]  # fmt: skip
LAYERS = [
    *(each.on(x) for each in ACTIVATIONS for x in (ROWS, EXTREME)),
    layer("Identity").on(ROWS),
    layer("Linear", 4, 5).on(ROWS),
    layer("Linear", 4, 5, False).on(real(3, 2, 4)),
    layer("Linear", 4, 1).on(real(4)),
    layer("Flatten").on(IMAGES),
    layer("Flatten", 0, 2).on(IMAGES),
    layer("Dropout").on(ROWS, training=False),
    layer("Dropout", 1.0).on(ROWS),
    layer("Embedding", 5, 2).on(ids(5, 3, 7)),
    layer("Embedding", 5, 2, padding_idx=-1).on(np.array([4, 1, 1])),
    layer("Embedding", 5, 2, padding_idx=1).on(np.array(1)),
    *(layer("Conv1d", 4, 6, 2, **options).on(SIGNALS) for options in CONVOLUTIONS),
    *(layer("Conv2d", 4, 6, (3, 2), **options).on(IMAGES) for options in CONVOLUTIONS),
    layer("Conv1d", 4, 2, 3).on(SIGNALS[0]),
    layer("Conv2d", 4, 4, 3, (2, 1), (0, 2), (1, 2), 4).on(IMAGES[0]),
    layer("ConvTranspose2d", 4, 2, (3, 2)).on(IMAGES),
    layer("ConvTranspose2d", 4, 2, 3, 2, 1, 1).on(IMAGES[0]),
    layer("ConvTranspose2d", 4, 6, 2, (3, 2), output_padding=(2, 0), groups=2).on(IMAGES),
    layer("ConvTranspose2d", 4, 2, 3, 1, (3, 1), 2, dilation=3, bias=False).on(IMAGES),
    layer("MaxPool2d", 2).on(IMAGES),
    layer("MaxPool2d", 2).on(np.round(IMAGES[0])),
    layer("MaxPool2d", (3, 2), 1, 1, dilation=2).on(IMAGES),
    layer("MaxPool2d", 3, 2, ceil_mode=True).on(IMAGES),
    layer("MaxPool2d", 2, 2, 1, ceil_mode=True).on(IMAGES),
    layer("AvgPool2d", 2).on(IMAGES[0]),
    *(
        layer("AvgPool2d", size, 2, 1, ceil_mode=ceil, count_include_pad=count).on(IMAGES)
        for size in (2, 3) for ceil in (False, True) for count in (False, True)
    ),
    layer("AvgPool2d", 3, 2, 1, True, divisor_override=5).on(IMAGES),
    *(layer("AdaptiveAvgPool2d", size).on(IMAGES) for size in (1, 3, (None, 4), (9, 2))),
    *(
        layer(name, 4, **options).on(x, training=training)
        for name, x in [("BatchNorm1d", ROWS), ("BatchNorm1d", SIGNALS), ("BatchNorm2d", IMAGES)]
        for options in ({}, {"momentum": None, "affine": False}, {"track_running_stats": False})
        for training in (True, False)
    ),
    layer("LayerNorm", 4).on(ROWS),
    layer("LayerNorm", [7, 6], 0.1, bias=False).on(IMAGES),
    layer("LayerNorm", 4, elementwise_affine=False).on(real(4)),
    layer("GroupNorm", 2, 4).on(IMAGES),
    layer("GroupNorm", 1, 4, affine=False).on(ROWS),
    *(
        case
        for name, state in [("RNN", real), ("GRU", real), ("LSTM", lambda *s: (real(*s), real(*s)))]
        for case in [
            layer(name, 4, 2).on(STEPS),
            layer(name, 4, 2, 2, bidirectional=True).on(STEPS, state(4, 3, 2)),
            layer(name, 4, 2, batch_first=True, bias=False).on(real(3, 5, 4), state(1, 3, 2)),
            layer(name, 4, 2, 2, dropout=0.5).on(real(5, 4), state(2, 2), training=False),
        ]
    ),
    layer("RNN", 4, 2, 1, "relu").on(STEPS),
    *(
        layer("MultiheadAttention", 4, 2).on(STEPS, STEPS, STEPS, need_weights=weights, **masks)
        for weights in (True, False)
        for masks in [
            {}, {"attn_mask": FUTURE, "is_causal": True}, {"attn_mask": real(5, 5)},
            {"key_padding_mask": PADDED, "attn_mask": FUTURE, "average_attn_weights": False},
        ]
    ),
    layer("MultiheadAttention", 4, 2, bias=False).on(STEPS, KEYS, KEYS, attn_mask=real(6, 5, 6)),
    layer("MultiheadAttention", 4, 1, kdim=2, vdim=7, batch_first=True).on(
        real(3, 2, 4), real(3, 5, 2), real(3, 5, 7), key_padding_mask=real(3, 5)
    ),
    layer("MultiheadAttention", 4, 2).on(real(2, 4), real(5, 4), real(5, 4), PADDED[1]),
    layer("TransformerEncoderLayer", 4, 2, 6).on(STEPS, training=False),
    layer("TransformerEncoderLayer", 4, 2, 6, 0.0, "gelu", 0.1).on(STEPS[:, 0], FUTURE),
    layer("TransformerEncoderLayer", 4, 2, 6, 0.0, batch_first=True, norm_first=True).on(
        real(3, 5, 4), FUTURE, PADDED, is_causal=True
    ),
    # Padding on the left leaves the first queries with nothing to attend to.
    layer("TransformerEncoderLayer", 4, 2, 6, 0.0, bias=False).on(
        STEPS, FUTURE, PADDED[:, ::-1].copy()
    ),
]  # fmt: skip
LOSSES = [
    case
    for how in ({"reduction": each} for each in ("mean", "sum", "none"))
    for case in [
        *(layer(name, **how).on(ROWS, real(3, 4)) for name in ("MSELoss", "L1Loss", "HuberLoss")),
        layer("MSELoss", **how).on(real(3, 1), real(3)),
        layer("HuberLoss", delta=0.4, **how).on(ROWS, real(3, 4)),
        layer("BCELoss", **how).on(unit(3, 4), unit(3, 4)),
        layer("BCELoss", weight=unit(4), **how).on(unit(3, 4), unit(3, 4)),
        layer("BCEWithLogitsLoss", **how).on(EXTREME, unit(3, 4)),
        layer("BCEWithLogitsLoss", weight=unit(3, 1), pos_weight=3 * unit(4), **how).on(
            EXTREME, np.round(unit(3, 4))
        ),
        *(
            case
            for name in ("NLLLoss", "CrossEntropyLoss")
            for case in [
                layer(name, **how).on(EXTREME, LABELS),
                layer(name, **how).on(real(4), np.array(2)),
                layer(name, **how).on(ROWS, np.array([2, -100, 0])),
                layer(name, weight=CLASS_WEIGHTS, ignore_index=1, **how).on(SIGNALS, ids(4, 3, 9)),
            ]
        ),
        *(
            layer("CrossEntropyLoss", label_smoothing=0.2, **weights, **how).on(*data)
            for weights in ({}, {"weight": CLASS_WEIGHTS})
            for data in [(ROWS, np.array([2, -100, 0])), (SIGNALS, unit(3, 4, 9))]
        ),
        layer("CrossEntropyLoss", **how).on(EXTREME, np.eye(4)[LABELS]),
    ]
]  # fmt: skip
QKV = real(3, 2, 4, 6), real(3, 2, 5, 6), real(3, 2, 5, 7)
BLIND = np.arange(5) < np.array([[2], [0], [5], [1]])
FUNCTIONS = [
    ("linear", (ROWS, real(5, 4), real(5)), {}),
    ("conv1d", (SIGNALS, real(2, 2, 3), real(2), 2, 1, 2, 2), {}),
    ("conv2d", (IMAGES, real(2, 2, 3, 2), real(2), 2, 1, 2, 2), {}),
    ("conv_transpose2d", (IMAGES, real(4, 1, 3, 2), real(2), 2, 1, 1, 2, 3), {}),
    ("max_pool2d", (IMAGES, 3, 2, 1, 1, True), {}),
    ("avg_pool2d", (IMAGES, 3, 2, 1, True, False), {}),
    ("batch_norm", (SIGNALS, None, None, real(4), real(4), True), {"eps": 0.1}),
    ("layer_norm", (SIGNALS, (4, 9), real(4, 9), real(4, 9)), {}),
    ("group_norm", (SIGNALS, 2, real(4), real(4)), {}),
    ("embedding", (ids(3, 3, 4), real(3, 2), 1), {}),
    *(
        ("scaled_dot_product_attention", QKV, options)
        for options in [
            {}, {"is_causal": True, "scale": 0.3}, {"attn_mask": real(3, 1, 4, 5)},
            {"attn_mask": BLIND}, {"attn_mask": np.where(BLIND, 0.5, -np.inf)},
        ]
    ),
]  # fmt: skip


def is_float(leaf):
    return isinstance(leaf, np.ndarray) and leaf.dtype.kind == "f"


def close(ours, theirs, tolerance=1e-10):
    theirs = theirs.detach().numpy() if hasattr(theirs, "detach") else np.asarray(theirs)
    np.testing.assert_allclose(ours, theirs, tolerance, tolerance, equal_nan=False, strict=True)


def tensors(torch, grad=False):
    def convert(x):
        is_array = isinstance(x, np.ndarray)
        return torch.tensor(x, requires_grad=grad and is_float(x)) if is_array else x

    return convert


def compare(torch, ours, theirs, call, params=({}, {}), transform=lambda f: f):
    """Values, and gradients under random upstream gradients, of `f(*args, **kwargs)`."""
    leaves, tree = flatten(call)
    leaf_tensors = list(map(tensors(torch, grad=True), leaves))
    args, kwargs = tree.build(leaf_tensors)
    wanted = flatten(theirs(*args, **kwargs))[0]
    upstream = [np.random.default_rng(2).normal(size=tuple(each.shape)) for each in wanted]
    total = sum((each * torch.tensor(g)).sum() for each, g in zip(wanted, upstream))
    total.backward()
    floats = {at: leaf for at, leaf in enumerate(leaves) if is_float(leaf)}

    def weighted(floats, _):
        args, kwargs = tree.build([floats.get(at, leaf) for at, leaf in enumerate(leaves)])
        outputs = flatten(ours(*args, **kwargs))[0]
        return sum(np.sum(each * g) for each, g in zip(outputs, upstream, strict=True)), outputs

    gradient = mg.grad(weighted, (0, 1), has_aux=True)
    (to_inputs, to_params), outputs = transform(lambda x: gradient(x, params[0]))(floats)
    for output, each in zip(outputs, wanted):
        close(output, each)
    for at, found in to_inputs.items():
        close(found, leaf_tensors[at].grad)
    for name, parameter in params[1].items():
        close(to_params[name], parameter.grad)
    return wanted


def twins(torch, case):
    theirs, ours = case.build(torch.nn, tensors(torch)).double(), case.build(nn).double()
    if "Loss" not in case.name:  # whose class weights PyTorch keeps as buffers
        with torch.no_grad():
            for value in theirs.state_dict().values():
                if value.is_floating_point():
                    value.copy_(torch.rand_like(value) + 0.1 if value.ndim == 1 else value * 2)
        shapes = [[(k, tuple(v.shape)) for k, v in m.state_dict().items()] for m in (ours, theirs)]
        assert shapes[0] == shapes[1]
        ours.load_state_dict(theirs.state_dict())
        theirs.load_state_dict({k: torch.tensor(v) for k, v in ours.state_dict().items()})
    return ours, theirs


def check_module(torch, case, transform=lambda f: f):
    ours, theirs = twins(torch, case)
    params = dict(ours.named_parameters()), dict(theirs.named_parameters())
    assert list(params[0]) == list(params[1])
    wanted = compare(torch, ours, theirs, (case.args, case.kwargs), params, transform)
    for name, buffer in ours.named_buffers():
        close(buffer.data, theirs.get_buffer(name))
    for output, each in zip(flatten(ours(*case.args, **case.kwargs))[0], wanted, strict=True):
        close(output, each)


@pytest.mark.parametrize("case", LAYERS + LOSSES, ids=str)
def test_values_gradients_and_state_match(torch, case):
    check_module(torch, case)


FAMILIES = [
    "GELU", "Embedding", "Conv1d", "ConvTranspose2d", "MaxPool2d", "AvgPool2d", "GroupNorm",
    "AdaptiveAvgPool2d", "GRU", "LSTM", "BCEWithLogitsLoss", "HuberLoss",
]  # fmt: skip


@pytest.mark.parametrize("name", FAMILIES)
def test_they_match_on_numba(torch, name):
    check_module(torch, next(case for case in LAYERS + LOSSES if case.name == name), mg.jit)


@pytest.mark.parametrize(("name", "args", "kwargs"), FUNCTIONS, ids=[f[0] for f in FUNCTIONS])
def test_functions_match(torch, name, args, kwargs):
    compare(torch, getattr(F, name), getattr(torch.nn.functional, name), (args, kwargs))


@pytest.mark.parametrize("case", LAYERS + LOSSES, ids=str)
def test_one_float32_trace_serves_any_batch_size(case):
    def single(x):
        return x.astype(np.float32) if is_float(x) else x

    leaves, tree = flatten(map_leaves(single, (case.args, case.kwargs)))
    arrays = {at: leaf for at, leaf in enumerate(leaves) if isinstance(leaf, np.ndarray)}

    class Model(nn.Module):
        def __init__(self):
            self.inner = case.build(nn)

        def forward(self, *inputs):
            given = dict(zip(arrays, inputs))
            args, kwargs = tree.build([given.get(at, leaf) for at, leaf in enumerate(leaves)])
            return tuple(flatten(self.inner(*args, **kwargs))[0])

    model = Model()
    # These two hold something whose size is tied to a batch of 3.
    is_fixed = "pos_weight" in case.options or np.ndim(case.kwargs.get("attn_mask")) == 3
    types = [
        mg.TensorType(tuple("n" if s == 3 and not is_fixed else s for s in x.shape), x.dtype)
        for x in arrays.values()
    ]
    program, params, states, _ = trace_model(model, types)
    entry = "backbone_train" if "backbone_train" in program else "backbone"
    keep = [0, 1, 2] if is_fixed else [0, 2]
    inputs = [x.take(keep, x.shape.index(3)) if 3 in x.shape else x for x in arrays.values()]
    found = mg.run(program, *inputs, *params.values(), *states.values(), entry=entry)
    for output, eager in zip(flatten(found)[0], model(*inputs)):
        assert output.dtype == np.float32
        close(output, eager, 1e-5)


#: PyTorch's deprecated arguments, and those for its devices.
LEFT_OUT = {"size_average", "reduce", "device", "dtype", "_stacklevel", "args", "kwargs"}


def positional(function):
    declared = inspect.signature(function).parameters.values()
    named = [p for p in declared if p.kind is p.POSITIONAL_OR_KEYWORD and p.name not in LEFT_OUT]
    renamed = {"input": "x", "dim": "axis"}
    return [(renamed.get(p.name, p.name), getattr(p.default, "__name__", p.default)) for p in named]


def test_arguments_come_in_pytorchs_order_with_its_defaults(torch):
    own = {"Module", "Parameter", "Buffer", "Sequential", "RNN", "GRU", "LSTM"}
    own |= {"one_hot", "rand_like", "randn_like"}
    pairs = [
        (getattr(nn, name).__init__, getattr(torch.nn, name).__init__)
        for name in nn.__all__
        if name[0].isupper() and name not in own and name not in ("Sigmoid", "Tanh", "Identity")
    ]
    pairs += [(getattr(F, n), getattr(torch.nn.functional, n)) for n in F.__all__ if n not in own]
    pairs += [(getattr(nn.init, n), getattr(torch.nn.init, n)) for n in nn.init.__all__]
    pairs += [(nn.MultiheadAttention.forward, torch.nn.MultiheadAttention.forward)]
    compared = 0
    for ours, theirs in pairs:
        if inspect.isfunction(theirs) and positional(theirs):  # the others are written in C++
            assert positional(ours) == positional(theirs)[: len(positional(ours))], ours
            compared += 1
    assert compared > 50
