"""Softmax's backward pass where a message depends on its source alone, as a sum over the reversed graph.

An edge's weight is then exp(t m_j) u_i, where u_i is the inverse of the target's total. With a_i the
aggregate, A_j the sum of g_i u_i over j's targets and B_j that of g_i u_i a_i,

    dL/dm_j = exp(t m_j) (A_j + t (m_j A_j - B_j)).

That takes no exponential per edge, and no scattered write. With detached weights, only A_j remains.
"""

from numba import prange

from deepergcn.ops.cpu.message_kernels import LOOKAHEAD
from deepergcn.ops.cpu.simd import (
    count_lanes,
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
from deepergcn.ops.cpu.vector_math import LN2, exp2

# Partial sums have this many terms: m A - B cancels, which magnifies their rounding errors.
TILE = 32


@task_function
def _run_scaling_task(
    index: int, task_count: int, terms: Array, state: Array, grad: Array, has_weight_gradient: bool
) -> None:
    first, last = get_task_range(len(grad), index, task_count)
    for node in range(first, last):
        for column in range(0, grad.shape[1], count_lanes(grad)):
            state_column = 2 * column if has_weight_gradient else column
            term = load(grad, node, column) * load_padded(state, node, state_column)
            store_padded(terms, node, state_column, term)
            if has_weight_gradient:
                store_padded(
                    terms,
                    node,
                    state_column + count_lanes(grad),
                    term * load_padded(state, node, state_column + count_lanes(grad)),
                )


@task_function
def _run_summation_task(
    index: int, task_count: int, terms: Array, grad: Array, has_weight_gradient: bool,
    grad_x: Array, x: Array, rowptr: Array, target: Array, t: float, add_self: bool,
) -> None:  # fmt: skip
    step, zero = count_lanes(x), splat(x, 0)
    first_node, last_node = get_task_rows(rowptr, index, task_count)
    for node in range(first_node, last_node):
        start, stop = load_element(rowptr, node), load_element(rowptr, node + 1)
        prefetch_distance = min(LOOKAHEAD, target.size - stop)
        for column in range(0, x.shape[1], step):
            state_column = 2 * column if has_weight_gradient else column
            a = b = zero
            for first in range(start, stop, TILE):
                tile_a = tile_b = zero
                for slot in range(first, min(first + TILE, stop)):
                    prefetch(terms, load_element(target, slot + prefetch_distance), state_column)
                    tile_a += load_padded(terms, load_element(target, slot), state_column)
                    if has_weight_gradient:
                        prefetch(terms, load_element(target, slot + prefetch_distance), state_column + step)
                        tile_b += load_padded(terms, load_element(target, slot), state_column + step)
                a, b = a + tile_a, b + tile_b
            value = load(x, node, column)
            value = where(value < 0, 0, value)
            weight = exp2(value * (t / LN2))
            if has_weight_gradient:
                a += (value * a - b) * t
            grad_self = load(grad, node, column) if add_self else zero
            store(grad_x, node, column, grad_self + where(value == 0, 0, weight * a))


@parallel_kernel
def backward(
    task_count: int, terms: Array, state: Array, grad: Array, has_weight_gradient: bool,
    grad_x: Array, x: Array, rowptr: Array, target: Array, t: float, add_self: bool,
) -> None:  # fmt: skip
    for index in prange(task_count):
        _run_scaling_task(int(index), task_count, terms, state, grad, has_weight_gradient)
    for index in prange(task_count):
        _run_summation_task(
            int(index), task_count, terms, grad, has_weight_gradient, grad_x, x, rowptr, target, t, add_self
        )
