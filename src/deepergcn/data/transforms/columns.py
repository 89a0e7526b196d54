"""The roles of a table's columns: split, groups and features."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from deepergcn.data.io.names import format_names, normalize_name, split_words
from deepergcn.data.metrics import is_labelled
from deepergcn.data.transforms.groups import is_group_name, select_group_keys
from deepergcn.data.transforms.labels import Labels
from deepergcn.data.transforms.splits import (
    are_split_names,
    check_single_split,
    combine_masks,
    find_masks,
    parse_split_names,
)

if TYPE_CHECKING:
    from deepergcn.data.io.tables import Table

_INDEX_NAMES = {
    *("index", "level_0", "key", "no", "nr", "row", "rowid", "nodeid", "edgeid", "graphid", "graph"),
    *(
        f"{unit}_{word}"
        for unit in ("row", "node", "edge", "graph")
        for word in ("index", "number", "num", "no")
    ),
    *(f"{prefix}_index" for prefix in ("orig", "original", "old", "new", "sample")),
    *("fold", "split", "batch"),
}
_ID_WORDS = {"id", "ids", "idx", "uuid", "uid"}
# With fewer labelled rows, a feature can be a function of the label by chance.
_MIN_COPY_ROWS = 10


def find_split_columns(table: Table, targets: Collection[str]) -> list[str]:
    """The column `split`, or else every column of split names; then the boolean masks."""
    named = [*filter(None, [table.find_column("split")])] or [
        column
        for column in table.named_columns
        if column not in targets and are_split_names(table.get_distinct(column, 20))
    ]
    masks = find_masks(
        [column for column in table.named_columns if column not in targets],
        lambda column: table.is_flag(column) or bool(table.match_cells(column, r"[01](\.0)?|").all()),
    )
    return [*named, *masks]


def read_split(table: Table, columns: Sequence[str]) -> np.ndarray:
    """The split code of each row, from the result of `find_split_columns`."""
    masks = find_masks(columns, lambda _: True)
    check_single_split([column for column in columns if column not in masks])
    codes = None
    if masks:
        selected = {}
        for column in masks:
            parsed = table.parse_column(column)
            selected[column] = parsed.is_true | (parsed.values == 1)
            valid = selected[column] | parsed.is_false | (parsed.values == 0) | parsed.missing
            table.reject_rows(~valid, column, "is not true, false, 1 or 0")
        codes = combine_masks(selected, table.make_cell_error)
    if columns[0] not in masks:
        named = parse_split_names(
            table.get_text(columns[0]), lambda row, problem: table.make_cell_error(row, columns[0], problem)
        )
        if codes is not None:
            table.reject_rows(
                named != codes, columns[0], f"contradicts the columns {format_names(list(masks))}"
            )
        codes = named
    assert codes is not None
    return codes


def read_group_keys(
    table: Table, group_columns: Sequence[str] | None, reserved: Collection[str]
) -> dict[str, np.ndarray]:
    """The keys of `data.group_column`, or by default of the columns that are named like groups."""
    if group_columns is None:
        columns = [name for name in table.named_columns if name not in reserved and is_group_name(name)]
    else:
        columns = [table.require_column(name, "group_column") for name in group_columns]
    return select_group_keys({name: table.get_text(name) for name in columns}, group_columns is not None)


def _is_identifier_name(name: str) -> bool:
    words = split_words(name)
    if not words or words[0] in ("has", "is"):
        return False
    return normalize_name(name) in _INDEX_NAMES or not _ID_WORDS.isdisjoint([words[0], words[-1]])


def choose_features(
    table: Table,
    requested: Sequence[str] | None,
    reserved: Collection[str | None],
    labels: Labels | None = None,
    id_column: str | None = None,
) -> tuple[list[str], str]:
    """The feature columns, and a log message. `labels` and `id_column` belong to a table of nodes."""
    if requested is not None:
        chosen = [table.require_column(name) for name in requested]
        return chosen, format_names(chosen)
    # The order of the columns must not change the result.
    candidates = sorted((name for name in table.named_columns if name not in reserved), key=str.casefold)
    numeric, unused = {}, {}
    for name, parsed in zip(candidates, table.parse_columns(candidates), strict=True):
        if parsed.missing.all():
            unused[name] = "empty columns are"
        elif _is_identifier_name(name) and not (parsed.values % 1 > 0).any():  # ID1 is also a gene
            unused[name] = "identifiers are"
        elif table.is_flag(name):
            numeric[name] = parsed.is_true
        elif not table.is_numeric(name):
            unused[name] = "text is"
        elif id_column and _is_row_number(parsed.values, table.parse_column(id_column).values):
            unused[name] = "identifiers are"
        else:
            numeric[name] = parsed.values
    if labels is not None:
        unused |= dict.fromkeys(_find_label_copies(numeric, labels), "copies of the label are")
    chosen = [name for name in numeric if name not in unused]
    reasons = [
        f"{reason} not used: {format_names([name for name in unused if unused[name] == reason])}"
        for reason in dict.fromkeys(unused.values())
    ]
    return chosen, f"{format_names(chosen) or 'none'} ({'; '.join(reasons)})" if reasons else format_names(
        chosen
    )


def _is_row_number(values: np.ndarray, ids: np.ndarray) -> bool:
    """Whether `values` equal the `ids`, or are consecutive integers in any order."""
    if np.array_equal(values, ids):
        return True
    low, count = values.min(), len(values)
    # A short run from another start could be ages or years.
    if values.max() - low != count - 1 or not (low in (0, 1) or count > 100):
        return False
    return np.array_equal(np.sort(values), low + np.arange(count))


def _find_label_copies(features: dict[str, np.ndarray], labels: Labels) -> list[str]:
    """Features that the label determines: any function of the class, or a monotonic one of the value."""
    copies = []
    for y in labels.y.reshape(len(labels.y), -1).T:
        rows = np.flatnonzero(is_labelled(y if labels.task == "multiclass" else y[:, None]))
        rows = rows[np.argsort(y[rows], kind="stable")]
        same_label = np.diff(y[rows]) == 0
        if len(rows) < _MIN_COPY_ROWS:
            continue
        for name, values in features.items():
            ordered = values[rows].astype(np.float64)
            steps = np.diff(ordered)
            if steps[same_label].any() or np.isnan(steps).any():
                continue
            is_monotonic = (steps >= 0).all() or (steps <= 0).all()
            has_repeats = 2 * np.count_nonzero(same_label) >= len(rows)
            # A feature that is constant in nearly all rows fits any label.
            varies = np.count_nonzero(ordered != np.median(ordered)) >= _MIN_COPY_ROWS // 2
            if varies and (is_monotonic or has_repeats):
                copies.append(name)
    return copies
