"""From a delimited text file to columns of stripped strings, parsed by PyArrow.

PyArrow parses the rows. The `csv` module finds the header, locates errors by line, and rewrites the rare
file whose quoting or row lengths PyArrow would reject or misread.
"""

import codecs
import csv
import gzip
import io
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from deepergcn.data import options
from deepergcn.data.io.names import format_names
from deepergcn.errors import UserError

MAX_COLUMNS = 100_000
DELIMITERS = (",", ";", "\t", "|")
HEADER_SEARCH_LINES = 50
UNNAMED_PREFIX = "Unnamed: "  # pandas' name for a blank header, as over row numbers
_BLOCK_BYTES = 16 << 20


@dataclass
class TableFile:
    """A file's layout, from which the line number of any row can be recovered."""

    path: Path
    delimiter: str
    header_line: int  # from 0
    keep_blank_rows: bool = False
    first_row_line: int | None = None  # set if the rows are on consecutive lines

    def find_lines(self, rows: Sequence[int]) -> list[int]:
        """The lines, from 1, on which the ascending `rows` start."""
        if self.first_row_line is not None:
            return [self.first_row_line + row for row in rows]
        selected = set(rows)
        lines = (line for line, _ in islice(self.scan_rows(_read_bytes(self.path)), 1, rows[-1] + 2))
        return [line for row, line in enumerate(lines) if row in selected]

    def scan_rows(self, content: bytes) -> Iterator[tuple[int, list[str]]]:
        """The header and the rows below it, each with the line it starts on."""
        lines = islice(_iterate_lines(content), self.header_line, None)
        reader = csv.reader(lines, delimiter=self.delimiter, skipinitialspace=True, strict=True)
        line = self.header_line + 1
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                if any(cells) or self.keep_blank_rows:
                    yield line, cells
                line = self.header_line + reader.line_num + 1
        except csv.Error as error:
            raise UserError(f"{self.path.name}, line {line}: {error}. Check its quotation marks.") from error


def read_columns(
    path: Path, expected: Sequence[str], keep_blank_cells: bool
) -> tuple[TableFile, dict[str, pa.ChunkedArray]]:
    """See `tables.read_table`."""
    content = _read_bytes(path)
    file = TableFile(path, *_find_header(content, {fold_name(name) for name in expected}))
    first_rows = list(islice(file.scan_rows(content), 2))
    if len(first_rows) < 2:
        raise UserError(f"{path.name} has no rows under its header.")
    (_, header), (first_line, first_row) = first_rows
    if len(header) > MAX_COLUMNS:
        raise UserError(f"{path.name} has {len(header):,} columns; the limit is {MAX_COLUMNS:,}.")
    names = [name or f"{UNNAMED_PREFIX}{index}" for index, name in enumerate(header)]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UserError(f"{path.name} has two columns named {repeated[0]!r}.")
    if keep_blank_cells and len(header) == 1:
        file.keep_blank_rows = True
        _, (first_line, first_row) = islice(file.scan_rows(content), 2)

    start = sum(len(line.encode()) for line in islice(_iterate_lines(content), first_line - 1))
    end = len(content)
    while content[end - 1] in b"\r\n ":
        end -= 1
    body = pa.py_buffer(content)[start:end]
    quoted = b'"' in content
    line_count = None if quoted else _count_lines(content, start, end)
    # The rows may have more or fewer trailing delimiters than the header.
    width = max(len(first_row), _count_named(header))
    columns = None
    if not file.keep_blank_rows and (not quoted or _has_standard_quoting(body, file.delimiter)):
        columns = _parse_rows(body, file.delimiter, width)
    if columns is None or any(_is_filled(column).any() for column in columns[len(header) :]):
        columns = _parse_rows(_rewrite_rows(file, content[:end]), ",", len(header))
    if columns is None:
        raise UserError(f"{path.name} has a row over the limit of {_BLOCK_BYTES >> 20} MiB.")
    del content, body

    for index, column in enumerate(columns):
        columns[index] = pc.utf8_trim_whitespace(column)
    if not file.keep_blank_rows:
        _drop_blank_rows(columns)
    if len(columns[0]) == line_count:
        file.first_row_line = first_line
    cells = dict(zip(names, columns, strict=False))
    padding = [
        name for name in cells if name.startswith(UNNAMED_PREFIX) and not _is_filled(cells[name]).any()
    ]
    for name in padding:
        del cells[name]
    return file, cells


