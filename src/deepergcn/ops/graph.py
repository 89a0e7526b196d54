"""A graph's edges sorted by target (CSR): built once, then shared by every layer."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from deepergcn.ops.backends import is_transformed

# Node and edge indices are stored in 32 bits.
MAX_SIZE = 2**31 - 1


class _CacheEntry(NamedTuple):
    version: Any
    value: Any


class Graph:
    """Edges `rowptr[i]:rowptr[i + 1]` end at node i. Make one with `Graph.of`, which checks the indices.

    A graph is immutable, and owns everything that is derived from it: see `get_cached`.

    Inside a CUDA graph nothing can be checked, and edges from node N to node N, one past the last, are
    padding: they sort to after `rowptr[-1]`, where the Triton kernels skip them.

    Args:
        rowptr: int64 [num_targets + 1].
        source: int32 [E].
        order: int32 [E], each edge's column in `edge_index`; empty if that was sorted already.
    """

    def __init__(self, rowptr: Tensor, source: Tensor, order: Tensor, num_sources: int) -> None:
        self.rowptr, self.source, self.order, self.num_sources = rowptr, source, order, num_sources
        self._cache: dict[Hashable, _CacheEntry] = {}

    @staticmethod
    def of(edge_index: Tensor | Graph, num_sources: int, num_targets: int | None = None) -> Graph:
        """The structure of `edge_index` [2, E], reused for as long as that tensor lives unchanged."""
        if isinstance(edge_index, Graph):
            graph = edge_index
            if num_sources != graph.num_sources:
                raise ValueError(
                    f"graph.num_sources={graph.num_sources} does not match x.size(0)={num_sources}"
                )
            if num_targets not in (None, graph.num_targets):
                raise ValueError(
                    f"graph.num_targets={graph.num_targets} does not match num_targets={num_targets}"
                )
            return graph
        if (
            edge_index.dim() != 2
            or len(edge_index) != 2
            or edge_index.dtype not in (torch.int32, torch.int64)
        ):
            raise ValueError(
                f"edge_index needs integers in shape [2, E], not {edge_index.dtype} {list(edge_index.shape)}"
            )
        num_targets = num_sources if num_targets is None else num_targets
        if torch.compiler.is_compiling():
            rowptr, source, order = _sort_traceably(edge_index, num_sources, num_targets)
            return Graph(rowptr, source, order, num_sources)
        return _look_up_graph(edge_index, num_sources, num_targets)

    @staticmethod
    def from_sparse_features(x: Tensor) -> Graph:
        """For a coalesced COO matrix [N, F]: an edge from node N + j to node i for each entry (i, j)."""

        def build_graph() -> Graph:
            row, column = x.indices()
            return Graph.of(torch.stack([len(x) + column, row]), sum(x.shape))

        return _get_or_build(_graphs, x, build_graph, x.is_inference() or x._version)

    @staticmethod
    def from_operator_inputs(rowptr: Tensor, source: Tensor, order: Tensor, num_sources: int) -> Graph:
        """The graph inside a compiled operator, which can receive only tensors.

        It is attached to `rowptr`, so that the layers of one step share its transpose.
        """
        graphs = vars(rowptr).setdefault("_graphs", {})
        # `detach` avoids a reference cycle. A graph and its presorted form share `rowptr`.
        key = order.shape[0], num_sources
        return _get_or_build(graphs, key, lambda: Graph(rowptr.detach(), source, order, num_sources))

    @property
    def num_targets(self) -> int:
        return self.rowptr.shape[0] - 1

    @property
    def num_edges(self) -> int:
        return self.source.shape[0]

    def get_cached[T](self, key: Hashable, build: Callable[[], T], version: Any = None) -> T:
        """The result of `build`, which must not refer to this graph, kept until `version` changes.

        What a CUDA graph reads must stay alive, so it needs a `key` of its own instead of a `version`.
        """
        return _get_or_build(self._cache, key, build, version)

    def compute_degrees(self) -> Tensor:
        return self.rowptr.diff()

    def compute_targets(self, dtype: torch.dtype = torch.int64) -> Tensor:
        """The target of each edge in `source`; `dtype` is the narrowest type that the caller accepts."""
        if self.rowptr.is_cuda:  # `repeat_interleave` gives all of a hub's edges to one warp
            indices = torch.arange(self.num_edges, device=self.rowptr.device)
            return torch.searchsorted(self.rowptr[1:], indices, right=True, out_int32=dtype == torch.int32)
        with_padding = self.rowptr.diff(append=self.rowptr.new_full((1,), self.num_edges))
        return torch.repeat_interleave(with_padding, output_size=self.num_edges)

    def sort_edge_values(self, per_edge: Tensor) -> Tensor:
        """Permute rows that follow `edge_index` into the order of `source`."""
        return per_edge.index_select(0, self.order) if self.order.shape[0] else per_edge

    def presorted(self) -> Graph:
        """The same edges with a separate cache, for features that have been through `sort_edge_values`."""
        if not self.order.shape[0]:
            return self
        return self.get_cached(
            "presorted", lambda: Graph(self.rowptr, self.source, self.order[:0], self.num_sources)
        )

    def reversed(self) -> Graph:
        """The transpose; its `order` still refers to the original `edge_index`."""

        def build_transpose() -> Graph:
            rowptr, source, order = _sort_edges(
                self.compute_targets(torch.int32), self.source, self.num_sources
            )
            if len(self.order):
                order = self.order.index_select(0, order) if len(order) else self.order
            return Graph(rowptr, source, order, self.num_targets)

        return self.get_cached("reversed", build_transpose)


# The only global cache: from a tensor that lists edges to its `Graph`, for that tensor's lifetime.
_graphs = WeakIdKeyDictionary()


def _get_or_build[T](cache: Any, key: Any, build: Callable[[], T], version: Any = None) -> T:
    # Traced and transformed tensors must not outlive their trace or transform.
    if torch.compiler.is_compiling() or is_transformed():
        return build()
    entry = cache.get(key)
    if entry is None or entry.version != version:
        # What evaluation builds may later be saved for a backward pass.
        with torch.inference_mode(False), torch.no_grad():
            entry = cache[key] = _CacheEntry(version, build())
    return entry.value


def _look_up_graph(edge_index: Tensor, num_sources: int, num_targets: int) -> Graph:
    def build_graph() -> Graph:
        source, target = edge_index[0], edge_index[1]
        check_edges(source, target, num_sources, num_targets)
        rowptr, source, order = _sort_edges(source, target, num_targets)
        return Graph(rowptr, source, order, num_sources)

    if edge_index.is_cpu and not is_transformed():
        from deepergcn.ops.cpu.sorting import compute_checksum

        # Unlike the version counter, this also detects writes through NumPy or `.data`.
        content = compute_checksum(_to_numpy(edge_index[0]), _to_numpy(edge_index[1]))
    elif edge_index.is_inference():
        return build_graph()
    else:
        content = edge_index._version
    version = content, edge_index.shape, num_sources, num_targets
    return _get_or_build(_graphs, edge_index, build_graph, version)


def _to_numpy(indices: Tensor) -> Any:
    return indices.long().contiguous().numpy()


def is_capturing(tensor: Tensor) -> bool:
    """Whether work on the tensor is being recorded as a CUDA graph, so that its values cannot be read."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def check_edges(source: Tensor, target: Tensor, num_sources: int, num_targets: int) -> None:
    if (size := max(num_sources, num_targets, len(source))) > MAX_SIZE:
        raise ValueError(f"a graph can have at most {MAX_SIZE:,} nodes and as many edges, not {size:,}")
    check_range(source, num_sources, "edge_index names source node", "nodes")
    check_range(target, num_targets, "edge_index names target node", "nodes")


