"""Losses. `reduction` is "mean", "sum" or "none". Class scores have their classes on axis 1."""

from __future__ import annotations

import warnings

import numpy as np

from mirrorgrad.errors import ArgumentError, DTypeError
from mirrorgrad.ir.dims import show_shape
from mirrorgrad.ir.recording import Array
from mirrorgrad.nn.functional.activations import log_softmax
from mirrorgrad.nn.functional.operands import floats
from mirrorgrad.ops import activations, losses
from mirrorgrad.ops.elementwise import cast
from mirrorgrad.ops.losses import check_reduction, reduce_losses
from mirrorgrad.ops.typing_rules import broadcast_shapes, require
from mirrorgrad.origin import origin_of, user_frame
from mirrorgrad.trace.recorder import array_or_traced


def _pair(x: Array, target: Array, may_broadcast: bool = False) -> tuple[Array, Array]:
    x = floats(x)
    target = floats(target, x)
    if x.shape != target.shape:
        shapes = f"the predictions have shape {show_shape(x.shape)}, the targets {show_shape(target.shape)}"
        fix = "give both one shape, as with y.reshape(-1, 1) or predictions.squeeze(-1)"
        require(may_broadcast, shapes, fix)
        joint = broadcast_shapes(x.shape, target.shape)
        if joint != x.shape:  # seldom meant, but PyTorch allows it too
            where = origin_of(user_frame())
            message = f"{shapes}, so the loss compares {show_shape(joint)} pairs. Fix: {fix}"
            warnings.warn_explicit(message, UserWarning, where.file, where.line)
    return x, target


def mse_loss(x: Array, target: Array, reduction: str = "mean") -> Array:
    """The squared difference."""
    return reduce_losses(np.square(np.subtract(*_pair(x, target, may_broadcast=True))), reduction)


def l1_loss(x: Array, target: Array, reduction: str = "mean") -> Array:
    """The absolute difference."""
    return reduce_losses(np.abs(np.subtract(*_pair(x, target, may_broadcast=True))), reduction)


def huber_loss(x: Array, target: Array, reduction: str = "mean", delta: float = 1.0) -> Array:
    """Half the squared difference up to `delta`, and a straight line beyond."""
    if not delta > 0:
        raise ArgumentError(f"delta is {delta}", "make it positive")
    error = np.subtract(*_pair(x, target, may_broadcast=True))
    near = np.clip(error, -delta, delta)
    return reduce_losses(near * (error - 0.5 * near), reduction)


def _weighted(each: Array, weight: Array, reduction: str) -> Array:
    return reduce_losses(each if weight is None else each * _like(weight, each), reduction)


def _like(weight: Array, x: Array) -> Array:
    return cast(array_or_traced(weight), x.dtype)


def binary_cross_entropy(
    x: Array, target: Array, weight: Array = None, reduction: str = "mean"
) -> Array:
    """For probabilities. As in PyTorch, each logarithm is kept above -100."""
    return _weighted(losses.bce(*_pair(x, target)), weight, reduction)


def binary_cross_entropy_with_logits(
    x: Array, target: Array, weight: Array = None, reduction: str = "mean", pos_weight: Array = None
) -> Array:
    """`binary_cross_entropy(sigmoid(x), target)`, without the loss of precision."""
    x, target = _pair(x, target)
    each = losses.bce_with_logits(x, target)
    if pos_weight is not None:
        missed = activations.softplus(-x, threshold=np.inf)
        each = each + (_like(pos_weight, x) - 1) * target * missed
    return _weighted(each, weight, reduction)


def _classes_last(x: Array) -> Array:
    return np.moveaxis(x, 1, -1) if x.ndim > 2 else x


def nll_loss(
    x: Array, target: Array, weight: Array = None, ignore_index: int = -100, reduction: str = "mean"
) -> Array:
    """Minus the log-probability of each sample's class."""
    x = _classes_last(floats(x))
    weights = [] if weight is None else [_like(weight, x)]
    labels = array_or_traced(target)
    return losses.nll_loss(x, labels, *weights, reduction=reduction, ignore=int(ignore_index))


def cross_entropy(
    x: Array, target: Array, weight: Array = None, ignore_index: int = -100,
    reduction: str = "mean", label_smoothing: float = 0.0,
) -> Array:  # fmt: skip
    """`nll_loss(log_softmax(x), target)`. It takes raw scores, not probabilities.

    The targets are integer labels, or probabilities in the shape of `x`.
    """
    check_reduction(reduction)
    if not 0 <= label_smoothing <= 1:
        raise ArgumentError(f"label_smoothing is {label_smoothing}", "give a number from 0 to 1")
    x, target = floats(x), array_or_traced(target)
    is_soft = target.shape == x.shape
    if not is_soft and target.dtype.kind == "f":
        raise DTypeError(
            f"the targets are floats of shape {show_shape(target.shape)}, which are neither labels "
            f"nor probabilities for scores of shape {show_shape(x.shape)}",
            "convert class labels with y.astype(np.int64)",
        )
    x = _classes_last(x)
    weights = [] if weight is None else [_like(weight, x)]
    how = {"reduction": reduction, "ignore": int(ignore_index)}
    if not is_soft and not label_smoothing:
        return losses.cross_entropy(x, target, *weights, **how)
    log_p, classes = log_softmax(x), x.shape[-1]
    costs = -log_p * weights[0] if weights else -log_p
    if is_soft:
        shares = _classes_last(_like(target, x))
        if label_smoothing:
            shares = shares * (1 - label_smoothing) + label_smoothing / classes
        return reduce_losses(np.sum(shares * costs, axis=-1), reduction)
    spread = np.where(target == ignore_index, 0, np.mean(costs, axis=-1))
    if reduction != "none":
        spread = np.sum(spread)
    if reduction == "mean":
        counted = losses.share(target, *weights, dtype=x.dtype, **how | {"reduction": "sum"})
        spread = spread / np.sum(counted)
    picked = losses.nll_loss(log_p, target, *weights, **how)
    return (1 - label_smoothing) * picked + label_smoothing * spread
