"""Aggregation in plain PyTorch: runs on any device and differentiates twice, but stores every message."""

import torch
from torch import Tensor
from torch.utils.weak import WeakIdRef

from deepergcn.ops.graph import Graph
from deepergcn.ops.messages import AggregationInputs, Reduction
from deepergcn.ops.normalized_graph import NormalizedGraph


def get_working_dtype(dtype: torch.dtype) -> torch.dtype:
    """Half-precision sums overflow on hubs, so reductions run in float32 at least."""
    return torch.promote_types(dtype, torch.float32)


def encode_edges(edge_attr: Tensor, edge_encoder: Tensor | None) -> Tensor:
    """Edge features at full width."""
    if edge_encoder is None:
        return edge_attr
    if edge_attr.is_floating_point():
        return edge_attr.to(edge_encoder.dtype) @ edge_encoder[:-1] + edge_encoder[-1]
    return edge_encoder.index_select(0, edge_attr)


def aggregate(inputs: AggregationInputs) -> Tensor:
    graph, dtype = inputs.graph, get_working_dtype(inputs.x.dtype)
    x = inputs.x.to(dtype)
    activations = x.index_select(0, graph.source)
    if inputs.edge_attr is not None:
        encoder = None if inputs.edge_encoder is None else inputs.edge_encoder.to(dtype)
        with torch.autocast(x.device.type, enabled=False):
            activations = activations + encode_edges(graph.sort_edge_values(inputs.edge_attr), encoder).to(
                dtype
            )
    activations = activations.relu()
    segments = _Segments(graph)

    if inputs.reduction == Reduction.sum:
        out = segments.sum(activations + inputs.eps)
    elif inputs.reduction == Reduction.mean:
        out = segments.mean(activations) + inputs.eps
    elif inputs.reduction == Reduction.max:
        out = segments.max(activations) + inputs.eps
    else:
        assert inputs.aggregation_parameter is not None
        parameter = inputs.aggregation_parameter.to(dtype)
        if inputs.reduction == Reduction.power:
            out = _compute_power_mean(segments, activations + inputs.eps, parameter)
        else:
            out = _compute_softmax_mean(segments, activations, parameter, inputs.reduction) + inputs.eps
    out = torch.where(segments.degree > 0, out, 0)
    return (out + x if inputs.add_self else out).to(inputs.x.dtype)


def propagate(x: Tensor, adjacency: NormalizedGraph) -> Tensor:
    graph, weight, loops, scale = adjacency

    def compute_factors() -> tuple[Tensor, Tensor, Tensor]:
        target = graph.compute_targets()
        per_edge = (
            scale[graph.source] * scale[target] * (1 if weight is None else graph.sort_edge_values(weight))
        )
        return target, per_edge[:, None], (loops * scale * scale)[:, None]

    if weight is None and not torch.compiler.is_compiling():
        version = (WeakIdRef(scale),)  # in a tuple, because `WeakIdRef` overrides `==` but not `!=`
        target, per_edge, per_node = graph.get_cached(("factors", scale.dtype), compute_factors, version)
    else:
        target, per_edge, per_node = compute_factors()
    return (x * per_node).index_add_(0, target, x.index_select(0, graph.source) * per_edge).to(x.dtype)


class _Segments:
    """Reductions over the edges that end at each node."""

    def __init__(self, graph: Graph) -> None:
        self.target, self.degree = graph.compute_targets(), graph.compute_degrees()[:, None]

    def broadcast_to_edges(self, per_node: Tensor) -> Tensor:
        return per_node.index_select(0, self.target)

    def sum(self, values: Tensor) -> Tensor:
        return values.new_zeros(len(self.degree), values.shape[1]).index_add(0, self.target, values)

    def mean(self, values: Tensor) -> Tensor:
        return self.sum(values) / self.degree.clamp(min=1)

    def max(self, values: Tensor) -> Tensor:
        # Starting at zero would let the start value receive part of the gradient on ties.
        start = values.new_full((len(self.degree), values.shape[1]), -torch.inf)
        largest = start.scatter_reduce(0, self.target[:, None].expand_as(values), values, "amax")
        return torch.where(self.degree > 0, largest, 0)

    def find_anchor(self, values: Tensor, parameter: Tensor) -> Tensor:
        """The value with the largest weight. Measured from it, no exponent is positive."""
        sign = torch.where(parameter < 0, -1, 1)
        return self.max(values.detach() * sign) * sign


def _compute_softmax_mean(segments: _Segments, values: Tensor, t: Tensor, reduction: Reduction) -> Tensor:
    anchor = segments.find_anchor(values, t)
    offsets = values - segments.broadcast_to_edges(anchor)
    weights = (t * offsets).exp()
    if reduction == Reduction.softmax_sg:
        weights = weights.detach()
    return anchor + segments.sum(weights * offsets) / torch.where(
        segments.degree > 0, segments.sum(weights), 1
    )


def _compute_power_mean(segments: _Segments, messages: Tensor, p: Tensor) -> Tensor:
    anchor = segments.find_anchor(messages, p)
    logs = (messages / segments.broadcast_to_edges(anchor)).log()

    # Near p = 0 dividing by p loses digits to cancellation, so a series in the logs' cumulants is used.
    near_zero = p.abs() < (3e-3 if p.dtype == torch.float32 else 5e-5)
    mean = segments.mean(logs)
    second, third, fourth = (
        segments.mean((logs - segments.broadcast_to_edges(mean)) ** k) for k in (2, 3, 4)
    )
    series = mean + p * (second / 2 + p * (third / 6 + p * (fourth - 3 * second**2) / 24))

    p = torch.where(near_zero, 1, p)
    mean_minus_one = segments.mean((p * logs).expm1())
    is_near_one = mean_minus_one > -0.5
    log_mean = torch.where(
        is_near_one,
        torch.where(is_near_one, mean_minus_one, 0).log1p(),
        torch.where(is_near_one, 1, segments.mean((p * logs).exp())).log(),
    )
    return anchor * torch.where(near_zero, series, log_mean / p).exp()
