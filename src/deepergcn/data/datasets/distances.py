"""A generated node task that needs many hops and fails under over-smoothing."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from deepergcn.data import options
from deepergcn.data.datamodule import GraphData
from deepergcn.data.spec import DataSpec
from deepergcn.data.store import SPLITS, Description, Store, Write, in_memory
from deepergcn.data.transforms.edge_lists import make_simple_graph, write_graph

BRANCH_PROBABILITY = 0.2
MIN_TREE_COUNT = 10


class Distances(GraphData):
    """Classify each node of a random forest by its distance, 0 to `hops`, from the marked root of its tree.

    A model with k layers has a receptive field of k hops. Neighbours always differ in class, so a model
    that smooths their features fails too. Each tree lies within one split.
    """

    @options.validate_options
    def __init__(
        self,
        *,
        hops: Annotated[int, Field(ge=1, le=20)] = 5,
        trees: Annotated[int, Field(ge=MIN_TREE_COUNT, le=10_000)] = 80,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.hops = hops
        self.trees = trees

    def load(self) -> Store:
        return in_memory(self._write_arrays)

    def _write_arrays(self, write: Write) -> Description:
        rng = np.random.default_rng(0)  # the same data for every seed of a study
        tree = level = np.arange(self.trees)
        distance, edges = np.zeros(self.trees, np.int64), []
        for hop in range(1, self.hops + 1):
            parents = np.repeat(level, 1 + (rng.random(len(level)) < BRANCH_PROBABILITY))
            level = len(tree) + np.arange(len(parents))
            edges.append(np.stack([parents, level], axis=1))
            tree, distance = np.append(tree, tree[parents]), np.append(distance, np.full(len(level), hop))

        x = np.stack([distance == 0, rng.normal(scale=0.1, size=len(tree))], axis=1).astype(np.float32)
        write(x=x, y=distance)
        write_graph(write, make_simple_graph(np.concatenate(edges), len(tree)), len(tree))
        split = np.digitize(tree, [self.trees * 6 // 10, self.trees * 8 // 10])
        write(**{name: np.flatnonzero(split == index) for index, name in enumerate(SPLITS)})
        return Description(
            DataSpec(
                name="distances",
                level="node",
                task="multiclass",
                metric="acc",
                in_channels=x.shape[1],
                out_channels=self.hops + 1,
                generated=True,
            )
        )
