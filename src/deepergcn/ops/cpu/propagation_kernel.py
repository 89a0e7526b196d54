"""GCN's sparse product: out_i = scale_i (loops_i scale_i x_i + sum over j of weight_ji scale_j x_j)."""

from numba import prange

from deepergcn.ops.cpu.aggregation_kernels import TILE
from deepergcn.ops.cpu.message_kernels import LOOKAHEAD
from deepergcn.ops.cpu.simd import count_lanes, load, prefetch, splat, store
from deepergcn.ops.cpu.threads import Array, get_task_rows, parallel_kernel, task_function


@task_function
def _run_propagation_task(
    index: int, task_count: int, out: Array, x: Array,
    rowptr: Array, source: Array, order: Array, weights: Array, loops: Array, scale: Array,
) -> None:  # fmt: skip
    first_node, last_node = get_task_rows(rowptr, index, task_count)
    for node in range(first_node, last_node):
        stop = rowptr[node + 1]
        for column in range(0, out.shape[1], count_lanes(out)):
            total = load(x, node, column) * (loops[node] * scale[node])
            for first in range(rowptr[node], stop, TILE):
                tile_total = splat(out, 0)
                for slot in range(first, min(first + TILE, stop)):
                    prefetch(x, source[min(slot + LOOKAHEAD, source.size - 1)], column)
                    factor = scale[source[slot]]
                    if weights.size:
                        factor *= weights[order[slot] if order.size else slot]
                    tile_total += load(x, source[slot], column) * factor
                total += tile_total
            store(out, node, column, total * scale[node])


@parallel_kernel
def propagate(
    task_count: int, out: Array, x: Array,
    rowptr: Array, source: Array, order: Array, weights: Array, loops: Array, scale: Array,
) -> None:  # fmt: skip
    for index in prange(task_count):
        _run_propagation_task(int(index), task_count, out, x, rowptr, source, order, weights, loops, scale)
