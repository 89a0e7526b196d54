"""DeeperGCN (arXiv 2006.07739)."""

from typing import Any

from torch import nn

from deepergcn.models.network import REVISION, Network, resolve_norm
from deepergcn.nn import GENConv
from deepergcn.nn.conv.base import LayerSpec


class DeeperGCN(Network):
    """A `Network` of GENConv layers, each with its own copy of the aggregator; `options` are Network's."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        aggr: str | nn.Module = "softmax",
        learn_t: bool = False,
        residual: str = "res+",
        norm: str = "layer",
        mlp_layers: int = 2,
        dropout: float = 0.0,
        edge_dim: int | None = None,
        *,
        t: float = 1.0,
        p: float = 1.0,
        learn_p: bool = False,
        y: float = 0.0,
        learn_y: bool = False,
        msg_norm: bool = False,
        learn_msg_scale: bool = False,
        **options: Any,
    ) -> None:
        layer_options = {
            "aggr": aggr, "t": t, "learn_t": learn_t, "p": p, "learn_p": learn_p, "y": y, "learn_y": learn_y,
            "msg_norm": msg_norm, "learn_msg_scale": learn_msg_scale, "num_layers": mlp_layers, "bias": True,
            "norm": resolve_norm(norm, options.get("revision", REVISION)),
        }  # fmt: skip
        super().__init__(
            in_channels, hidden_channels, num_layers, out_channels, layer=LayerSpec(GENConv, layer_options),
            residual=residual, norm=norm, dropout=dropout, edge_dim=edge_dim, **options,
        )  # fmt: skip
