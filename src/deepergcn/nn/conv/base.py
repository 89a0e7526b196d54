"""A batch's edges as a stack of layers shares them, and the interface of a convolution over them."""

from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from deepergcn.nn.dense import has_hooks, is_unmodified_module
from deepergcn.nn.encoders import EdgeMap
from deepergcn.nn.pooling import Pooling


class RawEdges(NamedTuple):
    """The edges as a model receives them."""

    edge_index: Tensor
    edge_attr: Tensor | None
    edge_weight: Tensor | None


class Edges(NamedTuple):
    """Prepared once per batch."""

    structure: Any  # `edge_index`, or what `prepare_graph` made of it
    features: Tensor | None = None
    basis: Tensor | None = None
    # The graph of each node, in a batch of several, if a norm or a user's layer needs it.
    pooling: Pooling | None = None
    initial_features: Tensor | None = None  # the node encoder's output, for `needs_initial_features`


class GraphContext(NamedTuple):
    node_count: int
    edge_weight: Tensor | None  # for `supports_edge_weight`
    dtype: torch.dtype
    is_training: bool
    revision: int


class LayerPosition(NamedTuple):
    in_channels: int
    out_channels: int
    layer_index: int
    is_output_layer: bool


class GraphLayer(nn.Module):
    """A built-in convolution. A subclass implements `forward(x, edges, edge_encoder)`.

    `edge_encoder` is None, or the layer's encoder for `edges.features`, as `aggregate` takes it.
    """

    supports_edge_attr = False  # edge weights then count as one feature
    supports_edge_weight = False  # `prepare_graph` uses the weights unencoded
    supports_dense_adjacency = False  # `prepare_graph` also takes a float adjacency matrix
    # No host synchronisation or data-dependent shape, and padding is handled; see `Pooling` and `Graph`.
    supports_cuda_graph = False
    needs_initial_features = False
    updates_edge_features = False  # `forward` also returns the next layer's features [E, out_channels]

    @classmethod
    def build_layer(cls, position: LayerPosition, **options: Any) -> Self:
        return cls(position.in_channels, position.out_channels, **options)

    @staticmethod
    def prepare_graph(edges: Edges, context: GraphContext) -> Edges:
        """Called once for all layers. Chunked inference needs a `Graph` or `NormalizedGraph` structure."""
        return edges

    def convolve(self, x: Tensor, edges: Edges, edge_encoder: Tensor | None, skip: Tensor | None) -> Tensor:
        """Override this to give `forward` another signature, or to add `skip` inside a kernel."""
        out = self(x, edges, edge_encoder)
        return out if skip is None else skip + out


class LayerSpec(NamedTuple):
    """A `GraphLayer` subclass with its options, as the `layer` of a `Network`."""

    layer_type: type[GraphLayer]
    options: dict[str, Any]


class Convolution(nn.Module):
    """A convolution with its own map of edge features: the only part of a layer that reads neighbours."""

    def __init__(self, conv: Any, edge_map: EdgeMap | None) -> None:
        super().__init__()
        self.conv, self.edge_map = conv, edge_map
        self.updates_edge_features = isinstance(conv, GraphLayer) and conv.updates_edge_features

    def forward(self, x: Tensor, edges: Edges) -> Tensor:
        edge_map = self.edge_map
        return self.conv.convolve(x, edges, None if edge_map is None else edge_map(edges.basis), None)


def convolve_with_skip(convolution: Convolution, x: Tensor, edges: Edges, skip: Tensor) -> Tensor:
    """skip + convolution(x, edges). Unless a hook reads the output, the convolution may fuse the sum."""
    if is_unmodified_module(convolution, Convolution) and not has_hooks(conv := convolution.conv):
        edge_map = convolution.edge_map
        return conv.convolve(x, edges, None if edge_map is None else edge_map(edges.basis), skip)
    return skip + convolution(x, edges)
