"""Which columns are edge ends, split, label, direction and features."""

import numpy as np
import pytest
from data_tools import sort_edges
from hypothesis import given
from hypothesis import strategies as st
from user_files import get_split_of_rows, make_rings, write_graph_tables, write_npz, write_table

from deepergcn.data import EdgeTables, NpzGraphs, SmilesTable, read_inputs
from deepergcn.data.transforms.edge_lists import find_one_way_edges
from deepergcn.errors import UserError

RNG = np.random.default_rng(0)
ROWS = np.arange(60)
FEATURE, Y = RNG.normal(size=60), ROWS // 20
NODES = {"f": FEATURE, "label": Y}
SOURCE, TARGET = RNG.permutation(60)[:40], RNG.permutation(60)[:40]
SPLIT = np.resize(["train", "train", "valid", "test", ""], 60)
MASKS = {"train_mask": SPLIT == "train", "val_mask": SPLIT == "valid", "test_mask": SPLIT == "test"}


def assert_edges(data, source, target):
    assert np.array_equal(sort_edges(data.store.arrays["edges"].T), sort_edges([source, target]))


@pytest.mark.parametrize(
    "edges",
    [
        {"id": range(40), "source_node": SOURCE, "target_node": TARGET},
        {"n": range(40), "toNode": TARGET, "fromNode": SOURCE},
        {"edge_id": range(40), "author": SOURCE, "cited": TARGET},
        {"rank": range(40), "gene1": SOURCE, "gene2": TARGET},
        {"count": np.arange(40) % 3, "left": SOURCE, "right": TARGET},
        {"year": 2000 + np.arange(40), "left": SOURCE, "right": TARGET},
        {"source": "pubmed", "from": SOURCE, "to": TARGET},
        {"src_port": TARGET, "dst_port": SOURCE, "src_node": SOURCE, "dst_node": TARGET},
    ],
)
def test_the_endpoints_are_the_columns_with_node_ids(tmp_path, edges):
    assert_edges(EdgeTables(write_graph_tables(tmp_path, NODES, edges), directed=True), SOURCE, TARGET)


@pytest.mark.parametrize("ids", [ROWS[::-1] - 7, ROWS * 10**12, np.char.zfill(ROWS.astype(str), 3)])
def test_ids_of_any_form_are_resolved(tmp_path, ids):
    edges = {"source": ids[SOURCE], "target": ids[TARGET]}
    data = EdgeTables(write_graph_tables(tmp_path, NODES | {"id": ids}, edges), directed=True)
    assert_edges(data, SOURCE, TARGET)


def test_a_format_1_reader_state_keeps_its_endpoint_columns(tmp_path):
    path = write_graph_tables(
        tmp_path, NODES, {"id": range(40), "source_node": SOURCE, "target_node": TARGET}
    )
    state = EdgeTables(path, directed=True).get_reader_state()
    del state["source"]
    [batch] = read_inputs(state, path).batches
    assert np.array_equal(sort_edges(batch.edge_index), sort_edges([range(40), SOURCE]))


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=1))
def test_one_way_edges_are_those_without_a_reverse(pairs):
    expected = [(target, source) not in pairs for source, target in pairs]
    assert find_one_way_edges(np.array(pairs, np.int32)).tolist() == expected


@pytest.mark.parametrize(
    ("nodes", "edges", "message"),
    [
        (NODES, {"n": range(40), "left": SOURCE, "right": TARGET}, "'n', 'left', 'right' all hold node ids"),
        (NODES, {"source": [0, 1], "target": [1, 60]}, "line 3, column 'target': '60' is not in"),
        (NODES, {"source": [0, -9], "target": [1, 2]}, "line 3, column 'source': '-9' is not in"),
        (NODES | {"id": ROWS + 900, "key": ROWS}, {"source": SOURCE, "target": TARGET}, "data.id_column=key"),
        ({"x": FEATURE, "y": FEATURE[::-1], "community": Y}, None, "coordinate.*data.target=y.*'community'"),
        (NODES | MASKS | {"val_mask": ROWS < 3}, None, "line 2, column 'val_mask'.*also in the train split"),
        (NODES | {"train_mask": ROWS < 30, "test_mask": ROWS >= 30}, None, "exactly one each"),
        (NODES | {"is_train": ROWS < 30}, None, "'is_train'.*exactly one each"),
        (NODES | {"cv_0": SPLIT, "cv_1": SPLIT[::-1]}, None, "'cv_0', 'cv_1' all hold a split"),
        (NODES | MASKS | {"split": SPLIT[::-1]}, None, "contradicts"),
        (NODES | {"id": [*range(59), "Total"]}, {"source": [0], "target": [1]}, "line 61.*row of totals"),
    ],
)
def test_ambiguous_columns_are_refused(tmp_path, nodes, edges, message):
    with pytest.raises(UserError, match=message):
        EdgeTables(write_graph_tables(tmp_path, nodes, edges)).prepare_data()


