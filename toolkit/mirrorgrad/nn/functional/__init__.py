"""Layers and losses as plain functions, with PyTorch's names. They take arrays or traced values."""

from mirrorgrad.nn.functional.activations import (
    elu,
    gelu,
    leaky_relu,
    log_softmax,
    relu,
    sigmoid,
    silu,
    softmax,
    softplus,
    tanh,
)
from mirrorgrad.nn.functional.images import (
    adaptive_avg_pool2d,
    avg_pool2d,
    conv1d,
    conv2d,
    conv_transpose2d,
    max_pool2d,
)
from mirrorgrad.nn.functional.layers import (
    batch_norm,
    dropout,
    embedding,
    group_norm,
    layer_norm,
    linear,
    scaled_dot_product_attention,
)
from mirrorgrad.nn.functional.losses import (
    binary_cross_entropy,
    binary_cross_entropy_with_logits,
    cross_entropy,
    huber_loss,
    l1_loss,
    mse_loss,
    nll_loss,
)
from mirrorgrad.nn.functional.noise import rand_like, randn_like
from mirrorgrad.transforms.arrays import one_hot

__all__ = [
    "adaptive_avg_pool2d", "avg_pool2d", "batch_norm", "binary_cross_entropy",
    "binary_cross_entropy_with_logits", "conv1d", "conv2d", "conv_transpose2d", "cross_entropy",
    "dropout", "elu", "embedding", "gelu", "group_norm", "huber_loss", "l1_loss", "layer_norm",
    "leaky_relu", "linear", "log_softmax", "max_pool2d", "mse_loss", "nll_loss", "one_hot",
    "rand_like", "randn_like", "relu", "scaled_dot_product_attention", "sigmoid", "silu", "softmax",
    "softplus", "tanh",
]  # fmt: skip
