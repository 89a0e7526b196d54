"""From a dataset's raw node and edge features to the model's width."""

import itertools

import torch
from torch import Tensor, nn

from deepergcn.nn.dense import Linear, linear, to_affine_matrix

# How many values each of OGB's atom and bond features takes.
ATOM_SIZES = (119, 5, 12, 12, 10, 6, 6, 2, 2)
BOND_SIZES = (5, 6, 2)

NODE_ENCODERS = ("linear", "atom", "proteins", "embedding", "none")
EDGE_ENCODERS = ("linear", "shared", "bond", "weight")


def _make_embedding_tables(sizes: tuple[int, ...], width: int) -> Tensor:
    return torch.cat([nn.init.xavier_uniform_(torch.empty(size, width)) for size in sizes])


class Categories(nn.Module):
    """Integer features [n, len(sizes)], checked against their sizes."""

    sizes: Tensor
    offsets: Tensor

    def __init__(self, sizes: tuple[int, ...]) -> None:
        super().__init__()
        self.total = sum(sizes)
        self.register_buffer("sizes", torch.tensor(sizes), persistent=False)
        self.register_buffer("offsets", self.sizes.cumsum(0) - self.sizes, persistent=False)

    def check_features(self, features: Tensor) -> Tensor:
        if features.is_floating_point() or features.shape[1:] != self.sizes.shape:
            raise ValueError(
                f"expected {len(self.sizes)} integer features, not {features.dtype} {list(features.shape)}"
            )
        # Asynchronous, so that the host does not synchronise with a GPU.
        torch._assert_async(
            ((features >= 0) & (features < self.sizes)).all(), "a categorical feature is out of range"
        )
        return features

    def encode_multi_hot(self, features: Tensor, dtype: torch.dtype) -> Tensor:
        columns = self.check_features(features) + self.offsets
        return columns.new_zeros(len(columns), self.total, dtype=dtype).scatter_(1, columns, 1)


class AtomEncoder(nn.Module):
    """The sum of one embedding per atom feature, as a product: its gradient is quicker than a lookup's."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.categories = Categories(ATOM_SIZES)
        self.weight = nn.Parameter(_make_embedding_tables(ATOM_SIZES, width))

    def forward(self, x: Tensor) -> Tensor:
        return linear(self.categories.encode_multi_hot(x, self.weight.dtype), self.weight.t())


class ProteinEncoder(nn.Module):
    """ogbn-proteins: 8 summed edge features, and a one-hot species that has a linear layer of its own."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.species, self.combine = Linear(8, 8), Linear(16, width)

    def forward(self, x: Tensor) -> Tensor:
        return self.combine(torch.cat([x[:, :8], self.species(x[:, 8:])], dim=1))


class NodeEmbedding(nn.Embedding):
    def reset_parameters(self) -> None:
        nn.init.xavier_uniform_(self.weight)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten())


def make_node_encoder(kind: str, in_channels: int, width: int) -> nn.Module:
    match kind:
        case "linear":
            return Linear(in_channels, width)
        case "atom":
            return AtomEncoder(width)
        case "proteins":
            return ProteinEncoder(width)
        case "embedding":
            return NodeEmbedding(in_channels, width)
        case "none":
            return nn.Identity()
    raise ValueError(f"unknown node_encoder {kind!r}; choose from {', '.join(NODE_ENCODERS)}")


class EdgeEncoder(nn.Module):
    """The part of edge encoding that all layers share.

    Nothing is encoded here. Each layer's `EdgeMap` turns a small `basis` into the matrix or table with
    which `aggregate` encodes the raw features.
    """

    basis: Tensor

    def __init__(self, kind: str, edge_dim: int, width: int, lookup: bool = True) -> None:
        """Without `lookup`, bonds become multi-hot features for a linear map instead of rows of a table."""
        super().__init__()
        if kind not in EDGE_ENCODERS:
            raise ValueError(f"unknown edge_encoder {kind!r}; choose from {', '.join(EDGE_ENCODERS)}")
        if kind == "weight" and edge_dim != 1:
            raise ValueError(f"edge_encoder='weight' needs edge_dim=1, not {edge_dim}")
        self.kind, self.edge_dim, self.lookup = kind, edge_dim, lookup
        self.bonds = Categories(BOND_SIZES) if kind == "bond" else None
        self.shared = nn.Linear(edge_dim, width) if kind == "shared" else None
        if self.bonds is None:
            basis = torch.eye(edge_dim + 1, edge_dim)
        elif lookup:
            bond_combinations = torch.tensor(list(itertools.product(*map(range, BOND_SIZES))))
            basis = self.bonds.encode_multi_hot(bond_combinations, torch.get_default_dtype())
        else:
            basis = torch.eye(self.bonds.total + 1, self.bonds.total)
        self.register_buffer("basis", basis, persistent=False)

    def make_map(self, width: int) -> EdgeMap:
        if self.bonds is not None:
            return EdgeMap(_make_embedding_tables(BOND_SIZES, width), None)
        layer = nn.Linear(self.edge_dim if self.shared is None else self.shared.out_features, width)
        return EdgeMap(layer.weight.detach().t().contiguous(), layer.bias.detach())

    def forward(self, edge_attr: Tensor | None) -> tuple[Tensor, Tensor]:
        """The features as `aggregate` takes them, and the basis."""
        if edge_attr is None:
            raise ValueError(f"the model was built with edge_dim={self.edge_dim}, so it needs edge_attr")
        if self.bonds is None:
            features = edge_attr.to(self.basis.dtype)
        elif self.lookup:
            kind, stereo, conjugated = self.bonds.check_features(edge_attr).long().unbind(1)
            features = (kind * BOND_SIZES[1] + stereo) * BOND_SIZES[2] + conjugated
        else:
            features = self.bonds.encode_multi_hot(edge_attr, self.basis.dtype)
        return features, self.basis if self.shared is None else to_affine_matrix(self.shared)


class EdgeMap(nn.Module):
    """One layer's linear map of edges, folded into what comes before it."""

    def __init__(self, weight: Tensor, bias: Tensor | None) -> None:
        super().__init__()
        self.weight = nn.Parameter(weight)
        self.bias = None if bias is None else nn.Parameter(bias)

    def forward(self, basis: Tensor) -> Tensor:
        matrix = basis @ self.weight
        return matrix if self.bias is None else torch.cat([matrix[:-1], matrix[-1:] + self.bias])
