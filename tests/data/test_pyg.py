import random

import numpy as np
import pytest
import torch
from data_tools import concatenate_labels, get_loaders, get_single_batch, sort_edges
from torch_geometric.data import Data
from torch_geometric.datasets import KarateClub
from user_files import make_pyg_data

from deepergcn.data import Heterophilous, PygDataset
from deepergcn.errors import UserError

FAKE = {
    "_target_": "torch_geometric.datasets.FakeDataset",
    "num_graphs": 40,
    "avg_num_nodes": 12,
    "num_classes": 3,
}


def test_one_graph_without_a_full_split():
    data, reference = PygDataset({"_target_": "torch_geometric.datasets.KarateClub"}), KarateClub()[0]
    batches = [get_single_batch(loader) for loader in get_loaders(data).values()]
    assert sorted(torch.cat([batch.index for batch in batches]).tolist()) == list(range(34))
    assert all(torch.equal(batch.y, reference.y[batch.index]) for batch in batches)
    assert np.array_equal(sort_edges(batches[0].edge_index), sort_edges(reference.edge_index))
    assert (data.spec.level, data.spec.out_channels, data.spec.full_batch) == ("node", 4, True)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"task": "graph", "edge_dim": 2}, ("graph", "float", 64)),
        ({"task": "node", "edge_dim": 1}, ("node", "weight", 64)),
        ({"task": "graph", "num_channels": 0}, ("graph", "none", 1)),
    ],
)
def test_many_graphs(options, expected):
    data = PygDataset(FAKE | options)
    assert (data.spec.level, data.spec.edge_input, data.spec.in_channels) == expected
    rows = sum(len(concatenate_labels(loader)) for loader in get_loaders(data).values())
    assert rows == (40 if expected[0] == "graph" else len(data.store.arrays["x"]))


def test_random_datasets_are_the_same_in_every_run_and_transforms_apply():
    states = random.getstate(), torch.get_rng_state()
    first = PygDataset(FAKE, seed=0).fingerprint
    assert states[0] == random.getstate() and torch.equal(states[1], torch.get_rng_state())
    torch.rand(1)
    assert PygDataset(FAKE, seed=1).fingerprint == first
    transform = {"_target_": "torch_geometric.transforms.Constant"}
    assert PygDataset(FAKE | {"transform": transform}).spec.in_channels == 65


def test_the_datasets_own_masks_are_used(real_data, tmp_path):
    (tmp_path / "minesweeper").mkdir()
    (tmp_path / "minesweeper/raw").symlink_to(real_data / "minesweeper/raw")
    dataset = {"_target_": "torch_geometric.datasets.HeterophilousGraphDataset", "name": "minesweeper"}
    actual = get_single_batch(PygDataset(dataset | {"root": str(tmp_path)}, split=2).test_dataloader())
    built_in = get_single_batch(Heterophilous("minesweeper", root=real_data, split=2).test_dataloader())
    assert torch.equal(actual.index, built_in.index) and torch.equal(actual.y, built_in.y)


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        ({"_target_": None}, {}, "data.dataset._target_ is required"),
        ({"_target_": "torch_geometric.datasets.Nope"}, {}, "Cannot import"),
        (
            {"_target_": "torch_geometric.datasets.KarateClub", "size": 3},
            {},
            "unexpected keyword argument 'size'",
        ),
        ({"_target_": "torch_geometric.datasets.FakeHeteroDataset", "avg_num_nodes": 9}, {}, "homogeneous"),
        (FAKE, {"parts": 2}, "this dataset has many"),
    ],
)
def test_errors_name_the_cause(dataset, options, message):
    with pytest.raises(UserError, match=message):
        PygDataset(dataset, **options).train_dataloader()


def test_valid_mask_and_weights_beside_edge_features_are_used():
    codes, weights = torch.arange(40) // 2 % 3, torch.arange(1.0, 40)
    masks = {f"{name}_mask": codes == code for code, name in enumerate(["train", "valid", "test"])}
    edges = {"edge_index": torch.arange(40).unfold(0, 39, 1), "edge_attr": torch.ones(39, 1)}
    graph = Data(y=torch.arange(40) % 2, num_nodes=40, edge_weight=1e4 * weights, **edges, **masks)
    batch = get_single_batch(make_pyg_data([graph]).val_dataloader())
    assert torch.equal(batch.index, masks["valid_mask"].nonzero()[:, 0])
    expected = weights / weights[masks["train_mask"][1:]].mean()
    torch.testing.assert_close(batch.edge_attr, torch.stack([torch.ones(39), expected], dim=1))
