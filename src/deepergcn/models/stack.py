"""The deep stack of layers, for any convolution."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from deepergcn.choices import load_variant
from deepergcn.nn.conv.base import Convolution, Edges, LayerPosition
from deepergcn.nn.dense import make_norm
from deepergcn.nn.pooling import Pooling
from deepergcn.nn.recompute import checkpoint, has_external_modules
from deepergcn.nn.remedies.base import RemedySet
from deepergcn.nn.residuals.base import LayerContext, VirtualNode
from deepergcn.nn.reversible import Branch, ReversibleLayer, run_reversible

Observer = Callable[[int, Tensor], None]


class Stack(nn.Module):
    """`depth` layers from `in_channels` to `self.out_channels`; see `ResidualLayer` and `ReversibleLayer`."""

    def __init__(
        self,
        make_convolution: Callable[[LayerPosition], Convolution],
        in_channels: int,
        width: int,
        depth: int,
        *,
        residual: str,
        norm: str,
        final_norm: str,
        dropout: float,
        final_relu: bool,
        virtual_node: bool,
        checkpointing: bool,
        groups: int,
        remedies: RemedySet | None,
    ) -> None:
        super().__init__()
        layer_type: Any = ReversibleLayer if residual == "reversible" else load_variant("residual", residual)
        if residual == "reversible" and (groups < 2 or width % groups or in_channels != width):
            raise ValueError(
                f"reversible layers need 2 or more groups that divide the width, and inputs of that width; "
                f"got groups={groups}, width={width} and in_channels={in_channels}"
            )
        if virtual_node and not (layer_type.supports_virtual_node and in_channels == width):
            raise ValueError(
                f"a virtual node needs residual plain, res or res+, and a node encoder; "
                f"got residual={residual!r}, width={width} and in_channels={in_channels}"
            )
        self.residual, self.dropout = residual, dropout
        self.final_relu, self.checkpointing = final_relu, checkpointing
        self._normalize_features = self._combine_layers = None
        if remedies is not None:
            self._combine_layers = remedies.find_hook("combine_layers")
            if remedies.list_overriding("normalize_features"):
                self._normalize_features = remedies.normalize_features
            if residual == "reversible" and (self._combine_layers or self._normalize_features):
                raise ValueError(f"remedy={'+'.join(remedies)} does not support residual='reversible'")

        self.layers, self.out_channels, layer_channels = nn.ModuleList(), in_channels, []
        for index in range(depth):
            if residual == "reversible":
                position = LayerPosition(width // groups, width // groups, index, False)
                branch = Branch(make_convolution(position), make_norm(norm, width // groups))
                self.layers.append(ReversibleLayer(branch, groups))
                continue
            block_type = layer_type if index else layer_type.first_layer_type or layer_type
            norm_name = final_norm if index == depth - 1 and not layer_type.is_preactivation else norm
            layer = block_type(
                make_convolution(LayerPosition(self.out_channels, width, index, False)),
                make_norm(norm_name, width) if block_type.has_norm else None,
                VirtualNode(width, norm, dropout) if virtual_node and index else None,
                in_channels=self.out_channels,
                width=width,
                dropout=dropout,
                relu=final_relu or index < depth - 1,
            )
            self.layers.append(layer)
            self.out_channels = layer.out_channels
            layer_channels.append(layer.out_channels)
        if remedies is not None and self._combine_layers is not None:
            get_out_channels = remedies.find_hook("combine_layers", "get_out_channels")
            self.out_channels = get_out_channels(layer_channels or [in_channels])

        self.is_external = has_external_modules(self.layers)
        # Layers that normalise their input leave the last output to be normalised here.
        self.has_final_norm = depth > 0 and layer_type.is_preactivation
        self.norm = make_norm(final_norm, width) if self.has_final_norm else None
        # The virtual node's initial state. The name is a key of stored checkpoints.
        self.initial_summary = nn.Parameter(torch.zeros(1, width)) if virtual_node and depth else None

    def forward(
        self, h: Tensor, edges: Edges, pooling: Pooling | None, observer: Observer | None
    ) -> tuple[Tensor, Edges]:
        """The node features, and the edges with any updated features."""
        dropout, context = self.dropout * self.training, LayerContext(pooling, self._normalize_features)
        earlier_outputs = []
        if self.residual == "reversible" and self.layers:
            h = run_reversible(self.layers, h, edges, dropout, observer)
        else:
            virtual_node_state = None
            if self.initial_summary is not None and pooling is not None:
                virtual_node_state = self.initial_summary.expand(pooling.num_graphs, -1)
            recomputes = self.checkpointing and torch.is_grad_enabled()
            for index, layer in enumerate(self.layers):
                if index and self._combine_layers is not None:
                    earlier_outputs.append(h)
                if recomputes:
                    outputs = checkpoint(
                        layer, h, virtual_node_state, edges, context, is_external=self.is_external
                    )
                else:
                    outputs = layer(h, virtual_node_state, edges, context)
                h, virtual_node_state, edge_features = outputs
                if edge_features is not None:
                    edges = edges._replace(features=edge_features)
                if observer is not None:
                    observer(index, h)
        if self.has_final_norm:
            h = context.apply_activation(h, self.norm, relu=self.final_relu, dropout=dropout)
        return h if self._combine_layers is None else self._combine_layers([*earlier_outputs, h]), edges
