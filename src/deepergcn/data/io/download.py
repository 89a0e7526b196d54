"""Finding a dataset's raw files, and fetching them when they are missing."""

import logging
import shutil
import urllib.request
import zipfile
import zlib
from collections.abc import Callable, Sequence
from http.client import HTTPException
from pathlib import Path

from deepergcn.data.io.cache import (
    create_directory_once,
    get_cache_directory,
    has_content,
    hash_file,
    is_writable,
)
from deepergcn.errors import UserError

log = logging.getLogger("deepergcn.data")
TIMEOUT_SECONDS = 30


def ensure_raw_files(
    root: Path, subdirectory: str, files: Sequence[str], fetch_files: Callable[[Path], None], hint: str
) -> Path:
    """The directory with `files`: `root/subdirectory`, or one in the cache if `root` is read-only.

    `fetch_files` populates an empty directory; `hint` is appended to its errors.
    """

    def check_files(directory: Path) -> None:
        if missing := [name for name in files if not (directory / name).is_file()]:
            raise UserError(f"{subdirectory} lacks {', '.join(missing)}.")

    def write_files(staging: Path) -> None:
        try:
            fetch_files(staging)
            check_files(staging)
        except UserError as error:
            raise UserError(f"{error} {hint}") from error

    directory = root / subdirectory
    if not has_content(directory) and not is_writable(directory):
        directory = get_cache_directory() / "downloads" / subdirectory
    if not has_content(directory):
        create_directory_once(directory, write_files)
    try:
        check_files(directory)
    except UserError as error:
        raise UserError(f"{error} Complete {directory}, or move it away to fetch a fresh copy.") from None
    return directory


def ensure_published_files(
    root: Path, subdirectory: str, base_url: str, checksums: dict[str, str | None]
) -> list[Path]:
    """The paths of files that are published one by one under `base_url`."""

    def fetch_files(staging: Path) -> None:
        for name, checksum in checksums.items():
            download_file(f"{base_url}/{name}", staging / name, checksum)

    hint = f"Without a connection, copy {', '.join(checksums)} from {base_url} into {root / subdirectory}."
    directory = ensure_raw_files(root, subdirectory, list(checksums), fetch_files, hint)
    return [directory / name for name in checksums]


def download_file(url: str, path: Path, checksum: str | None = None) -> None:
    """Save `url`, checking its announced length and, where one is known, its SHA-256."""
    from rich.console import Console
    from rich.progress import Progress

    log.info("Downloading %s", url)
    console = Console(stderr=True)
    progress = Progress(console=console, transient=True, disable=not console.is_terminal)
    try:
        with urllib.request.urlopen(url, timeout=TIMEOUT_SECONDS) as response, path.open("wb") as file:
            length = response.length
            with progress:
                task = progress.add_task(path.name, total=length)
                while chunk := response.read(1 << 20):
                    progress.advance(task, file.write(chunk))
    except (OSError, HTTPException) as error:
        raise UserError(f"Could not download {url}: {getattr(error, 'reason', error)}.") from error
    if length is not None and path.stat().st_size != length:
        raise UserError(f"The download of {url} stopped after {path.stat().st_size} of {length} bytes.")
    if checksum and hash_file(path) != checksum:
        raise UserError(f"{url} does not have the expected SHA-256, {checksum}.")


def extract_archive(archive: Path, directory: Path) -> None:
    """Extract a zip file into `directory`, stripping the single top-level directory of OGB's archives."""
    try:
        with zipfile.ZipFile(archive) as zip_file:
            members = [m for m in zip_file.infolist() if not m.filename.startswith("__MACOSX/")]
            for member in members:
                if not (directory / member.filename).resolve().is_relative_to(directory.resolve()):
                    raise UserError(
                        f"{archive.name} holds a path that leaves its directory: {member.filename!r}."
                    )
            size = sum(member.file_size for member in members)
            if size > shutil.disk_usage(directory).free:
                raise UserError(f"{archive.name} unpacks to {size / 1e9:.1f} GB, more than the free space.")
            has_top_directory = len({member.filename.partition("/")[0] for member in members}) == 1
            for member in members:
                if has_top_directory:
                    member.filename = member.filename.partition("/")[2]
                if member.filename:
                    zip_file.extract(member, directory)  # checks the CRC
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{archive.name} is truncated or not a zip file: {error}.") from error
