"""Units and rounding errors do not change what a model receives."""

import numpy as np
import pytest
import torch
from data_tools import get_single_batch
from torch_geometric.data import Data
from user_files import make_pyg_data, write_graph_tables, write_npz

from deepergcn.data import EdgeTables, NpzGraphs, read_inputs
from deepergcn.data.io.arrays import fit_scaling

RNG = np.random.default_rng(0)
X, Y = RNG.normal(size=(60, 4, 2)), np.arange(60) % 2
WEIGHTS = RNG.lognormal(size=59)
ADJ = RNG.lognormal(size=(60, 4, 4)) * (1 - np.eye(4))
UNITS = [1e-12, 1e3, 1e4]


def write_weighted_path(directory, unit):
    edges = {"source": range(59), "target": range(1, 60), "weight": WEIGHTS * unit}
    return write_graph_tables(directory, {"f": X[:, 0, 0], "label": Y}, edges)


def assert_same_arrays(first, second):
    assert first.spec == second.spec
    for name, expected in first.store.arrays.items():
        np.testing.assert_allclose(second.store.arrays[name], expected, rtol=1e-5, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("unit", UNITS)
def test_edge_weights_are_the_same_in_any_unit(tmp_path, unit):
    path = write_weighted_path(tmp_path, unit)
    plain, data = EdgeTables(write_weighted_path(tmp_path, 1)), EdgeTables(path)
    assert_same_arrays(plain, data)
    assert plain.fingerprint != data.fingerprint  # each checkpoint must hold its own unit
    predicted = get_single_batch(read_inputs(data.get_reader_state(), path).batches)
    assert torch.equal(predicted.edge_weight, get_single_batch(data.test_dataloader()).edge_weight)


@pytest.mark.parametrize("unit", UNITS)
@pytest.mark.parametrize(
    "adj", [ADJ, ADJ[0], ADJ[0] + np.eye(4), ADJ[0] > 1], ids=["each", "shared", "loops", "binary"]
)
def test_adjacencies_are_the_same_in_any_unit(tmp_path, adj, unit):
    path = write_npz(tmp_path, x=X, y=Y, adj=adj * unit)
    data = NpzGraphs(path)
    assert_same_arrays(NpzGraphs(write_npz(tmp_path, x=X, y=Y, adj=adj)), data)
    predicted = next(iter(read_inputs(data.get_reader_state(), path).batches)).edge_index
    assert np.array_equal(predicted, data.store.arrays["adj"][: len(predicted)])


@pytest.mark.parametrize("key", ["edge_weight", "edge_attr", "x"])
def test_pyg_inputs_are_the_same_in_any_extreme_unit(key):
    def load_dataset(unit, **options):
        values = {"x": X[:, 0]} | {key: (X[:, 0] if key == "x" else WEIGHTS) * unit}
        tensors = {name: torch.tensor(array) for name, array in values.items()}
        edge_index = torch.stack([torch.arange(59), torch.arange(1, 60)])
        return make_pyg_data([Data(edge_index=edge_index, y=torch.tensor(Y), **tensors)], **options)

    for unit in UNITS[1:]:
        assert_same_arrays(load_dataset(UNITS[0]), load_dataset(unit))
    assert_same_arrays(load_dataset(1, scale=True), load_dataset(1e4, scale=True))
    assert load_dataset(1e4, scale=False).store.arrays[key].max() > 1e4


def test_new_weights_in_another_unit_are_reported(tmp_path, caplog):
    state = EdgeTables(write_weighted_path(tmp_path, 1)).get_reader_state()
    read_inputs(state, write_weighted_path(tmp_path, 1.5))
    assert "Check the unit" not in caplog.text
    read_inputs(state, write_weighted_path(tmp_path, 1000))
    assert "Check the unit" in caplog.text


def test_a_format_1_reader_state_keeps_raw_weights(tmp_path):
    path = write_weighted_path(tmp_path, 1000)
    state = EdgeTables(path).get_reader_state()
    del state["source"], state["weight_scale"]
    inputs = read_inputs(state, path)
    assert np.allclose(np.unique(get_single_batch(inputs.batches).edge_weight), np.sort(WEIGHTS) * 1000)
    assert inputs.is_training_data
    other = write_graph_tables(tmp_path, {"f": X[:, 1, 0]}, {"source": [0], "target": [1], "weight": [1]})
    assert not read_inputs(state, other).is_training_data


@pytest.mark.parametrize(
    "pair",
    [
        np.array([0.3, 0.1 + 0.2]),
        np.array([0.3, 0.1 + 0.2]) * 2.0**70,
        np.array([0.3, np.float32(0.3)]),
        np.array([1, 1 - 1e-16]),
        np.array([3e8, np.nextafter(np.float32(3e8), np.float32(0))], np.float32),
    ],
)
def test_rounding_errors_are_not_scaled_up(tmp_path, pair):
    x = X.astype(pair.dtype)
    x[..., 1] = RNG.choice(pair, (60, 4))
    data = NpzGraphs(write_npz(tmp_path, x=x, y=Y))
    assert not data.store.arrays["x"][..., 1].any()
    x[..., 1] *= 0.3001 / 0.3
    inputs = read_inputs(data.get_reader_state(), write_npz(tmp_path, x=x))
    assert not next(iter(inputs.batches)).x[..., 1].any()


def test_near_constant_columns_of_tables_are_constant(tmp_path):
    column = RNG.choice([0.3, 0.1 + 0.2], 60)
    edges = {"source": range(60), "target": np.roll(range(60), 1), "length": column}
    arrays = EdgeTables(write_graph_tables(tmp_path, {"c": column, "label": Y}, edges)).store.arrays
    assert not arrays["x"].any() and not arrays["edge_attr"].any()


@pytest.mark.parametrize("column", [1e-13 * X[:, 0, 0], 1e9 + X[:, 0, 0], 1.7e12 + Y])
def test_small_real_variation_is_kept(column):
    assert fit_scaling(column[:, None])["std"] == [column.std()]


def test_signed_weights_are_accepted_and_keep_their_sign(tmp_path):
    adj = ADJ[0] * np.where(np.arange(4) < 3, -1, 1) + np.eye(4)
    assert np.array_equal(
        np.sign(NpzGraphs(write_npz(tmp_path, x=X, y=Y, adj=adj)).store.arrays["adj"]), np.sign(adj)
    )
    assert (EdgeTables(write_weighted_path(tmp_path, -1)).store.arrays["edge_weight"] < 0).all()
