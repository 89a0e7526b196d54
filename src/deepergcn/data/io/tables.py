"""Delimited tables, with detection of the delimiter, decimal commas, title rows and blank rows.

This module imports PyArrow, so the readers import it only when they read a table.
"""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepergcn.data.io.names import format_names
from deepergcn.data.io.table_files import UNNAMED_PREFIX, TableFile, fold_name, read_columns
from deepergcn.data.io.table_numbers import ParsedColumn, parse_columns
from deepergcn.errors import UserError


class Table:
    """Stripped text cells by column name, with conversions whose errors name the line and the value."""

    def __init__(self, file: TableFile, cells: dict[str, pa.ChunkedArray]) -> None:
        self.file, self.cells = file, cells
        self.name = file.path.name
        self.columns = list(cells)
        self.named_columns = [column for column in cells if not column.startswith(UNNAMED_PREFIX)]
        self.row_count = len(cells[self.columns[0]])
        self._column_by_folded_name = {fold_name(column): column for column in reversed(self.columns)}
        self._parsed: dict[str, ParsedColumn] = {}

    def find_column(self, *names: str) -> str | None:
        """The first of `names` that is a column, whatever its letter case."""
        for name in names:
            if column := name if name in self.cells else self._column_by_folded_name.get(fold_name(name)):
                return column
        return None

    def require_column(self, name: str, option: str = "") -> str:
        column = self.find_column(name)
        if column is None:
            hint = f" Choose with data.{option}=..." if option else ""
            raise UserError(f"{self.name} has no column {name!r}; it has {format_names(self.columns)}.{hint}")
        return column

    def infer_target_column(self, reserved: Sequence[str | None]) -> str:
        """The single column that is not `reserved`, as the default of `data.target`."""
        candidates = [column for column in self.named_columns if column not in reserved]
        if len(candidates) != 1:
            raise UserError(
                f"The label column is ambiguous. Set data.target=COLUMN; "
                f"{self.name} has {format_names(self.columns)}."
            )
        return candidates[0]

    def get_text(self, column: str) -> np.ndarray:
        """The cells as an array of str objects."""
        return self.cells[column].to_numpy()

    def get_distinct(self, column: str, limit: int) -> set[str]:
        """The column's lower-case values other than "", or none if there are more than `limit`."""
        cells = self.cells[column]
        if len(cells[:1000].unique()) > limit + 1:  # avoids hashing a long column
            return set()
        distinct = {value.lower() for value in cells.unique().to_pylist()} - {""}
        return distinct if len(distinct) <= limit else set()

    def find_repeated(self, column: str) -> np.ndarray:
        """Which cells equal an earlier one."""
        return pc.index_in(self.cells[column], self.cells[column]).to_numpy() != np.arange(self.row_count)

    def release_cells(self) -> None:
        """Return the memory of the cells to the system. The table cannot be read afterwards."""
        self.cells.clear()
        self._parsed.clear()
        pa.default_memory_pool().release_unused()

    def match_cells(self, column: str, pattern: str) -> np.ndarray:
        """Which cells match the regular expression `pattern` in full, whatever their letter case."""
        return pc.match_substring_regex(self.cells[column], f"^(?:{pattern})$", ignore_case=True).to_numpy()

    def make_cell_error(self, row: int, column: str, problem: str) -> UserError:
        [line], value = self.file.find_lines([row]), self.cells[column][row].as_py()
        return UserError(f"{self.name}, line {line}, column {column!r}: {value[:80]!r} {problem}.")

    def reject_rows(self, invalid: np.ndarray, column: str, problem: str) -> None:
        """Raise for the first of the `invalid` rows, if there is one."""
        if count := np.count_nonzero(invalid):
            suffix = f" ({count} rows are like this)" if count > 1 else ""
            raise self.make_cell_error(int(invalid.argmax()), column, problem + suffix)

    def parse_columns(self, columns: Sequence[str]) -> list[ParsedColumn]:
        """Parse `columns` together, which on a wide table is much faster than one by one."""
        if pending := [column for column in columns if column not in self._parsed]:
            parsed = parse_columns([self.cells[column] for column in pending], self.file.delimiter)
            self._parsed.update(zip(pending, parsed, strict=True))
        return [self._parsed[column] for column in columns]

    def parse_column(self, column: str) -> ParsedColumn:
        return self.parse_columns([column])[0]

    def get_missing_mask(self, column: str) -> np.ndarray:
        return self.parse_column(column).missing

    def is_numeric(self, column: str) -> bool:
        """Whether most non-missing cells resemble numbers, so the others are errors, not categories."""
        parsed = self.parse_column(column)
        return bool(2 * np.count_nonzero(parsed.resembles_number) >= np.count_nonzero(~parsed.missing))

    def is_flag(self, column: str) -> bool:
        parsed = self.parse_column(column)
        return bool((parsed.is_true | parsed.is_false | parsed.missing).all())

    def read_numbers(self, column: str, *, ignored: np.ndarray | None = None, hint: str = "") -> np.ndarray:
        """The column as float64, with NaN where it is missing and in the `ignored` rows."""
        parsed = self.parse_column(column)
        present = ~parsed.missing if ignored is None else ~parsed.missing & ~ignored
        self._check_decimal_marks(column, present)
        is_finite = np.abs(parsed.values) <= np.finfo(np.float32).max
        self.reject_rows(present & ~is_finite, column, f"is not a finite number{hint}")
        return np.where(present, parsed.values, np.nan)

    def read_features(self, columns: Sequence[str], hint: str = "") -> np.ndarray:
        """Columns of numbers, or of true and false, without missing cells: [rows, len(columns)]."""
        columns = [self.require_column(column) for column in columns]
        matrix = np.empty((self.row_count, len(columns)))
        for index, (column, parsed) in enumerate(zip(columns, self.parse_columns(columns), strict=True)):
            self.reject_rows(parsed.missing, column, f"is missing; fill it in{hint}")
            matrix[:, index] = parsed.is_true if self.is_flag(column) else self.read_numbers(column)
        return matrix

    def _check_decimal_marks(self, column: str, present: np.ndarray) -> None:
        parsed = self.parse_column(column)
        commas, points = parsed.has_comma & present, parsed.has_point & present
        marked = commas | points
        if not marked.any():
            return
        if commas.any() and points.any():
            ambiguous = commas & points if (commas & points).any() else points
        elif parsed.is_grouped[marked].all():
            is_decimal = self._is_decimal_mark(
                "," if commas.any() else ".", column, (present & ~marked).any()
            )
            ambiguous = marked & (not is_decimal)
        else:
            return
        problem = (
            "has an unclear decimal mark; write numbers with one kind of mark and no thousands separator"
        )
        self.reject_rows(ambiguous, column, problem)

    def _is_decimal_mark(self, mark: str, column: str, has_unmarked: bool) -> bool:
        """Decide for a `column` in which every `mark` could also be a thousands separator."""
        delimiter = self.file.delimiter
        if mark == "." and delimiter == ",":
            return True
        # A format that prints 950 without decimals would print 1.05 without its last zero.
        if has_unmarked and self.match_cells(column, r".*[.,]\d\d0").any():
            return False
        if self._evident_marks:
            return self._evident_marks == {mark} or (mark == "." and "." in self._evident_marks)
        return mark == "," and not has_unmarked if delimiter == ";" else mark == "."

    @cached_property
    def _evident_marks(self) -> set[str]:
        """The marks of those cells in the whole table that can only be decimal numbers."""
        marks = set()
        for parsed in self.parse_columns(self.columns):
            evident = np.isfinite(parsed.values) & ~parsed.is_grouped
            masks = {",": parsed.has_comma, ".": parsed.has_point}
            marks |= {mark for mark, mask in masks.items() if (evident & mask).any()}
        return marks


def read_table(path: Path, expected: Sequence[str], *, keep_blank_cells: bool = False) -> Table:
    """Read a UTF-8 table, gzipped or not, whose header is recognised by one of the `expected` names.

    With `keep_blank_cells`, a blank line in a table of one column is a row with an empty cell.
    """
    return Table(*read_columns(path, expected, keep_blank_cells))
