"""Encoder, stack and head around any convolution."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from deepergcn.choices import POOLINGS, check_choice
from deepergcn.models.link_head import LinkHead
from deepergcn.models.stack import Observer, Stack
from deepergcn.nn.conv.base import (
    Convolution,
    Edges,
    GraphContext,
    GraphLayer,
    LayerPosition,
    LayerSpec,
    RawEdges,
)
from deepergcn.nn.conv.custom import CustomLayerFactory, refuse_negative_weights, wrap_revision_1_layer
from deepergcn.nn.dense import GRAPH_INSTANCE_NORM, Linear, apply_norm_activation
from deepergcn.nn.encoders import EdgeEncoder, make_node_encoder
from deepergcn.nn.pooling import Pooling
from deepergcn.nn.remedies.base import RemedySet
from deepergcn.nn.sparse_features import apply_sparse_linear
from deepergcn.ops.normalized_graph import squeeze_edge_weight

# Checkpoints store the revision of their model's arithmetic, so that they keep predicting the same values.
# In revision 1, norm="instance" normalises each node across its channels, GCN's degrees sum signed weights,
# and a user's layer is built as `layer(inputs, outputs)` and called with positional arguments, unchecked.
REVISION = 2

_LEARNED_SCALARS = {
    "aggr_module.t": "t",
    "aggr_module.p": "p",
    "aggr_module.y": "y",
    "msg_norm.scale": "msg_scale",
}


def add_stored_revision(model_config: dict[str, Any]) -> dict[str, Any]:
    """A copy of `model_config` with its revision: those stored without one have revision 1."""
    return {"revision": 1} | model_config


def resolve_norm(norm: str, revision: int) -> str:
    """The name under which `make_norm` builds a model's `norm`."""
    return GRAPH_INSTANCE_NORM if norm == "instance" and revision > 1 else norm


