"""Reducing a batch's nodes to its graphs, and broadcasting back."""

from typing import NamedTuple

import torch
from torch import Tensor


class Pooling(NamedTuple):
    graph_of_node: Tensor
    num_graphs: int

    def reduce(self, x: Tensor, reduction: str) -> Tensor:
        """[N, W] to [num_graphs, W], in float32 at least; an empty graph gets 0."""
        x, index = x.to(torch.promote_types(x.dtype, torch.float32)), self.graph_of_node
        out = x.new_zeros(self.num_graphs, x.shape[1])
        if reduction == "sum":
            return out.index_add(0, index, x)
        sizes = x.new_zeros(self.num_graphs).index_add(0, index, x.new_ones(len(x)))[:, None]
        if reduction == "mean":
            return out.index_add(0, index, x) / sizes.clamp(min=1)
        largest = (out - torch.inf).scatter_reduce(0, index[:, None].expand_as(x), x, "amax")
        return torch.where(sizes > 0, largest, 0)

    def broadcast_to_nodes(self, per_graph: Tensor) -> Tensor:
        return per_graph.index_select(0, self.graph_of_node)
