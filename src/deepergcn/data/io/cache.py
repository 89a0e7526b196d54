"""The cache's location, atomic creation of directories, and file hashes."""

import hashlib
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from platformdirs import user_cache_path

from deepergcn.errors import UserError
from deepergcn.locking import create_lock


def is_writable(directory: Path) -> bool:
    """Whether `directory`, or its nearest existing ancestor, has write permission."""
    existing = next(path for path in (directory, *directory.absolute().parents) if path.exists())
    # The superuser passes os.access everywhere, so the permission bits count too.
    return os.access(existing, os.W_OK) and bool(existing.stat().st_mode & 0o222)


def get_cache_directory() -> Path:
    return Path(os.environ.get("DEEPERGCN_CACHE") or user_cache_path("deepergcn")).expanduser()


def create_directory_once(directory: Path, write_files: Callable[[Path], None]) -> None:
    """Create `directory` with the files that `write_files` writes, unless another process has created it.

    Creation is atomic, even if the writer is interrupted.
    """
    staging = directory.with_name(f".{directory.name}.partial")
    try:
        directory.parent.mkdir(parents=True, exist_ok=True)
        with create_lock(directory.with_name(f".{directory.name}.lock")):
            if has_content(directory):
                return
            shutil.rmtree(staging, ignore_errors=True)  # left by a killed process
            staging.mkdir()
            try:
                write_files(staging)
                for path in staging.rglob("*"):
                    if path.is_file():
                        with path.open("rb+") as file:
                            os.fsync(file.fileno())
                staging.replace(directory)
            finally:
                shutil.rmtree(staging, ignore_errors=True)
    except OSError as error:
        raise UserError(
            f"Cannot create {directory}: {error}. Free some space, or point data.root or DEEPERGCN_CACHE "
            "at a writable directory."
        ) from error


def has_content(directory: Path) -> bool:
    return directory.is_dir() and any(directory.iterdir())


def hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
