"""The generalised graph convolution of DeeperGCN (arXiv 2006.07739)."""

import copy
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from deepergcn.nn.aggregators import make_aggregator, run_aggregator
from deepergcn.nn.conv.base import Edges, GraphContext, GraphLayer, LayerPosition
from deepergcn.nn.dense import MLP, Linear, is_unmodified_module, to_affine_matrix
from deepergcn.nn.message_norm import MessageNorm
from deepergcn.nn.pooling import Pooling
from deepergcn.ops import Graph


class GENConv(GraphLayer):
    """MLP(x_i + AGG(ReLU(x_j + e_ji) + eps)), with the arguments and state_dict keys of PyG's GENConv.

    Besides PyG's aggregators, `aggr` may be `softmax_sum` or `power_sum`, which take `y` and `learn_y`.
    `power` is the true power mean, without PyG's clamps. Options that `aggr` would ignore are refused.
    """

    supports_edge_attr = supports_cuda_graph = True

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        out_channels: int,
        aggr: str | nn.Module | Sequence[str | nn.Module] = "softmax",
        t: float = 1.0,
        learn_t: bool = False,
        p: float = 1.0,
        learn_p: bool = False,
        msg_norm: bool = False,
        learn_msg_scale: bool = False,
        norm: str | None = "batch",
        num_layers: int = 2,
        expansion: int = 2,
        eps: float = 1e-7,
        bias: bool = False,
        edge_dim: int | None = None,
        *,
        y: float = 0.0,
        learn_y: bool = False,
        aggr_kwargs: dict[str, Any] | None = None,
        flow: str = "source_to_target",
    ) -> None:
        super().__init__()
        if learn_msg_scale and not msg_norm:
            raise ValueError("learn_msg_scale needs msg_norm=True")
        if num_layers < 1:
            raise ValueError(f"num_layers must be at least 1, not {num_layers}")
        if flow not in ("source_to_target", "target_to_source"):
            raise ValueError(f"flow must be source_to_target or target_to_source, not {flow!r}")
        self.in_channels, self.out_channels, self.eps, self.flow = in_channels, out_channels, eps, flow
        self.aggr = [str(each) for each in aggr] if isinstance(aggr, list | tuple) else str(aggr)
        learned = {scalar for scalar, learn in {"t": learn_t, "p": learn_p, "y": learn_y}.items() if learn}
        self.aggr_module = make_aggregator(aggr, {"t": t, "p": p, "y": y}, learned, aggr_kwargs)

        def make_projection(channels: int | None) -> nn.Module | None:
            if channels is None or channels == out_channels:
                return None
            return Linear(channels, out_channels, bias) if channels > 0 else nn.LazyLinear(out_channels, bias)

        source_channels, target_channels = (in_channels,) * 2 if isinstance(in_channels, int) else in_channels
        aggregated_channels = getattr(self.aggr_module, "get_out_channels", int)(out_channels)
        self.lin_src = make_projection(source_channels)
        self.lin_edge = make_projection(edge_dim)
        self.lin_aggr_out = make_projection(aggregated_channels)
        self.lin_dst = make_projection(target_channels)
        self.mlp = MLP.from_channels(
            [out_channels, *[out_channels * expansion] * (num_layers - 1), out_channels], norm, bias
        )
        self.msg_norm = MessageNorm(learn_msg_scale) if msg_norm else None

    @classmethod
    def build_layer(cls, position: LayerPosition, **options: Any) -> Self:
        """An aggregator module is copied for each layer."""
        return cls(position.in_channels, position.out_channels, **copy.deepcopy(options))

    @staticmethod
    def prepare_graph(edges: Edges, context: GraphContext) -> Edges:
        graph = Graph.of(edges.structure, context.node_count)
        if context.is_training and edges.features is not None:
            # One copy saves every layer a cache miss per edge. Evaluation may lack the memory for it.
            return Edges(graph.presorted(), graph.sort_edge_values(edges.features), edges.basis)
        return Edges(graph, edges.features, edges.basis)

    def convolve(self, x: Tensor, edges: Edges, edge_encoder: Tensor | None, skip: Tensor | None) -> Tensor:
        return self(
            x, edges.structure, edges.features, edge_encoder=edge_encoder, pooling=edges.pooling, skip=skip
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.in_channels}, {self.out_channels}, aggr={self.aggr})"

    def reset_parameters(self) -> None:
        for module in list(self.modules())[1:]:
            if callable(reset := getattr(module, "reset_parameters", None)):
                reset()

    def forward(
        self,
        x: Tensor | tuple[Tensor, Tensor | None],
        edge_index: Any,
        edge_attr: Tensor | None = None,
        size: tuple[int | None, int | None] | None = None,
        *,
        edge_encoder: Tensor | None = None,
        pooling: Pooling | None = None,
        skip: Tensor | None = None,
    ) -> Tensor:
        """
        Args:
            x: [..., N, in_channels], or a pair for the sources and targets of a bipartite graph.
            edge_index: [2, E], a sparse adjacency whose rows are targets, or a `Graph`.
            edge_attr: [E, edge_dim].
            size: The numbers of sources and targets, where x does not give them.
            edge_encoder: As in `aggregate`, for a layer without an `edge_dim` of its own.
            pooling: The graph of each node, for a `GraphInstanceNorm` in the MLP.
            skip: Added to the result, by the MLP's last kernel where possible.
        """
        source, target = (x, x) if isinstance(x, Tensor) else x
        if self.flow == "target_to_source":
            if not isinstance(x, Tensor):
                raise ValueError("flow='target_to_source' does not take bipartite inputs")
            edge_index = edge_index.flip(0)
        edge_index, values, num_targets = _unpack_adjacency(edge_index)
        edge_attr = values if edge_attr is None else edge_attr
        if target is not None:
            num_targets = target.shape[-2]
        elif size is not None:
            num_targets = size[1]
        graph = Graph.of(edge_index, source.shape[-2], num_targets)

        if edge_attr is not None and self.lin_edge is not None:
            if (
                is_unmodified_module(self.lin_edge, Linear)
                and edge_attr.dim() == 2
                and edge_attr.is_floating_point()
            ):
                edge_encoder = to_affine_matrix(self.lin_edge)  # type: ignore[arg-type]
            else:
                edge_attr = self.lin_edge(edge_attr)
        if self.lin_src is not None:
            source = self.lin_src(source)

        if source is target and self.lin_aggr_out is None and self.msg_norm is None:
            out = self._aggregate(source, graph, edge_attr, edge_encoder, add_self=True)
            return self._apply_mlp(out, pooling, skip)
        out = self._aggregate(source, graph, edge_attr, edge_encoder, add_self=False)
        if self.lin_aggr_out is not None:
            out = self.lin_aggr_out(out)
        if self.msg_norm is not None:
            out = self.msg_norm(source if target is None else target, out)
        if target is not None:
            out = out + (target if self.lin_dst is None else self.lin_dst(target))
        return self._apply_mlp(out, pooling, skip)

    def _apply_mlp(self, x: Tensor, pooling: Pooling | None, skip: Tensor | None) -> Tensor:
        mlp = self.mlp
        if is_unmodified_module(mlp, MLP):
            return mlp(x, pooling, skip)
        out = mlp(x) if pooling is None else mlp(x, pooling)  # hooks see the output without the skip
        return out if skip is None else skip + out

    def _aggregate(
        self, x: Tensor, graph: Graph, edge_attr: Tensor | None, edge_encoder: Tensor | None, add_self: bool
    ) -> Tensor:
        if x.dim() == 2:
            return run_aggregator(self.aggr_module, x, graph, edge_attr, edge_encoder, self.eps, add_self)
        has_batched_edges = edge_attr is not None and edge_attr.dim() == x.dim()
        edges = edge_attr.expand(len(x), *edge_attr.shape[1:]) if has_batched_edges else [edge_attr] * len(x)  # type: ignore[union-attr]
        pairs = zip(x, edges, strict=True)
        return torch.stack(
            [self._aggregate(each, graph, attr, edge_encoder, add_self) for each, attr in pairs]
        )


def _unpack_adjacency(adjacency: Any) -> tuple[Tensor | Graph, Tensor | None, int | None]:
    """The edges of any of PyG's graph formats, with the edge features and number of targets it carries."""
    if isinstance(adjacency, Graph):
        return adjacency, None, adjacency.num_targets
    if not isinstance(adjacency, Tensor):  # torch_sparse.SparseTensor
        target, source, values = adjacency.coo()
        return torch.stack([source, target]), values, adjacency.size(0)
    if adjacency.layout != torch.strided:
        entries = adjacency.to_sparse_coo().coalesce()
        return (
            entries.indices().flip(0),
            entries.values() if entries.dense_dim() else None,
            adjacency.shape[0],
        )
    if hasattr(adjacency, "as_tensor"):  # torch_geometric.EdgeIndex
        return adjacency.as_tensor(), None, adjacency.num_cols  # type: ignore[attr-defined]
    return adjacency, None, None
