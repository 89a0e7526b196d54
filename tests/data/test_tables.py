import csv
import gzip
import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from deepergcn.data import options, store
from deepergcn.data.io import table_files, tables
from deepergcn.data.transforms import labels
from deepergcn.errors import UserError

CLEAN = "id,value,label\na,1.5,yes\nb,-2,no\nc,0.25,\n"


@pytest.fixture
def read_text(tmp_path):
    def read_text(text):
        (tmp_path / "t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tables.read_table(tmp_path / "t.csv", ["id"])

    return read_text


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", " , "),
        CLEAN.replace("id,value,label", "ID,Value,LABEL"),
        "\n" + CLEAN.replace("\n", "\n\n,,\n"),
        "Results, by id,,\nid\n\n" + CLEAN,
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("yes", "yes,,"),
        CLEAN.replace("label", "label,"),
        CLEAN.replace("yes\n", "yes\n  \n,\n"),
        CLEAN.replace(",1.5", ', "1,5"').replace(",0.25", ', "0,25"'),
        CLEAN.replace("1.5", '"1,5"').replace("0.25,", '"0,25",NA').replace("-", "−"),
        ",id,value,label\n0,a,1.5,yes\n1,b,-2,no\n2,c,0.25,\n",
    ],
)
def test_csv_dialects_give_the_same_values(read_text, text):
    table = read_text(text)
    assert [name.lower() for name in table.named_columns] == ["id", "value", "label"]
    assert list(table.get_text(table.require_column("id"))) == ["a", "b", "c"]
    assert table.read_features(["value"]).tolist() == [[1.5], [-2], [0.25]]
    assert list(table.get_missing_mask(table.require_column("label"))) == [False, False, True]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\nid,value\na,1\n\nb,1.2.3\n", r"line 6, column 'value': '1.2.3' is not a finite number"),
        ("id,value\na,1\nb,NaN\n", "line 3.*is missing"),
        ("id,value\na,inf\n", "line 2.*not a finite"),
        ('id,value\na,"1,234"\nb,5\n', "line 2.*unclear decimal mark"),
        ("id;value\na;1.234,5\n", "line 2.*unclear decimal mark"),
        ("id;value\na;1.234\nb;999\n", "line 2.*unclear decimal mark"),
        ("id;value;other\na;1,234;0.5\n", "line 2.*unclear decimal mark"),
        ("id;value\na;950\nb;1,050\n", "line 3.*'1,050' has an unclear decimal mark"),
        ("id;value\na;950\nb;1,051\n", "line 3.*'1,051' has an unclear decimal mark"),
        ("id;value;other\na;950;0,5\nb;1,050;2\n", "line 3.*unclear decimal mark"),
        ("id\tvalue\na\t950\nb\t1.050\n", "line 3.*unclear decimal mark"),
        ('id,value\na,"1\nb,2\n', "line 2.*quotation marks"),
        ('id,value\n"5 inch,1\nb,2\n"6 inch,3\n', "line 2.*quotation marks"),
        ('id,value\n"a\nb",1\nc,x\n', "line 4, column 'value': 'x'"),
        ("id,value\r\na,1\rb,2\nc,x\r\n\r\n", "line 4, column 'value': 'x'"),
        ("id,value\na,1,5\n", "line 2: 3 cells under a header of 2"),
        ("id,value\na,1\nTotal\n", "line 3: 1 cells"),
        ('id,value\n"a,1\nb,2\n', "line 2.*quotation marks"),
        ("id,value,value\na,1,2\n", "two columns named 'value'"),
        ("id,other\na,1\n", "no column 'value'; it has 'id', 'other'"),
        ("id,value\n", "no rows"),
        ("", "no rows"),
        ("id,value\né,1\n".encode("cp1252"), "line 2.*not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
)
def test_errors_name_the_line(read_text, text, message):
    with pytest.raises(UserError, match=message):
        read_text(text).read_features(["value"])


def test_a_table_over_the_limit_is_refused(read_text, monkeypatch):
    monkeypatch.setattr(options, "MAX_TABLE_BYTES", 10)
    with pytest.raises(UserError, match="over the limit"):
        read_text(CLEAN)


def test_a_compressed_table_is_limited_by_its_uncompressed_size(tmp_path, monkeypatch):
    path = tmp_path / "t.csv.GZ"
    path.write_bytes(gzip.compress((CLEAN + "d,1,no\n" * 1000).encode()))
    assert tables.read_table(path, ["id"]).row_count == 1003
    monkeypatch.setattr(options, "MAX_TABLE_BYTES", 1000)
    with pytest.raises(UserError, match="over the limit"):
        tables.read_table(path, ["id"])


