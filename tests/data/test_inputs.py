"""New inputs for prediction keep their rows and columns, and are not mistaken for the training data."""

import numpy as np
import pytest
import torch
from user_files import make_rings, write_graph_tables, write_npz, write_table

from deepergcn.data import EdgeTables, NpzGraphs, SmilesTable, read_inputs

X, Y = np.random.default_rng(0).normal(size=(40, 19, 2)), np.arange(40) % 2


def make_table(data, path):
    inputs = read_inputs(data.get_reader_state(), path)
    return inputs.build_table(
        torch.zeros(1, len(inputs.rows if inputs.batched_rows is None else inputs.batched_rows), 1)
    )


def test_training_split_is_absent_for_another_graph_with_the_same_ids(tmp_path):
    nodes = {"f": X[:, 0, 0]}
    data = EdgeTables(write_graph_tables(tmp_path, nodes | {"label": Y}))
    assert "training_split" in make_table(data, write_graph_tables(tmp_path, nodes))
    assert "training_split" not in make_table(data, write_graph_tables(tmp_path, {"f": X[:, 1, 0]}))
    rewired = write_graph_tables(tmp_path, nodes, {"source": range(38), "target": range(2, 40)})
    assert "training_split" not in make_table(data, rewired)


def test_training_split_is_absent_for_another_adjacency(tmp_path):
    data = NpzGraphs(write_npz(tmp_path, x=X, y=Y))
    assert "training_split" in make_table(data, write_npz(tmp_path, x=X))
    assert "training_split" not in make_table(data, write_npz(tmp_path, x=X, adj=np.eye(19)))


def test_another_node_count_is_reported(tmp_path, caplog):
    make_table(NpzGraphs(write_npz(tmp_path, x=X, y=Y)), write_npz(tmp_path, x=X[:, :18]))
    assert "18 nodes per graph, but the run was trained on 19" in caplog.text


@pytest.fixture
def molecules(tmp_path):
    pytest.importorskip("rdkit")
    return SmilesTable(write_table(tmp_path, smiles=make_rings(40), y=Y))


@pytest.mark.parametrize(
    ("text", "expected", "lines"),
    [
        ("smiles\nCC\n\nCCO\n\n\n", ["CC", "", "CCO"], "3"),
        ('Title\r\nSMILES\r\n\r\nCC\r\n \r\n""\r\n', ["", "CC", "", ""], "3, 5, 6"),
    ],
)
def test_empty_rows_of_a_one_column_file_are_kept(molecules, tmp_path, caplog, text, expected, lines):
    (tmp_path / "new.csv").write_bytes(text.encode())
    table = make_table(molecules, tmp_path / "new.csv")
    assert list(table.iloc[:, 0]) == expected and f"lines {lines}." in caplog.text
    assert list(table["smiles_error"]) == ["" if smiles else "empty" for smiles in expected]


def test_input_columns_named_like_outputs_are_kept(molecules, tmp_path):
    names = ["smiles_error", "training_split", "y_predicted", "y_predicted_input"]
    table = make_table(
        molecules, write_table(tmp_path, smiles=make_rings(40), **{name: name for name in names})
    )
    assert table.columns.is_unique and list(table.iloc[0, 1:5]) == names
    assert table["smiles_error_input"][0] == "smiles_error" and table["smiles_error"][0] == ""
