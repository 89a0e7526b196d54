"""Missing markers, bounds and ambiguous label layouts."""

import re

import numpy as np
import pytest
from user_files import make_rings, write_npz, write_table

from deepergcn.data import NpzGraphs, SmilesTable
from deepergcn.data.io.tables import read_table
from deepergcn.data.transforms import labels
from deepergcn.errors import UserError

VALUES = np.random.default_rng(0).normal(50, 5, 40).round(3)
ROWS = np.arange(40)


@pytest.fixture(params=["table", "array"])
def read_labels(request, tmp_path):
    def read_labels(values, task="auto", missing_values=None):
        if request.param == "array":
            return labels.from_array("y", np.array(values), task, missing_values)
        table = read_table(write_table(tmp_path, id=range(len(values)), y=values), ["id"])
        return labels.from_table(table, ["y"], task, missing_values)

    return read_labels


@pytest.mark.parametrize("marker", ["None", "-", "ND", "n.d.", "nan", "#DIV/0!", "not tested", "—"])
def test_markers_among_numbers_are_missing_values(read_labels, marker):
    encoded = read_labels(np.where(ROWS < 24, marker, VALUES.astype(str)))
    assert encoded.task == "regression"
    assert np.array_equal(encoded.y[:, 0], np.where(ROWS < 24, np.nan, VALUES), equal_nan=True)


def test_an_unknown_marker_is_refused_until_it_is_listed(read_labels):
    values = np.where(ROWS < 24, "pending", VALUES.astype(str))
    with pytest.raises(UserError, match=r"'pending'.*data.missing_values"):
        read_labels(values)
    encoded = read_labels(values, missing_values=["pending"])
    assert encoded.task == "regression" and np.isnan(encoded.y).sum() == 24


@pytest.mark.parametrize(
    ("values", "options", "classes", "missing_count"),
    [
        ([-1, 0, 1, 2], {}, ["0", "1", "2"], 1),
        ([-1, 1, 2, 3], {"task": "multiclass"}, ["1", "2", "3"], 1),
        ([-999, 0, 1], {}, ["0", "1"], 1),
        ([-1, 0, 1], {"task": "binary"}, ["0", "1"], 1),
        ([-1, 0, 1], {"missing_values": ["-1"]}, ["0", "1"], 1),
        ([-1, 0, 1], {"missing_values": []}, ["-1", "0", "1"], 0),
        ([-1, 1], {}, ["-1", "1"], 0),
        ([-2, -1, 0, 1], {}, ["-2", "-1", "0", "1"], 0),
        (["1", "2", "unknown"], {}, ["1", "2"], 1),
        (["NA", "EU", "AS"], {"missing_values": []}, ["AS", "EU", "NA"], 0),
        (["NA", "AD", "CN"], {"missing_values": ["NA"]}, ["AD", "CN"], 1),
        (["+", "-"], {}, ["+", "-"], 0),
        (["none", "mild", "severe"], {}, ["mild", "none", "severe"], 0),
        (["cat", "dog", "?"], {}, ["cat", "dog"], 1),
        (["<50", ">50"], {}, ["<50", ">50"], 0),
        (["café", "cafe\u0301", "tea"], {}, ["café", "tea"], 0),
        ([0.3, 0.1 + 0.2, 0.7], {}, ["0.3", "0.7"], 0),
    ],
)
def test_unambiguous_labels_are_encoded(read_labels, values, options, classes, missing_count):
    encoded = read_labels(values, **options)
    assert encoded.classes == [classes] and (~(encoded.y >= 0)).sum() == missing_count


@pytest.mark.parametrize(
    ("values", "marker"),
    [
        ([-1, 0, 1], "-1"),
        ([0, 1, 2, 255], "255"),
        ([-999, -999, *VALUES], "-999"),
        ([-1, -1, *VALUES], "-1"),
        ([-999, *VALUES], "-999"),
        ([-32768, -32768, *VALUES], "-32768"),
        (["NA", "EU", "AS"], "NA"),
        (["Na", "K", "Cl"], "Na"),
        (["active", "inactive", "ND"], "ND"),
        (["yes", "no", "None"], "None"),
    ],
)
def test_ambiguous_markers_are_refused_with_the_option(read_labels, values, marker):
    with pytest.raises(UserError, match=rf"'{marker}' beside.*data.missing_values=\[{marker}\]"):
        read_labels(values)


def test_several_binary_targets_with_minus_one():
    y = np.array([[0, 1, 1], [1, -1, -1], [-1, 0, 1], [1, 1, -1]])
    with pytest.raises(UserError, match=r"data.missing_values=\[-1\]"):
        labels.from_array("y", y, "auto")
    for task, missing_values in (("auto", ["-1"]), ("binary", None)):
        encoded = labels.from_array("y", y, task, missing_values)
        assert encoded.task == "binary" and np.array_equal(
            encoded.y, np.where(y < 0, np.nan, y), equal_nan=True
        )


