"""Aggregation, one node and one vector of channels at a time.

A node's messages are gathered into a buffer that stays in cache, and reduced from there. The backward pass
does the same again instead of reading saved results, then scatters each message's gradient.

A `reduction` argument is always a constant, so each loop is compiled without the others' branches.
"""

from typing import Any, NamedTuple

from numba import prange

from deepergcn.ops.cpu.message_kernels import (
    EdgeBuffers,
    KernelInputs,
    Node,
    gather_messages,
    load_node_edges,
    scatter_to_edges,
)
from deepergcn.ops.cpu.simd import (
    Vector,
    add_padded,
    count_lanes,
    inline,
    load,
    load_element,
    load_padded,
    prefetch,
    splat,
    store,
    store_padded,
    where,
)
from deepergcn.ops.cpu.threads import Array, get_task_range, get_task_rows, parallel_kernel, task_function
from deepergcn.ops.cpu.vector_math import LN2, compute_divergence, exp2, exp2m1, log, log1p
from deepergcn.ops.messages import Reduction

SUM, MEAN, MAX, SOFTMAX, SOFTMAX_SG, POWER = map(int, Reduction)

# Partial sums have this many terms, which bounds the rounding error on hubs.
TILE = 512


class Reduced(NamedTuple):
    result: Vector
    weight_sum: Vector
    anchor: Vector  # the activation with the largest weight
    centre: Vector  # the result's offset from the anchor; logarithmic for power


@inline
def _sum_messages(
    inputs: KernelInputs, reduction: int, node: Node, column: int, anchor: Vector
) -> tuple[Vector, Vector]:
    parameter, eps = inputs.aggregation_parameter / LN2, inputs.eps
    total = weight_sum = zero = splat(inputs.x, 0)
    for first in range(0, node.degree, TILE):
        tile_total = tile_weight_sum = zero
        for j in range(first, min(first + TILE, node.degree)):
            prefetch(inputs.x, load_element(node.prefetch_sources, j), column)
            value = load_padded(node.activations, j, 0)
            if reduction == SUM:
                tile_total += value
            elif reduction == MAX:
                tile_total += where(value == value, 0, value)  # propagates NaN
                tile_weight_sum += where(value == anchor, 1, zero)
            elif reduction == POWER:
                offset = log((value + eps) / (anchor + eps))
                weight = exp2(offset * parameter)
                store_padded(node.offsets, j, 0, offset)
                store_padded(node.weights, j, 0, weight)
                tile_total += exp2m1(offset * parameter)
                tile_weight_sum += weight
            else:
                offset = value - anchor
                weight = exp2(offset * parameter)
                store_padded(node.weights, j, 0, weight)
                tile_total += weight * offset
                tile_weight_sum += weight
        total += tile_total
        weight_sum += tile_weight_sum
    return total, weight_sum


@inline
def _reduce_messages(inputs: KernelInputs, node: Node, column: int) -> Reduced:
    reduction, degree, eps = inputs.reduction, node.degree, inputs.eps
    anchor, zero = gather_messages(inputs, node, column), splat(inputs.x, 0)
    if reduction <= MEAN:
        total, weight_sum = (
            _sum_messages(inputs, SUM, node, column, anchor)[0],
            zero + (degree if reduction == MEAN else 1),
        )
        return Reduced((total + eps * degree) / weight_sum, weight_sum, anchor, zero)
    if reduction == MAX:
        total, weight_sum = _sum_messages(inputs, MAX, node, column, anchor)
        return Reduced(anchor + total + eps, weight_sum, anchor, zero)
    if reduction == POWER:
        total, weight_sum = _sum_messages(inputs, POWER, node, column, anchor)
        # log1p is accurate for p near 0, and log for large p.
        centre = (
            where(weight_sum > degree / 2, log1p(total / degree), log(weight_sum / degree))
            / inputs.aggregation_parameter
        )
        growth = exp2(where(centre < 0, centre, 0 - centre) * (1 / LN2))
        return Reduced((anchor + eps) * where(centre < 0, growth, 1 / growth), weight_sum, anchor, centre)
    total, weight_sum = _sum_messages(inputs, SOFTMAX, node, column, anchor)
    return Reduced(anchor + total / weight_sum + eps, weight_sum, anchor, total / weight_sum)


@inline
def _save_softmax_state(
    inputs: KernelInputs, reduced: Reduced, state: Array, node_index: int, column: int
) -> None:
    """u_i of `softmax_kernels`, and a_i in the next vector unless the weights are detached."""
    has_weight_gradient = inputs.reduction == SOFTMAX
    state_column = 2 * column if has_weight_gradient else column
    store_padded(
        state,
        node_index,
        state_column,
        exp2(reduced.anchor * (-inputs.aggregation_parameter / LN2)) / reduced.weight_sum,
    )
    if has_weight_gradient:
        store_padded(state, node_index, state_column + count_lanes(state), reduced.anchor + reduced.centre)


