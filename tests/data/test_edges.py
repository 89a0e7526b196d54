import numpy as np
import pandas as pd
import pytest
import torch
from data_tools import get_loaders, get_single_batch, sort_edges

from deepergcn.data import EdgeTables, read_inputs
from deepergcn.errors import UserError

IDS = ["NA", "007", "7", *(f"n {n}" for n in range(3, 30))]
NODES = pd.DataFrame(
    {
        "id": IDS,
        "age": np.arange(30) * 1.5,
        "member": np.arange(30) % 2 == 0,
        "town": "Oslo",
        "label": np.resize(["cat", "dog", "eel"], 30),
        "split": np.repeat(["train", "valid", "test"], 10),
    }
)
EDGES = pd.DataFrame({"source": IDS[:-1], "target": IDS[1:]})
PATH = np.array([np.arange(29), np.arange(1, 30)])


@pytest.fixture
def save_tables(tmp_path):
    def save_tables(nodes=NODES, edges=EDGES, **options):
        directory = tmp_path / str(len(list(tmp_path.iterdir())))
        directory.mkdir()
        for name, table in (("nodes", nodes), ("edges", edges)):
            table.to_csv(directory / f"{name}.csv", **{"index": False} | options)
        return directory

    return save_tables


def copy_with_value(table, row, column, value):
    table = table.astype(object)
    table.loc[row, column] = value
    return table


def test_ids_features_and_split(save_tables):
    data = EdgeTables(save_tables())
    batch = get_single_batch(data.test_dataloader())
    assert np.array_equal(sort_edges(batch.edge_index), sort_edges(np.hstack([PATH, PATH[::-1]])))
    age = NODES["age"].to_numpy()
    assert np.allclose(batch.x, np.column_stack([(age - age[:10].mean()) / age[:10].std(), NODES["member"]]))
    assert batch.index.tolist() == list(range(20, 30)) and torch.equal(batch.y, batch.index % 3)
    assert "multiclass" in data.notes[0] and "text is not used: 'town'" in data.notes[2]


def test_csv_dialects_give_the_same_fingerprint(save_tables):
    edges = EDGES.assign(weight=np.arange(29) / 4)
    directories = [
        save_tables(edges=edges),
        save_tables(edges=edges, index=True),
        save_tables(edges=edges, sep=";", decimal=","),
    ]
    directories.append(save_tables(NODES[NODES.columns[::-1]], edges))
    assert len({EdgeTables(directory).fingerprint for directory in directories}) == 1


def test_edges_listed_both_ways_count_once_and_direction_is_an_option(save_tables):
    both = pd.concat([EDGES, EDGES.rename(columns={"source": "target", "target": "source"})[:9]])
    assert get_single_batch(EdgeTables(save_tables(edges=both)).test_dataloader()).edge_index.shape[1] == 58
    swapped = save_tables(edges=EDGES[["target", "source"]])
    assert np.array_equal(
        get_single_batch(EdgeTables(swapped, directed=True).test_dataloader()).edge_index, PATH
    )


def test_weights_and_edge_features_are_scaled_on_training_nodes(save_tables):
    weighted = EdgeTables(save_tables(edges=EDGES.assign(Weight=np.arange(29) - 3)))
    batch = get_single_batch(weighted.test_dataloader())
    weights = batch.edge_index.amin(0) - 3.0
    mean = weights[(batch.edge_index[1] < 10) & (weights != 0)].abs().mean()
    assert weighted.spec.edge_input == "weight" and torch.allclose(batch.edge_weight, weights / mean)
    batch = get_single_batch(EdgeTables(save_tables(edges=EDGES.assign(km=np.arange(29)))).test_dataloader())
    km = batch.edge_index.amin(0).double()
    train = km[batch.edge_index[1] < 10]
    assert np.allclose(batch.edge_attr[:, 0], (km - train.mean()) / train.std(correction=0), atol=1e-6)


def test_a_featureless_graph_gets_degrees_and_a_stratified_split(save_tables):
    data = EdgeTables(save_tables(NODES[["id", "label"]]), scale=False)
    batches = [get_single_batch(loader) for loader in get_loaders(data).values()]
    assert [batch.y.bincount().tolist() for batch in batches] == [[8, 8, 8], [1, 1, 1], [1, 1, 1]]
    assert np.allclose(batches[0].x[:, 0], np.log1p([1, *[2] * 28, 1]))


def test_unlabelled_nodes_pass_messages_but_are_not_scored(save_tables):
    batch = get_single_batch(
        EdgeTables(save_tables(copy_with_value(NODES, 25, "label", ""))).test_dataloader()
    )
    assert len(batch.x) == 30 and 25 not in batch.index


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        (
            {"edges": copy_with_value(EDGES, 4, "target", "nobody")},
            "edges.csv, line 6, column 'target': 'nobody' is not in",
        ),
        ({"nodes": copy_with_value(NODES, 4, "id", "7")}, "nodes.csv, line 6.*earlier node"),
        ({"nodes": copy_with_value(NODES, 4, "age", np.nan)}, "line 6, column 'age'.*is missing"),
        ({"nodes": copy_with_value(NODES, 4, "age", "old")}, "line 6, column 'age': 'old'"),
        ({"nodes": copy_with_value(NODES, 4, "split", "tset")}, "line 6, column 'split': 'tset'"),
        ({"nodes": NODES.rename(columns={"label": "kind"})}, "data.target=COLUMN"),
        ({"edges": EDGES.set_axis(["7", "n 9"], axis=1)}, "needs a header row"),
    ],
)
def test_errors_name_the_row(save_tables, tables, message):
    with pytest.raises(UserError, match=message):
        EdgeTables(save_tables(**tables)).prepare_data()


def test_the_target_cannot_be_a_feature(save_tables):
    with pytest.raises(UserError, match="both a target"):
        EdgeTables(save_tables(), target="age", features=["Age"]).prepare_data()
    assert EdgeTables(save_tables(), target="age").get_reader_state()["features"] == ["member"]


def test_predictions_for_reordered_rows_and_columns(save_tables):
    data = EdgeTables(save_tables())
    inputs = read_inputs(data.get_reader_state(), save_tables(NODES[["member", "age", "id"]][::-1]))
    assert torch.equal(get_single_batch(inputs.batches).x.flip(0), get_single_batch(data.test_dataloader()).x)
    outputs = torch.randn(1, 30, 3, generator=torch.manual_seed(0))
    table = inputs.build_table(outputs)
    assert list(table["id"]) == IDS[::-1] and "training_split" not in table
    assert np.allclose(
        table[[f"label_probability_{name}" for name in ("cat", "dog", "eel")]], outputs[0].softmax(1)
    )
    assert list(table["label_predicted"]) == [["cat", "dog", "eel"][code] for code in outputs[0].argmax(1)]
