"""A prepared dataset: plain arrays and a description, cached as memory-mapped .npy files.

Arrays, for G graphs with N nodes and E directed edges in all:

    x                       [N, F], or [G, nodes, F] beside `adj`
    sizes                   [G, 2]: each graph's node and edge count
    edges                   [E, 2] int32: source and target, indexed within their graph, sorted by target
    edge_attr, edge_weight  [E, C] and [E], optional
    adj                     [nodes, nodes] or [G, nodes, nodes], in place of `sizes` and `edges`
    y                       one row per graph or node: int64 with -1, or float32 with NaN, where missing
    train, valid, test      graph indices; node indices if G is 1; for links, pairs [P, 2]
    valid_negatives, test_negatives   for links
"""

import hashlib
import json
import logging
import os
import shutil
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from deepergcn.data.io.cache import (
    create_directory_once,
    get_cache_directory,
    has_content,
    hash_file,
    is_writable,
)
from deepergcn.data.spec import DataSpec
from deepergcn.errors import UserError
from deepergcn.locking import create_lock

log = logging.getLogger("deepergcn.data")

# Increment one of these when a reader's output changes, so that older caches are not used.
FORMAT = 1  # all datasets
USER_READER_REVISION = 3  # users' own files only, so that large benchmarks are not converted again
SPLITS = ("train", "valid", "test")
_HASH_EVERY_TIME_BYTES = 32 << 20
# Copy-on-write maps suit torch, which requires writable arrays, but the kernel refuses very large ones.
_COPY_ON_WRITE_BYTES = 4 << 30
_SAMPLE_BLOCKS, _SAMPLE_BLOCK_BYTES = 16, 4096
# The exceptions for missing or corrupt files. NumPy parses a file's header as Python source.
_CORRUPTION_ERRORS = (
    FileNotFoundError,
    NotADirectoryError,
    EOFError,
    ValueError,
    KeyError,
    TypeError,
    TokenError,
    SyntaxError,
)

Arrays = dict[str, np.ndarray]
Write = Callable[..., None]  # write(name=rows, ...) appends rows to the named arrays


@dataclass(frozen=True)
class Description:
    spec: DataSpec
    reader: dict[str, Any] = field(default_factory=dict)  # the state for `read_inputs`
    notes: list[str] = field(default_factory=list)  # log messages
    # Further reader state. It is not fingerprinted, so it must not affect training.
    source: dict[str, Any] = field(default_factory=dict)
    summary: dict[str, int] = field(default_factory=dict)  # counts for the run's record


Build = Callable[[Write], Description]


@dataclass(frozen=True)
class Store:
    arrays: Arrays
    description: Description
    fingerprint: str


class _Collector:
    """A `Write` that keeps the rows in memory."""

    def __init__(self) -> None:
        self._blocks: dict[str, list[np.ndarray]] = defaultdict(list)

    def __call__(self, **arrays: np.ndarray) -> None:
        for name, rows in arrays.items():
            self._blocks[name].append(rows)

    def concatenate_arrays(self) -> Arrays:
        return {name: np.concatenate(rows) for name, rows in self._blocks.items()}


def in_memory(build: Build) -> Store:
    collector = _Collector()
    description, fingerprint = _run_build(build, lambda name, rows: collector(**{name: rows}))
    return Store(collector.concatenate_arrays(), description, fingerprint)


def collect_arrays(write_arrays: Callable[[Write], None]) -> Arrays:
    """The arrays that `write_arrays` writes."""
    write_arrays(collector := _Collector())
    return collector.concatenate_arrays()


def cached(build: Build, *, root: Path, name: str, files: Iterable[Path], options: Any = None) -> Store:
    """Run `build` once for this content of `files` and these `options`; later calls map its output."""
    local_cache = root / ".deepergcn"
    use_user_cache = os.environ.get("DEEPERGCN_CACHE") or not (root.is_dir() and is_writable(local_cache))
    cache_directory = get_cache_directory() if use_user_cache else local_cache
    key = (
        f"{name}-{hash_json([FORMAT, options, [_hash_file_cached(path, cache_directory) for path in files]])}"
    )
    # A read-only root may hold a cache that its owner prepared.
    if cache_directory != local_cache and (store := _open_verified(local_cache / key, cache_directory)):
        return store
    directory = cache_directory / key
    if store := _open_verified(directory, cache_directory):
        return store
    if has_content(directory):
        with create_lock(cache_directory / f".{key}.repair.lock"):
            if store := _open_verified(directory, cache_directory):  # another process has rebuilt it
                return store
            log.warning("The cache %s is damaged; rebuilding it from the source files.", directory)
            discarded = cache_directory / f".{key}.damaged"
            shutil.rmtree(discarded, ignore_errors=True)
            with suppress(FileNotFoundError):
                directory.rename(discarded)
            shutil.rmtree(discarded, ignore_errors=True)
    create_directory_once(directory, lambda staging: _save_build(build, staging, cache_directory))
    if store := _open_verified(directory, cache_directory):
        return store
    raise UserError(
        f"The cache {directory} is damaged right after writing. Set DEEPERGCN_CACHE to another disk."
    )


def cache_user_files(build: Build, *, root: Path, name: str, files: Sequence[Path], options: Any) -> Store:
    """As `cached`, for users' own files, whose hashes `predict` later needs to recognise them."""

    def build_and_identify(write: Write) -> Description:
        with explain_memory_error(files):
            description = build(write)
        return replace(
            description, source=description.source | {"files": [hash_file(path) for path in files]}
        )

    return cached(
        build_and_identify, root=root, name=name, files=files, options=[USER_READER_REVISION, options]
    )


