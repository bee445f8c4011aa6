"""Loss objects. `reduction` is "mean", "sum" or "none". Their values agree with PyTorch's."""

from __future__ import annotations

from mirrorgrad.ir.recording import Array
from mirrorgrad.nn import functional as F
from mirrorgrad.nn.module import Module
from mirrorgrad.ops.losses import check_reduction


class _Loss(Module):
    def __init__(self, reduction: str = "mean") -> None:
        check_reduction(reduction)
        self.reduction = reduction


class _WeightedLoss(_Loss):
    def __init__(self, weight: Array = None, reduction: str = "mean") -> None:
        if isinstance(weight, str):  # NLLLoss("sum"), as the other losses take it
            weight, reduction = None, weight
        super().__init__(reduction)
        self.weight = weight


class MSELoss(_Loss):
    """The squared difference."""

    def forward(self, predictions: Array, targets: Array) -> Array:
        return F.mse_loss(predictions, targets, self.reduction)


class L1Loss(_Loss):
    """The absolute difference."""

    def forward(self, predictions: Array, targets: Array) -> Array:
        return F.l1_loss(predictions, targets, self.reduction)


class HuberLoss(_Loss):
    """Half the squared difference up to `delta`, and a straight line beyond."""

    def __init__(self, reduction: str = "mean", delta: float = 1.0) -> None:
        super().__init__(reduction)
        self.delta = delta

    def forward(self, predictions: Array, targets: Array) -> Array:
        return F.huber_loss(predictions, targets, self.reduction, self.delta)


class BCELoss(_WeightedLoss):
    """Binary cross-entropy of probabilities."""

    def forward(self, predictions: Array, targets: Array) -> Array:
        return F.binary_cross_entropy(predictions, targets, self.weight, self.reduction)


class BCEWithLogitsLoss(_WeightedLoss):
    """Binary cross-entropy of raw scores. It applies the sigmoid itself."""

    def __init__(
        self, weight: Array = None, reduction: str = "mean", pos_weight: Array = None
    ) -> None:
        super().__init__(weight, reduction)
        self.pos_weight = pos_weight

    def forward(self, predictions: Array, targets: Array) -> Array:
        return F.binary_cross_entropy_with_logits(
            predictions, targets, self.weight, self.reduction, self.pos_weight
        )


class NLLLoss(_WeightedLoss):
    """Minus the log-probability of each sample's class. It takes log-probabilities."""

    def __init__(
        self, weight: Array = None, ignore_index: int = -100, reduction: str = "mean"
    ) -> None:
        super().__init__(weight, reduction)
        self.ignore_index = ignore_index

    def forward(self, predictions: Array, targets: Array) -> Array:
        return F.nll_loss(predictions, targets, self.weight, self.ignore_index, self.reduction)


class CrossEntropyLoss(_WeightedLoss):
    """Cross-entropy of raw scores, against labels or probabilities. It applies softmax itself."""

    def __init__(
        self, weight: Array = None, ignore_index: int = -100, reduction: str = "mean",
        label_smoothing: float = 0.0,
    ) -> None:  # fmt: skip
        super().__init__(weight, reduction)
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing

    def forward(self, predictions: Array, targets: Array) -> Array:
        return F.cross_entropy(
            predictions,
            targets,
            self.weight,
            self.ignore_index,
            self.reduction,
            self.label_smoothing,
        )
