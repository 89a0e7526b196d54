"""dropout(skip + relu(norm(x))) in one pass over memory, or two for batch statistics.

The backward pass recomputes the ReLU and dropout masks, so only x is saved.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import prange

from deepergcn.ops.cpu.simd import Vector, count_lanes, inline, load, map_bits, splat, store, sum_lanes, where
from deepergcn.ops.cpu.threads import Array, get_task_range, parallel_kernel, task_function

# The source of the statistics.
NO_NORM, PER_ROW, BATCH, RUNNING = range(4)
# The rows of `ActivationInputs.channels`.
MEAN, INVERSE_STD, WEIGHT, BIAS, ONE, CHANNEL_INDEX = CHANNEL_ROWS = range(6)
# Batch statistics merge tiles of this many rows, each centred on its own mean.
TILE = 32


class ActivationInputs(NamedTuple):
    x: Array
    channels: Array  # per-channel constants, written by the forward pass
    statistics: int
    eps: float
    relu: bool
    dropout: float
    seed: int


@inline
def _uses_batch_statistics(fields: Any) -> bool:
    return ActivationInputs(*fields).statistics == BATCH


@inline
def _compute_dropout_factors(inputs: ActivationInputs, row: int, column: int) -> Vector:
    """Dropout's factors, from a hash of the seed and the position."""
    key = np.uint64(inputs.seed + row) * np.uint64(0x9E3779B97F4A7C15)
    key = (key ^ (key >> np.uint64(32))) * np.uint64(0xD6E8FEB86659FD93) >> np.uint64(32)
    bits = map_bits(load(inputs.channels, CHANNEL_INDEX, column), "add", key)
    bits = map_bits(map_bits(bits, "xor", map_bits(bits, "lshr", 16)), "mul", 0x7FEB352D)
    bits = map_bits(map_bits(bits, "xor", map_bits(bits, "lshr", 15)), "mul", 0x846CA68B)
    one_to_two = map_bits(map_bits(bits, "lshr", 9), "or_", 0x3F800000)
    return where(one_to_two < 1 + inputs.dropout, 0, splat(inputs.x, 1 / (1 - inputs.dropout)))


@inline
def _compute_row_statistics(inputs: ActivationInputs, row: int) -> tuple[float, float]:
    x, width = inputs.x, inputs.x.shape[1]
    if inputs.statistics != PER_ROW:
        return np.float32(0), np.float32(1)  # type: ignore[return-value]
    sums = squares = splat(x, 0)
    for column in range(0, width, count_lanes(x)):
        sums += load(x, row, column)
    mean = sum_lanes(sums) / np.float32(width)
    for column in range(0, width, count_lanes(x)):
        centred = load(x, row, column) - load(inputs.channels, ONE, column) * mean
        squares += centred * centred
    return mean, np.float32(1) / np.sqrt(sum_lanes(squares) / np.float32(width) + np.float32(inputs.eps))


@inline
def _load_standardized(
    inputs: ActivationInputs, row: int, column: int, row_statistics: tuple[float, float]
) -> Vector:
    value = load(inputs.x, row, column)
    if inputs.statistics == PER_ROW:
        return (value - row_statistics[0]) * row_statistics[1]
    return (value - load(inputs.channels, MEAN, column)) * load(inputs.channels, INVERSE_STD, column)


@inline
def _apply_affine(inputs: ActivationInputs, standardized: Vector, column: int) -> Vector:
    return standardized * load(inputs.channels, WEIGHT, column) + load(inputs.channels, BIAS, column)


@task_function
def _run_moments_task(index: int, task_count: int, moments: Array, fields: Any) -> None:
    """Each channel's mean and sum of squared deviations over this task's rows."""
    x = ActivationInputs(*fields).x
    first, last = get_task_range(len(x), index, task_count)
    out = moments[index]
    for start in range(first, last, TILE):
        stop = min(start + TILE, last)
        fraction = (stop - start) / (stop - first)
        for column in range(0, x.shape[1], count_lanes(x)):
            mean = squares = splat(x, 0)
            for row in range(start, stop):
                mean += load(x, row, column)
            mean = mean / (stop - start)
            for row in range(start, stop):
                squares += (load(x, row, column) - mean) * (load(x, row, column) - mean)
            delta = mean - load(out, 0, column)
            store(out, 0, column, load(out, 0, column) + delta * fraction)
            store(
                out, 1, column, load(out, 1, column) + squares + delta * delta * (fraction * (start - first))
            )


@task_function
def _write_channel_constants(
    fields: Any, moments: Array, parameters: tuple[Array, ...], momentum: float
) -> None:
    inputs = ActivationInputs(*fields)
    weight, bias, running_mean, running_var = parameters
    rows, task_count = len(inputs.x), len(moments)
    for channel in range(inputs.x.shape[1]):
        mean, inverse_std = 0.0, 1.0
        if inputs.statistics == BATCH:
            squares = 0.0
            for index in range(task_count):
                first, last = get_task_range(rows, index, task_count)
                delta, fraction = moments[index, 0, channel] - mean, (last - first) / max(last, 1)
                mean += delta * fraction
                squares += moments[index, 1, channel] + delta * delta * fraction * first
            inverse_std = 1 / np.sqrt(squares / rows + inputs.eps)
            running_mean[channel] += momentum * (mean - running_mean[channel])
            running_var[channel] += momentum * (squares / (rows - 1) - running_var[channel])
        elif inputs.statistics == RUNNING:
            mean, inverse_std = running_mean[channel], 1 / np.sqrt(running_var[channel] + inputs.eps)
        channels = inputs.channels
        channels[MEAN, channel], channels[INVERSE_STD, channel] = mean, inverse_std
        channels[WEIGHT, channel] = weight[channel] if weight.size else 1
        channels[BIAS, channel] = bias[channel] if bias.size else 0
        channels[ONE, channel], channels[CHANNEL_INDEX, channel] = 1, channel


