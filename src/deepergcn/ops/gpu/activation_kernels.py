"""dropout(skip + relu(norm(x))) and its gradient as Triton kernels.

Axis 0 of a grid takes tiles of rows in turn, and axis 1 divides the columns. Sums over rows are left as
`partials` [programs, 2, W], which the next kernel adds up.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl

from deepergcn.ops.gpu.tiles import load_rows, store_rows

# Where the mean and the variance come from. SAVED reads what a BATCH or RUNNING pass wrote to `moments`.
NO_NORM, PER_ROW, BATCH, RUNNING, SAVED = (tl.constexpr(mode) for mode in range(5))


class ActivationInputs(NamedTuple):
    """All but `x` may be None."""

    x: Any
    weight: Any
    bias: Any
    moments: Any  # [2, W]: each column's mean and inverse standard deviation
    seed: Any


class RunningStatistics(NamedTuple):
    mean: Any
    variance: Any
    batch_count: Any


@triton.jit
def _load_vector(
    vector: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr, DEFAULT: tl.constexpr
) -> tl.tensor:
    values = tl.full(columns.shape, DEFAULT, tl.float32)
    if vector is not None:
        values = tl.load(vector + columns, mask=columns < WIDTH, other=0).to(tl.float32)
    return values


@triton.jit
def _store_partials(
    partials: tl.tensor, first: tl.tensor, second: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr
) -> None:
    pointers = partials + tl.program_id(0) * (2 * WIDTH) + columns
    tl.store(pointers, tl.sum(first, axis=0, keep_dims=True), mask=columns < WIDTH)
    tl.store(pointers + WIDTH, tl.sum(second, axis=0, keep_dims=True), mask=columns < WIDTH)


@triton.jit
def _sum_partials(
    partials: tl.tensor, partial_count: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr, ROWS: tl.constexpr
) -> tl.tuple:
    first = tl.zeros((ROWS, columns.shape[1]), partials.dtype.element_ty)
    second = first
    for start in range(0, partial_count, ROWS):
        index = start + tl.arange(0, ROWS)
        first += load_rows(partials, 2 * index, index < partial_count, columns, WIDTH)
        second += load_rows(partials, 2 * index + 1, index < partial_count, columns, WIDTH)
    return tl.sum(first, axis=0, keep_dims=True), tl.sum(second, axis=0, keep_dims=True)


@triton.jit
def _normalize_rows(x: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr, EPS: tl.constexpr) -> tl.tuple:
    centered = tl.where(columns < WIDTH, x - tl.sum(x, axis=1, keep_dims=True) / WIDTH, 0)
    inverse_std = tl.rsqrt(tl.sum(centered * centered, axis=1, keep_dims=True) / WIDTH + EPS)
    return centered * inverse_std, inverse_std


@triton.jit
def _compute_dropout_scale(
    seed: tl.tensor, rows: tl.tensor, columns: tl.tensor, WIDTH: tl.constexpr, dropout: tl.tensor
) -> tl.tensor:
    """From a hash of the seed and each element's offset, so that no mask is stored."""
    key = tl.load(seed)
    bits = (rows.to(tl.uint32)[:, None] * WIDTH + columns.to(tl.uint32)) * 0x1E3779B1 + key.to(tl.uint32)
    bits = (bits ^ (bits >> 16)) * 0x21F0AAAD + (key >> 32).to(tl.uint32)
    bits = (bits ^ (bits >> 15)) * 0x735A2D97
    bits ^= bits >> 15
    return tl.where(bits >> 8 < tl.cast(dropout * 16777216.0, tl.uint32), 0.0, 1.0 / (1.0 - dropout))


