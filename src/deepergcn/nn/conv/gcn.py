"""Graph convolutions with symmetric normalisation (Kipf and Welling, arXiv 1609.02907)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deepergcn.nn.conv.base import Edges, GraphContext, GraphLayer
from deepergcn.nn.dense import Linear, linear
from deepergcn.ops import Graph, NormalizedGraph, aggregate, propagate
from deepergcn.ops.normalized_graph import compute_inverse_root, get_magnitude


def normalize_dense(adj: Tensor, dtype: torch.dtype, *, signed_degrees: bool = False) -> Tensor:
    """D^-1/2 A D^-1/2, where D is the row sums of |A|; `signed_degrees` is as in `NormalizedGraph.of`."""
    adj = adj.to(torch.promote_types(dtype, torch.float32))
    scale = compute_inverse_root((adj if signed_degrees else get_magnitude(adj)).sum(-1))
    return (scale[..., :, None] * adj * scale[..., None, :]).to(dtype)


class GraphConvolution(GraphLayer):
    """D^-1/2 A D^-1/2 X W + b, on a dense or a sparse graph. D sums absolute weights, so A may be signed.

    Dense: x is [B, N, F] and `adj` is [B, N, N] or a shared [N, N]. It may be weighted, its rows are
    targets, and it brings its own self-loops.
    Sparse: x is [N, F] and `adj` is an integer `edge_index` [2, E], with `edge_weight` [E] or [E, 1].
    Missing self-loops are added, as in PyG.
    """

    supports_edge_weight = supports_dense_adjacency = supports_cuda_graph = True

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(in_features, out_features))
        self.bias = nn.Parameter(torch.empty(out_features)) if bias else None
        self.reset_parameters()

    @staticmethod
    def prepare_graph(edges: Edges, context: GraphContext) -> Edges:
        signed_degrees = context.revision == 1
        if edges.structure.is_floating_point():
            return Edges(normalize_dense(edges.structure, context.dtype, signed_degrees=signed_degrees))
        graph = Graph.of(edges.structure, context.node_count)
        return Edges(
            NormalizedGraph.of(graph, context.edge_weight, context.dtype, signed_degrees=signed_degrees)
        )

    def convolve(self, x: Tensor, edges: Edges, edge_encoder: Tensor | None, skip: Tensor | None) -> Tensor:
        adj = edges.structure
        if not isinstance(adj, Tensor):
            return self(x, adj, skip=skip)
        out = self(x.unflatten(0, (-1, adj.shape[-1])), adj, normalized=True).flatten(0, 1)
        return out if skip is None else skip + out

    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)
        if self.bias is not None:
            nn.init.zeros_(self.bias)

    def forward(
        self,
        x: Tensor,
        adj: Tensor | NormalizedGraph,
        edge_weight: Tensor | None = None,
        *,
        normalized: bool = False,
        skip: Tensor | None = None,
    ) -> Tensor:
        """`normalized` says that a dense `adj` has been through `normalize_dense`; `skip` is added."""
        if isinstance(adj, Tensor):
            if x.dim() == adj.dim() == 2 and adj.shape[0] == 2 and adj.dtype in (torch.int32, torch.int64):
                adj = NormalizedGraph.of(Graph.of(adj, x.shape[0]), edge_weight, x.dtype)
            elif adj.shape[-2:] != (x.shape[-2],) * 2 or edge_weight is not None:
                raise ValueError(
                    f"x of shape {list(x.shape)} needs a square adjacency of size {x.shape[-2]} that holds "
                    f"its own weights, not one of shape {list(adj.shape)}"
                )
            elif not normalized:
                adj = normalize_dense(adj.to(x.device), x.dtype)

        def multiply_adjacency(values: Tensor) -> Tensor:
            return adj @ values if isinstance(adj, Tensor) else propagate(values, adj)

        def apply_weight(values: Tensor, bias: Tensor | None) -> Tensor:
            if values.dim() == 2:
                return linear(values, self.weight.t(), bias)
            return apply_weight(values.flatten(0, -2), bias).unflatten(0, values.shape[:-1])

        # The products commute, so the graph's is taken on the narrower side.
        if self.weight.shape[0] > self.weight.shape[1]:
            out = multiply_adjacency(apply_weight(x, None))
            out = out if self.bias is None else out + self.bias
        elif x.dim() == 2 and not isinstance(adj, Tensor):
            return linear(multiply_adjacency(x), self.weight.t(), self.bias, skip)
        else:
            out = apply_weight(multiply_adjacency(x), self.bias)
        return out if skip is None else skip + out

    def extra_repr(self) -> str:
        return f"{self.weight.shape[0]}, {self.weight.shape[1]}, bias={self.bias is not None}"


class EdgeGraphConvolution(GraphLayer):
    """The GCN layer of OGB's graph baselines (arXiv 2005.00687), which takes edge features.

    With h = W x + b and s = (degree + 1)^-1/2, it gives
    the sum over j of s_i s_j ReLU(h_j + e_ji), plus s_i² ReLU(h_i + root).
    """

    supports_edge_attr = supports_cuda_graph = True

    def __init__(self, in_features: int, out_features: int) -> None:
        super().__init__()
        self.lin = Linear(in_features, out_features)
        self.root = nn.Parameter(torch.randn(out_features))

    @staticmethod
    def prepare_graph(edges: Edges, context: GraphContext) -> Edges:
        """The structure's `edge_weight` is s_j for each edge."""
        graph = Graph.of(edges.structure, context.node_count)
        scale = (graph.compute_degrees() + 1).to(context.dtype).rsqrt()
        source_scale = F.pad(scale, (0, 1))[edges.structure[0]]  # one more, for the graph's padding
        return edges._replace(structure=NormalizedGraph(graph, source_scale, torch.ones_like(scale), scale))

    def forward(self, x: Tensor, edges: Edges, edge_encoder: Tensor) -> Tensor:
        adj, edge_attr = edges.structure, edges.features
        assert edge_attr is not None
        h, scale = self.lin(x), adj.scale[:, None]
        # s_j ReLU(z) = ReLU(s_j z), so scaling the inputs leaves a plain fused sum.
        scaled_edges = F.pad(edge_attr, (0, 1), value=1) * adj.edge_weight[:, None]
        out = aggregate(
            h * scale, adj.graph, scaled_edges, "sum", edge_encoder=F.pad(edge_encoder, (0, 0, 0, 1)), eps=0
        )
        return (out + (h + self.root).relu() * scale) * scale


VARIANT = GraphConvolution
