"""The incoming messages of one node and their gradients, one vector of channels at a time.

`mode` is a constant wherever these are inlined, so each loop is compiled without the other modes' branches.
"""

from typing import NamedTuple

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
from deepergcn.ops.cpu.threads import Array
from deepergcn.ops.messages import EdgeMode

NO_EDGES, FULL, TABLE, LINEAR = map(int, EdgeMode)

# The prefetch distance, in edges.
LOOKAHEAD = 16


class KernelInputs(NamedTuple):
    rowptr: Array
    source: Array
    order: Array
    x: Array
    edge_mode: int
    raw: Array  # linear: [E, K]
    codes: Array  # table: [E]
    rows: Array  # the full-width features, the table, or the linear map padded to 4n rows and then its bias
    reduction: int
    aggregation_parameter: float
    eps: float
    add_self: bool


class Node(NamedTuple):
    """The current node's edges, with one row for each in buffers that stay in cache."""

    start: int
    degree: int
    sources: Array
    prefetch_sources: Array  # `sources`, shifted by the prefetch distance
    rows: Array  # into `KernelInputs.rows`
    raw: Array  # padded with zeros to 4n columns
    activations: Array
    offsets: Array
    weights: Array


class EdgeBuffers(NamedTuple):
    """Scratch memory with one row for each task and each edge of the node with the largest degree."""

    rows: Array
    raw: Array
    vectors: Array  # [tasks, 3, degree, lanes]: the activations, offsets and weights of `Node`


@inline
def _get_edge_index(inputs: KernelInputs, slot: int) -> int:
    return load_element(inputs.order, slot) if inputs.order.size else slot


@inline
def load_node_edges(inputs: KernelInputs, node_index: int, buffers: EdgeBuffers, task: int) -> Node:
    """Copy the channel-independent data of the node's edges into this task's buffers."""
    rows, raw, vectors = buffers.rows[task], buffers.raw[task], buffers.vectors[task]
    start, edges = load_element(inputs.rowptr, node_index), inputs.source.size
    degree = load_element(inputs.rowptr, node_index + 1) - start
    if inputs.edge_mode == LINEAR:
        for j in range(degree):
            prefetch(inputs.raw, _get_edge_index(inputs, min(start + j + 4 * LOOKAHEAD, edges - 1)), 0)
            for column in range(0, raw.shape[1], count_lanes(raw)):
                store_padded(raw, j, column, load(inputs.raw, _get_edge_index(inputs, start + j), column))
    elif inputs.edge_mode != NO_EDGES:
        for j in range(degree):
            edge = _get_edge_index(inputs, start + j)
            rows[j] = load_element(inputs.codes, edge) if inputs.edge_mode == TABLE else edge
    prefetch_sources = inputs.source[min(start + LOOKAHEAD, edges - degree) :]
    return Node(
        start, degree, inputs.source[start:], prefetch_sources, rows, raw, vectors[0], vectors[1], vectors[2]
    )


@inline
def _load_four_features(node: Node, j: int, k: int) -> tuple[float, float, float, float]:
    return (
        load_element(node.raw, (j, k)),
        load_element(node.raw, (j, k + 1)),
        load_element(node.raw, (j, k + 2)),
        load_element(node.raw, (j, k + 3)),
    )


@inline
def _encode_edges(inputs: KernelInputs, node: Node, column: int) -> None:
    # Not in the activations: LLVM would turn a ReLU in place into masked stores, which are slow.
    rows, out = inputs.rows, node.weights
    bias = load(rows, len(rows) - 1, column)
    for j in range(node.degree):
        store_padded(out, j, 0, load(inputs.x, load_element(node.sources, j), column) + bias)
    for k in range(0, inputs.raw.shape[1], 4):
        w0, w1 = load(rows, k, column), load(rows, k + 1, column)
        w2, w3 = load(rows, k + 2, column), load(rows, k + 3, column)
        for j in range(node.degree):
            f0, f1, f2, f3 = _load_four_features(node, j, k)
            store_padded(out, j, 0, load_padded(out, j, 0) + w0 * f0 + w1 * f1 + w2 * f2 + w3 * f3)


@inline
def _accumulate_encoder_gradient(inputs: KernelInputs, node: Node, column: int, out: Array) -> None:
    for k in range(0, inputs.raw.shape[1], 4):
        g0 = g1 = g2 = g3 = bias = splat(out, 0)
        for j in range(node.degree):
            f0, f1, f2, f3 = _load_four_features(node, j, k)
            grad = load_padded(node.activations, j, 0)
            g0, g1, g2, g3, bias = g0 + grad * f0, g1 + grad * f1, g2 + grad * f2, g3 + grad * f3, bias + grad
        add_padded(out, k, column, g0)
        add_padded(out, k + 1, column, g1)
        add_padded(out, k + 2, column, g2)
        add_padded(out, k + 3, column, g3)
        if k == 0:
            add_padded(out, inputs.rows.shape[0] - 1, column, bias)


@inline
def _compute_activations(inputs: KernelInputs, mode: int, node: Node, column: int) -> Vector:
    largest = splat(inputs.x, 0)
    for j in range(node.degree):
        if mode == LINEAR:
            value = load_padded(node.weights, j, 0)
        else:
            value = load(inputs.x, load_element(node.sources, j), column)
            if mode != NO_EDGES:
                value += load(inputs.rows, load_element(node.rows, j), column)
        value = where(value < 0, 0, value)
        store_padded(node.activations, j, 0, value)
        largest = where(value > largest, value, largest)
    return largest


@inline
def gather_messages(inputs: KernelInputs, node: Node, column: int) -> Vector:
    """Set the activations to ReLU(x_j + e_ji); return the one with the largest weight, ignoring NaN."""
    if inputs.edge_mode == NO_EDGES:
        anchor = _compute_activations(inputs, NO_EDGES, node, column)
    elif inputs.edge_mode != LINEAR:
        anchor = _compute_activations(inputs, TABLE, node, column)
    else:
        _encode_edges(inputs, node, column)
        anchor = _compute_activations(inputs, LINEAR, node, column)
    if inputs.aggregation_parameter < 0:
        for j in range(node.degree):
            value = load_padded(node.activations, j, 0)
            anchor = where(value < anchor, value, anchor)
    return anchor


@inline
def scatter_to_edges(inputs: KernelInputs, node: Node, column: int, grad_rows: Array) -> None:
    """Add the messages' gradients, which have replaced the activations, to that of `KernelInputs.rows`."""
    if inputs.edge_mode == LINEAR:
        _accumulate_encoder_gradient(inputs, node, column, grad_rows)
    elif inputs.edge_mode == TABLE:
        for j in range(node.degree):
            add_padded(grad_rows, load_element(node.rows, j), column, load_padded(node.activations, j, 0))
    elif inputs.edge_mode == FULL:
        for j in range(node.degree):
            store(grad_rows, load_element(node.rows, j), column, load_padded(node.activations, j, 0))
