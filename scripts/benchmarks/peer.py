"""The same models built from PyG's and torch's own layers, with our model's weights."""

import copy
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric import nn as pyg

from deepergcn.nn import ATOM_SIZES, BOND_SIZES


def _copy_linear(weight: Tensor, bias: Tensor) -> nn.Linear:
    layer = nn.Linear(weight.shape[1], weight.shape[0])
    layer.load_state_dict({"weight": weight, "bias": bias})
    return layer


class Embeddings(nn.Module):
    def __init__(self, weight: Tensor, sizes: tuple[int, ...]) -> None:
        super().__init__()
        tables = weight.detach().split(list(sizes))
        self.tables = nn.ModuleList(
            nn.Embedding.from_pretrained(each.clone(), freeze=False) for each in tables
        )

    def forward(self, values: Tensor) -> Tensor:
        embedded = [table(values[:, column]) for column, table in enumerate(self.tables)]
        return sum(embedded[1:], embedded[0])


class BondConv(nn.Module):
    def __init__(self, conv: nn.Module, bonds: Embeddings) -> None:
        super().__init__()
        self.conv, self.bonds = conv, bonds

    def forward(self, x: Tensor, edge_index: Tensor, edge_attr: Tensor) -> Tensor:
        return self.conv(x, edge_index, self.bonds(edge_attr))


class ReversibleBranch(nn.Module):
    def __init__(self, conv: nn.Module, norm: nn.Module) -> None:
        super().__init__()
        self.conv, self.norm = conv, norm

    def forward(self, x: Tensor, edge_index: Tensor, mask: Tensor) -> Tensor:
        return self.conv(self.norm(x).relu() * mask, edge_index)


def _copy_convolution(ours: Any, model: Any, options: dict[str, Any], dense: bool) -> nn.Module:
    conv = ours.conv
    if options["model"] == "gcn":
        peer_layer = (
            pyg.DenseGCNConv(*conv.weight.shape) if dense else pyg.GCNConv(*conv.weight.shape, cached=True)
        )
        peer_layer.load_state_dict({"lin.weight": conv.weight.t(), "bias": conv.bias})
        return peer_layer
    shared = ("aggr", "t", "learn_t", "p", "learn_p", "msg_norm", "learn_msg_scale")
    arguments = {key: options[key] for key in shared if key in options}
    state = conv.state_dict()
    if options.get("edge_encoder") == "shared":
        # The peer too gets the two edge Linears folded into one, which spares it a product per edge.
        matrix = ours.edge_map(model.edge_encoder(torch.empty(0))[1])
        state |= {"lin_edge.weight": matrix[:-1].t(), "lin_edge.bias": matrix[-1]}
        arguments["edge_dim"] = options["edge_dim"]
    norm, mlp_layers = options.get("norm", "layer"), options.get("mlp_layers", 2)
    peer_layer = pyg.GENConv(
        conv.in_channels, conv.out_channels, norm=norm, num_layers=mlp_layers, bias=True, **arguments
    )
    peer_layer.load_state_dict(state)
    if options.get("aggr") == "power":
        peer_layer.aggr_module.min_value = peer_layer.eps  # its default clamp would move outputs by 1e-4
    return (
        BondConv(peer_layer, Embeddings(ours.edge_map.weight, BOND_SIZES))
        if options.get("edge_encoder") == "bond"
        else peer_layer
    )


class PairScorer(nn.Module):
    def __init__(self, head: Any) -> None:
        super().__init__()
        steps = [
            (_copy_linear(each.weight, each.bias), nn.ReLU(), nn.Dropout(head.dropout))
            for each in head.hidden
        ]
        self.mlp = nn.Sequential(
            *(module for step in steps for module in step), _copy_linear(head.output.weight, head.output.bias)
        )

    def forward(self, h: Tensor, pairs: Tensor) -> Tensor:
        return self.mlp(h.index_select(0, pairs[0]) * h.index_select(0, pairs[1])).squeeze(1)


class Peer(nn.Module):
    def __init__(self, model: Any, options: dict[str, Any], dense: bool = False) -> None:
        super().__init__()
        stack, encoder = model.stack, model.node_encoder
        self.level, self.dropout, self.final_relu = model.level, stack.dropout, stack.final_relu
        atoms = options.get("node_encoder") == "atom"
        self.encoder = (
            Embeddings(encoder.weight, ATOM_SIZES) if atoms else _copy_linear(encoder.weight, encoder.bias)
        )
        self.norm = copy.deepcopy(stack.norm)
        self.head = (
            PairScorer(model.head)
            if self.level == "link"
            else _copy_linear(model.head.weight, model.head.bias)
        )
        self.reversible = stack.residual == "reversible"

        def copy_parts(layer: Any) -> tuple[nn.Module, Any]:
            conv, norm = (
                _copy_convolution(layer.convolution, model, options, dense),
                copy.deepcopy(layer.norm),
            )
            return Unflattened(conv) if dense else conv, norm

        self.layers = nn.ModuleList()
        for layer in stack.layers:
            if self.reversible:
                branches = nn.ModuleList(ReversibleBranch(*copy_parts(branch)) for branch in layer.branches)
                self.layers.append(pyg.GroupAddRev(branches))
            elif layer.kind == "bare":
                self.layers.append(copy_parts(layer)[0])
            else:
                self.layers.append(
                    pyg.DeepGCNLayer(*copy_parts(layer), nn.ReLU(inplace=True), layer.kind, self.dropout)
                )

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        batch: Any = None,
        num_graphs: Any = None,
    ) -> Tensor:
        h = self.encoder(x).flatten(0, -2)
        extra = [] if edge_attr is None else [edge_attr]
        if self.reversible:
            extra = [F.dropout(torch.ones_like(h), self.dropout, self.training)]
        for layer in self.layers:
            h = layer(h, edge_index, *extra)
        if self.norm is not None:
            h = F.dropout(
                self.norm(h).relu_() if self.final_relu else self.norm(h), self.dropout, self.training
            )
        if self.level == "graph":
            h = pyg.global_mean_pool(h, batch, num_graphs)
        return h if self.level == "link" else self.head(h)


class Unflattened(nn.Module):
    def __init__(self, conv: nn.Module) -> None:
        super().__init__()
        self.conv = conv

    def forward(self, x: Tensor, adj: Tensor) -> Tensor:
        return self.conv(x.unflatten(0, adj.shape[:2]), adj, add_loop=False).flatten(0, 1)
