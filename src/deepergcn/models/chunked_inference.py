"""Exact inference on a graph that is too large for the model's device."""

import copy
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from deepergcn.models.network import Network
from deepergcn.nn.conv.base import Convolution, Edges
from deepergcn.nn.conv.gen import GENConv
from deepergcn.nn.dense import MLP
from deepergcn.nn.instance_norm import GraphInstanceNorm
from deepergcn.ops import Graph, NormalizedGraph


@torch.no_grad()
def predict_in_chunks(
    model: Network,
    x: Tensor,
    edge_index: Tensor,
    edge_attr: Tensor | None = None,
    batch: Tensor | None = None,
    *,
    edge_weight: Tensor | None = None,
    chunk_edges: int = 2_000_000,
) -> Tensor:
    """What `model` gives in evaluation mode, for inputs that stay on the host.

    Layer by layer, each convolution runs on the model's device for a range of nodes with about
    `chunk_edges` incoming edges. The node-wise steps between them run on the host.
    """
    device = next(model.parameters()).device
    host_model = copy.deepcopy(model).cpu().eval()
    partitioner = _Partitioner(chunk_edges)
    for parent in list(host_model.modules()):
        for name, child in list(parent.named_children()):
            if isinstance(child, Convolution):
                setattr(parent, name, _ChunkedConvolution(child, partitioner, device))
    return host_model(x, edge_index, edge_attr, batch, edge_weight=edge_weight)


class _Chunk(NamedTuple):
    """A range of targets with all their incoming edges, as a graph of its own."""

    targets: slice
    nodes: Tensor  # the targets, then the other sources
    edge_ids: Tensor | slice
    graph: Graph

    def select_edges(self, edges: Edges, device: torch.device) -> Edges:
        def select_rows(values: Tensor | None, rows: Tensor | slice) -> Any:
            return None if values is None else values[rows].to(device)

        rowptr, source, order = (
            each.to(device) for each in (self.graph.rowptr, self.graph.source, self.graph.order)
        )
        structure: Any = Graph(rowptr, source, order, len(self.nodes))
        if isinstance(adjacency := edges.structure, NormalizedGraph):
            factors = (
                select_rows(adjacency.edge_weight, self.edge_ids),
                select_rows(adjacency.loops, self.nodes),
                select_rows(adjacency.scale, self.nodes),
            )
            structure = NormalizedGraph(structure, *factors)
        return Edges(
            structure,
            select_rows(edges.features, self.edge_ids),
            select_rows(edges.basis, slice(None)),
            initial_features=select_rows(edges.initial_features, self.nodes),
        )


class _Partitioner:
    """Partitions the graph once, for all layers."""

    def __init__(self, chunk_edges: int) -> None:
        if chunk_edges < 1:
            raise ValueError(f"chunk_edges must be at least 1, not {chunk_edges}")
        self.chunk_edges = chunk_edges
        self.chunks: list[_Chunk] = []

    def __call__(self, graph: Graph) -> list[_Chunk]:
        if not self.chunks:
            # A node counts as an edge, so that isolated ones cannot make a chunk large.
            work = graph.rowptr + torch.arange(len(graph.rowptr))
            starts = torch.searchsorted(work, torch.arange(0, int(work[-1]), self.chunk_edges))
            bounds = sorted({*starts.tolist(), graph.num_targets})
            self.chunks = [_build_chunk(graph, first, last) for first, last in pairwise(bounds)]
        return self.chunks


def _build_chunk(graph: Graph, first: int, last: int) -> _Chunk:
    edge_range = slice(int(graph.rowptr[first]), int(graph.rowptr[last]))
    source = graph.source[edge_range]
    is_external = (source < first) | (source >= last)
    external_sources, position = source[is_external].unique(return_inverse=True)
    local_source = (source - first).masked_scatter(is_external, (position + last - first).int())
    rowptr = graph.rowptr[first : last + 1] - edge_range.start
    rowptr = torch.cat([rowptr, rowptr[-1:].expand(len(external_sources))])
    nodes = torch.cat([torch.arange(first, last, dtype=external_sources.dtype), external_sources])
    edge_ids = graph.order[edge_range] if len(graph.order) else edge_range
    return _Chunk(
        slice(first, last), nodes, edge_ids, Graph(rowptr, local_source, graph.order[:0], len(nodes))
    )


class _ChunkedConvolution(nn.Module):
    def __init__(self, convolution: Convolution, partitioner: _Partitioner, device: torch.device) -> None:
        super().__init__()
        self.convolution, self.partitioner, self.device = convolution, partitioner, device
        # An MLP that needs the statistics of whole graphs runs on the host, after all chunks.
        self.host_mlp = None
        conv: Any = convolution.conv
        if isinstance(conv, GENConv) and any(isinstance(each, GraphInstanceNorm) for each in conv.mlp):
            self.host_mlp, conv.mlp = conv.mlp, MLP()

    def forward(self, x: Tensor, edges: Edges) -> Tensor:
        structure = edges.structure
        if not isinstance(structure, Graph | NormalizedGraph) or self.convolution.updates_edge_features:
            # Such a layer may read more than a node's incoming edges, so it gets the whole graph.
            return self.convolution(x, edges)
        self.convolution.to(self.device)
        out = None
        for chunk in self.partitioner(
            structure.graph if isinstance(structure, NormalizedGraph) else structure
        ):
            chunk_output = self.convolution(
                x.index_select(0, chunk.nodes).to(self.device), chunk.select_edges(edges, self.device)
            )
            if out is None:
                out = x.new_empty(len(x), chunk_output.shape[1])
            out[chunk.targets] = chunk_output[: chunk.targets.stop - chunk.targets.start]
        assert out is not None
        return out if self.host_mlp is None else self.host_mlp(out, edges.pooling)
