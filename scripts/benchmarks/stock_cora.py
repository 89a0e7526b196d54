"""The peer of the sweep benchmark: `data=cora model=gcn` in stock Hydra, Lightning and PyG."""

from dataclasses import dataclass
from typing import Any

import hydra
import pytorch_lightning as pl
import torch
import torch.nn.functional as F
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from pytorch_lightning.callbacks import ModelCheckpoint
from torch import Tensor, nn
from torch_geometric.data import Data
from torch_geometric.io import read_planetoid_data
from torch_geometric.loader import DataLoader
from torch_geometric.nn import DeepGCNLayer, GCNConv


@dataclass
class Settings:
    raw: str
    epochs: int
    depth: int
    width: int
    residual: str
    seed: int


class Model(pl.LightningModule):
    def __init__(self, features: int, classes: int, depth: int, width: int, residual: str) -> None:
        super().__init__()

        def make_layer(block: str) -> nn.Module:
            return DeepGCNLayer(
                GCNConv(width, width, cached=True), nn.BatchNorm1d(width), nn.ReLU(), block, 0.5
            )

        first = GCNConv(width, width, cached=True) if residual == "res+" else make_layer("plain")
        tail = [nn.BatchNorm1d(width), nn.ReLU(), nn.Dropout(0.5)] if residual == "res+" else []
        self.encoder = nn.Linear(features, width)
        self.layers = nn.ModuleList([first, *(make_layer(residual) for _ in range(depth - 1))])
        self.head = nn.Sequential(*tail, nn.Linear(width, classes))

    def forward(self, graph: Data) -> Tensor:
        h = self.encoder(graph.x)
        for layer in self.layers:
            h = layer(h, graph.edge_index)
        return self.head(h)

    def training_step(self, graph: Data) -> Tensor:
        loss = F.cross_entropy(self(graph)[graph.train_mask], graph.y[graph.train_mask])
        self.log("loss", loss, on_step=False, on_epoch=True, batch_size=1)
        return loss

    def validation_step(self, graph: Data) -> None:
        self.log("valid", (self(graph).argmax(1) == graph.y)[graph.val_mask].float().mean(), batch_size=1)

    def test_step(self, graph: Data) -> None:
        self.log("test", (self(graph).argmax(1) == graph.y)[graph.test_mask].float().mean(), batch_size=1)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=0.01, weight_decay=5e-4, fused=True)


_graphs: dict[str, Data] = {}
ConfigStore.instance().store("settings", Settings)


@hydra.main(config_name="settings")
def train(settings: Any) -> None:
    pl.seed_everything(settings.seed, verbose=False)
    if settings.raw not in _graphs:
        _graphs[settings.raw] = read_planetoid_data(settings.raw, "cora")
    graph = _graphs[settings.raw]
    loader = DataLoader([graph])
    model = Model(
        graph.num_features, int(graph.y.max()) + 1, settings.depth, settings.width, settings.residual
    )
    trainer = pl.Trainer(
        max_epochs=settings.epochs,
        accelerator="cpu",
        default_root_dir=HydraConfig.get().runtime.output_dir,
        callbacks=[ModelCheckpoint(monitor="valid", mode="max")],
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
    )
    trainer.fit(model, loader, loader)
    trainer.test(model, loader, ckpt_path="best", verbose=False)


if __name__ == "__main__":
    train()