def test_one_of_several_targets_may_have_a_single_class_and_gaps(tmp_path):
    table = read_table(write_table(tmp_path, id=range(3), a=[0, 1, 1], b=[0, "", "ND"]), ["id"])
    encoded = labels.from_table(table, ["a", "b"], "auto")
    assert np.array_equal(encoded.y, [[0, 0], [1, np.nan], [1, np.nan]], equal_nan=True)


IS_BOUND = ROWS % 4 == 0
RELATIONS = np.where(IS_BOUND, ">", "=")


@pytest.mark.parametrize(
    ("columns", "target", "censored"),
    [
        ({"standard_relation": RELATIONS, "standard_value": VALUES}, "standard_value", True),
        ({"Standard Relation": np.where(IS_BOUND, "'<='", "'='"), "pIC50": VALUES}, "pIC50", True),
        ({"y": VALUES, "note": np.where(IS_BOUND, "≥", "")}, "y", True),
        ({"y": VALUES, "censored": IS_BOUND}, "y", True),
        ({"y": np.where(IS_BOUND, "> 1e4", VALUES.astype(str))}, "y", True),
        ({"ki": VALUES, "ki_relation": RELATIONS, "kd": VALUES, "kd_relation": RELATIONS[::-1]}, "ki", True),
        ({"op_a": RELATIONS[::-1], "ki": VALUES, "op_b": RELATIONS, "kd": VALUES}, "kd", True),
        ({"ic50_relation": RELATIONS, "ic50": VALUES, "logp": VALUES}, "logp", False),
        ({"mic_relation": RELATIONS, "mic": ROWS % 5 + 3}, "mic", True),
        ({"relation": RELATIONS, "value": ROWS % 5 + 3}, "value", True),
        ({"relation": RELATIONS, "active": ROWS % 2}, "active", False),
    ],
)
def test_bounds_are_excluded_and_counted(tmp_path, columns, target, censored):
    encoded = labels.from_table(
        read_table(write_table(tmp_path, id=ROWS, **columns), ["id"]), [target], "auto"
    )
    assert np.array_equal(np.isnan(encoded.y[:, 0]), IS_BOUND & censored)
    assert encoded.summary == ({"censored_labels": 10} if censored else {})


def test_molecules_with_bounds_are_in_no_split(tmp_path):
    pytest.importorskip("rdkit")
    data = SmilesTable(write_table(tmp_path, smiles=make_rings(40), relation=RELATIONS, value=VALUES))
    used = np.concatenate([data.store.arrays[split] for split in ("train", "valid", "test")])
    assert sorted(used) == list(ROWS[~IS_BOUND])
    assert data.data_summary["censored_labels"] == 10 and "10 labels are bounds" in " ".join(data.notes)


def test_a_target_in_several_units_is_refused(tmp_path):
    path = write_table(
        tmp_path, id=ROWS, standard_value=VALUES, standard_units=np.where(IS_BOUND, "uM", "nM")
    )
    with pytest.raises(UserError, match=r"several units \('nM', 'uM'\)"):
        labels.from_table(read_table(path, ["id"]), ["standard_value"], "auto")


def test_one_hot_labels_on_as_many_nodes_are_ambiguous(tmp_path):
    path = write_npz(tmp_path, x=np.random.default_rng(0).normal(size=(40, 4, 2)), y=np.eye(4)[ROWS % 4])
    with pytest.raises(UserError, match=r"one-hot.*data.level=graph"):
        NpzGraphs(path).prepare_data()
    assert np.array_equal(NpzGraphs(path, level="graph", task="multiclass").store.arrays["y"], ROWS % 4)
    assert NpzGraphs(path, level="node").spec.level == "node"


@pytest.mark.parametrize("fill_value", [-999.9, 1e20, 9.96921e36, -2147483648])
def test_float32_fill_values_are_refused_and_the_suggested_option_masks_them(fill_value):
    y = np.where(IS_BOUND, fill_value, VALUES).astype(np.float32)
    with pytest.raises(UserError) as error:
        labels.from_array("y", y, "auto")
    suggestion = re.search(r"missing_values=\[(.+?)\]", str(error.value))[1]
    assert np.array_equal(np.isnan(labels.from_array("y", y, "auto", [suggestion]).y[:, 0]), IS_BOUND)


def test_an_unnamed_unit_column_belongs_to_the_column_before_it(tmp_path):
    path = write_table(tmp_path, id=ROWS, IC50=VALUES, units=np.where(IS_BOUND, "uM", "nM"), pIC50=VALUES)
    with pytest.raises(UserError, match="'IC50' in several units"):
        labels.from_table(read_table(path, ["id"]), ["IC50"], "auto")
    assert labels.from_table(read_table(path, ["id"]), ["pIC50"], "auto").task == "regression"


@pytest.mark.parametrize(("columns", "task"), [({}, "regression"), ({"ic50": VALUES}, "multiclass")])
def test_a_relation_qualifies_small_integers_only_if_no_other_column_is_numeric(tmp_path, columns, task):
    path = write_table(tmp_path, smiles="CC", relation=RELATIONS, y=ROWS % 5 + 3, **columns)
    encoded = labels.from_table(read_table(path, ["smiles"]), ["y"], "auto")
    assert (encoded.task, encoded.summary) == (task, {} if columns else {"censored_labels": 10})
