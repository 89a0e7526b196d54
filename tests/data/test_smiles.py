import numpy as np
import pandas as pd
import pytest
import torch
from data_tools import concatenate_labels, get_loaders, get_single_batch

from deepergcn.data import OGBGraphs, SmilesTable, read_inputs
from deepergcn.errors import UserError

pytest.importorskip("rdkit")
RINGS = [f"C1{'C' * size}1{tail}" for size in range(2, 22) for tail in ("O", "N")]


@pytest.fixture
def path(tmp_path):
    rows = [f"m{n},{smiles},{n % 2},{'' if n % 5 == 0 else 1 - n % 2}" for n, smiles in enumerate(RINGS)]
    rows[3:3] = ["bad,C1CC,1,0", "", "none,,0,1", "spaced,CC O,0,1"]
    (tmp_path / "m.csv").write_text("\n".join(["name,SMILES,a,b", *rows]))
    return tmp_path / "m.csv"


def test_unparseable_rows_are_listed_and_missing_labels_masked(path):
    data = SmilesTable(path, target=["a", "b"])
    assert "3 of 43 molecules" in data.notes[-1] and "lines 5, 7, 8" in data.notes[-1]
    y = torch.cat([concatenate_labels(loader) for loader in get_loaders(data).values()])
    assert y.shape == (40, 2) and y.isnan().sum(0).tolist() == [0, 8]


def test_no_scaffold_is_in_two_splits(path):
    ring_sizes = [
        {size for batch in loader for size in batch.graph_of_node.bincount().tolist()}
        for loader in get_loaders(SmilesTable(path, target="a")).values()
    ]
    assert [len(sizes) for sizes in ring_sizes] == [16, 2, 2] and len(set.union(*ring_sizes)) == 20


def test_a_split_column_is_followed(tmp_path):
    splits = np.repeat(["test", "train", "val", ""], 10)
    pd.DataFrame({"smiles": RINGS, "Split": splits, "y": np.arange(40) / 2}).to_csv(tmp_path / "m.csv")
    arrays = SmilesTable(tmp_path / "m.csv").store.arrays
    assert [arrays[split].tolist() for split in ("test", "train", "valid")] == np.arange(30).reshape(
        3, 10
    ).tolist()


def test_predictions_keep_every_row_in_order(path):
    inputs = read_inputs(SmilesTable(path, target="a").get_reader_state(), path)
    atoms = get_single_batch(inputs.batches).graph_of_node.bincount().float()
    table = inputs.build_table(atoms.reshape(1, -1, 1) / 10)
    assert list(table["name"][2:7]) == ["m2", "bad", "none", "spaced", "m3"]
    failed = table["smiles_error"] != ""
    assert list(np.flatnonzero(failed)) == [3, 4, 5] and table["a_probability_1"][failed].isna().all()
    assert np.allclose(
        table["a_probability_1"][~failed], [1 / (1 + np.exp(-(len(s) - 2) / 10)) for s in RINGS]
    )
    assert table["training_split"].value_counts().to_dict() == {"train": 32, "valid": 4, "test": 4, "": 3}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "data.target=COLUMN.*'name', 'SMILES', 'a', 'b'"),
        ({"target": "c"}, "no column 'c'"),
        ({"target": "a", "smiles_column": "name"}, "None of the 43"),
        ({"target": "a", "split": "time"}, "one of auto, scaffold"),
    ],
)
def test_errors_name_the_cause(path, options, message):
    with pytest.raises(UserError, match=message):
        SmilesTable(path, **options).prepare_data()


def test_esol_table_reproduces_ogbs_graphs_split_and_predict_inputs(real_data):
    table = real_data / "csv/delaney-processed.csv"
    actual = SmilesTable(table, target="measured log solubility in mols per litre").store.arrays
    official = OGBGraphs("ogbg-molesol", root=real_data)
    reference = official.store.arrays
    for name in ("x", "edges", "edge_attr", "sizes"):
        assert np.array_equal(actual[name], reference[name])
    assert all(set(actual[split]) == set(reference[split]) for split in ("train", "valid", "test"))
    assert np.allclose(actual["y"], reference["y"], atol=1e-5)
    inputs = read_inputs(official.get_reader_state(), real_data / "ogbg_molesol/mapping/mol.csv.gz")
    assert np.array_equal(torch.cat([batch.x for batch in inputs.batches]), reference["x"])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "target", "task", "graphs"),
    [
        ("BBBP.csv", None, "binary", 2_039),
        ("Lipophilicity.csv", "exp", "regression", 4_200),
        ("tox21.csv", ["NR-AR", "SR-p53"], "binary", 7_823),
        ("HIV.csv", "HIV_active", "binary", 41_120),
    ],
)
def test_moleculenet_tables(real_data, file, target, task, graphs):
    data = SmilesTable(real_data / "csv" / file, target=target)
    assert (data.spec.task, len(data.store.arrays["sizes"])) == (task, graphs)
    y = concatenate_labels(data.test_dataloader())
    assert data.compute_score(y.nan_to_num(), y) == (task == "binary")