@pytest.mark.parametrize(
    "columns",
    [
        MASKS,
        dict(zip(["Train Mask", "valid_mask", "testMask"], np.array([*MASKS.values()], int), strict=True)),
        dict(zip(["is_train", "is_val", "is_test"], MASKS.values(), strict=True)),
        dict(zip(["train", "val", "test"], np.array([*MASKS.values()], float), strict=True)),
        {"Set": SPLIT},
        {"official_partition": SPLIT},
        {"split": SPLIT, "old_split": SPLIT[::-1]},
    ],
)
def test_masks_are_the_split_and_no_features(tmp_path, columns):
    data = EdgeTables(write_graph_tables(tmp_path, NODES | columns))
    assert list(get_split_of_rows(data, 60)) == list(SPLIT) and data.get_reader_state()["features"] == ["f"]


def test_masks_split_graphs_and_molecules(tmp_path):
    indices = {name.replace("mask", "idx"): np.flatnonzero(mask) for name, mask in MASKS.items()}
    floats = {name: index.astype(float) for name, index in indices.items()}
    ids = {name.replace("idx", "ids"): 59 - index for name, index in indices.items()} | {"ids": 59 - ROWS}
    for arrays in (MASKS, indices, floats, ids, {"subset": SPLIT}):
        data = NpzGraphs(write_npz(tmp_path, x=RNG.normal(size=(60, 3, 2)), y=Y, **arrays))
        assert list(get_split_of_rows(data, 60)) == list(SPLIT)
    pytest.importorskip("rdkit")
    data = SmilesTable(write_table(tmp_path, smiles=make_rings(60), y=FEATURE, **MASKS))
    assert list(get_split_of_rows(data, 60)) == list(SPLIT)


@pytest.mark.parametrize(
    ("label", "name", "column"),
    [
        (Y, "index", ROWS * 3),
        (Y, "orig_index", ROWS * 3),
        (Y, "node_num", ROWS * 3),
        (Y, "account_id", RNG.integers(10**15, size=60)),
        (Y, "userId", RNG.integers(999, size=60)),
        (Y, "graph_id", ROWS // 15),
        (Y, "position", ROWS + 1),
        (Y, "timeset", ""),
        (Y, "label_code", (Y + 1) % 3),
        (Y, "is_first", Y == 0),
        (np.where(ROWS % 7, Y, np.nan), "copy", np.where(ROWS % 7, Y, np.nan)),
        (np.array(["a", "b", "c"])[Y], "kind", Y),
        (FEATURE[::-1], "raw", np.exp(FEATURE[::-1])),
    ],
)
def test_identifiers_and_label_copies_are_no_features(tmp_path, label, name, column):
    data = EdgeTables(write_graph_tables(tmp_path, {"f": FEATURE, "label": label, name: column}))
    assert data.get_reader_state()["features"] == ["f"] and f"not used: {name!r}" in data.notes[2]


def test_informative_and_requested_columns_stay_features(tmp_path):
    columns = {"body_mass_index": FEATURE, "has_id": ROWS % 2, "test": ROWS % 3 == 0, "age": ROWS + 20}
    columns |= {"id1": -FEATURE, "donor": ROWS % 2, "patient": ROWS % 5 == 0}
    path = write_graph_tables(tmp_path, columns | {"label": FEATURE > 0, "index": ROWS})
    assert EdgeTables(path).get_reader_state()["features"] == sorted(columns)
    assert EdgeTables(path, features=["index"]).get_reader_state()["features"] == ["index"]


@pytest.mark.parametrize(
    ("column", "mirrored"),
    [
        ({"Type": "Directed"}, []),
        ({"Type": "Undirected"}, [0, 1, 2]),
        ({"type": ["directed", "Undirected", "Directed"]}, [1]),
        ({"directed": [True, True, False]}, [2]),
        ({"directed": ["T", "F", "T"]}, [1]),
        ({"is_directed": ["N", "Y", "Y"]}, [0]),
    ],
)
def test_a_direction_column_decides_which_edges_are_mirrored(tmp_path, column, mirrored):
    source, target = np.arange(3), np.arange(1, 4)
    edges = {"Source": source, "Target": target, "Id": range(3), "Label": "", "Weight": [1, 2, 3]} | column
    path = write_graph_tables(tmp_path, NODES, edges)
    data = EdgeTables(path)
    assert_edges(data, [*source, *target[mirrored]], [*target, *source[mirrored]])
    assert data.spec.edge_input == "weight"
    [batch] = read_inputs(data.get_reader_state(), path).batches
    assert np.array_equal(batch.edge_index.T, data.store.arrays["edges"])
