"""Instance normalisation over the nodes of each graph."""

import torch
from torch import Tensor, nn

from deepergcn.nn.pooling import Pooling


class GraphInstanceNorm(nn.Module):
    """Standardise each channel within each graph, in training and evaluation, as PyG's InstanceNorm does."""

    def __init__(self, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps

    def forward(self, x: Tensor, pooling: Pooling | None = None) -> Tensor:
        """Without `pooling`, all rows of x [N, W] belong to one graph."""

        def compute_mean(values: Tensor) -> Tensor:
            if pooling is None:
                return values.mean(0, dtype=torch.promote_types(values.dtype, torch.float32))
            return pooling.broadcast_to_nodes(pooling.reduce(values, "mean"))

        centered = x - compute_mean(x)
        return (centered * (compute_mean(centered.square()) + self.eps).rsqrt()).to(x.dtype)
