"""Reading OGB's raw files a block at a time. Its own readers hold several int64 copies of everything."""

import pickle
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

from deepergcn.errors import UserError

CELLS_PER_READ = 1 << 22


def make_corruption_error(path: Path, reason: object) -> UserError:
    return UserError(f"{path} is damaged: {reason}. Move its dataset's directory away to fetch a fresh copy.")


def read_blocks(path: Path, dtype: type, lengths: list[int]) -> Iterator[np.ndarray]:
    """Consecutive blocks of a headerless .csv.gz that must have exactly `sum(lengths)` rows."""
    import pandas as pd

    with _translate_read_errors(path):
        width = pd.read_csv(path, header=None, nrows=1).shape[1]
        step = max(1, CELLS_PER_READ // width)
        # A blank line is a missing label.
        options = {"header": None, "names": range(width), "dtype": dtype, "skip_blank_lines": False}
        with pd.read_csv(path, chunksize=1, **options) as reader:
            for length in lengths:
                block: np.ndarray = np.empty((length, width), dtype)
                for start in range(0, length, step):
                    expected_count = min(step, length - start)
                    rows = reader.get_chunk(expected_count).to_numpy()
                    if len(rows) < expected_count:
                        raise EOFError
                    block[start : start + expected_count] = rows
                yield block
            if next(reader, None) is not None:
                raise ValueError("it has more rows than the dataset's size lists say")


def read_rows(path: Path, dtype: type, length: int) -> np.ndarray:
    [rows] = read_blocks(path, dtype, [length])
    return rows


def read_integers(path: Path) -> np.ndarray:
    """A file of one column and unknown length."""
    with _translate_read_errors(path):
        return np.loadtxt(path, dtype=np.int64, ndmin=1)


def read_pairs(path: Path, keys: list[str]) -> dict[str, np.ndarray]:
    """Node pairs [P, 2] from a link split, which is a pickled dict of NumPy arrays."""
    reconstruct = np.empty(0).__reduce__()[0]
    allowed: list = [np.ndarray, np.dtype, reconstruct, (reconstruct, "numpy.core.multiarray._reconstruct")]
    allowed += [type(np.dtype(name)) for name in ("int64", "int32", "float64", "float32")]
    with _translate_read_errors(path), torch.serialization.safe_globals(allowed):
        try:
            split = torch.load(path, weights_only=True)
        except pickle.UnpicklingError:
            raise ValueError("it contains objects other than arrays") from None
        return {key: np.asarray(split[key]).astype(np.int32) for key in keys}


def check_range(path: Path, indices: np.ndarray, limit: np.ndarray | int) -> np.ndarray:
    if (indices < 0).any() or (indices >= limit).any():
        raise make_corruption_error(path, "it refers to a node or graph that does not exist")
    return indices


@contextmanager
def _translate_read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except (StopIteration, EOFError) as error:
        raise make_corruption_error(path, "it ends early") from error
    except (OSError, ValueError, KeyError, RuntimeError, zlib.error) as error:
        raise make_corruption_error(path, error) from error