@task_function
def _run_forward_task(index: int, task_count: int, out: Array, skip: Array, fields: Any) -> None:
    inputs = ActivationInputs(*fields)
    first, last = get_task_range(len(out), index, task_count)
    for row in range(first, last):
        row_statistics = _compute_row_statistics(inputs, row)
        for column in range(0, out.shape[1], count_lanes(out)):
            value = _apply_affine(inputs, _load_standardized(inputs, row, column, row_statistics), column)
            if inputs.relu:
                value = where(value < 0, 0, value)
            if skip.size:
                value += load(skip, row, column)
            if inputs.dropout:
                value *= _compute_dropout_factors(inputs, row, column)
            store(out, row, column, value)


@parallel_kernel
def forward(
    task_count: int, out: Array, skip: Array, moments: Array,
    weight: Array, bias: Array, running_mean: Array, running_var: Array, momentum: float, *inputs: Any,
) -> None:  # fmt: skip
    if _uses_batch_statistics(inputs):
        for index in prange(task_count):
            _run_moments_task(int(index), task_count, moments, inputs)
    _write_channel_constants(inputs, moments, (weight, bias, running_mean, running_var), momentum)
    for index in prange(task_count):
        _run_forward_task(int(index), task_count, out, skip, inputs)


@task_function
def _run_backward_task(
    index: int, task_count: int, grad: Array, grad_x: Array, grad_skip: Array, sums: Array, fields: Any
) -> None:
    """The gradient without the batch statistics' terms; `sums` gets those of weight and bias."""
    inputs = ActivationInputs(*fields)
    width, task_sums = grad.shape[1], sums[index]
    first, last = get_task_range(len(grad), index, task_count)
    for row in range(first, last):
        row_statistics = _compute_row_statistics(inputs, row)
        grad_sum = grad_dot_x = splat(grad, 0)
        for column in range(0, width, count_lanes(grad)):
            standardized = _load_standardized(inputs, row, column, row_statistics)
            value = load(grad, row, column)
            if inputs.dropout:
                value *= _compute_dropout_factors(inputs, row, column)
            if grad_skip.size:
                store(grad_skip, row, column, value)
            if inputs.relu:
                value = where(_apply_affine(inputs, standardized, column) > 0, value, 0)
            store(task_sums, 0, column, load(task_sums, 0, column) + value * standardized)
            store(task_sums, 1, column, load(task_sums, 1, column) + value)
            value *= load(inputs.channels, WEIGHT, column) * load(inputs.channels, INVERSE_STD, column)
            grad_sum, grad_dot_x = grad_sum + value, grad_dot_x + value * standardized
            store(grad_x, row, column, value)
        if inputs.statistics == PER_ROW:
            mean, mean_dot_x = (
                sum_lanes(grad_sum) / np.float32(width),
                sum_lanes(grad_dot_x) / np.float32(width),
            )
            for column in range(0, width, count_lanes(grad)):
                correction = _load_standardized(inputs, row, column, row_statistics) * mean_dot_x + mean
                store(grad_x, row, column, (load(grad_x, row, column) - correction) * row_statistics[1])


@task_function
def _reduce_task_sums(sums: Array) -> None:
    for index in range(1, len(sums)):
        for row in range(2):
            for column in range(0, sums.shape[2], count_lanes(sums)):
                store(sums[0], row, column, load(sums[0], row, column) + load(sums[index], row, column))


@task_function
def _run_batch_backward_task(index: int, task_count: int, grad_x: Array, sums: Array, fields: Any) -> None:
    inputs = ActivationInputs(*fields)
    first, last = get_task_range(len(grad_x), index, task_count)
    for row in range(first, last):
        row_statistics = _compute_row_statistics(inputs, row)
        for column in range(0, grad_x.shape[1], count_lanes(grad_x)):
            standardized = _load_standardized(inputs, row, column, row_statistics)
            factor = load(inputs.channels, WEIGHT, column) * load(inputs.channels, INVERSE_STD, column)
            correction = (standardized * load(sums[0], 0, column) + load(sums[0], 1, column)) * factor
            store(grad_x, row, column, load(grad_x, row, column) - correction * (1 / len(grad_x)))


@parallel_kernel
def backward(
    task_count: int, grad: Array, grad_x: Array, grad_skip: Array, sums: Array, *inputs: Any
) -> None:
    for index in prange(task_count):
        _run_backward_task(int(index), task_count, grad, grad_x, grad_skip, sums, inputs)
    _reduce_task_sums(sums)
    if _uses_batch_statistics(inputs):
        for index in prange(task_count):
            _run_batch_backward_task(int(index), task_count, grad_x, sums, inputs)
