"""From tensors to the Triton kernels of `aggregate` and `propagate`."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from deepergcn.ops.gpu import kernels, tuning
from deepergcn.ops.gpu.launching import divide_up, launch_kernel
from deepergcn.ops.gpu.tiles import REGISTER_ROWS
from deepergcn.ops.graph import Graph, is_capturing
from deepergcn.ops.messages import AggregationInputs, EdgeMode, Gradients, Reduction, SavedStatistics
from deepergcn.ops.normalized_graph import NormalizedGraph
from deepergcn.ops.reference import get_working_dtype

_NO_STATISTICS = kernels.Statistics(None, None)


def aggregate(inputs: AggregationInputs) -> Tensor:
    return _run_forward(inputs, _NO_STATISTICS)


def aggregate_with_statistics(inputs: AggregationInputs) -> tuple[Tensor, kernels.Statistics]:
    """Also returns the statistics that save `aggregate_backward` a pass over the edges."""
    statistics, x = _NO_STATISTICS, inputs.x
    if inputs.reduction >= Reduction.max:
        shape, dtype = (inputs.graph.num_targets, x.shape[1]), get_working_dtype(x.dtype)
        statistics = kernels.Statistics(x.new_empty(shape, dtype=dtype), x.new_empty(shape, dtype=dtype))
    return _run_forward(inputs, statistics), statistics


def _run_forward(inputs: AggregationInputs, statistics: kernels.Statistics) -> Tensor:
    message_inputs, constants = _prepare_inputs(inputs)
    x = message_inputs.x
    out = x.new_empty(inputs.graph.num_targets, x.shape[1])
    tile = tuning.choose_tile(x, constants["ENCODER_ROWS"])
    for grid, layout in _plan_launches(inputs.graph, x, message_inputs.edge_attr, tile, state_size=3):
        arguments = *layout, message_inputs, out, statistics, inputs.add_self
        launch_kernel(kernels.aggregate_kernel, grid, x, *arguments, **constants, **tile)
    return out


def aggregate_backward(
    inputs: AggregationInputs,
    grad: Tensor,
    statistics: SavedStatistics | None = None,
    *,
    needs_edge_gradient: bool = True,
    needs_parameter_gradient: bool = True,
) -> Gradients:
    graph, (message_inputs, constants) = inputs.graph, _prepare_inputs(inputs)
    x, encoder_rows, grad = message_inputs.x, constants["ENCODER_ROWS"], grad.contiguous()
    dtype, scaled_grad = get_working_dtype(x.dtype), grad
    if statistics is None:
        statistics = aggregate_with_statistics(inputs)[1] if inputs.reduction >= Reduction.max else None
    statistics = _NO_STATISTICS if statistics is None else kernels.Statistics(*statistics)
    if inputs.reduction == Reduction.mean:
        degree = graph.get_cached(("degree", dtype), lambda: graph.compute_degrees().to(dtype)[:, None])
        scaled_grad = grad / degree
    elif statistics.factor is not None and graph.num_edges * x.shape[1] >= tuning.MIN_ELEMENTS_TO_PRESCALE:
        scaled_grad, statistics = grad * statistics.factor, kernels.Statistics(statistics.centre, None)

    needs_parameter_gradient &= inputs.aggregation_parameter is not None
    tile = tuning.choose_tile(x, encoder_rows, is_backward=True)
    launches = list(_plan_launches(graph.reversed(), x, message_inputs.edge_attr, tile, state_size=1))
    program_counts = [grid[0] for grid, _ in launches]
    sums, partial_sums = None, [None] * len(launches)
    if encoder_rows or needs_parameter_gradient:
        limit = max(1, tuning.MAX_GRADIENT_PROGRAMS * min(16, encoder_rows + 1) // (encoder_rows + 1))
        program_counts = [min(count, limit) for count in program_counts]
        sums = x.new_empty(sum(program_counts), encoder_rows + 1, x.shape[1], dtype=dtype)
        partial_sums = sums.split(program_counts) if len(launches) > 1 else [sums]  # type: ignore[list-item]

    grad_x, grad_edges, grad_parameter = torch.empty_like(x), None, None
    if inputs.edge_mode == EdgeMode.full and needs_edge_gradient:
        grad_edges = torch.empty_like(message_inputs.edge_attr)
    for (grid, layout), program_count, launch_sums in zip(
        launches, program_counts, partial_sums, strict=True
    ):
        grid = program_count, grid[1], max(1, divide_up(encoder_rows, REGISTER_ROWS.value))
        outputs = kernels.GradientOutputs(grad_x, grad_edges, launch_sums)
        arguments = (
            *layout,
            message_inputs,
            scaled_grad,
            grad if inputs.add_self else None,
            statistics,
            outputs,
        )
        launch_kernel(kernels.aggregate_backward_kernel, grid, x, *arguments, **constants, **tile)
    if sums is not None:
        totals = sums.sum(0) if encoder_rows else sums
        grad_edges = totals[:-1] if encoder_rows else grad_edges
        if needs_parameter_gradient:
            grad_parameter = totals[..., -1, :].sum()
    return Gradients(grad_x, grad_edges, grad_parameter)


def propagate(x: Tensor, adjacency: NormalizedGraph) -> Tensor:
    x, dtype = x.contiguous(), get_working_dtype(x.dtype)
    weight = None if adjacency.edge_weight is None else adjacency.edge_weight.contiguous()
    factors = adjacency.loops.to(dtype).contiguous(), adjacency.scale.to(dtype).contiguous()
    out, tile = torch.empty_like(x), tuning.choose_tile(x)
    constants = {"WIDTH": x.shape[1], "SEGMENT": tuning.SEGMENT, **tile}
    for grid, layout in _plan_launches(adjacency.graph, x, weight, tile, state_size=1):
        launch_kernel(kernels.propagate_kernel, grid, x, *layout, x, weight, *factors, out, **constants)
    return out


def _plan_launches(
    graph: Graph, x: Tensor, edge_attr: Tensor | None, tile: dict[str, int], state_size: int
) -> Iterator[tuple[tuple[int, ...], tuple[Any, ...]]]:
    """Each launch's grid and first four arguments: that of the hubs' segments, if any, then the nodes'."""
    owner = None
    if graph.num_edges >= tuning.MIN_EDGES_TO_SPLIT:
        owner = graph.get_cached(("segment owner", tuning.SEGMENT), lambda: _find_segment_owners(graph))
    order = graph.order if edge_attr is not None and graph.order.shape[0] else None
    csr = kernels.CSR(graph.rowptr, graph.source, order, owner)
    column_blocks, partials = divide_up(x.shape[1], tile["CHANNELS"]), None
    if owner is not None:
        partials = x.new_empty(len(owner), state_size, x.shape[1], dtype=get_working_dtype(x.dtype))
        if len(owner):
            yield (divide_up(len(owner), tile["ROWS"]), column_blocks), (csr, partials, len(owner), 1)
    yield (divide_up(graph.num_targets, tile["ROWS"]), column_blocks), (csr, partials, graph.num_targets, 0)