def test_too_many_columns_are_refused(read_text, monkeypatch):
    monkeypatch.setattr(table_files, "MAX_COLUMNS", 2)
    with pytest.raises(UserError, match="3 columns; the limit is 2"):
        read_text(CLEAN)


def test_out_of_memory_names_the_file(tmp_path):
    (tmp_path / "t.csv").write_text(CLEAN)

    def build(write):
        raise MemoryError

    with pytest.raises(UserError, match=r"Out of memory while reading t\.csv"):
        store.cache_user_files(build, root=tmp_path, name="t", files=[tmp_path / "t.csv"], options=None)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("id;value;other\na;7;0,5\nb;1,051;2\n", [7, 1.051]),
        ("id;value\na;6,523\nb;7,120\n", [6.523, 7.12]),
        ("id,value\na,950\nb,1.050\n", [950, 1.05]),
    ],
)
def test_three_decimals_are_read_where_the_table_shows_its_mark(read_text, text, expected):
    assert read_text(text).read_numbers("value").tolist() == expected


def test_a_header_longer_than_the_csv_modules_field_limit(read_text):
    values = np.random.default_rng(0).normal(size=(3, 1500)).round(2)
    names = [f"{'probe' * 20}{index}" for index in range(1500)]
    lines = [";".join(["id", *names]), *(";".join(["a", *map(str, row)]) for row in values)]
    assert np.array_equal(read_text("\n".join(lines).replace(".", ",")).read_features(names), values)


@given(
    rows=st.lists(st.tuples(*[st.text('ab ,;"\n\té', max_size=4)] * 3), max_size=8),
    delimiter=st.sampled_from(",;\t"),
    line_end=st.sampled_from(["\n", "\r\n"]),
)
def test_cells_and_lines_equal_what_the_csv_module_wrote(tmp_path_factory, rows, delimiter, line_end):
    text, expected = io.StringIO(), []
    writer = csv.writer(text, delimiter=delimiter, lineterminator=line_end)
    writer.writerow(["id", "b", "c"])
    for row in [*rows, ("x", "y", "z")]:
        if any(cells := [cell.strip() for cell in row]):
            expected.append((text.getvalue().count("\n") + 1, *cells))
        writer.writerow(row)
    path = tmp_path_factory.mktemp("table") / "t.csv"
    path.write_bytes(text.getvalue().encode())
    table = tables.read_table(path, ["id"])
    lines = table.file.find_lines(range(table.row_count))
    assert list(zip(lines, *map(table.get_text, table.columns), strict=True)) == expected


def read_table_labels(read_text, values, task="auto"):
    return labels.from_table(read_text("id,y\n" + "".join(f"a,{value}\n" for value in values)), ["y"], task)


@pytest.mark.parametrize(
    ("values", "given", "task", "classes"),
    [
        ([1, "0.0", ""], "auto", "binary", [["0", "1"]]),
        ([-1, 1], "auto", "binary", [["-1", "1"]]),
        (["sick", "well"], "auto", "binary", [["sick", "well"]]),
        ([10, 2, 3], "auto", "multiclass", [["2", "3", "10"]]),
        (list(range(40)) * 10, "auto", "multiclass", [[str(n) for n in range(40)]]),
        (list(range(40)), "auto", "regression", []),
        ([0.5, 1, 2], "auto", "regression", []),
        ([1, 2, 3], "regression", "regression", []),
        ([1, 2, "other"], "multiclass", "multiclass", [["1", "2", "other"]]),
    ],
)
def test_task_inference(read_text, values, given, task, classes):
    encoded = read_table_labels(read_text, values, given)
    assert (encoded.task, encoded.classes) == (task, classes)
    assert task in encoded.describe_task("graph") and ("data.task" in encoded.describe_task("graph")) == (
        given == "auto"
    )


@pytest.mark.parametrize(
    ("values", "task", "message"),
    [
        ([0.5, 1.5, ">10"], "auto", "line 4.*'>10' is not a finite number"),
        (["Yes", "yes", "no"], "auto", "both 'Yes' and 'yes'"),
        (["cat", "cat.", "dog"], "auto", "both 'cat' and 'cat.'"),
        ([1, 1], "auto", "nothing to learn"),
        ([1, 2, 3], "binary", "3 distinct labels"),
        (["a", "b"], "regression", "line 2"),
        ([f"name {n}" for n in range(30)], "auto", "is it the label"),
    ],
)
def test_ambiguous_labels_are_refused(read_text, values, task, message):
    with pytest.raises(UserError, match=message):
        read_table_labels(read_text, values, task)


def test_missing_labels_are_masked(read_text):
    assert np.array_equal(
        read_table_labels(read_text, ["b", "", "a"]).y, [[1], [np.nan], [0]], equal_nan=True
    )
    assert read_table_labels(read_text, ["b", "NA", "a", "c"]).y.tolist() == [1, -1, 0, 2]
