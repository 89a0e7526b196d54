"""Related rows stay on one side of every split that the readers make."""

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from torch_geometric.data import Data
from user_files import (
    get_split_of_rows,
    make_pyg_data,
    make_rings,
    write_graph_tables,
    write_npz,
    write_table,
)

from deepergcn.data import EdgeTables, NpzGraphs, SmilesTable
from deepergcn.data.transforms import labels
from deepergcn.data.transforms.groups import Groups
from deepergcn.data.transforms.splits import make_random_split
from deepergcn.errors import UserError

RNG = np.random.default_rng(0)
SUBJECTS = np.arange(30).repeat(20)
Y = RNG.permutation(np.arange(30) % 2)[SUBJECTS]
X = RNG.normal(size=(30, 4, 3))[SUBJECTS] + 0.1 * RNG.normal(size=(600, 4, 3))


def count_straddling(data, groups):
    return (pd.Series(get_split_of_rows(data, len(groups))).groupby(np.asarray(groups)).nunique() > 1).sum()


@pytest.mark.parametrize(
    ("arrays", "options"),
    [
        ({"groups": SUBJECTS}, {}),
        ({"ids": np.char.add("s", SUBJECTS.astype(str))}, {}),
        ({"Subject_ID": SUBJECTS[:, None] / 2}, {}),
        ({"group": SUBJECTS.astype("S2"), "ids": np.arange(600)}, {}),
        *(({name: SUBJECTS}, {}) for name in ("subject_idx", "PatientNo", "USUBJID", "sub", "mouse_id")),
        *(({name: SUBJECTS}, {}) for name in ("participant_code", "speaker", "user_id", "group_index")),
        ({"subject": SUBJECTS, "session_no": np.arange(600) % 20}, {}),
        ({"site": SUBJECTS}, {"group_column": "site"}),
        ({"groups": np.arange(600) // 4, "ids": SUBJECTS * 100 + (np.arange(600) % 20 + 2) // 4}, {}),
        ({"x": X[::20][SUBJECTS]}, {}),
    ],
)
def test_subjects_stay_in_one_split(tmp_path, arrays, options):
    data = NpzGraphs(write_npz(tmp_path, **{"x": X, "y": Y} | arrays), **options)
    assert count_straddling(data, SUBJECTS) == 0
    assert [len(data.store.arrays[split]) for split in ("train", "valid", "test")] == [480, 60, 60]
    assert data.data_summary == {"groups": 30, "straddling_groups": 0, "leaked_rows": 0}


def test_memorising_subjects_scores_at_chance(tmp_path):
    path, rows = write_npz(tmp_path, x=X, y=Y, groups=SUBJECTS), X.reshape(600, -1)

    def compute_auc(**options):
        arrays = NpzGraphs(path, **options).store.arrays
        model = KNeighborsClassifier(1).fit(rows[arrays["train"]], Y[arrays["train"]])
        return roc_auc_score(Y[arrays["test"]], model.predict(rows[arrays["test"]]))

    assert compute_auc(group_column=[]) == 1
    assert 0.3 < np.mean([compute_auc(split_seed=seed) for seed in range(20)]) < 0.7


def test_a_given_split_is_kept_and_its_straddling_groups_are_counted(tmp_path):
    split = np.repeat(["train", "valid", "test"], [405, 100, 95])
    data = NpzGraphs(write_npz(tmp_path, x=X, y=Y, groups=SUBJECTS, split=split))
    assert list(get_split_of_rows(data, 600)) == list(split)
    assert data.data_summary == {"groups": 30, "straddling_groups": 2, "leaked_rows": 15}
    assert any("2 of 30 groups" in note and "straddle" in note for note in data.notes)


def test_groups_without_repeats_leave_the_split_as_it_is(tmp_path):
    plain = NpzGraphs(write_npz(tmp_path, x=X, y=Y))
    unrelated = write_npz(tmp_path, x=X, y=Y, ids=np.arange(600), groups=np.full(600, np.nan), group=Y)
    assert NpzGraphs(unrelated).fingerprint == plain.fingerprint


def test_too_few_groups_are_refused(tmp_path):
    with pytest.raises(UserError, match=r"2 groups \(by groups\).*data.group_column"):
        NpzGraphs(write_npz(tmp_path, x=X, y=Y, groups=np.arange(600) % 2)).prepare_data()


@given(st.lists(st.integers(1, 60), min_size=6, max_size=40), st.integers(0, 99))
def test_each_split_gets_both_classes_and_whole_groups(sizes, seed):
    index = np.arange(len(sizes)).repeat(sizes)
    encoded = labels.from_array("y", index % 2, "auto")
    codes = make_random_split(encoded, seed, groups=Groups(index, []))
    assert pd.Series(codes).groupby(index).nunique().max() == 1
    if max(sizes) > 1:
        assert len(set(zip(codes, index % 2, strict=True))) == 6


@pytest.mark.parametrize(
    ("name", "options"), [("patient_id", {}), ("graph_id", {}), ("ward", {"group_column": "Ward"})]
)
def test_a_group_column_of_nodes_splits_and_is_no_feature(tmp_path, name, options):
    data = EdgeTables(write_graph_tables(tmp_path, {"f": X[:, 0, 0], name: SUBJECTS, "label": Y}), **options)
    assert count_straddling(data, SUBJECTS) == 0 and data.get_reader_state()["features"] == ["f"]


def test_duplicate_molecules_stay_in_one_split(tmp_path):
    pytest.importorskip("rdkit")
    rings = make_rings(30)
    respelled = [smiles[-1] + smiles[:-1] for smiles in rings]
    columns = {"smiles": rings + respelled, "y": RNG.normal(size=60)}
    data = SmilesTable(write_table(tmp_path, **columns), split="random")
    assert count_straddling(data, np.arange(60) % 30) == 0
    given = SmilesTable(
        write_table(tmp_path, **columns, split=np.repeat(["train", "valid", "test"], [53, 3, 4]))
    )
    assert given.data_summary["straddling_groups"] == 7


def test_a_scaffold_split_keeps_groups_whole(tmp_path):
    pytest.importorskip("rdkit")
    series = np.arange(60) // 2 % 15
    path = write_table(tmp_path, smiles=make_rings(60), y=RNG.normal(size=60), series=series)
    assert count_straddling(SmilesTable(path, target="y"), series) > 0
    assert count_straddling(SmilesTable(path, group_column="series"), series) == 0


@pytest.mark.parametrize("related_by", ["subject", "content"])
def test_related_pyg_graphs_stay_in_one_split(related_by):
    edge_index = torch.tensor([[0, 1], [1, 2]])
    graphs = [
        Data(
            x=torch.tensor(X[row]),
            edge_index=edge_index,
            y=torch.tensor([Y[row]]),
            subject=int(SUBJECTS[row]),
        )
        if related_by == "subject"
        else Data(x=torch.tensor(X[row // 20 * 20]), edge_index=edge_index, y=torch.tensor([Y[row]]))
        for row in range(0, 600, 5)
    ]
    assert count_straddling(make_pyg_data(graphs), SUBJECTS[::5]) == 0


@pytest.mark.slow
def test_no_bbbp_molecule_is_in_two_splits(real_data):
    from rdkit import Chem

    path = real_data / "csv/BBBP.csv"
    molecules = filter(None, map(Chem.MolFromSmiles, pd.read_csv(path)["smiles"]))
    canonical = [Chem.MolToSmiles(molecule) for molecule in molecules]
    assert count_straddling(SmilesTable(path, split="random"), canonical) == 0