@triton.jit(do_not_specialize=["row_count"])
def moments_kernel(
    inputs: tl.tuple,
    partials: tl.tensor,
    row_count: tl.tensor,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Sums of x and x² in float64, so that their difference keeps float32's digits."""
    columns = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    total, squares = tl.zeros((ROWS, CHANNELS), tl.float64), tl.zeros((ROWS, CHANNELS), tl.float64)
    for first in range(tl.program_id(0) * ROWS, row_count, tl.num_programs(0) * ROWS):
        rows = first + tl.arange(0, ROWS)
        x = load_rows(inputs.x, rows, rows < row_count, columns, WIDTH).to(tl.float64)
        total, squares = total + x, squares + x * x
    _store_partials(partials, total, squares, columns, WIDTH)


@triton.jit(do_not_specialize=["row_count", "partial_count"])
def activation_kernel(
    inputs: tl.tuple,
    skip: tl.tensor,
    out: tl.tensor,
    running: tl.tuple,
    partials: tl.tensor,
    partial_count: tl.tensor,
    row_count: tl.tensor,
    dropout: tl.tensor,
    MODE: tl.constexpr,
    RELU: tl.constexpr,
    EPS: tl.constexpr,
    MOMENTUM: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    columns = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    is_writer = columns < tl.where(tl.program_id(0) == 0, WIDTH, 0)
    weight, bias = (
        _load_vector(inputs.weight, columns, WIDTH, 1),
        _load_vector(inputs.bias, columns, WIDTH, 0),
    )
    if MODE == SAVED:
        mean = _load_vector(inputs.moments, columns, WIDTH, 0)
        inverse_std = _load_vector(inputs.moments + WIDTH, columns, WIDTH, 0)
    elif MODE >= BATCH:
        mean = _load_vector(running.mean, columns, WIDTH, 0)
        variance = _load_vector(running.variance, columns, WIDTH, 0)
        if MODE == BATCH:
            running_mean, running_variance = mean, variance
            total, squares = _sum_partials(partials, partial_count, columns, WIDTH, ROWS)
            total, squares = total / row_count, squares / row_count
            mean = total.to(tl.float32)
            variance = tl.maximum(squares - total * total, 0.0, tl.PropagateNan.ALL).to(tl.float32)
            unbiased = variance * row_count / (row_count - 1)
            tl.debug_barrier()  # every warp has read the old statistics
            tl.store(running.mean + columns, running_mean + MOMENTUM * (mean - running_mean), is_writer)
            running_variance += MOMENTUM * (unbiased - running_variance)
            tl.store(running.variance + columns, running_variance, is_writer)
            if tl.program_id(0) + tl.program_id(1) == 0:
                tl.store(running.batch_count, tl.load(running.batch_count) + 1)
        inverse_std = tl.rsqrt(variance + EPS)
        if inputs.moments is not None:
            tl.store(inputs.moments + columns, mean, is_writer)
            tl.store(inputs.moments + WIDTH + columns, inverse_std, is_writer)

    for first in range(tl.program_id(0) * ROWS, row_count, tl.num_programs(0) * ROWS):
        rows = first + tl.arange(0, ROWS)
        value = load_rows(inputs.x, rows, rows < row_count, columns, WIDTH)
        if MODE == PER_ROW:
            value = _normalize_rows(value, columns, WIDTH, EPS)[0] * weight + bias
        elif MODE != NO_NORM:
            value = (value - mean) * inverse_std * weight + bias
        if RELU:
            value = tl.maximum(value, 0.0, tl.PropagateNan.ALL)
        if skip is not None:
            value += load_rows(skip, rows, rows < row_count, columns, WIDTH)
        if inputs.seed is not None:
            value *= _compute_dropout_scale(inputs.seed, rows, columns, WIDTH, dropout)
        store_rows(out, rows, rows < row_count, columns, WIDTH, value)


@triton.jit(do_not_specialize=["row_count", "partial_count"])
def activation_backward_kernel(
    inputs: tl.tuple,
    grad: tl.tensor,
    grad_residual: tl.tensor,
    grad_x: tl.tensor,
    grad_skip: tl.tensor,
    partials: tl.tensor,
    totals: tl.tensor,
    partial_count: tl.tensor,
    row_count: tl.tensor,
    dropout: tl.tensor,
    MODE: tl.constexpr,
    RELU: tl.constexpr,
    EPS: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """Writes `partials` for the weight and the bias or, given `totals` [2, W], adds them up into that.

    BATCH takes two launches, the first without `grad_x`, because each row's gradient needs the totals.
    """
    columns = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    weight, bias = (
        _load_vector(inputs.weight, columns, WIDTH, 1),
        _load_vector(inputs.bias, columns, WIDTH, 0),
    )
    if MODE >= BATCH:
        mean = _load_vector(inputs.moments, columns, WIDTH, 0)
        inverse_std = _load_vector(inputs.moments + WIDTH, columns, WIDTH, 0)
    if totals is not None:
        weight_total, bias_total = _sum_partials(partials, partial_count, columns, WIDTH, ROWS)
        is_writer = columns < tl.where(tl.program_id(0) == 0, WIDTH, 0)
        tl.store(totals + columns, weight_total, is_writer)
        tl.store(totals + WIDTH + columns, bias_total, is_writer)
        weight_mean, bias_mean = weight_total / row_count, bias_total / row_count

    grad_weight, grad_bias = tl.zeros((ROWS, CHANNELS), tl.float32), tl.zeros((ROWS, CHANNELS), tl.float32)
    for first in range(tl.program_id(0) * ROWS, row_count, tl.num_programs(0) * ROWS):
        rows = first + tl.arange(0, ROWS)
        value = load_rows(grad, rows, rows < row_count, columns, WIDTH)
        if inputs.seed is not None:
            value *= _compute_dropout_scale(inputs.seed, rows, columns, WIDTH, dropout)
        if grad_skip is not None:
            store_rows(grad_skip, rows, rows < row_count, columns, WIDTH, value)
        if inputs.x is not None:
            normalized = load_rows(inputs.x, rows, rows < row_count, columns, WIDTH)
            if MODE == PER_ROW:
                normalized, inverse_row_std = _normalize_rows(normalized, columns, WIDTH, EPS)
            elif MODE != NO_NORM:
                normalized = (normalized - mean) * inverse_std
            if RELU:
                value = tl.where(normalized * weight + bias <= 0, 0, value)
            grad_weight, grad_bias = grad_weight + value * normalized, grad_bias + value
        if grad_x is not None:
            if MODE == PER_ROW:
                value *= weight
                projection = tl.sum(value * normalized, axis=1, keep_dims=True) / WIDTH
                value -= tl.sum(value, axis=1, keep_dims=True) / WIDTH
                value = (value - normalized * projection) * inverse_row_std
            elif MODE != NO_NORM:
                if MODE == BATCH:
                    value = value - bias_mean - normalized * weight_mean
                value *= weight * inverse_std
            if grad_residual is not None:
                value += load_rows(grad_residual, rows, rows < row_count, columns, WIDTH)
            store_rows(grad_x, rows, rows < row_count, columns, WIDTH, value)
    if partials is not None and totals is None:
        _store_partials(partials, grad_weight, grad_bias, columns, WIDTH)
