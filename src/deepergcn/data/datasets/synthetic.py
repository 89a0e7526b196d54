"""Generated graphs whose labels need a known number of hops."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from deepergcn.data import options
from deepergcn.data.datamodule import GraphData
from deepergcn.data.spec import DataSpec
from deepergcn.data.store import SPLITS, Description, Store, Write, in_memory
from deepergcn.data.transforms.edge_lists import write_edges
from deepergcn.errors import UserError

COLOURS = 2
SIDE_NODE_COUNT = 3
MAX_ADJACENCY_ENTRIES = 10**9


class Synthetic(GraphData):
    """Predict the colour of the node that is `hops` edges away.

    A graph is two copies of one random tree: a path of `hops` edges with a few side nodes. Each copy's first
    node has a different colour, and its last node is labelled with that colour. Within `hops - 1` edges
    the two labelled nodes have identical neighbourhoods, so a shallower model has an accuracy of 0.5.
    """

    @options.validate_options
    def __init__(
        self,
        *,
        hops: Annotated[int, Field(ge=1, le=1000)] = 4,
        graphs: Annotated[int, Field(ge=10, le=options.MAX_INTEGER)] = 640,
        dense: bool = False,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.hops = hops
        self.graphs = graphs
        self.dense = dense
        if graphs * (COLOURS * (hops + 1 + SIDE_NODE_COUNT)) ** 2 > MAX_ADJACENCY_ENTRIES:
            raise UserError(
                f"data.graphs={graphs} and data.hops={hops} exceed the limit of {MAX_ADJACENCY_ENTRIES:,} "
                "adjacency entries; lower one of them."
            )

    def load(self) -> Store:
        return in_memory(self._write_arrays)

    def _write_arrays(self, write: Write) -> Description:
        rng = np.random.default_rng(0)  # the same data for every seed of a study
        size = self.hops + 1 + SIDE_NODE_COUNT
        graph = np.arange(self.graphs)[:, None]
        child = np.arange(1, size)
        parent = np.where(child <= self.hops, child - 1, rng.integers(child, size=(self.graphs, size - 1)))
        colour = rng.permuted(np.tile(np.arange(COLOURS), (self.graphs, 1)), axis=1)

        # Features: the colour, one-hot; a mark on the labelled node; noise that both copies share.
        x = np.zeros((self.graphs, COLOURS, size, COLOURS + 2), np.float32)
        x[graph, np.arange(COLOURS), 0, colour] = 1
        x[:, :, self.hops, COLOURS] = 1
        x[..., -1] = rng.normal(scale=0.1, size=(self.graphs, 1, size))
        y = np.full((self.graphs, COLOURS, size), -1)
        y[:, :, self.hops] = colour
        adj = np.tile(np.eye(COLOURS * size, dtype=bool), (self.graphs, 1, 1))
        for first in range(0, COLOURS * size, size):
            adj[graph, first + child, first + parent] = adj[graph, first + parent, first + child] = True

        if self.dense:
            write(x=x.reshape(self.graphs, COLOURS * size, -1), adj=adj.astype(np.float32))
        else:
            write(x=x.reshape(-1, x.shape[-1]))
            sizes = np.stack([np.full(self.graphs, COLOURS * size), adj.sum(axis=(1, 2))], axis=1)
            write_edges(write, np.argwhere(adj)[:, [2, 1]], sizes)
        splits = np.split(np.arange(self.graphs), [self.graphs * 6 // 10, self.graphs * 8 // 10])
        write(y=y.ravel(), **dict(zip(SPLITS, splits, strict=True)))
        return Description(
            DataSpec(
                name="synthetic",
                level="node",
                task="multiclass",
                metric="acc",
                in_channels=x.shape[-1],
                out_channels=COLOURS,
                generated=True,
            )
        )
