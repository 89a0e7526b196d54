"""The Triton kernels over edges. Each output has one writer and a fixed order of additions.

A tile is [ROWS nodes, CHANNELS]. A thread keeps the same few channels of one node throughout the edge loop,
which is unrolled so that several gathers are in flight. If the graph has hubs, a first launch reduces the
aligned segments of their edges in parallel, and the second merges those partial results.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from deepergcn.ops.gpu.reductions import (
    MAX,
    accumulate_edges,
    compute_edge_gradients,
    finalize_reduction,
    get_empty_key,
    load_parameter,
    merge_states,
)
from deepergcn.ops.gpu.tiles import (
    FULL,
    REGISTER_ROWS,
    add_encoder_gradient,
    compute_activations,
    load_edges,
    load_encoder,
    load_rows,
    load_work_items,
    store_rows,
)


class CSR(NamedTuple):
    rowptr: Any
    neighbour: Any
    order: Any  # None if the edge features are in the order of `neighbour`
    segment_owner: Any  # the node of each segment's first edge; None in a small graph


class MessageInputs(NamedTuple):
    x: Any
    edge_attr: Any
    encoder: Any
    parameter_tensor: Any  # t or p on the device, or None
    parameter: float  # t or p otherwise


class Statistics(NamedTuple):
    """[targets, W] each, or None; see `finalize_reduction`."""

    centre: Any
    factor: Any


class GradientOutputs(NamedTuple):
    x: Any
    edge_attr: Any
    parameters: Any  # [programs, encoder rows + 1, W], with t or p last; None if neither is learned


@triton.jit
def _add_partials(
    total: tl.tensor,
    partials: tl.tensor,
    items: tl.tuple,
    columns: tl.tensor,
    WIDTH: tl.constexpr,
    UNROLL: tl.constexpr,
) -> tl.tensor:
    first_segment, segment_count = items[4], items[5]
    for first in range(0, tl.max(segment_count), 2 * UNROLL):
        for step in tl.static_range(2 * UNROLL):
            index = first + step
            total += load_rows(partials, first_segment + index, index < segment_count, columns, WIDTH)
    return total


@triton.jit(do_not_specialize=["item_count", "is_segment"])
def aggregate_kernel(
    csr: tl.tuple,
    partials: tl.tensor,
    item_count: tl.tensor,
    is_segment: tl.tensor,
    inputs: tl.tuple,
    out: tl.tensor,
    statistics: tl.tuple,
    ADD_SELF: tl.constexpr,
    REDUCTION: tl.constexpr,
    EDGE_MODE: tl.constexpr,
    ENCODER_ROWS: tl.constexpr,
    EPS: tl.constexpr,
    WIDTH: tl.constexpr,
    SEGMENT: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """`partials` is [segments, 3, W]: the state of each segment."""
    dtype: tl.constexpr = tl.float64 if out.dtype.element_ty == tl.float64 else tl.float32
    item = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    valid = item < item_count
    items = load_work_items(csr, item, valid, is_segment, SEGMENT)
    _, degree, _, edge_count, first_segment, segment_count = items
    parameter = load_parameter(inputs, REDUCTION, dtype)
    weights = load_encoder(inputs.encoder, item, columns, WIDTH, EDGE_MODE, ENCODER_ROWS)

    zeros = tl.zeros((ROWS, CHANNELS), dtype)
    state = get_empty_key(zeros), zeros, zeros
    for first in range(0, tl.max(edge_count), UNROLL):
        values: tl.tuple = ()
        actives: tl.tuple = ()
        for step in tl.static_range(UNROLL):
            active, source, edge = load_edges(csr, items, first + step, SEGMENT)
            value = load_rows(inputs.x, source, active, columns, WIDTH)
            value = compute_activations(
                value, inputs, weights, edge, active, columns, WIDTH, EDGE_MODE, ENCODER_ROWS
            )[0]
            values += (value,)
            actives += (active,)
        state = accumulate_edges(state, values, actives, parameter, REDUCTION, EPS)

    if csr.segment_owner is not None:
        if is_segment:
            for part in tl.static_range(3):
                store_rows(partials, item * 3 + part, edge_count > 0, columns, WIDTH, state[part])
            return
        for first in range(0, tl.max(segment_count), UNROLL):
            for step in tl.static_range(UNROLL):
                row, present = (first_segment + first + step) * 3, first + step < segment_count
                other = (
                    load_rows(partials, row, present, columns, WIDTH),
                    load_rows(partials, row + 1, present, columns, WIDTH),
                    load_rows(partials, row + 2, present, columns, WIDTH),
                )
                state = merge_states(state, other, parameter, REDUCTION, EPS)

    result, centre, factor = finalize_reduction(state, degree.to(dtype)[:, None], parameter, REDUCTION, EPS)
    if ADD_SELF:
        result += load_rows(inputs.x, item, valid, columns, WIDTH)
    store_rows(out, item, valid, columns, WIDTH, result)
    if statistics.centre is not None:
        store_rows(statistics.centre, item, valid, columns, WIDTH, centre)
        store_rows(statistics.factor, item, valid, columns, WIDTH, factor)


@triton.jit(do_not_specialize=["item_count", "is_segment"])
def aggregate_backward_kernel(
    csr: tl.tuple,
    partials: tl.tensor,
    item_count: tl.tensor,
    is_segment: tl.tensor,
    inputs: tl.tuple,
    grad: tl.tensor,
    grad_self: tl.tensor,
    statistics: tl.tuple,
    outputs: tl.tuple,
    REDUCTION: tl.constexpr,
    EDGE_MODE: tl.constexpr,
    ENCODER_ROWS: tl.constexpr,
    EPS: tl.constexpr,
    WIDTH: tl.constexpr,
    SEGMENT: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    """Runs on the transposed graph. A program takes tiles in turn, and sums the parameters' gradients.

    Axis 2 of the grid divides a large encoder's rows. Without `statistics.factor`, `grad` includes it.
    """
    dtype: tl.constexpr = tl.float64 if inputs.x.dtype.element_ty == tl.float64 else tl.float32
    columns = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    first_row = tl.program_id(2) * REGISTER_ROWS
    parameter = load_parameter(inputs, REDUCTION, dtype)
    weights = load_encoder(inputs.encoder, tl.arange(0, ROWS), columns, WIDTH, EDGE_MODE, ENCODER_ROWS)
    zeros = tl.zeros((ROWS, CHANNELS), dtype)
    grad_parameter = zeros
    grad_encoder: tl.tuple = ()
    for _row in tl.static_range(ENCODER_ROWS if ENCODER_ROWS < REGISTER_ROWS else REGISTER_ROWS):
        grad_encoder += (zeros,)

    for first_item in range(tl.program_id(0) * ROWS, item_count, tl.num_programs(0) * ROWS):
        item = first_item + tl.arange(0, ROWS)
        valid = item < item_count
        items = load_work_items(csr, item, valid, is_segment, SEGMENT)
        x, total = load_rows(inputs.x, items[0], items[3] > 0, columns, WIDTH), zeros
        for first in range(0, tl.max(items[3]), UNROLL):
            for step in tl.static_range(UNROLL):
                active, target, edge = load_edges(csr, items, first + step, SEGMENT)
                value, features = compute_activations(
                    x, inputs, weights, edge, active, columns, WIDTH, EDGE_MODE, ENCODER_ROWS
                )
                edge_grad, centre = load_rows(grad, target, active, columns, WIDTH), zeros
                if REDUCTION >= MAX:
                    centre = load_rows(statistics.centre, target, active, columns, WIDTH)
                if statistics.factor is not None:
                    edge_grad *= load_rows(statistics.factor, target, active, columns, WIDTH)
                edge_grad, term = compute_edge_gradients(
                    value, edge_grad, centre, active, parameter, REDUCTION, EPS
                )
                total, grad_parameter = total + edge_grad, grad_parameter + term
                if EDGE_MODE == FULL and outputs.edge_attr is not None:
                    store_rows(outputs.edge_attr, edge, active, columns, WIDTH, edge_grad)
                if ENCODER_ROWS > 0:
                    grad_encoder = add_encoder_gradient(
                        grad_encoder, edge_grad, features, inputs.edge_attr, edge, active, first_row,
                        EDGE_MODE, ENCODER_ROWS,
                    )  # fmt: skip

        valid = item < tl.where(first_row == 0, item_count, 0)
        if csr.segment_owner is not None:
            if is_segment:
                store_rows(partials, item, valid & (items[3] > 0), columns, WIDTH, total)
                valid = item < 0
            total = _add_partials(total, partials, items, columns, WIDTH, UNROLL)
        if grad_self is not None:
            total += load_rows(grad_self, item, valid, columns, WIDTH)
        store_rows(outputs.x, item, valid, columns, WIDTH, total)

    if outputs.parameters is not None:
        pointers = outputs.parameters + tl.program_id(0).to(tl.int64) * ((ENCODER_ROWS + 1) * WIDTH) + columns
        for index in tl.static_range(len(grad_encoder)):
            row = first_row + index
            row_total = tl.sum(grad_encoder[index], axis=0, keep_dims=True)
            tl.store(pointers + row * WIDTH, row_total, mask=columns < tl.where(row < ENCODER_ROWS, WIDTH, 0))
        row_total = tl.sum(grad_parameter, axis=0, keep_dims=True)
        tl.store(
            pointers + ENCODER_ROWS * WIDTH, row_total, mask=columns < tl.where(first_row == 0, WIDTH, 0)
        )


@triton.jit(do_not_specialize=["item_count", "is_segment"])
def propagate_kernel(
    csr: tl.tuple,
    partials: tl.tensor,
    item_count: tl.tensor,
    is_segment: tl.tensor,
    x: tl.tensor,
    edge_weight: tl.tensor,
    loops: tl.tensor,
    scale: tl.tensor,
    out: tl.tensor,
    WIDTH: tl.constexpr,
    SEGMENT: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
    UNROLL: tl.constexpr,
) -> None:
    item = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    valid = item < item_count
    items = load_work_items(csr, item, valid, is_segment, SEGMENT)
    total = tl.zeros((ROWS, CHANNELS), scale.dtype.element_ty)
    for first in range(0, tl.max(items[3]), UNROLL):
        for step in tl.static_range(UNROLL):
            active, source, edge = load_edges(csr, items, first + step, SEGMENT)
            factor = tl.load(scale + source, mask=active, other=0)
            if edge_weight is not None:
                factor *= tl.load(edge_weight + edge, mask=active, other=0).to(factor.dtype)
            total += load_rows(x, source, active, columns, WIDTH) * factor[:, None]

    if csr.segment_owner is not None:
        if is_segment:
            store_rows(partials, item, items[3] > 0, columns, WIDTH, total)
            return
        total = _add_partials(total, partials, items, columns, WIDTH, UNROLL)
    own_scale = tl.load(scale + item, mask=valid, other=0)
    own_factor = own_scale * tl.load(loops + item, mask=valid, other=0)
    total += load_rows(x, item, valid, columns, WIDTH) * own_factor[:, None]
    store_rows(out, item, valid, columns, WIDTH, total * own_scale[:, None])
