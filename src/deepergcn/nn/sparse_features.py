"""A linear layer on node features that are nearly all zero, such as bags of words."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deepergcn.ops import Graph, NormalizedGraph, propagate

MIN_FEATURES, MAX_DENSITY = 256, 0.05


def to_sparse_features(x: Tensor) -> Tensor | None:
    """x as `apply_sparse_linear` takes it, if that is faster on a CPU."""
    is_wide = x.is_floating_point() and x.dim() == 2 and x.shape[1] >= MIN_FEATURES
    return x.to_sparse() if is_wide and x.count_nonzero() <= MAX_DENSITY * x.numel() else None


def apply_sparse_linear(x: Tensor, layer: nn.Linear, dropout: float) -> Tensor:
    """layer(dropout(x)) for a coalesced COO matrix, as propagation over edges from features to nodes.

    torch's own sparse product sorts x again in every backward pass.
    """
    node_count, ones = len(x), layer.weight.new_ones(sum(x.shape))
    values = F.dropout(x.values(), dropout)
    adjacency = NormalizedGraph(Graph.from_sparse_features(x), values, torch.zeros_like(ones), ones)
    return propagate(F.pad(layer.weight.t(), (0, 0, node_count, 0)), adjacency)[:node_count] + layer.bias
