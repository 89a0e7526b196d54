"""Operations on edge lists: int32 arrays [E, 2] of source and target."""

import numpy as np

from deepergcn.data.store import Write

# Rows per chunk, which bounds the size of temporary arrays.
CHUNK = 1 << 21


def write_edges(
    write: Write, edges: np.ndarray, sizes: np.ndarray, *, mirror: bool = False, **values: np.ndarray
) -> None:
    """Write the edges of consecutive graphs, and their `values`, sorted by target.

    `sizes` [G, 2] counts each graph's nodes and rows of `edges`; `mirror` adds every edge's reverse.
    """
    sizes = np.asarray(sizes, np.int64)
    edges = np.ascontiguousarray(edges, np.int32)
    keys = edges if mirror else edges[:, 1:]
    if len(sizes) > 1:
        keys = keys + np.repeat(np.cumsum(sizes[:, 0]) - sizes[:, 0], sizes[:, 1])[:, None]
    order = _argsort_stable(keys)
    endpoints = edges.ravel()
    for start in range(0, max(len(order), 1), CHUNK):
        # Indices of the targets in `endpoints`; a source is at the target's index XOR 1.
        targets = order[start : start + CHUNK] if mirror else 2 * order[start : start + CHUNK] + 1
        write(edges=np.stack([endpoints[targets ^ 1], endpoints[targets]], axis=1))
        write(**{name: rows[targets >> 1] for name, rows in values.items()})
    write(sizes=sizes * [1, 2 if mirror else 1])


def _argsort_stable(keys: np.ndarray) -> np.ndarray:
    """Sorts each key together with its position in one int64, several times faster than `np.argsort`."""
    packed = keys.astype(np.int64, order="C").ravel()
    packed <<= 32
    for start in range(0, len(packed), CHUNK):
        packed[start : start + CHUNK] |= np.arange(start, min(start + CHUNK, len(packed)))
    packed.sort()
    packed &= 2**32 - 1
    return packed


def write_graph(
    write: Write, edges: np.ndarray, node_count: int, *, mirror: bool = False, **values: np.ndarray
) -> None:
    write_edges(write, edges, np.array([[node_count, len(edges)]]), mirror=mirror, **values)


def compute_pair_keys(edges: np.ndarray) -> np.ndarray:
    """One integer per edge that sorts by target, then source."""
    return edges[:, 1].astype(np.int64) << 32 | edges[:, 0]


def find_one_way_edges(edges: np.ndarray) -> np.ndarray:
    """Which edges have no reverse in the list. A self-loop is its own reverse."""
    keys = np.empty(len(edges), np.int64)  # the unordered pair, then one bit for the direction
    for start in range(0, len(edges), CHUNK):
        source, target = edges[start : start + CHUNK].T.astype(np.int64)
        keys[start : start + CHUNK] = (
            np.minimum(source, target) << 32 | np.maximum(source, target) << 1 | (source > target)
        )
    ordered = np.sort(keys)
    two_way = ordered[:-1][ordered[:-1] ^ ordered[1:] == 1] >> 1
    del ordered
    one_way = edges[:, 0] != edges[:, 1]
    for start in range(0, len(edges) if len(two_way) else 0, CHUNK):
        pairs = keys[start : start + CHUNK] >> 1
        one_way[start : start + CHUNK] &= two_way.take(np.searchsorted(two_way, pairs), mode="clip") != pairs
    return one_way


def make_simple_graph(edges: np.ndarray, node_count: int, *, self_loops: bool = False) -> np.ndarray:
    """Each edge once in both directions, with a self-loop at every node or at none."""
    edges = edges[edges[:, 0] != edges[:, 1]]
    loops = np.arange(node_count if self_loops else 0, dtype=np.int32)[:, None].repeat(2, axis=1)
    keys = np.concatenate([compute_pair_keys(part) for part in (edges, edges[:, ::-1], loops)])
    del edges
    keys.sort()  # in place: np.unique would hold two more copies
    first = np.ones(len(keys), bool)
    np.not_equal(keys[1:], keys[:-1], out=first[1:])
    keys = keys[first]
    return keys.astype("<i8", copy=False).view("<i4").reshape(-1, 2)


def sum_at_nodes(edges: np.ndarray, values: np.ndarray, node_count: int) -> np.ndarray:
    """For undirected edges, the sum of `values` [E, C] over the edges at each node."""
    sums = np.zeros((values.shape[1], node_count))
    for start in range(0, len(edges), CHUNK):
        for endpoints in edges[start : start + CHUNK].T.astype(np.intp):
            for total, column in zip(sums, values[start : start + CHUNK].T, strict=True):
                total += np.bincount(endpoints, column, node_count)
    return sums.T.astype(np.float32)


def compute_degree_feature(edges: np.ndarray, node_count: int) -> np.ndarray:
    """The input of nodes that have no features: log(1 + in-degree)."""
    degrees = np.zeros(node_count, np.int64)
    for start in range(0, len(edges), CHUNK):
        degrees += np.bincount(edges[start : start + CHUNK, 1], minlength=node_count)
    return np.log1p(degrees)[:, None]
