"""One layer of a deep stack, whose subclasses position the norm, ReLU, dropout and skip connection."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor, nn

from deepergcn.nn.conv.base import Convolution, Edges, convolve_with_skip
from deepergcn.nn.dense import GRAPH_INSTANCE_NORM, Linear, apply_norm_activation, make_norm
from deepergcn.nn.pooling import Pooling


class LayerContext(NamedTuple):
    """What all layers of one forward pass share, apart from the edges."""

    pooling: Pooling | None
    normalize_features: Callable[[Tensor, Pooling | None], Tensor] | None  # the remedies' hook

    def apply_activation(
        self,
        x: Tensor,
        norm: nn.Module | None,
        *,
        relu: bool = True,
        skip: Tensor | None = None,
        dropout: float = 0.0,
    ) -> Tensor:
        """`apply_norm_activation`, after the remedies' normalisation."""
        if self.normalize_features is not None:
            x = self.normalize_features(x, self.pooling)
        return apply_norm_activation(x, norm, relu=relu, skip=skip, dropout=dropout, pooling=self.pooling)


class VirtualNode(nn.Module):
    """Update each graph's state v from its nodes: dropout(MLP(v + sum of z))."""

    def __init__(self, width: int, norm: str, dropout: float) -> None:
        super().__init__()
        self.dropout = dropout
        if norm == GRAPH_INSTANCE_NORM:
            # A graph has one state row, which its own statistics would zero: normalise across channels.
            norm = "instance"
        self.first, self.first_norm = Linear(width, width), make_norm(norm, width)
        self.second, self.second_norm = Linear(width, width), make_norm(norm, width)

    def forward(self, virtual_node_state: Tensor, z: Tensor, pooling: Pooling) -> Tensor:
        virtual_node_state = apply_norm_activation(
            self.first(virtual_node_state + pooling.reduce(z, "sum")), self.first_norm
        )
        return apply_norm_activation(
            self.second(virtual_node_state), self.second_norm, dropout=self.dropout * self.training
        )


class ResidualLayer(nn.Module):
    """`compute_output(h, G(prepare_input(h)))`. A subclass must implement `compute_output`."""

    kind: str
    first_layer_type: type[ResidualLayer] | None = None  # if the stack starts with another kind
    has_norm = True
    # The layer returns h + G(...) with its norm before G, so the stack ends with one more norm.
    is_preactivation = False
    supports_virtual_node = True

    def __init__(
        self,
        convolution: Convolution,
        norm: nn.Module | None,
        virtual_node: VirtualNode | None,
        *,
        in_channels: int,
        width: int,
        dropout: float,
        relu: bool,
    ) -> None:
        super().__init__()
        self.dropout, self.relu = dropout, relu
        self.convolution, self.norm, self.virtual_node = convolution, norm, virtual_node
        self.updates_edge_features = convolution.updates_edge_features
        self.out_channels = self.configure_channels(in_channels, width)

    def configure_channels(self, in_channels: int, width: int) -> int:
        """Create any parameters of the skip connection, and return the number of output channels."""
        return width

    def prepare_input(self, h: Tensor, dropout: float, context: LayerContext) -> tuple[Tensor, Tensor]:
        """The convolution's input, and h for the skip connection."""
        return h, h

    def compute_output(self, h: Tensor, out: Tensor, dropout: float, context: LayerContext) -> Tensor:
        """The layer's output from its input `h` and the convolution's output `out`."""
        raise NotImplementedError(f"{type(self).__name__} must implement compute_output")

    def forward(
        self, h: Tensor, virtual_node_state: Tensor | None, edges: Edges, context: LayerContext
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """The new node features, the virtual node's state, and the edge features if they were updated."""
        dropout, pooling, edge_features = self.dropout * self.training, context.pooling, None
        z, h = self.prepare_input(h, dropout, context)
        if virtual_node_state is not None and pooling is not None:
            if self.virtual_node is not None:
                virtual_node_state = self.virtual_node(virtual_node_state, z, pooling)
            z = z + pooling.broadcast_to_nodes(virtual_node_state)
        if self.updates_edge_features:
            out, edge_features = self.convolution(z, edges)
            out = h + out if self.is_preactivation else out
        elif self.is_preactivation:
            out = convolve_with_skip(self.convolution, z, edges, h)
        else:
            out = self.convolution(z, edges)
        return self.compute_output(h, out, dropout, context), virtual_node_state, edge_features
