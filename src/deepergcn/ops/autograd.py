"""The fused back ends outside compiled code, where a `Graph` and its cache reach the backward pass.

Bypassing the dispatcher also saves 70 µs a call, and lets the forward pass save statistics.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

from deepergcn.ops.messages import AggregationInputs
from deepergcn.ops.normalized_graph import NormalizedGraph
from deepergcn.ops.recomputation import get_recipe


def aggregate_eagerly(inputs: AggregationInputs, backend: ModuleType) -> Tensor:
    x, edge_attr, encoder = inputs.x, inputs.edge_attr, inputs.edge_encoder
    parameter = inputs.aggregation_parameter
    if torch.is_grad_enabled() and any(
        getattr(each, "requires_grad", False) for each in (x, edge_attr, encoder, parameter)
    ):
        return _Aggregation.apply(x, edge_attr, encoder, parameter, inputs, backend)
    return backend.aggregate(inputs)


def refuse_second_derivative(ctx: Any, *grads: Tensor) -> None:
    raise RuntimeError("the fused aggregation has no second derivative; use backend='reference'")


class _Aggregation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        edge_attr: Tensor | None,
        encoder: Tensor | None,
        parameter: Any,
        inputs: AggregationInputs,
        backend: ModuleType,
    ) -> Tensor:
        out, statistics = backend.aggregate_with_statistics(inputs)
        recipe, is_tensor = get_recipe(x), isinstance(parameter, Tensor)
        ctx.backend, ctx.recompute = backend, None if recipe is None else recipe.function
        ctx.constant_parameter = None if is_tensor else parameter
        ctx.options = inputs.graph, inputs.reduction, inputs.eps, inputs.add_self
        sources = (x,) if recipe is None else recipe.inputs
        ctx.save_for_backward(edge_attr, encoder, parameter if is_tensor else None, *statistics, *sources)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        edge_attr, encoder, parameter, first_statistic, second_statistic, *sources = ctx.saved_tensors
        x = sources[0] if ctx.recompute is None else ctx.recompute(*sources)
        parameter = ctx.constant_parameter if parameter is None else parameter
        graph, reduction, eps, add_self = ctx.options
        inputs = AggregationInputs(x, edge_attr, encoder, parameter, graph, reduction, eps, add_self)
        _, needs_edges, needs_encoder, needs_parameter, _, _ = ctx.needs_input_grad
        is_differentiated = torch.is_grad_enabled()
        with torch.no_grad():
            grad_x, grad_edges, grad_parameter = ctx.backend.aggregate_backward(
                inputs,
                grad,
                (first_statistic, second_statistic),
                needs_edge_gradient=needs_edges,
                needs_parameter_gradient=needs_parameter,
            )
        gradients: tuple[Tensor | None, ...] = (
            grad_x,
            grad_edges if needs_edges else None,
            grad_edges if needs_encoder else None,
            None if grad_parameter is None else grad_parameter.reshape(parameter.shape),
        )
        if is_differentiated:
            gradients = tuple(
                None if each is None else _Undifferentiable.apply(each.requires_grad_()) for each in gradients
            )
        return *gradients, None, None


class _Undifferentiable(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient.clone()

    backward = staticmethod(refuse_second_derivative)


class Propagation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, x: Tensor, adjacency: NormalizedGraph, is_transposed: bool, backend: ModuleType
    ) -> Tensor:
        graph, edge_weight, loops, scale = adjacency
        ctx.save_for_backward(edge_weight, loops, scale)
        ctx.graph, ctx.is_transposed, ctx.backend = graph, is_transposed, backend
        if is_transposed:
            adjacency = NormalizedGraph(graph.reversed(), edge_weight, loops, scale)
        return backend.propagate(x, adjacency)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        edge_weight, loops, scale = ctx.saved_tensors
        adjacency = NormalizedGraph(ctx.graph, edge_weight, loops, scale)
        return Propagation.apply(grad, adjacency, not ctx.is_transposed, ctx.backend), None, None, None
