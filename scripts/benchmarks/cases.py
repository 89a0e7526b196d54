"""What the benchmarks run: generated graphs of the published sizes, and the models on them."""

import os
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from deepergcn.models import Network, build_model
from deepergcn.nn import ATOM_SIZES, BOND_SIZES


@dataclass(frozen=True)
class Case:
    nodes: int
    edges: int
    model: dict[str, Any] = field(default_factory=dict)  # as `build_model` takes it
    graph: str = "uniform"  # or skewed, arxiv (its real edges), molecules, dense
    new_graph_each_step: bool = False  # so sorting its edges is part of the step
    training: bool = True
    accelerated: bool = False  # our side is the peer's model after `accelerate`

    def replace_options(self, **options: Any) -> Case:
        return replace(self, model=self.model | options)

    def build_model(self) -> Network:
        torch.manual_seed(0)
        return build_model(self.model)

    def make_batches(self) -> list[dict[str, Any]]:
        torch.manual_seed(1)
        if self.graph == "molecules":
            return [_make_molecules(int(self.nodes * (0.8 + 0.4 * step / 40))) for step in range(41)]
        if self.graph == "dense":
            adj = (torch.rand(self.nodes // 64, 64, 64) < self.edges / self.nodes / 64) + torch.eye(64)
            return [
                {"x": torch.randn(len(adj), 64, self.model["in_channels"]), "edge_index": adj.clamp(max=1)}
            ]
        batch = {"x": torch.randn(self.nodes, self.model["in_channels"]), "edge_index": self._make_edges()}
        if self.model.get("edge_dim"):
            batch["edge_attr"] = torch.rand(self.edges, self.model["edge_dim"])
        return [batch]

    def _make_edges(self) -> Tensor:
        """In random order. With skew, the node of rank r has a degree in proportion to r^(-2/3)."""
        if self.graph == "arxiv":
            return _read_arxiv_edges(self.nodes)
        if self.graph == "uniform":
            return torch.randint(self.nodes, (2, self.edges))
        return torch.randperm(self.nodes)[(torch.rand(2, self.edges) ** 3 * (self.nodes - 1)).long()]


def get_data_root() -> Path:
    return Path(os.environ.get("DEEPERGCN_DATA", "data")).resolve()


def _read_arxiv_edges(node_count: int) -> Tensor:
    """ogbn-arxiv's citations in both directions, with self-loops, as its recipe has them."""
    paths = [get_data_root() / directory / "edge.csv.gz" for directory in ("ogbn_arxiv/raw", "arxiv_graph")]
    if (path := next(filter(Path.exists, paths), None)) is None:
        raise FileNotFoundError(f"arxiv-real needs {paths[0]}; run `deepergcn prepare data=ogbn-arxiv`.")
    edges = torch.from_numpy(np.loadtxt(path, np.int64, delimiter=",")).t()
    return torch.cat([edges, edges.flip(0), torch.arange(node_count).expand(2, -1)], dim=1)


def _make_molecules(atoms: int) -> dict[str, Any]:
    """32 chains with a ring closure at every twelfth atom: about as many bonds per atom as ogbg-molhiv."""
    graph, atom = torch.arange(atoms) * 32 // atoms, torch.arange(atoms)
    bonds = torch.cat([torch.stack([atom[:-1], atom[1:]]), torch.stack([atom[:-5:7], atom[5::7]])], dim=1)
    bonds = bonds[:, graph[bonds[0]] == graph[bonds[1]]]

    def draw_categories(count: int, sizes: tuple[int, ...]) -> Tensor:
        return torch.stack([torch.randint(size, (count,)) for size in sizes], dim=1)

    return {
        "x": draw_categories(atoms, ATOM_SIZES),
        "edge_index": torch.cat([bonds, bonds.flip(0)], dim=1),
        "edge_attr": draw_categories(bonds.shape[1], BOND_SIZES).repeat(2, 1),
        "batch": graph,
        "num_graphs": 32,
    }


def _make_model_config(inputs: int, width: int, outputs: int, model: str = "deepergcn") -> dict[str, Any]:
    return {
        "model": model,
        "in_channels": inputs,
        "hidden_channels": width,
        "num_layers": 7,
        "out_channels": outputs,
    }


PROTEINS = Case(13_000, 790_000, _make_model_config(16, 64, 112), new_graph_each_step=True).replace_options(
    learn_t=True, dropout=0.1, edge_dim=8, edge_encoder="shared"
)
ARXIV = Case(21_000, 310_000, _make_model_config(128, 128, 40)).replace_options(
    t=0.1, norm="batch", mlp_layers=1, dropout=0.5
)
MOLHIV = Case(
    816, 1_760, _make_model_config(9, 256, 1), "molecules", new_graph_each_step=True
).replace_options(
    learn_t=True,
    norm="batch",
    mlp_layers=1,
    dropout=0.5,
    edge_dim=3,
    node_encoder="atom",
    edge_encoder="bond",
    head="graph",
    final_relu=False,
)
SMALL = Case(10_000, 150_000, _make_model_config(32, 64, 10)).replace_options(
    num_layers=3, norm="batch", mlp_layers=1, dropout=0.2
)
GCN = replace(SMALL, model=_make_model_config(32, 64, 10, "gcn")).replace_options(
    num_layers=3, norm="batch", dropout=0.2
)

HEADLINE = {
    "proteins": PROTEINS,
    "proteins-skewed": replace(PROTEINS, graph="skewed"),
    "arxiv": ARXIV,
    "arxiv-skewed": replace(ARXIV, graph="skewed"),
    "arxiv-sg": ARXIV.replace_options(aggr="softmax_sg"),
    "molhiv": MOLHIV,
    "proteins-accelerate": replace(PROTEINS, accelerated=True),
}
VARIANTS = {
    **{aggr: SMALL.replace_options(aggr=aggr) for aggr in ("sum", "mean", "max")},
    "power": SMALL.replace_options(aggr="power", learn_p=True),
    "msg-norm": SMALL.replace_options(msg_norm=True, learn_msg_scale=True),
    **{residual: SMALL.replace_options(residual=residual) for residual in ("plain", "res", "dense")},
    "reversible": SMALL.replace_options(residual="reversible", norm="layer"),
    "inference": replace(SMALL, training=False),
    "sparse-gcn": GCN,
    "dense-gcn": replace(GCN, graph="dense", nodes=16_384),
    "link": SMALL.replace_options(head="link"),
    "width-20": SMALL.replace_options(hidden_channels=20),
    "width-100": SMALL.replace_options(hidden_channels=100),
    "tiny": replace(SMALL, nodes=34, edges=156).replace_options(hidden_channels=16),
    "tiny-gcn": replace(GCN, nodes=34, edges=156).replace_options(hidden_channels=16),
}

_FULL_ARXIV = replace(ARXIV, nodes=169_343, edges=2_500_000).replace_options(aggr="softmax_sg")
# Too large for PyG on most machines, but not on a GPU of 80 GB.
FULL_SIZE = {
    "arxiv-169k": replace(_FULL_ARXIV, model=ARXIV.model),
    "arxiv-real": replace(_FULL_ARXIV, model=ARXIV.model, graph="arxiv"),
    "arxiv-169k-sg": _FULL_ARXIV,
    "proteins-3m": replace(PROTEINS, nodes=26_500, edges=3_200_000),
}
# For our side alone: PyG does not fit these into memory.
LARGE = {
    "proteins-112": PROTEINS.replace_options(num_layers=112),
    "proteins-112-checkpointed": PROTEINS.replace_options(num_layers=112, checkpointing=True),
    "arxiv-full": _FULL_ARXIV,
    "arxiv-full-28-checkpointed": _FULL_ARXIV.replace_options(num_layers=28, checkpointing=True),
    **{
        f"reversible-{depth}": PROTEINS.replace_options(
            residual="reversible", num_layers=depth, hidden_channels=80, aggr="max", learn_t=False
        )
        for depth in (10, 1001)
    },
    "products-inference": replace(
        _FULL_ARXIV, nodes=2_449_029, edges=123_718_280, training=False
    ).replace_options(in_channels=100, out_channels=47, num_layers=14),
    "proteins-edges-x3": replace(PROTEINS, edges=2_370_000),
    "proteins-edges-x10": replace(PROTEINS, edges=7_900_000),
    "proteins-graph-x10": replace(PROTEINS, nodes=130_000, edges=7_900_000),
    "arxiv-graph-x10": replace(ARXIV, nodes=210_000, edges=3_100_000),
    "arxiv-depth-x10": ARXIV.replace_options(num_layers=70),
}
CASES = HEADLINE | VARIANTS | FULL_SIZE | LARGE
GROUPS = {"headline": HEADLINE, "variants": VARIANTS, "full-size": FULL_SIZE, "large": LARGE}
# What `--device cuda` measures by default.
GPU_CASES = (
    *("arxiv-169k", "arxiv-real", "proteins-3m", "proteins", "proteins-skewed", "arxiv", "molhiv"),
    *("sum", "max", "power", "inference", "sparse-gcn", "dense-gcn", "tiny"),
)
