"""Planetoid and the heterophilous sets, against PyG's loaders; the light metrics, against scikit-learn."""

import pickle
from fractions import Fraction

import numpy as np
import pytest
import torch
from data_tools import get_loaders, get_single_batch, sort_edges
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from torch_geometric import datasets, transforms
from torch_geometric.io import read_planetoid_data

from deepergcn.data import Heterophilous, Planetoid, is_higher_better
from deepergcn.data.datasets import planetoid
from deepergcn.data.metrics import compute_mean_score
from deepergcn.errors import UserError


def assert_same_graph(data, reference, column=0):
    for loader, mask in zip(get_loaders(data).values(), ("train_mask", "val_mask", "test_mask"), strict=True):
        batch = get_single_batch(loader)
        assert torch.equal(batch.index, reference[mask].reshape(len(batch.x), -1)[:, column].nonzero()[:, 0])
        assert batch.y.flatten().tolist() == reference.y[batch.index].tolist()
    assert torch.allclose(batch.x, reference.x)
    assert np.array_equal(sort_edges(batch.edge_index), sort_edges(reference.edge_index))


@pytest.mark.parametrize("normalize", [False, True])
def test_cora_equals_pygs(real_data, normalize):
    reference = read_planetoid_data(str(real_data / "Cora/raw"), "cora")
    data = Planetoid("cora", root=real_data, normalize_features=normalize)
    assert_same_graph(data, transforms.NormalizeFeatures()(reference) if normalize else reference)
    assert not data.spec.generated


@pytest.mark.parametrize(("name", "split"), [("minesweeper", 0), ("minesweeper", 9), ("tolokers", 3)])
def test_heterophilous_equals_pygs(real_data, tmp_path, name, split):
    (tmp_path / name).mkdir()
    (tmp_path / name / "raw").symlink_to(real_data / name / "raw")
    reference = datasets.HeterophilousGraphDataset(str(tmp_path), name)[0]
    assert_same_graph(Heterophilous(name, root=real_data, split=split), reference, split)


@pytest.fixture
def citeseer_layout(tmp_path):
    """Shuffled test indices with gaps, as CiteSeer has."""
    rng, raw = np.random.default_rng(0), tmp_path / "CiteSeer/raw"
    raw.mkdir(parents=True)
    x, y = rng.random((524, 5), np.float32), np.eye(3)[rng.integers(3, size=524)]
    graph = {node: [(node - 1) % 526, (node + 1) % 526, (node + 1) % 526, node] for node in range(526)}
    parts = {"x": x[:20], "y": y[:20], "allx": x[:520], "ally": y[:520], "tx": x[520:], "ty": y[520:]}
    for part, value in (parts | {"graph": graph}).items():
        content = pickle.dumps(value, protocol=3).replace(b"numpy._core", b"numpy.core")
        (raw / f"ind.citeseer.{part}").write_bytes(content)
    (raw / "ind.citeseer.test.index").write_text("525\n520\n523\n521\n")
    return raw


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_gaps_in_the_test_indices(citeseer_layout, tmp_path):
    data = Planetoid("citeseer", root=tmp_path)
    assert_same_graph(data, read_planetoid_data(str(citeseer_layout), "citeseer"))
    assert data.spec.generated


def test_pickles_may_hold_only_arrays(citeseer_layout, tmp_path):
    (citeseer_layout / "ind.citeseer.graph").write_bytes(pickle.dumps(Fraction(1, 2)))
    with pytest.raises(UserError, match=r"references fractions\.Fraction"):
        Planetoid("citeseer", root=tmp_path).prepare_data()


def test_pinned_checksums_are_those_of_the_real_files(real_data):
    from deepergcn.data.datasets.heterophilous import CHECKSUMS
    from deepergcn.data.io.cache import hash_file

    assert {path.name: hash_file(path) for path in (real_data / "Cora/raw").iterdir()} == planetoid.CHECKSUMS
    assert {name: hash_file(real_data / name / "raw" / f"{name}.npz") for name in CHECKSUMS} == CHECKSUMS


@given(st.integers(0, 999), st.integers(1, 50))
def test_roc_auc_with_ties_missing_labels_and_one_class_tasks(seed, levels):
    rng = np.random.default_rng(seed)
    scores, y = rng.integers(levels, size=(60, 3)).astype(float), rng.choice([0, 1, np.nan], (60, 3))
    y[:, 2] = 1
    expected = [roc_auc_score(y[y[:, t] >= 0, t], scores[y[:, t] >= 0, t]) for t in range(2)]
    assert compute_mean_score("rocauc", scores, y) == pytest.approx(np.mean(expected))


def test_rmse_is_the_only_metric_to_minimise():
    assert [is_higher_better(metric) for metric in ("rmse", "acc", "hits@20")] == [False, True, True]
