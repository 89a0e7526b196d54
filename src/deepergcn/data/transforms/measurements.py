"""Columns that qualify a measured target: the relation that makes it a bound, and its unit."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING

import numpy as np

from deepergcn.data.io.names import format_names, split_words
from deepergcn.errors import UserError

if TYPE_CHECKING:
    from deepergcn.data.io.tables import Table

BOUND_PATTERN = r"(?:[<>]{1,2}=?|[≤≥]) *[-+−]?[.,]?\d[\d.,]*(?:e[-+]?\d+)?"
# ChEMBL's exports put the operator in apostrophes.
_INEQUALITY_PATTERN = "'?(?:[<>]{1,2}=?|[≤≥]|[lg][te])'?"
_EQUALITY_PATTERN = "'?(?:==?|[~≈]|eq)'?"
_RELATION_WORDS = {"relation", "qualifier", "operator", "modifier", "prefix"}
_CENSORING_WORDS = {"censored", "censor"}
_UNIT_WORDS = {"unit", "units"}
_GENERIC_WORDS = {"standard", "value", "is", "rel", "op", "sign", *_RELATION_WORDS, *_CENSORING_WORDS}


def find_relation_columns(table: Table) -> dict[str, np.ndarray]:
    """For each column of operators such as `=` and `>`, or of censoring flags: the rows that are bounds."""
    bounds = {}
    for column, parsed in zip(table.named_columns, table.parse_columns(table.named_columns), strict=True):
        words = set(split_words(column))
        if words & _CENSORING_WORDS:
            flagged = table.match_cells(column, r"1|1\.0|true|yes|left|right")
            if (flagged | parsed.missing | table.match_cells(column, r"0|0\.0|false|no")).all():
                bounds[column] = flagged
        if column not in bounds and not parsed.resembles_number.any():
            inequalities = table.match_cells(column, _INEQUALITY_PATTERN)
            operators = inequalities | table.match_cells(column, _EQUALITY_PATTERN)
            if operators.any() and (words & _RELATION_WORDS or (operators | parsed.missing).all()):
                bounds[column] = inequalities
    return bounds


def select_relation_columns(table: Table, relations: Sequence[str], target: str) -> list[str]:
    """Those of `relations` that qualify `target`: by name, as in `IC50_relation`, else by position."""
    selected, unmatched = [], []
    others = [column for column in table.named_columns if column not in relations]
    for relation in relations:
        stem = _get_stem(relation)
        matching_columns = [column for column in others if stem and stem in _get_stem(column)]
        if not matching_columns:
            unmatched.append(relation)
        elif target in matching_columns:
            selected.append(relation)
    if selected or len(relations) == 1:
        return selected or unmatched
    # Each relation precedes its value, unless the table ends with a relation.
    step = -1 if table.columns[-1] in relations else 1
    position = table.columns.index(target)
    return [relation for relation in unmatched if table.columns.index(relation) + step == position]


def has_own_relation_column(table: Table, relations: Collection[str], target: str) -> bool:
    """Whether one of `relations` has the name of `target`, or has no other numeric column to qualify."""
    if not relations or _get_stem(target) in map(_get_stem, relations):
        return bool(relations)
    others = [column for column in table.named_columns if column not in (target, *relations)]
    return not any(map(table.is_numeric, others))


def check_single_unit(table: Table, target: str, labelled: np.ndarray) -> None:
    """Refuse a `target` whose unit column, such as `IC50_units` or a following `units`, varies."""
    for column in table.named_columns:
        if "unit" in column.lower() and _UNIT_WORDS & set(split_words(column)):
            follows_target = table.columns.index(column) == table.columns.index(target) + 1
            is_named_after_target = _get_stem(column) == _get_stem(target)
            if column == target or not (is_named_after_target or (follows_target and not _get_stem(column))):
                continue
            units = sorted(set(table.get_text(column)[labelled & ~table.get_missing_mask(column)]))
            if len(units) > 1:
                raise UserError(
                    f"{table.name}: column {column!r} gives {target!r} in several units "
                    f"({format_names(units, 5)}). Convert the values to one unit, and update that column."
                )


def _get_stem(name: str) -> str:
    return "".join(word for word in split_words(name) if word not in _GENERIC_WORDS | _UNIT_WORDS)
