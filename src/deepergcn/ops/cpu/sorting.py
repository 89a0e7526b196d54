"""Sorting edges by target in linear time, and detecting changes to them."""

import numpy as np
from numba import njit

from deepergcn.ops.cpu.threads import Array


@njit(cache=True)
def sort_by_target(source: Array, target: Array, num_targets: int) -> tuple[Array, Array, Array]:
    """The CSR arrays of `Graph`, by a stable counting sort. The indices must be in range."""
    rowptr = np.zeros(num_targets + 1, np.int64)
    in_order = True
    for edge in range(target.size):
        rowptr[target[edge] + 1] += 1
        in_order &= edge == 0 or target[edge - 1] <= target[edge]
    for node in range(num_targets):
        rowptr[node + 1] += rowptr[node]
    if in_order:
        return rowptr, source.astype(np.int32), np.empty(0, np.int32)

    cursor = rowptr.copy()
    order = np.empty(target.size, np.int32)
    sorted_source = np.empty(target.size, np.int32)
    for edge in range(target.size):
        slot = cursor[target[edge]]
        cursor[target[edge]] = slot + 1
        order[slot], sorted_source[slot] = edge, source[edge]
    return rowptr, sorted_source, order


@njit(cache=True)
def compute_checksum(source: Array, target: Array) -> int:
    digest = np.uint64(0)
    for edge in range(source.size):
        word = np.uint64(source[edge] * 0x5851F42D4C957F2D + target[edge] * 0x2545F4914F6CDD1D + edge)
        word = (word ^ (word >> np.uint64(32))) * np.uint64(0x9E3779B97F4A7C15)
        digest += word ^ (word >> np.uint64(29))
    return digest  # type: ignore[return-value]