def fold_name(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def _read_bytes(path: Path) -> bytes:
    """The file's valid UTF-8, without a byte order mark."""
    options.require_table_file(path)
    try:
        if path.suffix.lower() != ".gz":
            content = path.read_bytes()
        else:
            with gzip.open(path) as file, io.BytesIO() as unpacked:
                while block := file.read(_BLOCK_BYTES):
                    unpacked.write(block)
                    options.check_table_size(path, unpacked.tell())
                content = unpacked.getvalue()
        if not content.isascii():
            content.decode()
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise UserError(
            f"{path.name}, line {line}: this is not UTF-8 text. Save it as 'CSV UTF-8'."
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise UserError(f"Cannot read {path}: {error}.") from error
    return content.removeprefix(codecs.BOM_UTF8)


def _iterate_lines(content: bytes) -> Iterator[str]:
    return io.TextIOWrapper(io.BytesIO(content), encoding="utf-8", newline="")


def _count_lines(content: bytes, start: int, end: int) -> int:
    count = 1 + content.count(b"\n", start, end)
    if b"\r" in content:
        count += content.count(b"\r", start, end) - content.count(b"\r\n", start, end)
    return count


def _count_named(header: Sequence[str]) -> int:
    """A blank first cell is the header of row numbers; blank last ones are padding."""
    return next((index + 1 for index in reversed(range(len(header))) if header[index]), 0)


def _find_header(content: bytes, expected: set[str]) -> tuple[str, int]:
    """Delimiter and line (from 0) of the widest row with an expected name, or the first of two cells."""
    best_rank, best_header = (False, 0), (",", 0)
    for line_index, line in enumerate(islice(_iterate_lines(content), HEADER_SEARCH_LINES)):
        for delimiter in DELIMITERS:
            if best_rank[0] and line.count(delimiter) < best_rank[1]:
                continue  # cannot be wider
            try:
                row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            except csv.Error:  # a long line is one oversized cell under the wrong delimiter
                continue
            names = [fold_name(cell) for cell in row]
            recognised, width = not expected.isdisjoint(names), _count_named(names)
            rank = (recognised, width if recognised else min(width, 2))
            if rank > best_rank:
                best_rank, best_header = rank, (delimiter, line_index)
    return best_header


def _has_standard_quoting(body: pa.Buffer, delimiter: str) -> bool:
    """PyArrow accepts an unclosed quote and merges rows; it also keeps quotes that follow a space."""
    cell = rf'(?:"(?:[^"]|"")*"| *(?:[^" {delimiter}\r\n][^{delimiter}\r\n]*)?)'
    offsets = pa.py_buffer(np.array([0, body.size], np.int64))
    text = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, body])
    return bool(pc.match_substring_regex(text, rf"\A(?:{cell}[{delimiter}\r\n])*{cell}\z")[0].as_py())


def _parse_rows(body: pa.Buffer, delimiter: str, width: int) -> list[pa.ChunkedArray] | None:
    """The columns, or None if a row that is not blank has another `width`."""
    names = list(map(str, range(width)))
    try:
        table = pyarrow.csv.read_csv(
            body,
            pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=True,
                invalid_row_handler=lambda row: (
                    "error" if row.text.replace(delimiter, "").strip() else "skip"
                ),
            ),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), check_utf8=False),
        )
    except pa.ArrowInvalid:
        return None
    return list(table.columns)


def _rewrite_rows(file: TableFile, content: bytes) -> pa.Buffer:
    """The rows as standard CSV of the header's width. Raises for the first row of another width."""
    rows = file.scan_rows(content)
    _, header = next(rows)
    named_count, padding = _count_named(header), [""] * len(header)
    output = io.BytesIO()
    writer = csv.writer(codecs.getwriter("utf-8")(output))
    for line, row in rows:
        if any(row) and (len(row) < named_count or any(row[len(header) :])):
            raise UserError(
                f"{file.path.name}, line {line}: {len(row)} cells under a header of {named_count} "
                f"({format_names(header)}). Quote cells that contain {file.delimiter!r}, and remove "
                "notes and totals."
            )
        writer.writerow((row + padding)[: len(header)])
    return pa.py_buffer(output.getvalue())


def _is_filled(column: pa.ChunkedArray) -> np.ndarray:
    return pc.not_equal(column, "").to_numpy()


def _drop_blank_rows(columns: list[pa.ChunkedArray]) -> None:
    filled = np.zeros(len(columns[0]), bool)
    for column in columns:
        filled |= _is_filled(column)
        if filled.all():
            return
    selection = pa.array(filled)
    for index, column in enumerate(columns):
        columns[index] = column.filter(selection)
