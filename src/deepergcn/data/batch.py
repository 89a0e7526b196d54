"""The format in which every loader passes data to a task."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from torch import Tensor


@dataclass(kw_only=True)
class Batch:
    """One graph, several disjoint ones, or a dense stack of them. Edges run from row 0 to row 1."""

    x: Tensor  # [N, F], or [B, N, F] with a dense adjacency
    edge_index: Tensor  # int64 [2, E], or a float adjacency [N, N] or [B, N, N] whose rows are targets
    edge_attr: Tensor | None = None  # [E, edge_channels]
    edge_weight: Tensor | None = None  # [E]
    graph_of_node: Tensor | None = None  # [N], sorted; for sparse batches of graphs
    num_graphs: int | None = None

    # Which rows of the model's output, flattened to [rows, out_channels], are scored; None for all.
    index: Tensor | None = None
    # Labels of the scored rows: int64 [n] for multiclass, otherwise float32 [n, out_channels].
    y: Tensor | None = None

    # Link prediction: node pairs [2, P] that are, and are not, linked.
    positives: Tensor | None = None
    negatives: Tensor | None = None

    def map_tensors(self, transform: Callable[[str, Tensor], Tensor]) -> Self:
        """A batch with `transform(name, tensor)` in place of each tensor."""
        transformed: dict[str, Any] = {
            name: transform(name, value) for name, value in vars(self).items() if isinstance(value, Tensor)
        }
        return replace(self, **transformed)
