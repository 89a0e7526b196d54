"""Loading a tile of [nodes, channels]: the edges of each node, their features and their activations."""

import triton
import triton.language as tl

from deepergcn.ops.messages import EdgeMode

NO_EDGES, FULL, TABLE, LINEAR = (tl.constexpr(int(mode)) for mode in EdgeMode)
# A linear encoder of at most this many rows stays in registers, and one program sums all of its gradient.
REGISTER_ROWS = tl.constexpr(17)


@triton.jit
def _mask_columns(active: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr) -> tl.tensor:
    mask = active[:, None]
    if tl.constexpr(WIDTH) % columns.shape[1] != 0:
        mask &= columns < WIDTH
    return mask


@triton.jit
def load_rows(
    matrix: tl.tensor, rows: tl.tensor, active: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """`matrix[rows, columns]` in float32 at least, and 0 where a row is not `active`."""
    pointers = matrix + columns + rows.to(tl.int64)[:, None] * WIDTH
    values = tl.load(pointers, mask=_mask_columns(active, columns, WIDTH), other=0)
    return values.to(tl.float64 if values.dtype == tl.float64 else tl.float32)


@triton.jit
def store_rows(
    matrix: tl.tensor,
    rows: tl.tensor,
    active: tl.tensor,
    columns: tl.tensor,
    WIDTH: tl.constexpr,
    values: tl.tensor,
) -> None:
    pointers = matrix + columns + rows.to(tl.int64)[:, None] * WIDTH
    tl.store(pointers, values, mask=_mask_columns(active, columns, WIDTH))


@triton.jit
def load_work_items(
    csr: tl.tuple, item: tl.tensor, valid: tl.tensor, is_segment: tl.tensor, SEGMENT: tl.constexpr
) -> tl.tuple:
    """The node, degree, first slot, edge count, first segment and segment count of each item.

    An item is a segment of a hub, or a node without the edges that its segments cover.
    """
    node = item
    if csr.segment_owner is not None:  # noqa: SIM102, as only this condition is a constant
        if is_segment:
            node = tl.load(csr.segment_owner + item, mask=valid, other=0)
    start = tl.load(csr.rowptr + node, mask=valid, other=0).to(tl.int32)
    stop = tl.load(csr.rowptr + node + 1, mask=valid, other=0).to(tl.int32)
    degree = stop - start
    edge_count, first_segment, segment_count = degree, tl.zeros_like(item), tl.zeros_like(item)
    if csr.segment_owner is not None:
        is_hub = degree >= 2 * SEGMENT
        first_segment = start // SEGMENT + (start % SEGMENT != 0).to(tl.int32)
        if is_segment:
            start = item * SEGMENT
            edge_count = tl.where(is_hub & (stop - start >= SEGMENT), SEGMENT, 0)
        else:
            segment_count = tl.where(is_hub, stop // SEGMENT - first_segment, 0)
            edge_count -= segment_count * SEGMENT
    return node, degree, start, edge_count, first_segment, segment_count


@triton.jit
def load_edges(csr: tl.tuple, items: tl.tuple, position: tl.tensor, SEGMENT: tl.constexpr) -> tl.tuple:
    """Whether each item has an edge at `position`, that edge's other node, and its row of features."""
    _, _, start, edge_count, first_segment, segment_count = items
    active, slot = position < edge_count, start + position
    if csr.segment_owner is not None:
        slot += tl.where(slot < first_segment * SEGMENT, 0, segment_count * SEGMENT)
    neighbour = tl.load(csr.neighbour + slot, mask=active, other=0)
    if csr.order is not None:
        slot = tl.load(csr.order + slot, mask=active, other=0)
    return active, neighbour, slot.to(tl.int64)


@triton.jit
def load_encoder(
    encoder: tl.tensor,
    item: tl.tensor,
    columns: tl.tensor,
    WIDTH: tl.constexpr,
    EDGE_MODE: tl.constexpr,
    ENCODER_ROWS: tl.constexpr,
) -> tl.tuple:
    """A small linear encoder's rows, at the tile's shape: a vector would be shuffled in the edge loop."""
    weights: tl.tuple = ()
    if EDGE_MODE == LINEAR and ENCODER_ROWS <= REGISTER_ROWS:
        for row in tl.static_range(ENCODER_ROWS):
            weights += (load_rows(encoder, tl.zeros_like(item) + row, item >= 0, columns, WIDTH),)
    return weights


@triton.jit
def _load_features(edge_attr: tl.tensor, edge: tl.tensor, active: tl.tensor, COUNT: tl.constexpr) -> tl.tuple:
    features: tl.tuple = ()
    if COUNT % 2 == 0 and edge_attr.dtype.element_ty == tl.float32:
        # Two features in each 64-bit load halve the load instructions.
        pairs = edge_attr.to(tl.pointer_type(tl.int64)) + edge * (COUNT // 2)
        for index in tl.static_range(COUNT // 2):
            pair = tl.load(pairs + index, mask=active, other=0)[:, None]
            features += (pair.to(tl.int32).to(tl.float32, bitcast=True),)
            features += ((pair >> 32).to(tl.int32).to(tl.float32, bitcast=True),)
    else:
        for index in tl.static_range(COUNT):
            features += (tl.load(edge_attr + edge * COUNT + index, mask=active, other=0)[:, None],)
    return features


@triton.jit
def _add_product(total: tl.tensor, feature: tl.tensor, weight: tl.tensor) -> tl.tensor:
    # An explicit fma rounds alike in every kernel, and max's gradient compares their values.
    return tl.fma(tl.broadcast_to(feature.to(total.dtype), total.shape), weight, total)


@triton.jit
def compute_activations(
    value: tl.tensor,
    inputs: tl.tuple,
    weights: tl.tuple,
    edge: tl.tensor,
    active: tl.tensor,
    columns: tl.tensor,
    WIDTH: tl.constexpr,
    EDGE_MODE: tl.constexpr,
    ENCODER_ROWS: tl.constexpr,
) -> tl.tuple:
    """ReLU(value + e_ji) with NaN kept, and the edge features that a small linear encoder took."""
    features: tl.tuple = ()
    RAW_WIDTH: tl.constexpr = ENCODER_ROWS - 1
    if EDGE_MODE == FULL:
        value += load_rows(inputs.edge_attr, edge, active, columns, WIDTH).to(value.dtype)
    elif EDGE_MODE == TABLE:
        code = tl.load(inputs.edge_attr + edge, mask=active, other=0)
        value += load_rows(inputs.encoder, code, active & (code >= 0) & (code < ENCODER_ROWS), columns, WIDTH)
    elif EDGE_MODE == LINEAR and ENCODER_ROWS <= REGISTER_ROWS:
        features = _load_features(inputs.edge_attr, edge, active, RAW_WIDTH)
        value += weights[RAW_WIDTH]
        for index in tl.static_range(RAW_WIDTH):
            value = _add_product(value, features[index], weights[index])
    elif EDGE_MODE == LINEAR:
        value += load_rows(inputs.encoder, tl.zeros_like(edge) + RAW_WIDTH, active, columns, WIDTH)
        for row in range(RAW_WIDTH):
            feature = tl.load(inputs.edge_attr + edge * RAW_WIDTH + row, mask=active, other=0)[:, None]
            weight = load_rows(inputs.encoder, tl.zeros_like(edge) + row, active, columns, WIDTH)
            value = _add_product(value, feature, weight)
    return tl.maximum(value, 0.0, propagate_nan=tl.PropagateNan.ALL), features


@triton.jit
def add_encoder_gradient(
    totals: tl.tuple,
    grad: tl.tensor,
    features: tl.tuple,
    edge_attr: tl.tensor,
    edge: tl.tensor,
    active: tl.tensor,
    first_row: tl.tensor,
    EDGE_MODE: tl.constexpr,
    ENCODER_ROWS: tl.constexpr,
) -> tl.tuple:
    """Add each edge's features, or its one-hot code, times `grad` to the rows from `first_row` on."""
    updated: tl.tuple = ()
    RAW_WIDTH: tl.constexpr = ENCODER_ROWS - 1
    if EDGE_MODE == TABLE:
        code = tl.load(edge_attr + edge, mask=active, other=0).to(tl.int32)[:, None]
    for index in tl.static_range(len(totals)):
        if EDGE_MODE == TABLE:
            updated += (_add_product(totals[index], code == first_row + index, grad),)
        elif ENCODER_ROWS > REGISTER_ROWS:
            row = first_row + index
            is_feature = active & (tl.zeros_like(edge) + row < RAW_WIDTH)
            feature = tl.load(edge_attr + edge * RAW_WIDTH + row, mask=is_feature, other=1)
            updated += (_add_product(totals[index], feature[:, None], grad),)
        elif index < RAW_WIDTH:
            updated += (_add_product(totals[index], features[index], grad),)
        else:
            updated += (totals[index] + grad,)
    return updated
