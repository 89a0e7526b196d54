"""Tiny datasets of every task, and `fit_model` with small defaults."""

import csv
from functools import partial

import numpy as np
import torch

from deepergcn.data import DataSpec, GraphData, Synthetic
from deepergcn.data.batch import Batch
from deepergcn.data.store import SPLITS, Description, in_memory
from deepergcn.data.transforms.edge_lists import write_edges
from deepergcn.models import build_model
from deepergcn.training.fitting import FitOptions, RunIdentity, fit_model

FEATURES = 4
TASKS = {
    "node": {"level": "node", "task": "multiclass", "metric": "acc", "out_channels": 3},
    "graph": {"level": "graph", "task": "binary", "metric": "rocauc", "out_channels": 2},
    "regression": {"level": "graph", "task": "regression", "metric": "rmse", "out_channels": 2},
    "link": {"level": "link", "task": "binary", "metric": "rocauc", "out_channels": 1},
}


class Toy(GraphData):
    """Rings with chords, whose labels follow from the features. Graph labels are missing here and there."""

    def __init__(self, kind, **options):
        super().__init__(**options)
        self.kind = kind

    def load(self):
        return in_memory(self._write_arrays)

    def _write_arrays(self, write):
        rng = np.random.default_rng(0)
        graphs, nodes = (1, 150) if self.kind in ("node", "link") else (103, 6)
        x = rng.normal(size=(graphs, nodes, FEATURES)).astype(np.float32)
        ring = np.arange(nodes)
        edges = np.concatenate([np.stack([ring, (ring + hop) % nodes], axis=1) for hop in (1, 2)])
        write(x=x.reshape(-1, FEATURES))
        write_edges(write, np.tile(edges, (graphs, 1)), [[nodes, len(edges)]] * graphs, mirror=True)
        if self.kind == "link":
            order = np.argsort(x[0, :, 0])
            high, low = order[100:], order[:100]
            write(**{split: rng.choice(high, (96, 2)) for split in SPLITS})
            write(valid_negatives=rng.choice(low, (60, 2)), test_negatives=rng.choice(low, (60, 2)))
        else:
            y = x[0, :, :3].argmax(axis=1) if self.kind == "node" else x[..., :2].mean(axis=1)
            if self.kind != "node":
                y = y if self.kind == "regression" else (y > 0).astype(np.float32)
                y[rng.random(y.shape) < 0.2] = np.nan
            parts = np.split(np.arange(len(y)), [len(y) * 6 // 10, len(y) * 8 // 10])
            write(y=y, **dict(zip(SPLITS, parts, strict=True)))
        spec = DataSpec(name=self.kind, in_channels=FEATURES, generated=True, **TASKS[self.kind])
        return Description(spec, {"labels": {"scaling": {"std": [1.0, 1.0]}}})


def make_toy_data(kind, **options):
    if kind == "dense":
        return Synthetic(**{"hops": 1, "graphs": 40, "dense": True, "batch_size": 8, **options})
    return Toy(kind, **{"batch_size": 48 if kind == "link" else 16, **options})


def make_random_batch(nodes, edges, kind):
    """One graph whose edges carry weights, or three features for the `bond` or `shared` encoder."""
    values = {
        "bond": {"edge_attr": torch.randint(2, (edges, 3))},
        "shared": {"edge_attr": torch.randn(edges, 3)},
        "weight": {"edge_weight": torch.rand(edges)},
    }[kind]
    return Batch(x=torch.randn(nodes, FEATURES), edge_index=torch.randint(nodes, (2, edges)), **values)


def make_model_config(spec, **options):
    sizes = {"in_channels": spec.in_channels, "out_channels": spec.out_channels}
    return {
        "model": "deepergcn",
        "hidden_channels": 8,
        "num_layers": 2,
        "head": spec.level,
        **sizes,
        **options,
    }


def train_toy_run(
    run_directory,
    data="node",
    *,
    epochs=4,
    seed=0,
    model=None,
    trainer=None,
    lr=0.02,
    cell="toy",
    patience=None,
    **options,
):
    """Returns the result and the model. `model` and `trainer` hold options for these two."""
    data = make_toy_data(data, seed=seed) if isinstance(data, str) else data
    model_config = make_model_config(data.spec, **{"norm": "batch", "dropout": 0.1, **(model or {})})
    torch.manual_seed(seed)
    network = build_model(model_config)
    identity = RunIdentity(run_directory=run_directory, cell_id=cell, seed=seed, model_config=model_config)
    trainer = {"max_epochs": epochs, "accelerator": "cpu", "enable_progress_bar": False, **(trainer or {})}
    observers = {name: options.pop(name, None) for name in ("logger", "on_epoch")}
    options = {"optimizer": partial(torch.optim.Adam, lr=lr), "trainer_options": trainer, **options}
    result = fit_model(
        network, data, identity, FitOptions(early_stopping_evaluations=patience, **options), **observers
    )
    return result, network


def read_metrics(run_directory):
    with (run_directory / "metrics.csv").open() as file:
        return [
            {name: float(text) if text else None for name, text in row.items()}
            for row in csv.DictReader(file)
        ]


def read_outcome(run_directory, result):
    """All that a run leaves, other than its time and memory."""
    weights = [
        torch.load(run_directory / name, weights_only=True)["state_dict"]
        for name in ("best.ckpt", "last.ckpt")
    ]
    return {
        "result": {key: result[key] for key in result.keys() - {"train_seconds_per_epoch", "peak_memory_mb"}},
        "curve": [row | {"seconds": None} for row in read_metrics(run_directory)],
        "weights": [{name: tensor.tolist() for name, tensor in state.items()} for state in weights],
        "diagnostics": (run_directory / "diagnostics.json").read_text(),
        "files": sorted(path.name for path in run_directory.iterdir()),
    }


class StopError(Exception):
    """Stands in for whatever ends a process between two epochs."""


def make_stop_callback(epoch):
    def on_epoch(progress):
        if progress["epoch"] == epoch:
            raise StopError

    return on_epoch