class Network(nn.Module):
    """A deep GNN whose convolutions come from `layer(in_channels, out_channels)`.

    Each is called as `conv(x, edge_index)`, with encoded edge features if there is an `edge_dim`. Further
    arguments are matched by signature, and a layer that does not fit is refused; see `CustomLayerFactory`.

    Args:
        residual: plain, res, res+, dense or reversible.
        norm: batch, layer, instance (statistics per graph) or none.
        node_encoder: linear, atom, proteins, embedding (`in_channels` is the number of nodes) or none.
        edge_dim: The width of raw edge features, if they are to be used.
        edge_encoder: linear (one map per layer), shared (a common map, then one per layer), bond, or
            weight (linear, but a layer that takes `edge_weight` gets the weights as they are).
        ignore_edge_features: Discard edge features and weights, for a `layer` that cannot use them.
        head: node, graph or link.
        output_layer: linear, or conv to take the outputs straight from the last convolution.
        final_relu: Whether the stack's last activation has a ReLU.
        checkpointing: Keep only each layer's input for the backward pass.
        groups: How many groups of channels a reversible layer has.
        link_layers: The depth of the link head's MLP.
        remedies: The options of each module of `nn.remedies` to apply, by name.
        revision: The arithmetic that stored weights were trained with; see `REVISION`.
    """

    def __init__(
        self,
        in_channels: int,
        hidden_channels: int,
        num_layers: int,
        out_channels: int,
        *,
        layer: Callable[..., nn.Module] | LayerSpec,
        residual: str = "res+",
        norm: str = "layer",
        dropout: float = 0.0,
        input_dropout: float = 0.0,
        node_encoder: str = "linear",
        edge_dim: int | None = None,
        edge_encoder: str = "linear",
        head: str = "node",
        output_layer: str = "linear",
        pooling: str = "mean",
        virtual_node: bool = False,
        final_relu: bool = True,
        checkpointing: bool = False,
        groups: int = 2,
        link_layers: int = 3,
        ignore_edge_features: bool = False,
        remedies: dict[str, dict[str, Any]] | None = None,
        revision: int = REVISION,
    ) -> None:
        super().__init__()
        if min(in_channels, hidden_channels, num_layers, out_channels) < 1:
            raise ValueError(
                "in_channels, hidden_channels, num_layers and out_channels must be at least 1, "
                f"not {in_channels}, {hidden_channels}, {num_layers} and {out_channels}"
            )
        if not (0 <= dropout <= 1 and 0 <= input_dropout <= 1):
            raise ValueError(f"dropout={dropout} and input_dropout={input_dropout} must be between 0 and 1")
        check_choice("head", head, ("node", "graph", "link"))
        check_choice("output_layer", output_layer, ("linear", "conv"))
        check_choice("pooling", pooling, POOLINGS)
        if virtual_node and head != "graph":
            raise ValueError(f"virtual_node=True needs head='graph', not {head!r}")
        if not 1 <= revision <= REVISION:
            raise ValueError(
                f"revision must be 1 to {REVISION}, not {revision}; a later one needs an upgrade"
            )
        if ignore_edge_features and edge_dim is not None:
            raise ValueError(f"ignore_edge_features=True contradicts edge_dim={edge_dim}")
        self.layer_type = layer_type = layer.layer_type if isinstance(layer, LayerSpec) else GraphLayer
        if isinstance(layer, LayerSpec) and edge_dim is not None and not layer_type.supports_edge_attr:
            raise ValueError(
                f"{layer_type.__name__} cannot use the data's edge features or weights "
                f"(edge_dim={edge_dim}). Choose another model, or train without them: "
                "+model.ignore_edge_features=true."
            )
        if residual == "reversible" and (
            layer_type.needs_initial_features or layer_type.updates_edge_features
        ):
            raise ValueError(f"{layer_type.__name__} does not support residual='reversible'")
        norm = resolve_norm(norm, revision)
        self.revision, self.ignore_edge_features = revision, ignore_edge_features
        self.level, self.pooling, self.input_dropout = head, pooling, input_dropout
        self._observer: Observer | None = None

        self.node_encoder = make_node_encoder(node_encoder, in_channels, hidden_channels)
        self.edge_encoder = None
        if edge_dim is not None:
            self.edge_encoder = EdgeEncoder(edge_encoder, edge_dim, hidden_channels, self._looks_up_bonds)

        custom_layers = None
        if revision > 1 and not isinstance(layer, LayerSpec):
            custom_layers = CustomLayerFactory(layer, self.edge_encoder)
        self.remedies = remedy_set = RemedySet(remedies, hidden_channels) if remedies else None
        self._layers_need_pooling = norm == GRAPH_INSTANCE_NORM or custom_layers is not None or bool(remedies)
        # If not None, the training loop calls it in place of `loss.backward()`; see `Remedy`.
        self.gradient_hook = remedy_set and remedy_set.find_hook("compute_gradients")
        self.supports_cuda_graph = (
            layer_type.supports_cuda_graph
            and self.gradient_hook is None
            and all(each.supports_cuda_graph for each in (remedy_set or {}).values())
        )
        self.supports_dense_adjacency = layer_type.supports_dense_adjacency and not (
            ignore_edge_features or (remedy_set and remedy_set.list_overriding("transform_graph"))
        )

        def make_convolution(position: LayerPosition) -> Convolution:
            inputs, outputs, encoder = position.in_channels, position.out_channels, self.edge_encoder
            if custom_layers is not None:
                return custom_layers.build_convolution(inputs, outputs, position.is_output_layer)
            if not isinstance(layer, LayerSpec):
                return wrap_revision_1_layer(
                    layer(inputs, outputs), encoder.make_map(outputs) if encoder else None
                )
            conv = layer_type.build_layer(position, **layer.options)
            if encoder is None or (layer_type.updates_edge_features and position.layer_index):
                return Convolution(conv, None)
            return Convolution(conv, encoder.make_map(outputs))

        final_norm = norm
        pools_final_norm = head == "graph" and output_layer == "linear" and not final_relu
        if norm == GRAPH_INSTANCE_NORM and pools_final_norm and pooling != "max":
            # Statistics per graph would make every graph's mean and sum 0, so normalise across channels.
            final_norm = "instance"
        self.stack = Stack(
            make_convolution,
            in_channels if node_encoder == "none" else hidden_channels,
            hidden_channels,
            num_layers - (output_layer == "conv"),
            residual=residual,
            norm=norm,
            final_norm=final_norm,
            dropout=dropout,
            final_relu=final_relu,
            virtual_node=virtual_node,
            checkpointing=checkpointing,
            groups=groups,
            remedies=remedy_set,
        )
        channels = self.stack.out_channels
        self.last_convolution = None
        if output_layer == "conv":
            self.last_convolution = make_convolution(
                LayerPosition(
                    channels, hidden_channels if head == "link" else out_channels, num_layers - 1, True
                )
            )
            channels = hidden_channels
        self._unsigned_layer_name = None
        if custom_layers is not None and custom_layers.rejects_negative_weights:
            self._unsigned_layer_name = custom_layers.name
        self.head: nn.Module
        if head == "link":
            self.head = LinkHead(channels, hidden_channels, link_layers, dropout)
        else:
            self.head = nn.Identity() if output_layer == "conv" else Linear(channels, out_channels)

    _looks_up_bonds = True

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        edge_weight: Tensor | None = None,
        num_graphs: int | None = None,
    ) -> Tensor:
        """Outputs per node or per graph; for links, the embeddings that `self.head` scores.

        x is [N, F] with `edge_index` [2, E] and `batch` giving each node's graph, or [B, N, F] with a dense
        adjacency [B, N, N] or [N, N] whose rows are targets. [N, F] may be a sparse COO tensor.
        """
        if edge_weight is not None:
            edge_weight = squeeze_edge_weight(edge_weight)
        node_shape = x.shape[:-1] if x.dim() == 3 else x.shape[:1]
        if x.dim() == 3 or edge_index.is_floating_point():
            nodes_per_graph = node_shape[-1]
            if edge_index.shape not in ((nodes_per_graph, nodes_per_graph), (*node_shape, nodes_per_graph)):
                raise ValueError(
                    f"an adjacency of shape {list(edge_index.shape)} does not fit x {list(x.shape)}"
                )
            if edge_attr is not None or edge_weight is not None:
                raise ValueError(
                    "a dense adjacency holds its own weights; it takes no edge_attr or edge_weight"
                )
            x, num_graphs = x.flatten(0, -2), node_shape[:-1].numel()
            batch = torch.arange(len(x), device=x.device) // nodes_per_graph
            edges = self._prepare_dense_graph(x, edge_index.to(x.device), num_graphs)
        else:
            edges = self._prepare_graph(x, RawEdges(edge_index, edge_attr, edge_weight))

        pooling = None
        if self.level == "graph" and batch is None:
            batch, num_graphs = torch.zeros(len(x), dtype=torch.long, device=x.device), 1
        if batch is not None and (self.level == "graph" or self._layers_need_pooling):
            pooling = Pooling(batch, int(batch.max()) + 1 if num_graphs is None else num_graphs)
            if self._layers_need_pooling:
                edges = edges._replace(pooling=pooling)

        # Categories cannot be dropped out, so their embeddings are.
        input_dropout = self.input_dropout * self.training
        if x.is_sparse:
            if not isinstance(self.node_encoder, Linear):
                raise ValueError("a sparse x needs node_encoder='linear'")
            h = apply_sparse_linear(x.coalesce(), self.node_encoder, input_dropout)
        elif x.is_floating_point():
            h = self.node_encoder(apply_norm_activation(x, relu=False, dropout=input_dropout))
        else:
            h = apply_norm_activation(self.node_encoder(x), relu=False, dropout=input_dropout)
        if self.remedies is not None:
            for remedy in self.remedies.list_remedies():
                h = remedy.transform_features(h, edge_index)
        if self.layer_type.needs_initial_features:
            edges = edges._replace(initial_features=h)
        h, edges = self.stack(h, edges, pooling, self._observer)
        if self.last_convolution is not None:
            h = self.last_convolution(h, edges)
            if self.layer_type.updates_edge_features:
                h, _ = h
            if self._observer is not None:
                self._observer(len(self.stack.layers), h)
        if self.level == "graph" and pooling is not None:
            return self.head(pooling.reduce(h, self.pooling))
        if self.level == "link":
            return h
        return self.head(h) if len(node_shape) == 1 else self.head(h).unflatten(0, node_shape)

    def _prepare_graph(self, x: Tensor, raw_edges: RawEdges) -> Edges:
        """Edge weights count as one edge feature, unless the layers take them unencoded."""
        if self.remedies is not None:
            for remedy in self.remedies.list_remedies():
                raw_edges = remedy.transform_graph(raw_edges)
        edge_index, edge_attr, edge_weight = raw_edges
        if self.ignore_edge_features:
            edge_attr = edge_weight = None
        if edge_weight is not None:
            if edge_attr is not None:
                raise ValueError("give edge_attr or edge_weight, not both")
            if self._unsigned_layer_name is not None:
                refuse_negative_weights(self._unsigned_layer_name, edge_weight)
            if self.edge_encoder is not None or not self.layer_type.supports_edge_weight:
                edge_attr, edge_weight = edge_weight[:, None], None
        if self.edge_encoder is not None:
            features, basis = self.edge_encoder(edge_attr)
            edges = Edges(edge_index, features, basis)
        elif edge_attr is not None:
            raise ValueError("the edges have features or weights, but the model was built without edge_dim")
        else:
            edges = Edges(edge_index)
        dtype = next(self.parameters()).dtype
        context = GraphContext(x.shape[0], edge_weight, dtype, self.training, self.revision)
        return self.layer_type.prepare_graph(edges, context)

    def _prepare_dense_graph(self, x: Tensor, adj: Tensor, num_graphs: int) -> Edges:
        """For layers that use no weights, any entry but 0 is an edge."""
        if self.supports_dense_adjacency:
            return self._prepare_graph(
                x, RawEdges(adj if adj.is_floating_point() else adj.float(), None, None)
            )
        adj = adj.expand(num_graphs, -1, -1)
        graph, target, source = adj.nonzero(as_tuple=True)
        edge_index = torch.stack([source, target]) + graph * adj.shape[-1]
        uses_weights = self.edge_encoder is not None or self.layer_type.supports_edge_weight
        return self._prepare_graph(
            x, RawEdges(edge_index, None, adj[graph, target, source] if uses_weights else None)
        )

    @contextmanager
    def observe_layers(self, observer: Observer) -> Iterator[None]:
        """Call `observer(layer_index, h)` with each layer's output, in this block's forward passes."""
        self._observer = observer
        try:
            yield
        finally:
            self._observer = None

    def _list_layers(self) -> list[nn.Module]:
        return [*self.stack.layers, *filter(None, [self.last_convolution])]

    def get_layer_parameters(self) -> list[list[nn.Parameter]]:
        return [list(layer.parameters()) for layer in self._list_layers()]

    def get_learned_scalars(self) -> dict[str, list[float]]:
        """Each layer's learned t, p, y and message scale; for a reversible layer, its groups' mean."""
        scalars = {}
        for suffix, name in _LEARNED_SCALARS.items():
            per_layer = [
                [
                    value
                    for key, value in layer.named_parameters()
                    if key.endswith(suffix) and value.requires_grad
                ]
                for layer in self._list_layers()
            ]
            if all(per_layer):
                scalars[name] = torch.stack(
                    [torch.cat(tuple(values)).detach().mean() for values in per_layer]
                ).tolist()
        return scalars
