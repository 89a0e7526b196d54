import json

import numpy as np
import pytest
import torch
from data_tools import concatenate_labels, get_loaders, get_single_batch

from deepergcn.data import NpzGraphs, Synthetic, read_inputs
from deepergcn.errors import UserError

RNG = np.random.default_rng(0)
X = RNG.normal(100, 7, (40, 5, 3))
ADJ = np.eye(5, k=1) + np.eye(5, k=-1)
CLASSES = np.arange(40) % 2
SPLIT = np.repeat(["train", "Val", "test"], [20, 10, 10])


@pytest.fixture
def save_npz(tmp_path):
    def save_npz(**arrays):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.npz"
        arrays = {"x": X, "adj": ADJ, "y": CLASSES} | arrays
        np.savez(path, **{name: value for name, value in arrays.items() if value is not None})
        return path

    return save_npz


def copy_with_value(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("y", "options", "expected"),
    [
        (CLASSES, {}, ("graph", "binary", 1)),
        (np.resize(["rest", "left", "right"], 40), {}, ("graph", "multiclass", 3)),
        (X[:, 0, :2], {}, ("graph", "regression", 2)),
        (X[..., 0], {}, ("node", "regression", 1)),
        (X[..., 0], {"level": "graph"}, ("graph", "regression", 5)),
        (X[..., 0] > 100, {}, ("node", "binary", 1)),
        (CLASSES, {"task": "multiclass"}, ("graph", "multiclass", 2)),
    ],
)
def test_level_and_task(save_npz, y, options, expected):
    data = NpzGraphs(save_npz(y=y), **options)
    assert (data.spec.level, data.spec.task, data.spec.out_channels) == expected
    counts = [len(concatenate_labels(loader)) for loader in get_loaders(data).values()]
    assert counts == [n * (5 if expected[0] == "node" else 1) for n in (32, 4, 4)]


def test_scaling_does_not_depend_on_held_out_rows(save_npz):
    y = X[:, 0, 0]
    data = NpzGraphs(save_npz(y=y, split=SPLIT))
    other = NpzGraphs(
        save_npz(
            x=copy_with_value(X, slice(20, None), 1e6), y=copy_with_value(y, slice(20, None), -5), split=SPLIT
        )
    )
    train, other_train = get_single_batch(data.train_dataloader()), get_single_batch(other.train_dataloader())
    assert torch.equal(train.x, other_train.x) and torch.equal(train.y, other_train.y)
    test = get_single_batch(data.test_dataloader())
    assert np.allclose(test.x, (X[30:] - X[:20].mean((0, 1))) / X[:20].std((0, 1)), atol=1e-5)
    rmse_of_the_training_mean = np.sqrt(np.mean((y[30:] - y[:20].mean()) ** 2))
    assert data.compute_score(torch.zeros(10, 1), test.y) == pytest.approx(rmse_of_the_training_mean)


def test_weighted_adjacencies_follow_their_graphs(save_npz):
    adj = ADJ * np.arange(1, 41)[:, None, None]
    data = NpzGraphs(save_npz(adj=adj, split=SPLIT))
    assert data.spec.edge_input == "weight"
    assert np.allclose(get_single_batch(data.test_dataloader()).edge_index, adj[30:] / 10.5 + np.eye(5))
    plain = NpzGraphs(save_npz(), self_loops=False)
    assert plain.spec.edge_input == "none" and np.array_equal(
        get_single_batch(plain.test_dataloader()).edge_index, ADJ
    )


def test_unlabelled_nodes_are_not_scored(save_npz):
    y = copy_with_value(np.arange(200).reshape(40, 5) % 3, (slice(None), 1), np.nan)
    batch = get_single_batch(NpzGraphs(save_npz(y=y, split=SPLIT)).test_dataloader())
    assert len(batch.y) == 40 and np.array_equal(batch.y, y[30:].ravel()[batch.index])


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X[..., 0]}, r"x has shape \[40, 5\]"),
        ({"adj": np.eye(3)}, r"adj has shape \[3, 3\].*\[5, 5\] or \[40, 5, 5\]"),
        ({"y": CLASSES[1:]}, r"y has shape \[39\]"),
        ({"adj": None}, "no array 'adj'; it has x, y"),
        ({"x": copy_with_value(X, (7, 2, 1), np.nan)}, r"x\[7, 2, 1\] is nan"),
        ({"x": X.astype(complex)}, "real numbers"),
        ({"y": CLASSES.astype(object)}, "not of objects"),
        ({"split": np.resize(["train", "tset"], 40)}, r"split\[1\]: 'tset'"),
        ({"split": np.repeat(["train", "test"], 20)}, "valid split"),
        ({"split": SPLIT, "y": copy_with_value(CLASSES, slice(30, None), 0)}, "test split has one class"),
    ],
)
def test_errors_name_the_array(save_npz, arrays, message):
    with pytest.raises(UserError, match=message):
        NpzGraphs(save_npz(**arrays)).prepare_data()


def test_predictions_use_the_users_ids_classes_and_training_scaling(save_npz):
    y, ids = np.where(CLASSES, "wake", "sleep"), [f"trial {n}" for n in range(40)]
    data = NpzGraphs(save_npz(y=y, split=SPLIT))
    state = json.loads(json.dumps(data.get_reader_state()))
    inputs = read_inputs(state, save_npz(x=X[30:], y=None, ids=ids[30:]))
    assert torch.equal(get_single_batch(inputs.batches).x, get_single_batch(data.test_dataloader()).x)

    outputs = torch.randn(3, 10, 1, generator=torch.manual_seed(0))
    table, probability = inputs.build_table(outputs), outputs.sigmoid()[..., 0]
    assert list(table.columns) == ["id", "y_predicted", "y_probability_wake", "y_probability_wake_std"]
    assert list(table["id"]) == ids[30:]
    assert np.allclose(table.iloc[:, 2:], torch.stack([probability.mean(0), probability.std(0)], 1))
    assert list(table["y_predicted"]) == list(np.where(probability.mean(0) > 0.5, "wake", "sleep"))
    with pytest.raises(UserError, match=r"2 features per node.*trained on 3"):
        read_inputs(state, save_npz(x=X[..., :2]))


def test_node_predictions_are_in_original_units_and_name_the_split(save_npz):
    path = save_npz(y=X[..., 0], split=SPLIT)
    data = NpzGraphs(path)
    inputs = read_inputs(data.get_reader_state(), path)
    table = inputs.build_table(get_single_batch(inputs.batches).x[..., 0].reshape(1, -1, 1))
    assert np.allclose(table["y_predicted"], X[table["id"], table["node"], 0])
    assert list(table["training_split"]) == ["train"] * 100 + ["valid"] * 50 + ["test"] * 50


def test_a_dataset_without_a_file_format_refuses_to_predict(save_npz):
    with pytest.raises(UserError, match="trained on synthetic"):
        read_inputs(Synthetic().get_reader_state(), save_npz())