def check_range(indices: Tensor, count: int, subject: str, unit: str) -> None:
    if len(indices) and not is_capturing(indices):
        low, high = torch.stack(torch.aminmax(indices)).tolist()
        if low < 0 or high >= count:
            raise IndexError(f"{subject} {low if low < 0 else high}, but there are {count} {unit}")


def _sort_edges(source: Tensor, target: Tensor, num_targets: int) -> tuple[Tensor, Tensor, Tensor]:
    if source.is_cpu and not is_transformed():
        from deepergcn.ops.cpu.sorting import sort_by_target

        rowptr, source, order = map(
            torch.from_numpy, sort_by_target(_to_numpy(source), _to_numpy(target), num_targets)
        )
        return rowptr, source, order
    return sort_with_torch(source, target, num_targets)


def sort_with_torch(source: Tensor, target: Tensor, num_targets: int) -> tuple[Tensor, Tensor, Tensor]:
    # A radix sort, whose time is proportional to the bits of its keys.
    key_type = torch.int16 if num_targets < 2**15 - 1 else torch.int32
    target, order = target.to(key_type).sort(stable=True)
    rowptr = torch.searchsorted(target, torch.arange(num_targets + 1, device=target.device, dtype=key_type))
    return rowptr, source.int().index_select(0, order), order.int()


@torch.library.custom_op("deepergcn::sort_edges", mutates_args=())
def _sort_traceably(edge_index: Tensor, num_sources: int, num_targets: int) -> tuple[Tensor, Tensor, Tensor]:
    # Copies, as compiled code reuses the memory of results; and `order` in full, so that shapes are static.
    graph = _look_up_graph(edge_index, num_sources, num_targets)
    order = (
        graph.order.clone() if len(graph.order) else torch.arange(graph.num_edges, device=edge_index.device)
    )
    return graph.rowptr.clone(), graph.source.clone(), order.int()


@_sort_traceably.register_fake
def _(edge_index: Tensor, num_sources: int, num_targets: int) -> tuple[Tensor, Tensor, Tensor]:
    per_edge = edge_index.new_empty(edge_index.shape[1], dtype=torch.int32)
    return edge_index.new_empty(num_targets + 1, dtype=torch.int64), per_edge, torch.empty_like(per_edge)
