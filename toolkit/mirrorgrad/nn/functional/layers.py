"""Dense layers, normalisation, dropout and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mirrorgrad.errors import ArgumentError, TraceError
from mirrorgrad.ir.dims import as_shape, show_shape
from mirrorgrad.ir.recording import Array
from mirrorgrad.nn.functional.operands import floats
from mirrorgrad.nn.randomness import next_uniform
from mirrorgrad.ops import gathering, layers, products
from mirrorgrad.ops.arithmetic import rsqrt, stop_gradient
from mirrorgrad.ops.shapes import reshaped
from mirrorgrad.ops.typing_rules import require, require_shape
from mirrorgrad.trace.recorder import array_or_traced
from mirrorgrad.trace.tracer import Tracer


def linear(x: Array, weight: Array, bias: Array = None) -> Array:
    """`x @ weight.T + bias`. The weight has shape (out, in)."""
    weight = floats(weight)
    rest = [] if bias is None else [floats(bias, weight)]
    return products.linear(floats(x, weight), weight, *rest)


def embedding(x: Array, weight: Array, padding_idx: int | None = None) -> Array:
    """The row of `weight` for each token id. The row `padding_idx` gets no gradient."""
    ids, weight = array_or_traced(x), floats(weight)
    rows = gathering.embedding(ids, weight)
    if padding_idx is None:
        return rows
    return np.where((ids == padding_idx % weight.shape[0])[..., None], stop_gradient(rows), rows)


def check_probability(p: float) -> float:
    if not 0 <= p <= 1:
        raise ArgumentError(f"the dropout probability is {p}", "give a number from 0 to 1")
    return float(p)


def dropout(x: Array, p: float = 0.5, training: bool = True) -> Array:
    """Zero each element with probability `p`, and scale the rest by `1 / (1 - p)`."""
    if not check_probability(p) or not training:
        return array_or_traced(x)
    x = floats(x)
    return layers.dropout(x, next_uniform(x.shape) >= p, scale=1 / (1 - p) if p < 1 else 0.0)


def _scaled(x: Array, weight: Array, bias: Array, shape: Sequence[Any], trailing: int = 0) -> Array:
    """`x * weight + bias`, where each has `shape` and lies before `trailing` axes of `x`."""
    if weight is not None:
        x = x * _spread(weight, shape, trailing, "the weight")
    return x if bias is None else x + _spread(bias, shape, trailing, "the bias")


def _spread(values: Array, shape: Sequence[Any], trailing: int, what: str) -> Array:
    values = floats(values)
    require_shape(values, tuple(shape), what)
    return reshaped(values, (*shape, *[1] * trailing))


def batch_norm(
    x: Array,
    running_mean: Array,
    running_var: Array,
    weight: Array = None,
    bias: Array = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Array:
    """Normalise each channel (axis 1) by the batch's statistics, or by the running ones.

    In training the running statistics, if given, are updated in place.
    """
    x = floats(x, weight)
    require(x.ndim >= 2, f"the input has shape {show_shape(x.shape)}", "give it (batch, channels)")
    channels, axes, trailing = x.shape[1:2], (0, *range(2, x.ndim)), x.ndim - 2
    if not training:
        if running_mean is None or running_var is None:
            raise ArgumentError("there are no running statistics", "pass them, or training=True")
        centred = x - _spread(running_mean, channels, trailing, "the running mean")
        scale = rsqrt(_spread(running_var, channels, trailing, "the running variance") + eps)
        return _scaled(centred * scale, weight, bias, channels, trailing)
    normal = layers.batch_normalize(x, axis=axes, eps=float(eps))
    if running_mean is not None:
        _track(running_mean, stop_gradient(np.mean(x, axes)), momentum)
    if running_var is not None:
        _track(running_var, stop_gradient(np.var(x, axes, ddof=1)), momentum)
    return _scaled(normal, weight, bias, channels, trailing)


def _track(running: Array, measured: Array, momentum: Any) -> None:
    require_shape(running, measured.shape, "the running statistic")
    if isinstance(measured, Tracer) and isinstance(running, np.ndarray):
        raise TraceError(
            "running statistics in plain NumPy arrays cannot be updated while tracing",
            "keep them in nn.Buffers, pass them as arguments, or pass None",
        )
    running[...] = (1 - momentum) * running + momentum * measured


def layer_norm(
    x: Array, normalized_shape: Any, weight: Array = None, bias: Array = None, eps: float = 1e-5
) -> Array:
    """Normalise each sample over its last axes, which have `normalized_shape`."""
    x, shape = floats(x, weight), as_shape(normalized_shape)
    require(
        0 < len(shape) <= x.ndim and x.shape[-len(shape) :] == shape,
        f"the input's shape {show_shape(x.shape)} does not end in {show_shape(shape)}",
        "make normalized_shape equal to the input's last sizes",
    )
    axes = tuple(range(x.ndim - len(shape), x.ndim))
    return _scaled(layers.normalize(x, axis=axes, eps=float(eps)), weight, bias, shape)


def group_norm(
    x: Array, num_groups: int, weight: Array = None, bias: Array = None, eps: float = 1e-5
) -> Array:
    """Normalise each sample within each of `num_groups` groups of channels."""
    x = floats(x, weight)
    require(
        x.ndim >= 2 and num_groups > 0 and x.shape[1] % num_groups == 0,
        f"the channels of shape {show_shape(x.shape)} do not form {num_groups} equal groups",
        "choose a number of groups that divides the second size",
    )
    size = x.shape[1] // num_groups * math.prod(x.shape[2:])
    normal = layers.normalize(
        reshaped(x, (x.shape[0], num_groups, size)), axis=(2,), eps=float(eps)
    )
    return _scaled(reshaped(normal, x.shape), weight, bias, x.shape[1:2], x.ndim - 2)


def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Array:
    """`softmax(query @ key.mT * scale + mask) @ value`. A bool mask is True where to attend."""
    query, key, value = floats(query), floats(key), floats(value)
    masks = [] if attn_mask is None else [array_or_traced(attn_mask)]
    how = attention_settings(query, scale, is_causal)
    if not dropout_p:
        return layers.attention(query, key, value, *masks, **how)
    return dropout(layers.attention_weights(query, key, *masks, **how), dropout_p) @ value


def attention_settings(query: Array, scale: float | None, is_causal: bool) -> dict[str, Any]:
    width = float(query.shape[-1]) if scale is None and query.ndim else 1.0
    return {"scale": width**-0.5 if scale is None else float(scale), "causal": bool(is_causal)}
