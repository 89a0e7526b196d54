"""GCN's normalised adjacency, kept in factors so that it needs no value per edge."""

from typing import NamedTuple

import torch
from torch import Tensor

from deepergcn.ops.graph import Graph


def compute_inverse_root(degree: Tensor) -> Tensor:
    """degree^-1/2, and 0 with a finite gradient where the degree is 0."""
    isolated = degree == 0
    return torch.where(isolated, 0, torch.where(isolated, 1, degree).rsqrt())


def get_magnitude(weight: Tensor) -> Tensor:
    """|weight|, but with gradient 1 at 0, so that a learned adjacency has the gradient of plain row sums."""
    return torch.where(weight < 0, -weight, weight) if weight.requires_grad else weight.abs()


def squeeze_edge_weight(edge_weight: Tensor) -> Tensor:
    """[E, 1] as [E]; any other shape is unchanged."""
    return edge_weight.squeeze(1) if edge_weight.dim() == 2 else edge_weight


class NormalizedGraph(NamedTuple):
    """diag(scale) (A + diag(loops)) diag(scale), where A has `edge_weight`, or ones, at the graph's edges."""

    graph: Graph
    edge_weight: Tensor | None  # rows follow `edge_index`
    loops: Tensor
    scale: Tensor

    @staticmethod
    def of(
        graph: Graph, edge_weight: Tensor | None, dtype: torch.dtype, *, signed_degrees: bool = False
    ) -> NormalizedGraph:
        """D^-1/2 A D^-1/2 with exactly one self-loop per node, of weight 1 unless the graph has one.

        D sums absolute weights, since signed ones may cancel. Models of revision 1 set `signed_degrees`.
        """
        dtype = torch.promote_types(dtype, torch.float32)
        if edge_weight is not None:
            edge_weight, edge_count = squeeze_edge_weight(edge_weight), graph.num_edges
            if edge_weight.shape != (edge_count,):
                raise ValueError(
                    f"edge_weight must have shape [{edge_count}] or [{edge_count}, 1], "
                    f"not {list(edge_weight.shape)}"
                )
        if edge_weight is None:
            loops, scale = graph.get_cached(
                ("normalization", dtype), lambda: _compute_factors(graph, None, dtype, signed_degrees)
            )
        else:
            loops, scale = _compute_factors(graph, edge_weight, dtype, signed_degrees)
        return NormalizedGraph(graph, edge_weight, loops, scale)


def _compute_factors(
    graph: Graph, edge_weight: Tensor | None, dtype: torch.dtype, signed_degrees: bool
) -> tuple[Tensor, Tensor]:
    target = graph.compute_targets()
    is_loop = (target == graph.source).to(dtype)

    def sum_by_target(values: Tensor) -> Tensor:
        return values.new_zeros(graph.num_targets + 1).index_add(0, target, values)[
            :-1
        ]  # without the padding

    loop_count = sum_by_target(is_loop)
    if edge_weight is None:
        loops = 1 - loop_count
        return loops, compute_inverse_root(graph.compute_degrees().to(dtype) + loops)
    weight = graph.sort_edge_values(edge_weight).to(dtype)
    existing_loops = sum_by_target(weight * is_loop)
    loop_weight = torch.where(loop_count > 0, existing_loops / loop_count.clamp(min=1), 1)
    loops = loop_weight - existing_loops
    if signed_degrees:
        return loops, compute_inverse_root(sum_by_target(weight) + loops)
    magnitude = get_magnitude(weight)
    loop_correction = get_magnitude(loop_weight) - sum_by_target(magnitude * is_loop)
    return loops, compute_inverse_root(sum_by_target(magnitude) + loop_correction)