@task_function
def _run_forward_task(
    index: int, task_count: int, out: Array, state: Array, buffers: Any, fields: Any
) -> None:
    inputs = KernelInputs(*fields)
    first_node, last_node = get_task_rows(inputs.rowptr, index, task_count)
    for node_index in range(first_node, last_node):
        node = load_node_edges(inputs, node_index, EdgeBuffers(*buffers), index)
        for column in range(0, out.shape[1], count_lanes(out)):
            result = load(inputs.x, node_index, column) if inputs.add_self else splat(out, 0)
            if node.degree:
                reduced = _reduce_messages(inputs, node, column)
                result += reduced.result
                if state.size:
                    _save_softmax_state(inputs, reduced, state, node_index, column)
            store(out, node_index, column, result)


@inline
def _scatter_gradients(
    inputs: KernelInputs,
    reduction: int,
    node: Node,
    column: int,
    reduced: Reduced,
    grad: Vector,
    grad_x: Array,
) -> Vector:
    """Add the messages' gradients to `grad_x` and keep them as the activations; return that of t or p."""
    degree, parameter = node.degree, inputs.aggregation_parameter
    result, weight_sum, anchor, centre = reduced
    grad = (grad * result if reduction == POWER else grad) / weight_sum
    variance = zero = splat(grad_x, 0)
    for first in range(0, degree, TILE):
        tile_variance = zero
        for j in range(first, min(first + TILE, degree)):
            value, slope = load_padded(node.activations, j, 0), zero + 1
            if reduction == MAX:
                slope = where(value < anchor, 0, slope)
            elif reduction != SUM:
                slope = load_padded(node.weights, j, 0)
            if reduction == SOFTMAX:
                deviation = value - anchor - centre
                tile_variance += slope * deviation * deviation
                slope += slope * deviation * parameter
            elif reduction == POWER:
                deviation = load_padded(node.offsets, j, 0) - centre
                tile_variance += (
                    deviation
                    * deviation
                    * compute_divergence(deviation * parameter, slope * (degree / weight_sum))
                )
                slope = slope / (value + inputs.eps)
            message_grad = where(value == 0, 0, grad * slope)
            store_padded(node.activations, j, 0, message_grad)
            prefetch(grad_x, load_element(node.prefetch_sources, j), column)
            add_padded(grad_x, load_element(node.sources, j), column, message_grad)
        variance += tile_variance
    return grad * variance * (weight_sum / degree) if reduction == POWER else grad * variance


@inline
def _backpropagate_node(inputs: KernelInputs, node: Node, column: int, grad: Vector, grad_x: Array) -> Vector:
    reduced = _reduce_messages(inputs, node, column)
    if inputs.reduction <= MEAN:
        return _scatter_gradients(inputs, SUM, node, column, reduced, grad, grad_x)
    if inputs.reduction == MAX:
        return _scatter_gradients(inputs, MAX, node, column, reduced, grad, grad_x)
    if inputs.reduction == SOFTMAX:
        return _scatter_gradients(inputs, SOFTMAX, node, column, reduced, grad, grad_x)
    if inputs.reduction == SOFTMAX_SG:
        return _scatter_gradients(inputs, SOFTMAX_SG, node, column, reduced, grad, grad_x)
    return _scatter_gradients(inputs, POWER, node, column, reduced, grad, grad_x)


@task_function
def _run_backward_task(index: int, task_count: int, grads: Any, buffers: Any, fields: Any) -> None:
    """Tasks that share a slice of `grads_x` own different channels of it, so no two write one element."""
    inputs = KernelInputs(*fields)
    grad, grads_x, grads_rows, grads_parameter = grads
    segments, step = len(grads_x), count_lanes(grad)
    segment = index % segments
    grad_x, grad_rows = grads_x[segment], grads_rows[index % len(grads_rows)]
    first_block, last_block = get_task_range(
        grad_x.shape[1] // step, index // segments, task_count // segments
    )
    start, stop = first_block * step, last_block * step

    for node_index in range(len(grad_x)):
        for column in range(start, stop, step):
            grad_self = load(grad, node_index, column) if inputs.add_self and segment == 0 else splat(grad, 0)
            store_padded(grad_x, node_index, column, grad_self)

    first_node, last_node = get_task_rows(inputs.rowptr, segment, segments)
    for node_index in range(first_node, last_node):
        node = load_node_edges(inputs, node_index, EdgeBuffers(*buffers), index)
        for column in range(start, stop if node.degree else start, step):
            grad_parameter = _backpropagate_node(inputs, node, column, load(grad, node_index, column), grad_x)
            add_padded(grads_parameter[index], 0, column, grad_parameter)
            scatter_to_edges(inputs, node, column, grad_rows)


@parallel_kernel
def forward(
    task_count: int, out: Array, state: Array, rows: Array, raw: Array, vectors: Array, *inputs: Any
) -> None:
    """`rows`, `raw` and `vectors` are the fields of `EdgeBuffers`, and `inputs` those of `KernelInputs`."""
    buffers = rows, raw, vectors
    for index in prange(task_count):
        _run_forward_task(int(index), task_count, out, state, buffers, inputs)


@parallel_kernel
def backward(
    task_count: int, grad: Array, grads_x: Array, grads_rows: Array, grads_parameter: Array,
    rows: Array, raw: Array, vectors: Array, *inputs: Any,
) -> None:  # fmt: skip
    grads, buffers = (grad, grads_x, grads_rows, grads_parameter), (rows, raw, vectors)
    for index in prange(task_count):
        _run_backward_task(int(index), task_count, grads, buffers, inputs)
