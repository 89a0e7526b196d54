"""From a store's arrays to batches: of many graphs, of one graph's nodes, and of its links."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from deepergcn.data.batch import Batch
from deepergcn.data.metrics import is_labelled
from deepergcn.data.store import Arrays
from deepergcn.data.transforms.edge_lists import CHUNK, compute_pair_keys
from deepergcn.errors import UserError

# Evaluation keeps no activations, so it can afford larger batches.
EVALUATION_BATCH_FACTOR = 8


class Sampler(Protocol):
    def count_train_steps(self, world_size: int) -> int:
        """The number of batches that each rank gets in an epoch."""

    def iterate_train_batches(self, rng: np.random.Generator, rank: int, world_size: int) -> Iterator[Batch]:
        """One rank's shard of an epoch; `rng` is in the same state on all ranks."""

    def count_evaluation_steps(self, split: str) -> int: ...

    def get_evaluation_batch(self, split: str, step: int) -> Batch:
        """Batches do not depend on the number of ranks, so neither does the score."""


class GraphSampler:
    """Batches of whole graphs, with labels on the graphs or on their nodes."""

    def __init__(self, arrays: Arrays, level: str, batch_size: int) -> None:
        self.arrays, self.level, self.batch_size = arrays, level, batch_size
        if "sizes" in arrays:
            self.starts = np.cumsum(arrays["sizes"], axis=0) - arrays["sizes"]

    def count_train_steps(self, world_size: int) -> int:
        graph_count = len(self.arrays["train"])
        if graph_count < world_size:
            raise UserError(
                f"{graph_count} training graphs cannot feed {world_size} devices; use fewer devices."
            )
        # A final single graph joins the batch before it: BatchNorm cannot train on one row.
        full, rest = divmod(graph_count // world_size, self.batch_size)
        return max(1, full + (rest > 1))

    def iterate_train_batches(self, rng: np.random.Generator, rank: int, world_size: int) -> Iterator[Batch]:
        return map(self.collate, self.split_training_graphs(rng, rank, world_size))

    def split_training_graphs(self, rng: np.random.Generator, rank: int, world_size: int) -> list[np.ndarray]:
        """The indices of the graphs in each batch."""
        shard = rng.permutation(self.arrays["train"])[rank::world_size]
        return np.split(shard, self.batch_size * np.arange(1, self.count_train_steps(world_size)))

    def count_evaluation_steps(self, split: str) -> int:
        return -(-len(self.arrays[split]) // (EVALUATION_BATCH_FACTOR * self.batch_size))

    def get_evaluation_batch(self, split: str, step: int) -> Batch:
        return self.collate(self.get_evaluation_graphs(split, step))

    def get_evaluation_graphs(self, split: str, step: int) -> np.ndarray:
        size = EVALUATION_BATCH_FACTOR * self.batch_size
        return self.arrays[split][step * size : (step + 1) * size]

    def collate(self, graphs: np.ndarray) -> Batch:
        batch, nodes = (
            self._stack_dense_graphs(graphs) if "adj" in self.arrays else self._join_sparse_graphs(graphs)
        )
        if "y" in self.arrays:
            y = self.arrays["y"].take(graphs if self.level == "graph" else nodes, axis=0)
            if self.level == "node":
                labelled = np.flatnonzero(is_labelled(y))
                batch.index, y = _to_tensor(labelled), y[labelled]
            batch.y = _to_tensor(y)
        return batch

    def _stack_dense_graphs(self, graphs: np.ndarray) -> tuple[Batch, np.ndarray]:
        x, adj = self.arrays["x"][graphs], self.arrays["adj"]
        nodes = (graphs[:, None] * x.shape[1] + np.arange(x.shape[1])).ravel()
        adjacency = _to_tensor(adj if adj.ndim == 2 else adj[graphs])
        return Batch(x=_to_tensor(x), edge_index=adjacency, num_graphs=len(graphs)), nodes

    def _join_sparse_graphs(self, graphs: np.ndarray) -> tuple[Batch, np.ndarray]:
        sizes = self.arrays["sizes"].take(graphs, axis=0)
        ends = sizes.cumsum(axis=0)
        offsets = ends - sizes
        shifts = self.starts.take(graphs, axis=0) - offsets
        nodes, edges = (shifts[:, k].repeat(sizes[:, k]) + np.arange(ends[-1, k]) for k in (0, 1))
        local = self.arrays["edges"].take(edges, axis=0).T
        batch = _gather_subgraph(
            self.arrays, nodes, edges, np.add(local, offsets[:, 0].repeat(sizes[:, 1]), order="C")
        )
        batch.graph_of_node = _to_tensor(np.arange(len(graphs)).repeat(sizes[:, 0]))
        batch.num_graphs = len(graphs)
        return batch, nodes


class NodeSampler:
    """One graph, whole or as the subgraphs of a random partition."""

    def __init__(self, arrays: Arrays, parts: int, eval_parts: int, seed: int) -> None:
        self.arrays, self.parts, self.eval_parts, self.seed = arrays, parts, eval_parts, seed
        limit = min(len(arrays["train"]), len(arrays["x"]) // 2)
        if max(parts, eval_parts) > max(limit, 1):
            raise UserError(f"data.parts and data.eval_parts can be at most {limit} on this graph.")
        self._full_batches: dict[str, Batch] = {}

    def count_train_steps(self, world_size: int) -> int:
        return -(-self.parts // world_size)

    def iterate_train_batches(self, rng: np.random.Generator, rank: int, world_size: int) -> Iterator[Batch]:
        if self.parts == 1:
            yield self._get_full_batch("train")
            return
        partition = Partition(self.arrays, self.parts, rng)
        for step in range(self.count_train_steps(world_size)):
            # Ranks that would run short in the last step start again from the first parts.
            yield partition.make_batch((step * world_size + rank) % self.parts, "train")

    def count_evaluation_steps(self, split: str) -> int:
        return 1 if self.eval_parts == 1 else len(self._evaluation_partition.find_parts(split))

    def get_evaluation_batch(self, split: str, step: int) -> Batch:
        if self.eval_parts == 1:
            return self._get_full_batch(split)
        partition = self._evaluation_partition
        return partition.make_batch(partition.find_parts(split)[step], split)

    @cached_property
    def _evaluation_partition(self) -> Partition:
        return Partition(self.arrays, self.eval_parts, np.random.default_rng(self.seed))

    @cached_property
    def _graph(self) -> Batch:
        return make_full_batch(self.arrays)

    def _get_full_batch(self, split: str) -> Batch:
        # The same tensors every time, because models cache a graph's structure per tensor.
        if split not in self._full_batches:
            index = self.arrays[split]
            y = _to_tensor(self.arrays["y"][index])
            self._full_batches[split] = replace(self._graph, index=_to_tensor(index), y=y)
        return self._full_batches[split]


class Partition:
    """A uniformly random division of one graph's nodes into equal parts, and the edges inside them."""

    def __init__(self, arrays: Arrays, parts: int, rng: np.random.Generator) -> None:
        self.arrays = arrays
        node_count = len(arrays["x"])
        # Assigning the training nodes round-robin first leaves no part without a loss.
        others = np.delete(np.arange(node_count), arrays["train"])
        order = np.concatenate([rng.permutation(arrays["train"]), rng.permutation(others)])
        self.part_of = np.empty(node_count, np.min_scalar_type(parts))
        self.part_of[order] = np.arange(node_count) % parts

        inner = [np.empty(0, np.int64)]
        for start in range(0, len(arrays["edges"]), CHUNK):
            source, target = self.part_of[arrays["edges"][start : start + CHUNK]].T
            inner.append(start + np.flatnonzero(source == target))
        self.inner_edges = np.concatenate(inner)
        self.part_of_edge = self.part_of[arrays["edges"][self.inner_edges, 1]]

    def find_parts(self, split: str) -> np.ndarray:
        return np.unique(self.part_of[self.arrays[split]])

    def make_batch(self, part: int, split: str) -> Batch:
        inside = self.part_of == part
        renumbered = inside.cumsum() - 1
        edges = self.inner_edges[self.part_of_edge == part]
        edge_index = renumbered[self.arrays["edges"].take(edges, axis=0).T]
        batch = _gather_subgraph(self.arrays, np.flatnonzero(inside), edges, edge_index)
        scored = self.arrays[split][inside[self.arrays[split]]]
        batch.index, batch.y = _to_tensor(renumbered[scored]), _to_tensor(self.arrays["y"][scored])
        return batch


class LinkSampler:
    """The graph of training edges, with node pairs to score."""

    def __init__(self, arrays: Arrays, batch_size: int) -> None:
        self.arrays, self.batch_size = arrays, batch_size
        self.graph = make_full_batch(arrays)
        self.edge_keys = np.sort(compute_pair_keys(arrays["edges"]))

    def count_train_steps(self, world_size: int) -> int:
        return -(-len(self.arrays["train"]) // self.batch_size)

    def iterate_train_batches(self, rng: np.random.Generator, rank: int, world_size: int) -> Iterator[Batch]:
        order = rng.permutation(len(self.arrays["train"]))
        for start in range(0, len(order), self.batch_size):
            positives = self.arrays["train"].take(order[start : start + self.batch_size], axis=0)
            yield self._make_batch(positives, self._sample_negatives(len(positives), rng))

    def count_evaluation_steps(self, split: str) -> int:
        return 1

    def get_evaluation_batch(self, split: str, step: int) -> Batch:
        positives, negatives = self.arrays[split], self.arrays[f"{split}_negatives"]
        batch = self._make_batch(positives, negatives)
        batch.y = torch.cat([torch.ones(len(positives), 1), torch.zeros(len(negatives), 1)])
        return batch

    def _make_batch(self, positives: np.ndarray, negatives: np.ndarray) -> Batch:
        return replace(self.graph, positives=_to_tensor(positives.T), negatives=_to_tensor(negatives.T))

    def _sample_negatives(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Uniform pairs that are not training edges. Avoiding held-out edges too would leak them."""
        pairs = np.empty((count, 2), np.int64)
        rejected = np.arange(count)
        for _ in range(20):  # bounded, for a graph with almost no unlinked pairs
            pairs[rejected] = rng.integers(len(self.arrays["x"]), size=(len(rejected), 2))
            keys = compute_pair_keys(pairs[rejected])
            rejected = rejected[
                self.edge_keys.take(np.searchsorted(self.edge_keys, keys), mode="clip") == keys
            ]
        return pairs


def make_full_batch(arrays: Arrays) -> Batch:
    values = {name: _to_tensor(arrays[name]) for name in ("edge_attr", "edge_weight") if name in arrays}
    return Batch(
        x=_to_tensor(arrays["x"]),
        edge_index=_to_tensor(arrays["edges"].T),
        edge_attr=values.get("edge_attr"),
        edge_weight=values.get("edge_weight"),
    )


def _gather_subgraph(arrays: Arrays, nodes: np.ndarray, edges: np.ndarray, edge_index: np.ndarray) -> Batch:
    edge_values: Arrays = {
        name: arrays[name].take(edges, axis=0) for name in ("edge_attr", "edge_weight") if name in arrays
    }
    return make_full_batch({"x": arrays["x"].take(nodes, axis=0), "edges": edge_index.T, **edge_values})


def _to_tensor(array: np.ndarray) -> Tensor:
    """A contiguous int64 or float32 tensor, which shares the array's memory where it can."""
    array = np.asarray(array, np.float32 if array.dtype.kind == "f" else np.int64, order="C")
    with torch.inference_mode(False):  # a tensor cached during `Trainer.validate` may be trained on later
        return torch.from_numpy(array if array.flags.writeable else array.copy())
