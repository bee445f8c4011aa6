"""Activation functions."""

from __future__ import annotations

import numpy as np

from mirrorgrad.errors import ArgumentError
from mirrorgrad.ir.recording import Array
from mirrorgrad.nn.functional.operands import floats
from mirrorgrad.ops import activations, transcendental
from mirrorgrad.ops.typing_rules import one_axis


def relu(x: Array) -> Array:
    """`max(x, 0)`. Its slope at 0 is 0."""
    return activations.relu(floats(x))


def leaky_relu(x: Array, negative_slope: float = 0.01) -> Array:
    """`x` where it is positive, and `negative_slope * x` elsewhere."""
    return activations.leaky_relu(floats(x), slope=float(negative_slope))


def elu(x: Array, alpha: float = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere."""
    return activations.elu(floats(x), alpha=float(alpha))


def gelu(x: Array, approximate: str = "none") -> Array:
    """`x` times the normal distribution function at `x`. `approximate` may be "tanh"."""
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"there is no approximation {approximate!r}", 'use "none" or "tanh"')
    return (activations.gelu if approximate == "none" else activations.gelu_tanh)(floats(x))


def silu(x: Array) -> Array:
    """`x * sigmoid(x)`."""
    return activations.silu(floats(x))


def sigmoid(x: Array) -> Array:
    """`1 / (1 + exp(-x))`, with a gradient that stays finite."""
    return transcendental.sigmoid(floats(x))


def tanh(x: Array) -> Array:
    """The same as `np.tanh`."""
    return np.tanh(floats(x))


def softplus(x: Array, beta: float = 1.0, threshold: float = 20.0) -> Array:
    """`log(1 + exp(beta * x)) / beta`, or just `x` where `beta * x` passes the threshold."""
    if beta == 1:
        return activations.softplus(floats(x), threshold=float(threshold))
    return softplus(floats(x) * beta, threshold=threshold) / beta


def softmax(x: Array, axis: int = -1) -> Array:
    """Positive numbers that sum to 1 along the axis."""
    x = floats(x)
    return activations.softmax(x, axis=one_axis(axis, x.ndim))


def log_softmax(x: Array, axis: int = -1) -> Array:
    """`log(softmax(x))`, without the underflow."""
    x = floats(x)
    return activations.log_softmax(x, axis=one_axis(axis, x.ndim))
