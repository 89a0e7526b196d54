"""The inputs and outputs of an aggregation, in the form that every back end uses."""

from enum import IntEnum
from typing import Any, NamedTuple

from torch import Tensor

from deepergcn.ops.graph import Graph

# Replaces p = 0, where the power mean's formula divides by zero.
SMALLEST_POWER = 1e-20

# Up to two tensors that a back end's forward pass saves for its backward pass.
type SavedStatistics = tuple[Tensor | None, Tensor | None]
NO_STATISTICS = None, None


class Reduction(IntEnum):
    sum = 0
    mean = 1
    max = 2
    softmax = 3
    softmax_sg = 4
    power = 5


class EdgeMode(IntEnum):
    none = 0
    full = 1  # edge_attr [E, W] is added as it is
    table = 2  # edge_attr [E] indexes a row of edge_encoder [R, W]
    linear = 3  # edge_attr [E, K] times edge_encoder[:K], plus the bias edge_encoder[K]


class AggregationInputs(NamedTuple):
    """AGG over j of ReLU(x_j + e_ji) + eps, plus x_i if `add_self`. Shapes have been checked."""

    x: Tensor  # [num_sources, W]
    edge_attr: Tensor | None  # rows follow `edge_index`, not the graph's order
    edge_encoder: Tensor | None
    aggregation_parameter: Any  # t or p: a tensor of one element, None or, for Triton in float32, a number
    graph: Graph
    reduction: Reduction
    eps: float
    add_self: bool

    @property
    def edge_mode(self) -> EdgeMode:
        if self.edge_attr is None:
            return EdgeMode.none
        if self.edge_encoder is None:
            return EdgeMode.full
        return EdgeMode.linear if self.edge_attr.is_floating_point() else EdgeMode.table


class Gradients(NamedTuple):
    """In any floating-point type; None for an absent input."""

    x: Tensor
    edges: Tensor | None  # of edge_encoder if there is one, else of edge_attr
    aggregation_parameter: Tensor | None
