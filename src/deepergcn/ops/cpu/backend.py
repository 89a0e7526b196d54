"""From tensors to the Numba kernels of `aggregate` and `propagate`, and back."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepergcn.ops.backends import is_tiny
from deepergcn.ops.cpu import aggregation_kernels, propagation_kernel, softmax_kernels
from deepergcn.ops.cpu.message_kernels import EdgeBuffers, KernelInputs
from deepergcn.ops.cpu.simd import VECTOR_BYTES
from deepergcn.ops.cpu.threads import (
    GAP_BYTES,
    allocate_aligned,
    allocate_task_sums,
    as_array,
    count_tasks,
    count_vector_lanes,
    get_padded_width,
    launch_kernel,
)
from deepergcn.ops.graph import Graph
from deepergcn.ops.messages import (
    NO_STATISTICS,
    SMALLEST_POWER,
    AggregationInputs,
    EdgeMode,
    Gradients,
    Reduction,
    SavedStatistics,
)
from deepergcn.ops.normalized_graph import NormalizedGraph
from deepergcn.ops.reference import get_working_dtype

MAX_SEGMENTS = 8
# On sparser graphs an exponential per node saves too little.
MIN_MEAN_DEGREE = 4
# Unshifted, exp(t m) has a relative error of about t m times the precision.
MAX_EXPONENT = 24


def aggregate(inputs: AggregationInputs, softmax_state: Tensor | None = None) -> Tensor:
    """Also writes `softmax_state`, if given."""
    graph, x = inputs.graph, inputs.x.to(get_working_dtype(inputs.x.dtype))
    out = x.new_empty(graph.num_targets, x.shape[1])
    task_count, kernel_inputs = _count_graph_tasks(graph, x), _make_kernel_inputs(inputs, x)
    state = np.empty((0, 0), kernel_inputs.x.dtype) if softmax_state is None else softmax_state
    buffers = _get_buffers(graph, kernel_inputs, task_count)
    launch_kernel(aggregation_kernels.forward, task_count, out, state, *buffers, *kernel_inputs)
    return out.to(inputs.x.dtype)


def aggregate_with_statistics(inputs: AggregationInputs) -> tuple[Tensor, SavedStatistics]:
    """Also returns the state for `softmax_backward`, if that pass is both faster and exact."""
    x, graph, t = inputs.x, inputs.graph, inputs.aggregation_parameter
    if (
        inputs.reduction not in (Reduction.softmax, Reduction.softmax_sg)
        or inputs.edge_attr is not None
        or x.dtype != get_working_dtype(x.dtype)
        or graph.num_edges < MIN_MEAN_DEGREE * max(len(x), graph.num_targets)
        or is_tiny(x, graph.num_edges)
        or t.requires_grad  # summed by source, its gradient would lose digits to cancellation
        or not (x.numel() and abs(t.item()) * x.amax().item() <= MAX_EXPONENT)
    ):
        return aggregate(inputs), NO_STATISTICS
    width = get_padded_width(x) * (1 + (inputs.reduction == Reduction.softmax))
    state = x.new_empty(graph.num_targets, width)
    return aggregate(inputs, state), (state, None)


def softmax_backward(inputs: AggregationInputs, state: Tensor, grad: Tensor) -> Tensor:
    """The gradient of x."""
    x, t, transpose = inputs.x, float(inputs.aggregation_parameter.item()), inputs.graph.reversed()
    task_count, grad_x = _count_graph_tasks(transpose, x), x.new_empty(x.shape)
    launch_kernel(
        softmax_kernels.backward, task_count, torch.empty_like(state), state, grad,
        inputs.reduction == Reduction.softmax,
        grad_x, x, transpose.rowptr, transpose.source, t, inputs.add_self,
    )  # fmt: skip
    return grad_x


def aggregate_backward(
    inputs: AggregationInputs,
    grad: Tensor,
    statistics: SavedStatistics = NO_STATISTICS,
    *,
    needs_edge_gradient: bool = True,
    needs_parameter_gradient: bool = True,
) -> Gradients:
    softmax_state, _ = statistics
    if softmax_state is not None:
        return Gradients(softmax_backward(inputs, softmax_state, grad), None, None)
    x, graph, mode = inputs.x.to(get_working_dtype(inputs.x.dtype)), inputs.graph, inputs.edge_mode
    width, padded_width = x.shape[1], get_padded_width(x)
    kernel_inputs = _make_kernel_inputs(inputs, x)
    row_count, dtype = len(kernel_inputs.rows), kernel_inputs.x.dtype

    # Threads split the nodes into segments, each with its own copy of the gradient. The gain ends near
    # the mean degree; further threads split the channels, which is slower because of false sharing.
    task_count = _count_graph_tasks(graph, x)
    segments = min(task_count, MAX_SEGMENTS, 1 + graph.num_edges // max(1, 2 * len(x)))
    task_count = segments * max(1, min(task_count // segments, padded_width // count_vector_lanes(x)))

    grads_x = x.new_empty(segments, len(x), padded_width)
    grads_parameter = allocate_task_sums(task_count, 1, padded_width, dtype)
    if mode == EdgeMode.full:
        grads_rows = x.new_empty(1, graph.num_edges, width)
    else:
        grads_rows = torch.from_numpy(allocate_task_sums(task_count, row_count, padded_width, dtype))
    launch_kernel(
        aggregation_kernels.backward, task_count, grad.to(x.dtype), grads_x, grads_rows, grads_parameter,
        *_get_buffers(graph, kernel_inputs, task_count), *kernel_inputs,
    )  # fmt: skip

    grad_edges = grad_parameter = None
    if mode != EdgeMode.none and (needs_edge_gradient or mode != EdgeMode.full):
        grad_edges = _sum_copies(grads_rows[:, :row_count], width)
        if mode == EdgeMode.linear:
            grad_edges = torch.cat([grad_edges[: kernel_inputs.raw.shape[1]], grad_edges[-1:]])
    if needs_parameter_gradient and inputs.aggregation_parameter is not None:
        grad_parameter = torch.from_numpy(grads_parameter[:, 0, :width].sum(keepdims=True))
    return Gradients(_sum_copies(grads_x, width), grad_edges, grad_parameter)


def propagate(x: Tensor, adjacency: NormalizedGraph) -> Tensor:
    graph, edge_weight, loops, scale = adjacency
    dtype = get_working_dtype(x.dtype)
    out = x.new_empty(x.shape, dtype=dtype)
    launch_kernel(
        propagation_kernel.propagate, _count_graph_tasks(graph, out), out, x.to(dtype),
        graph.rowptr, graph.source, graph.order,
        out.new_empty(0) if edge_weight is None else edge_weight.to(dtype), loops.to(dtype), scale.to(dtype),
    )  # fmt: skip
    return out.to(x.dtype)


def _count_graph_tasks(graph: Graph, x: Tensor) -> int:
    return count_tasks((graph.num_edges + graph.num_targets) * get_padded_width(x))


def _get_buffers(graph: Graph, inputs: KernelInputs, task_count: int) -> EdgeBuffers:
    """All layers on a graph share its buffers, which is safe because kernels hold the GIL."""
    dtype, lanes = inputs.x.dtype, VECTOR_BYTES // inputs.x.itemsize
    feature_count = inputs.raw.shape[1] + -inputs.raw.shape[1] % lanes

    def allocate_buffers() -> EdgeBuffers:
        degree = int(np.diff(inputs.rowptr).max(initial=0)) + GAP_BYTES // 8
        return EdgeBuffers(
            rows=np.empty((task_count, degree), np.int64),
            raw=allocate_aligned((task_count, degree, feature_count), dtype),
            vectors=allocate_aligned((task_count, 3, degree, lanes), dtype),
        )

    return graph.get_cached("buffers", allocate_buffers, version=(task_count, dtype, feature_count))


def _sum_copies(copies: Tensor, width: int) -> Tensor:
    total = copies[0]
    for index in range(1, len(copies)):
        total += copies[index]
    return total if total.shape[1] == width else total[:, :width].contiguous()


def _make_kernel_inputs(inputs: AggregationInputs, x: Tensor) -> KernelInputs:
    """Absent inputs are empty arrays of the usual types, so that one compiled kernel serves all cases."""
    features, mode, graph = as_array(x), inputs.edge_mode, inputs.graph
    raw: Any = np.empty((0, 0), features.dtype)
    rows: Any = raw
    codes: Any = np.empty(0, np.int64)
    if inputs.edge_attr is not None:
        rows = as_array(
            (inputs.edge_attr if inputs.edge_encoder is None else inputs.edge_encoder).to(x.dtype)
        )
        if mode == EdgeMode.table:
            codes = as_array(inputs.edge_attr.long())
        elif mode == EdgeMode.linear:
            raw = as_array(inputs.edge_attr.to(x.dtype))
            padding = np.zeros((-raw.shape[1] % 4, x.shape[1]), rows.dtype)
            rows = np.concatenate([rows[:-1], padding, rows[-1:]])

    parameter = 0.0 if inputs.aggregation_parameter is None else inputs.aggregation_parameter.item()
    if inputs.reduction == Reduction.power and abs(parameter) < SMALLEST_POWER:
        parameter = SMALLEST_POWER
    return KernelInputs(
        rowptr=as_array(graph.rowptr), source=as_array(graph.source), order=as_array(graph.order),
        x=features, edge_mode=int(mode), raw=raw, codes=codes, rows=rows, reduction=int(inputs.reduction),
        aggregation_parameter=parameter, eps=inputs.eps, add_self=inputs.add_self,
    )  # fmt: skip
