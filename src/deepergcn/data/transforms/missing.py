"""Detection of missing labels. An ambiguous marker requires `data.missing_values`."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import ArrayLike

from deepergcn.data.io.markers import EVIDENT_MARKERS, MARKERS
from deepergcn.data.io.names import format_names
from deepergcn.errors import UserError

# Survey codes, integer limits, and the fill values of climate data and netCDF.
_NEGATIVE_SENTINELS = (
    -1,
    -9,
    -99,
    -99.9,
    -99.99,
    -100,
    -888,
    -999,
    -999.9,
    -9999,
    -99999,
    -32767,
    -32768,
    -(2**31),
)
_POSITIVE_SENTINELS = (99, 255, 999, 999.9, 9999, 99999, 32767, 65535, 1e20, 9.96921e36)
# A sentinel of at least this magnitude is suspect even if it occurs once.
_LARGE_SENTINEL = 999


def mask_missing_labels(
    columns: dict[str, np.ndarray], task: str, missing_values: Sequence[str] | None
) -> dict[str, np.ndarray]:
    """`columns` of floats or str objects, with NaN or "" in place of markers and sentinel numbers."""
    masked = {}
    for name, y in columns.items():
        is_text = y.dtype == object
        if missing_values is not None:
            markers: list = list(missing_values) if is_text else parse_numbers(missing_values)
            if not is_text:  # the labels may have been stored as float32
                markers += _round_to_float32(markers).tolist()
        elif is_text:
            markers = _find_markers(name, set(y), task)
        else:
            markers = _find_sentinels(name, y[~np.isnan(y)], task)
        masked[name] = np.where(np.isin(y, markers), "" if is_text else np.nan, y)
    if missing_values is None and task == "binary":
        # Among targets that use -1 for missing, one may happen to have no label 0.
        numeric = [name for name, y in columns.items() if y.dtype != object]
        if any(((columns[name] == -1) & np.isnan(masked[name])).any() for name in numeric):
            masked |= {name: np.where(masked[name] == -1, np.nan, masked[name]) for name in numeric}
    return masked


def parse_numbers(texts: Sequence[str]) -> list[float]:
    """The values of those `texts` that are numbers."""
    numbers = []
    for text in texts:
        with suppress(ValueError):
            numbers.append(float(text))
    return numbers


def _find_markers(name: str, distinct: set[str], task: str) -> list[str]:
    markers = sorted(text for text in distinct - {""} if text.lower() in MARKERS or text == "-1")
    classes = sorted(distinct - {"", *markers})
    if task == "binary" and len(classes) == 2:
        return markers
    missing = []
    for marker in markers:
        if marker.lower() in EVIDENT_MARKERS:
            # NA is also North America or noradrenaline, and Na is sodium.
            among_codes = any(re.fullmatch("[A-Z]{2,5}", text) for text in classes)
            is_ambiguous = marker == "Na" or (marker == "NA" and (among_codes or "" in distinct))
            if not is_ambiguous:
                missing.append(marker)
                continue
        elif (
            task == "multiclass" or len(classes) < 2 or marker == "none" or (marker == "-" and "+" in classes)
        ):
            continue
        raise _make_ambiguity_error(name, marker, f"the classes {format_names(classes, 5)}", "a class")
    return missing


def _find_sentinels(name: str, y: np.ndarray, task: str) -> list[float]:
    distinct, counts = np.unique(y, return_counts=True)
    for index, sentinels in ((0, _NEGATIVE_SENTINELS), (-1, _POSITIVE_SENTINELS)):
        if len(distinct) < 3:
            break
        matches = np.flatnonzero(_round_to_float32(sentinels) == _round_to_float32(distinct[index]))
        if not len(matches):
            continue
        sentinel, others = distinct[index], np.delete(distinct, index)
        numbered = others[0] in (0, 1) and (np.diff(others) == 1).all()
        is_ternary = distinct.tolist() == [-1, 0, 1]
        if is_ternary and task in ("multiclass", "regression"):
            continue
        if (task == "binary" and len(others) == 2) or (
            numbered and sentinel < 0 and not is_ternary and task != "regression"
        ):
            return [sentinel]
        is_detached = others[0] >= 0 if sentinel == -1 else np.abs(others).max() < abs(sentinel) / 2
        if is_detached and (numbered or counts[index] > 1 or abs(sentinel) >= _LARGE_SENTINEL):
            context = f"labels from {others[0]:g} to {others[-1]:g}"
            raise _make_ambiguity_error(name, str(sentinels[matches[0]]), context, "a label")
    return []


def _round_to_float32(values: ArrayLike) -> np.ndarray:
    with np.errstate(over="ignore"):
        return np.asarray(values, np.float32)


def _make_ambiguity_error(name: str, marker: str, context: str, alternative: str) -> UserError:
    return UserError(
        f"{name!r} has {marker!r} beside {context}. Set 'data.missing_values=[{marker}]' if it marks a "
        f"missing label, or 'data.missing_values=[]' if it is {alternative}."
    )
