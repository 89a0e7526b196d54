"""A convolution, residual or remedy is a new module and its YAML file, with no other edit."""

import json
import os
import shutil
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import deepergcn

NEW_FILES = {
    "conf/model/gated.yaml": "name: gated\nalpha: 0.25",
    "nn/conv/gated.py": """
from torch import nn
from deepergcn.nn.conv.base import GraphLayer

class GatedConv(GraphLayer):
    needs_initial_features = updates_edge_features = True

    def __init__(self, in_channels, out_channels, alpha):
        super().__init__()
        self.linear, self.alpha = nn.Linear(in_channels, out_channels), alpha

    def forward(self, x, edges, edge_encoder):
        print("EVENT convolution", self.alpha, edges.features is not None)
        source, target = edges.structure
        messages = x[source] if edges.features is None else x[source] * edges.features.sigmoid()
        out = self.linear(x.index_add(0, target, messages))
        return out + self.alpha * edges.initial_features, messages

VARIANT = GatedConv
""",
    "nn/residuals/projected.py": """
from torch import nn
from deepergcn.nn.residuals.base import ResidualLayer

class ProjectedLayer(ResidualLayer):
    def configure_channels(self, in_channels, width):
        self.projection = nn.Linear(in_channels, width)
        return width

    def compute_output(self, h, out, dropout, context):
        print("EVENT residual")
        return context.apply_activation(out + self.projection(h), self.norm, dropout=dropout)

VARIANT = ProjectedLayer
""",
    "conf/remedy/all_hooks.yaml": "all_hooks:\n  stride: 2",
    "nn/remedies/all_hooks.py": """
import torch
from deepergcn.nn.remedies.base import Remedy

class AllHooks(Remedy):
    def __init__(self, width, stride):
        super().__init__(width)
        self.stride = stride

    def transform_graph(self, edges):
        print("EVENT graph", self.stride)
        return edges._replace(edge_index=edges.edge_index[:, :: self.stride])

    def transform_features(self, h, edge_index):
        print("EVENT features")
        return h + 1

    def normalize_features(self, h, pooling):
        print("EVENT normalize")
        return h - h.mean(0)

    def combine_layers(self, outputs):
        print("EVENT combine", len(outputs))
        return torch.cat(outputs, dim=1)

    def get_out_channels(self, layer_channels):
        return sum(layer_channels)

    def compute_gradients(self, loss, compute_loss):
        print("EVENT gradients")
        (loss / 2).backward()
        (compute_loss() / 2).backward()

VARIANT = AllHooks
""",
}


def test_new_variants_train_through_the_command(tmp_path):
    package = tmp_path / "site" / "deepergcn"
    shutil.copytree(Path(deepergcn.__file__).parent, package)
    shutil.copytree(str(files("deepergcn.conf")), package / "conf", dirs_exist_ok=True)
    for name, text in NEW_FILES.items():
        (package / name).write_text(text)

    overrides = "model=gated residual=projected remedy=all_hooks remedy.all_hooks.stride=3 depth=2 width=8"
    overrides += " data.graphs=40 trainer.max_epochs=1 trainer.accelerator=cpu"
    result = subprocess.run(
        [sys.executable, "-m", "deepergcn", "train", *overrides.split()],
        env=os.environ | {"PYTHONPATH": str(package.parent)},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 0, result.stderr
    (record,) = (json.loads(path.read_text()) for path in Path("runs").glob("*/result.json"))
    assert record["status"] == "done"
    assert {line.partition("EVENT ")[2] for line in result.stdout.splitlines() if "EVENT" in line} == {
        "convolution 0.25 False",
        "convolution 0.25 True",  # the second layer receives the first one's edge features
        "residual",
        "graph 3",
        "features",
        "normalize",
        "combine 2",
        "gradients",
    }
