"""Losses and metrics from outputs and labels, for any training loop."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from deepergcn.data import GraphData
from deepergcn.data.batch import Batch
from deepergcn.data.spec import DataSpec
from deepergcn.errors import UserError

# An epoch with more output values on one rank is scored on every k-th row of each batch.
MAX_TRAINING_SCORE_VALUES = 2**18

type OutputsAndLabels = tuple[Tensor, Tensor]


class Evaluation(NamedTuple):
    """The metric and the loss over a whole split; both are NaN if an output is not finite."""

    score: float
    loss: float


def compute_batch_loss(spec: DataSpec, outputs: Tensor, batch: Batch) -> Tensor:
    """The training loss, without synchronising with the host."""
    if batch.positives is not None:
        return _compute_link_loss(*outputs.tensor_split([batch.positives.size(1)]))
    assert batch.y is not None
    return _compute_label_loss(spec, outputs, batch.y)


def sample_training_outputs(outputs: Tensor, batch: Batch, step_count: int) -> OutputsAndLabels:
    """The rows of one of an epoch's `step_count` batches that enter the training score, on their device."""
    outputs, y = outputs.detach(), batch.y
    if batch.positives is not None:
        y = torch.zeros_like(outputs)
        y[: batch.positives.size(1)] = 1
    assert y is not None
    stride = math.ceil(step_count * outputs.numel() / MAX_TRAINING_SCORE_VALUES)
    return (outputs, y) if stride <= 1 else (outputs[::stride].clone(), y[::stride].clone())


def compute_training_score(data: GraphData, batches: Sequence[OutputsAndLabels]) -> float | None:
    """The metric over an epoch's `sample_training_outputs`, or None where it is undefined."""
    score = data.compute_score(*concatenate_batches(batches))
    return float(score) if math.isfinite(score) else None


def evaluate_outputs(data: GraphData, batches: Sequence[OutputsAndLabels]) -> Evaluation:
    """Evaluate the validation or test split from the outputs and labels of each of its batches."""
    spec = data.spec
    if not batches:
        raise UserError(f"The validation or test split of {spec.name} is empty.")
    outputs, y = concatenate_batches(batches)
    if not outputs.isfinite().all():
        return Evaluation(math.nan, math.nan)
    if math.isnan(score := data.compute_score(outputs, y)):
        raise UserError(
            f"{spec.metric} is undefined on the validation or test split of {spec.name}, "
            "which has no labels or only one class. Use more data or another split."
        )
    if spec.level == "link":
        loss = _compute_link_loss(outputs.flatten()[y.flatten() == 1], outputs.flatten()[y.flatten() == 0])
    else:
        loss = _compute_label_loss(spec, outputs, y)
    return Evaluation(float(score), loss.item())


def concatenate_batches(batches: Sequence[OutputsAndLabels]) -> OutputsAndLabels:
    """All outputs and all labels, on the host."""
    outputs, y = batches[0] if len(batches) == 1 else map(torch.cat, zip(*batches, strict=True))
    return outputs.cpu(), y.cpu()


def _compute_label_loss(spec: DataSpec, outputs: Tensor, y: Tensor) -> Tensor:
    """Mean over the labels that are present, and 0 if none is, as in a part without training nodes."""
    if spec.task == "multiclass":
        return F.cross_entropy(outputs, y, reduction="sum") / max(len(y), 1)
    criterion = F.binary_cross_entropy_with_logits if spec.task == "binary" else F.mse_loss
    is_present = ~y.isnan()
    losses = criterion(outputs, y.nan_to_num(), reduction="none")
    return (losses * is_present).sum() / is_present.sum().clamp(min=1)


def _compute_link_loss(positive_logits: Tensor, negative_logits: Tensor) -> Tensor:
    """Binary cross-entropy: the mean over positive pairs plus the mean over negative pairs."""
    return F.softplus(-positive_logits).mean() + F.softplus(negative_logits).mean()