def _find_segment_owners(graph: Graph) -> Tensor:
    """Empty if the graph has no hub. A CUDA graph cannot read the degrees, so it assumes one.

    Not None, which would select another kernel than the one that a step before the recording has compiled.
    """
    if not is_capturing(graph.rowptr) and graph.compute_degrees().max() < 2 * tuning.SEGMENT:
        return graph.source.new_empty(0)
    starts = torch.arange(0, graph.num_edges - tuning.SEGMENT + 1, tuning.SEGMENT, device=graph.rowptr.device)
    return torch.searchsorted(graph.rowptr[1:-1], starts, right=True, out_int32=True)


def _prepare_inputs(inputs: AggregationInputs) -> tuple[kernels.MessageInputs, dict[str, Any]]:
    """The inputs and constants that the forward and the backward kernel share."""
    x, edge_attr, encoder = inputs.x, inputs.edge_attr, inputs.edge_encoder
    parameter = inputs.aggregation_parameter
    if edge_attr is not None:
        # The kernels load pairs of features as 64-bit words.
        edge_attr = edge_attr.contiguous()
        edge_attr = edge_attr.clone() if edge_attr.data_ptr() % 8 else edge_attr
    if encoder is not None:
        encoder = encoder.to(get_working_dtype(x.dtype)).contiguous()
    scalars = (parameter, 0.0) if isinstance(parameter, Tensor) else (None, parameter or 0.0)
    constants = {
        "REDUCTION": int(inputs.reduction),
        "EDGE_MODE": int(inputs.edge_mode),
        "ENCODER_ROWS": 0 if encoder is None else encoder.shape[0],
        "EPS": inputs.eps,
        "WIDTH": x.shape[1],
        "SEGMENT": tuning.SEGMENT,
    }
    return kernels.MessageInputs(x.contiguous(), edge_attr, encoder, *scalars), constants
