"""Custom layers, signed weights and one-row batches, from settings to a finished run."""

from pathlib import Path

import numpy as np
import pytest
import torch
from ogb_layouts import write_dataset

import deepergcn
from deepergcn.errors import UserError
from deepergcn.experiment.builders import build_model

SMALL = ["depth=2", "width=8", "trainer=cpu", "trainer.max_epochs=1", "callbacks.diagnostics=false"]


def select_layer(name):
    return ["~model.name", f"+model._target_=torch_geometric.nn.{name}"]


def test_custom_layer_uses_bond_features_or_is_refused_before_training(tmp_path):
    write_dataset(tmp_path, "ogbg-molbace")
    settings = ["data=ogbg-molbace", f"data.root={tmp_path}", *SMALL]
    with pytest.raises(UserError, match="SAGEConv cannot use the data's edge features"):
        deepergcn.run([*settings, *select_layer("SAGEConv")])
    assert not Path("runs").exists()
    for layer in (
        [*select_layer("SAGEConv"), "+model.ignore_edge_features=true"],
        [*select_layer("GATConv"), "+model.heads=4", "norm=instance"],
    ):
        assert deepergcn.run([*settings, *layer])["status"] == "done"


def test_custom_layer_learns_labels_that_only_the_edge_weights_hold():
    rng = np.random.default_rng(0)
    y = np.arange(80) % 2
    adj = rng.uniform(0.1, 0.5, (80, 4, 4)) + y[:, None, None]
    np.savez("graphs.npz", x=1 + rng.normal(0, 0.01, (80, 4, 1)), adj=adj, y=y)
    settings = ["data=npz", "data.path=graphs.npz", "data.scale=false", *SMALL, "trainer.max_epochs=10"]
    assert deepergcn.run([*settings, *select_layer("GraphConv"), "optimizer.lr=0.02"])["test"] == 1


def test_gcn_trains_on_a_signed_matrix_whose_row_cancels():
    rng = np.random.default_rng(0)
    y, adj = np.arange(200) % 2, np.eye(6) * 0.7 + 0.3
    adj[0, 1:] = adj[1:, 0] = (1e-4 - 1) / 5
    x = rng.normal(size=(200, 6, 2))
    x[:, 1:] += 2 * y[:, None, None]
    np.savez("graphs.npz", x=x, adj=adj, y=y)
    settings = ["data=npz", "data.path=graphs.npz", "model=gcn", *SMALL, "trainer.max_epochs=5"]
    assert deepergcn.run([*settings, "optimizer.lr=0.02"])["test"] > 0.95


@pytest.mark.filterwarnings("error:hydra.utils.instantiate")
def test_nested_options_give_each_layer_its_own_module():
    layer = {
        "_target_": "torch_geometric.nn.GINEConv",
        "aggr": {"_target_": "torch_geometric.nn.SoftmaxAggregation"},
    }
    sizes = {"in_channels": 3, "hidden_channels": 8, "num_layers": 2, "out_channels": 2}
    model = build_model({"layer": layer, "revision": 2, "edge_dim": 2, **sizes})
    first, second = (each.convolution.conv for each in model.stack.layers)
    assert first.aggr_module is not second.aggr_module
    assert model(torch.ones(2, 3), torch.tensor([[0], [1]]), torch.ones(1, 2)).shape == (2, 2)


def test_one_atom_molecule_trains_at_batch_size_one():
    rows = [
        f"{'C' * size},{size},{split}" for size, split in enumerate(["train"] * 4 + ["valid", "test"] * 2, 1)
    ]
    Path("molecules.csv").write_text("\n".join(["smiles,y,split", *rows]))
    settings = ["data=smiles", "data.path=molecules.csv", "data.task=regression", "data.batch_size=1", *SMALL]
    record = deepergcn.run([*settings, "norm=batch", "mlp_layers=2", "virtual_node=true"])
    assert record["status"] == "done"
