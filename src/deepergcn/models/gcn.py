"""GCN (Kipf and Welling, arXiv 1609.02907) at any depth."""

from typing import Any

from deepergcn.models.network import Network
from deepergcn.nn.conv.base import LayerSpec
from deepergcn.nn.conv.gcn import EdgeGraphConvolution, GraphConvolution


class GCN(Network):
    """A `Network` of `GraphConvolution` layers or, with an `edge_dim`, of `EdgeGraphConvolution` layers."""

    _looks_up_bonds = False

    def __init__(
        self, in_channels: int, hidden_channels: int, num_layers: int, out_channels: int, **options: Any
    ) -> None:
        layer = LayerSpec(GraphConvolution if options.get("edge_dim") is None else EdgeGraphConvolution, {})
        super().__init__(in_channels, hidden_channels, num_layers, out_channels, layer=layer, **options)