@contextmanager
def explain_memory_error(files: Sequence[Path]) -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        sizes = ", ".join(f"{path.name} ({path.stat().st_size / 1e6:,.0f} MB)" for path in files)
        raise UserError(
            f"Out of memory while reading {sizes}. Reading needs about 5 times the uncompressed size; "
            "request more memory, or reduce the data."
        ) from error


def hash_json(value: Any) -> str:
    """A short hash of built-in values."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _hash_file_cached(path: Path, cache_directory: Path) -> str:
    """The hash of a file's content; that of a large file is cached by path and timestamps."""
    status = path.stat()
    if status.st_size < _HASH_EVERY_TIME_BYTES:
        return hash_file(path)
    hash_directory = (
        cache_directory / "hashes" / hash_json([str(path.resolve()), status.st_mtime_ns, status.st_ctime_ns])
    )
    if not has_content(hash_directory):
        create_directory_once(hash_directory, lambda staging: (staging / hash_file(path)).touch())
    return next(hash_directory.iterdir()).name


def _run_build(build: Build, append: Callable[[str, np.ndarray], None]) -> tuple[Description, str]:
    """Call `build`, and hash each block of rows before passing it to `append`."""
    hashes: dict[str, Any] = {}

    def write(**arrays: np.ndarray) -> None:
        for name, rows in arrays.items():
            rows = np.ascontiguousarray(rows)
            _update_hash(hashes, name, rows)
            append(name, rows)

    description = build(write)
    return description, _compute_fingerprint(hashes, asdict(description.spec), description.reader)


def _update_hash(hashes: dict[str, Any], name: str, rows: np.ndarray) -> None:
    hashes.setdefault(name, hashlib.sha256(f"{rows.dtype}{rows.shape[1:]}".encode())).update(rows)


def _compute_fingerprint(hashes: dict[str, Any], spec: dict[str, Any], reader: dict[str, Any]) -> str:
    return hash_json([{name: state.hexdigest() for name, state in hashes.items()}, spec, reader])


def _open_verified(directory: Path, cache_directory: Path) -> Store | None:
    """The cached dataset, or None if it is absent or its content does not give its fingerprint."""
    try:
        saved = json.loads((directory / "description.json").read_text(encoding="utf-8"))
        arrays = {array: _load_memmap(directory / f"{array}.npy") for array in saved["arrays"]}
        marker = _get_verification_marker(directory, cache_directory)
        if marker is None or not marker.exists():
            hashes: dict[str, Any] = {}
            for name, rows in arrays.items():
                _update_hash(hashes, name, rows)
            if _compute_fingerprint(hashes, saved["spec"], saved["reader"]) != saved["fingerprint"]:
                return None
            _mark_verified(marker)
        optional = {key: saved[key] for key in ("source", "summary") if key in saved}
        description = Description(DataSpec(**saved["spec"]), saved["reader"], saved["notes"], **optional)
    except _CORRUPTION_ERRORS:
        return None
    return Store(arrays, description, saved["fingerprint"])


def _get_verification_marker(directory: Path, cache_directory: Path) -> Path | None:
    """The marker that a large cache was verified in its current state. A small one is hashed every time.

    The state includes sampled blocks, because a crash can zero a file and leave its timestamps.
    """
    statuses = {path: path.stat() for path in sorted(directory.iterdir())}
    if sum(status.st_size for status in statuses.values()) < _HASH_EVERY_TIME_BYTES:
        return None
    state = []
    for path, status in statuses.items():
        checksum = 0
        with path.open("rb", buffering=0) as file:
            for offset in np.linspace(0, max(status.st_size - _SAMPLE_BLOCK_BYTES, 0), _SAMPLE_BLOCKS):
                file.seek(int(offset))
                checksum = zlib.crc32(file.read(_SAMPLE_BLOCK_BYTES), checksum)
        state.append([path.name, status.st_size, status.st_mtime_ns, status.st_ctime_ns, checksum])
    return cache_directory / "verified" / hash_json(state)


def _mark_verified(marker: Path | None) -> None:
    if marker is not None:
        with suppress(OSError):  # without a writable cache, the next load hashes again
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()


def _save_build(build: Build, directory: Path, cache_directory: Path) -> None:
    lengths: dict[str, int] = defaultdict(int)

    def append_rows(name: str, rows: np.ndarray) -> None:
        lengths[name] += len(rows)
        header = np.lib.format.header_data_from_array_1_0(rows) | {"shape": (lengths[name], *rows.shape[1:])}
        path = directory / f"{name}.npy"
        with path.open("rb+" if path.exists() else "wb") as file:
            # NumPy pads the header so that the first axis can grow in place.
            np.lib.format.write_array_header_1_0(file, header)
            file.seek(0, os.SEEK_END)
            rows.tofile(file)

    description, fingerprint = _run_build(build, append_rows)
    saved = asdict(description) | {"fingerprint": fingerprint, "arrays": list(lengths)}
    (directory / "description.json").write_text(json.dumps(saved), encoding="utf-8")
    _mark_verified(_get_verification_marker(directory, cache_directory))


def _load_memmap(path: Path) -> np.ndarray:
    # A plain view indexes faster than the memmap subclass.
    return np.asarray(np.load(path, mmap_mode="c" if path.stat().st_size < _COPY_ON_WRITE_BYTES else "r"))
