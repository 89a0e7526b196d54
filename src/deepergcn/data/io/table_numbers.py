"""Classifying and converting a table's cells. Each kernel runs on many columns at once."""

from collections.abc import Iterator, Sequence
from itertools import batched
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepergcn.data.io.markers import MARKERS

_BATCH_CELLS = 1 << 20
_NUMBER = r"^[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?$"
_FORMATTED_NUMBER = r"^[-+(<>=≤≥~$€£ ]*[.,]?\d[\d.,' \x{a0}\x{202f}]*(?:[eE][-+]?\d+)?[- )%€]*$"
_GROUPED_NUMBER = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"  # 1,234 is either 1234 or 1.234


class ParsedColumn(NamedTuple):
    """One entry per row in each array."""

    values: np.ndarray  # float64, with either mark read as decimal; NaN where the cell is no number
    missing: np.ndarray
    resembles_number: np.ndarray  # also with a currency, a bound or thousands separators
    is_true: np.ndarray
    is_false: np.ndarray
    has_comma: np.ndarray
    has_point: np.ndarray
    is_grouped: np.ndarray  # the mark could be a thousands separator


def parse_columns(columns: Sequence[pa.ChunkedArray], delimiter: str) -> Iterator[ParsedColumn]:
    for batch in batched(columns, _BATCH_CELLS // len(columns[0]) + 1, strict=False):
        cells = pa.chunked_array([chunk for column in batch for chunk in column.chunks])
        if len(batch) > 1:
            cells = pa.chunked_array([cells.combine_chunks()])
        parsed = _parse_cells(cells, delimiter)
        yield from map(ParsedColumn, *(field.reshape(len(batch), -1) for field in parsed), strict=True)


def _parse_cells(cells: pa.ChunkedArray, delimiter: str) -> ParsedColumn:
    is_true = is_false = has_comma = is_grouped = np.zeros(len(cells), bool)
    try:
        cells[:100].cast(pa.float64())  # a failing cast is slow on a long column
        values = cells.cast(pa.float64()).to_numpy()
        missing = np.isnan(values)
        resembles_number = ~missing
    except pa.ArrowInvalid:
        cells = pc.replace_substring(cells, "−", "-")
        lower = pc.ascii_lower(cells)
        missing = pc.is_in(lower, pa.array(sorted(MARKERS))).to_numpy()
        is_true, is_false = (pc.equal(lower, word).to_numpy() for word in ("true", "false"))
        has_comma = pc.match_substring(cells, ",").to_numpy()
        resembles_number = pc.match_substring_regex(cells, _FORMATTED_NUMBER).to_numpy()
        text = pc.replace_substring(cells, ",", ".")
        values = (
            pc.if_else(pc.match_substring_regex(text, _NUMBER), text, "nan").cast(pa.float64()).to_numpy()
        )
    if delimiter != "," or has_comma.any():
        is_grouped = pc.match_substring_regex(cells, _GROUPED_NUMBER).to_numpy()
    has_point = pc.match_substring(cells, ".").to_numpy()
    marks = has_comma & ~missing, has_point & ~missing
    return ParsedColumn(values, missing, resembles_number, is_true, is_false, *marks, is_grouped)
