"""Reading, checking and scaling numeric arrays."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from deepergcn.errors import UserError

MAX_NPZ_BYTES = 16 * 10**9
# Relative spreads that rounding alone can cause.
_FLOAT32_TOLERANCE, _FLOAT64_TOLERANCE = 8 * 2.0**-23, 1e-12
_FLOAT32_GRID_POINTS = 8
Scaling = dict[str, list[float]]


def read_npz(path: Path, required: Sequence[str]) -> dict[str, np.ndarray]:
    """All arrays of a .npz file, by lower-case name."""
    try:
        with zipfile.ZipFile(path) as zip_file:
            size = sum(member.file_size for member in zip_file.infolist())
        if size <= MAX_NPZ_BYTES:
            with np.load(path, allow_pickle=False) as file:
                arrays = {name.lower(): np.asarray(file[name]) for name in file}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise UserError(
            f"Cannot read {path}: {error}. It must come from numpy.savez, with arrays of numbers or "
            "strings, not of objects."
        ) from error
    if size > MAX_NPZ_BYTES:
        raise UserError(
            f"{path} holds {size / 1e9:.0f} GB of arrays; the limit is {MAX_NPZ_BYTES / 1e9:.0f} GB."
        )
    if missing := [name for name in required if name not in arrays]:
        raise UserError(f"{path} has no array {missing[0]!r}; it has {', '.join(arrays) or 'none'}.")
    return arrays


def check_finite(name: str, values: np.ndarray) -> np.ndarray:
    """Return `values`; raise unless they are real numbers within the range of float32."""
    if values.dtype.kind not in "biuf":
        raise UserError(f"{name} must hold real numbers, not {values.dtype}.")
    if values.dtype.kind == "f":
        invalid = ~(np.abs(values) <= np.finfo(np.float32).max)
        if invalid.any():
            index = np.unravel_index(invalid.argmax(), invalid.shape)
            raise UserError(
                f"{name}{[int(i) for i in index]} is {values[index]} ({invalid.sum()} such values); "
                "impute or remove the non-finite values."
            )
    return values


def fit_scaling(rows: np.ndarray) -> Scaling:
    """Mean and standard deviation per column of the training `rows`, ignoring NaN; 0/1 is not scaled."""
    means, deviations = [], []
    for column in rows.T:
        column = column[~np.isnan(column)]
        indicator, constant = _is_indicator(column), is_constant(column)
        column = column.astype(np.float64)
        means.append(0.0 if indicator else float(column.mean()))
        deviations.append(1.0 if indicator or constant else float(column.std()))
    return {"mean": means, "std": deviations}


def is_constant(values: np.ndarray) -> bool:
    """Whether `values` differ by no more than rounding errors, in whatever unit."""
    if not len(values):
        return True
    low, high = float(values.min()), float(values.max())
    if low == high or values.dtype.kind != "f":
        return low == high
    spread = (high - low) / max(abs(low), abs(high))
    if spread > _FLOAT32_TOLERANCE:
        return False
    if values.dtype.itemsize <= 4:
        return True
    if high < 2**53 and not (values % 1).any():  # exact, as timestamps are
        return False
    # Values that were once float32 fall on the few points of its grid.
    return spread <= _FLOAT64_TOLERANCE or len(np.unique(values)) <= _FLOAT32_GRID_POINTS


def find_constant_columns(training_rows: np.ndarray, rows: np.ndarray) -> list[int]:
    """The indices of the columns that are constant in `training_rows` and are not 0/1 in all `rows`."""
    return [
        index
        for index, column in enumerate(training_rows.T)
        if is_constant(column) and not _is_indicator(rows[:, index])
    ]


def scale_values(
    values: np.ndarray, scaling: Scaling | None, constant_columns: Sequence[int] = ()
) -> np.ndarray:
    """Standardised float32 values. `constant_columns` have no unit to divide by, and become 0."""
    if scaling is None:
        return values.astype(np.float32)
    centred = values - np.array(scaling["mean"])
    centred /= scaling["std"]
    for index in constant_columns:
        column = centred[..., index]
        # An exactly constant column keeps the rounding error of its mean, which its fingerprint includes.
        if column.min() != column.max() or abs(column.flat[0]) > _FLOAT32_TOLERANCE:
            column[...] = 0
    return centred.astype(np.float32)


def fit_weight_scale(weights: np.ndarray) -> float:
    """The mean absolute value of the `weights` that are not 0. Dividing by it removes their unit."""
    count = np.count_nonzero(weights)
    return float(np.abs(weights).sum(dtype=np.float64) / count) if count else 1.0


def scale_weights(weights: np.ndarray, weight_scale: float) -> np.ndarray:
    scaled = np.empty(weights.shape, np.float32)
    return np.divide(weights, weight_scale, out=scaled, dtype=np.float64, casting="same_kind")


def compute_checksum(*arrays: np.ndarray) -> int:
    checksum = 0
    for array in arrays:
        checksum = zlib.crc32(np.ascontiguousarray(array).data, checksum)
    return checksum


def _is_indicator(column: np.ndarray) -> bool:
    return bool(((column == 0) | (column == 1)).all())
