"""The files that training keeps in a run's directory.

`last.ckpt` holds the whole state, the best weights and the learning curve included. `best.ckpt` and
`metrics.csv` are copies of parts of it, written right after it, so a resumed run repairs them after a kill.
"""

import csv
import io
import json
import logging
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import torch

from deepergcn.errors import UserError
from deepergcn.files import SCRATCH_SUFFIX, atomic_write, write_text

log = logging.getLogger("deepergcn")

FORMAT = 1
BEST, LAST, PREVIOUS = "best.ckpt", "last.ckpt", "previous.ckpt"
COLUMNS = ("epoch", "train_loss", "valid", "lr", "seconds", "train", "valid_loss")
# The keys of last.ckpt that best.ckpt lacks.
_RESUME_KEYS = (
    *("history", "best", "evaluations_since_best", "peak_memory_mb"),
    *("optimizer", "scheduler", "callbacks"),
)


class DamagedCheckpointError(UserError):
    """The file is truncated, corrupt, or not one of our checkpoints."""


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Load a checkpoint onto the host without running any code from it."""
    with path.open("rb") as file:
        try:
            if not _has_valid_checksums(file):
                raise ValueError("wrong checksum")
            file.seek(0)
            checkpoint = torch.load(file, map_location="cpu", weights_only=True)
            is_newer = checkpoint["format"] > FORMAT
        except MemoryError:
            raise
        except Exception as error:  # corruption raises many exception types
            raise DamagedCheckpointError(f"{path} is damaged, or is not a deepergcn checkpoint.") from error
    if is_newer:
        raise UserError(f"{path} was written by a later release. Upgrade deepergcn.")
    return checkpoint


def read_best_checkpoint(run_directory: Path) -> dict[str, Any] | None:
    """The content of `best.ckpt`, restored from `last.ckpt` if the file is damaged or missing.

    Returns None if the run has saved no best weights. Raises `DamagedCheckpointError` if they are lost.
    """
    first_error = None
    for name in (BEST, LAST, PREVIOUS):
        try:
            checkpoint = read_checkpoint(run_directory / name)
        except FileNotFoundError, NotADirectoryError:
            continue
        except DamagedCheckpointError as error:
            first_error = first_error or error
            continue
        if name == BEST:
            return checkpoint
        if checkpoint["best"] is None:
            return None
        log.warning("%s is damaged or missing; restoring it from %s.", run_directory / BEST, name)
        best = {key: value for key, value in checkpoint.items() if key not in _RESUME_KEYS}
        best |= checkpoint["best"]
        # A running job owns its files, and a read-only run can still predict.
        if checkpoint["status"] != "running":
            with suppress(OSError):
                CheckpointStore(run_directory, {})._write_checkpoint(BEST, best)
        return best
    if first_error:
        raise DamagedCheckpointError(
            f"{first_error} No other checkpoint holds the best weights. To train the run again, move "
            f"{run_directory} out of its study and repeat its command."
        ) from first_error
    return None


def restore_best_checkpoint(run_directory: Path) -> None:
    """Repair a finished run's `best.ckpt`, or warn if that is impossible. An intact file is not loaded."""
    with suppress(OSError), (run_directory / BEST).open("rb") as file:
        if _has_valid_checksums(file):
            return
    try:
        read_best_checkpoint(run_directory)
    except (UserError, OSError) as error:
        log.warning("%s", error)


def check_trusted_model_config(model_config: Mapping[str, Any], *, remedy: str) -> None:
    """Refuse a stored configuration that names code to import."""
    if targets := _find_import_targets(model_config):
        raise UserError(
            f"This run's model uses code from outside deepergcn ({', '.join(targets)}), and loading it runs "
            f"that code. If you trust the run, {remedy}."
        )


def _find_import_targets(value: Any) -> list[str]:
    targets = [repr(value["_target_"])] if isinstance(value, Mapping) and "_target_" in value else []
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return targets + [target for item in items for target in _find_import_targets(item)]


def _has_valid_checksums(file: BinaryIO) -> bool:
    """torch.load does not verify the checksums that torch.save writes."""
    try:
        return zipfile.ZipFile(file).testzip() is None
    except MemoryError:
        raise
    except Exception:  # corruption raises many exception types
        return False


class CheckpointStore:
    """Reads and writes the training state of the run that `header` describes."""

    def __init__(self, path: Path, header: dict[str, Any]) -> None:
        self.path = path
        self.header = {"format": FORMAT, **header}
        self._best_written: tuple[int, str] | None = None

    def load(self) -> dict[str, Any] | None:
        """The newest state that is intact, if any. Training from an older one gives the same result."""
        for path in (self.path / LAST, self.path / PREVIOUS):
            try:
                state = read_checkpoint(path)
            except FileNotFoundError:
                continue
            except DamagedCheckpointError as error:
                log.warning("%s The epochs that it held are trained again.", error)
                continue
            if any(state[key] != self.header[key] for key in ("cell", "seed")):
                raise UserError(
                    f"{path} belongs to a run with other settings or data. Choose another output directory."
                )
            return state
        return None

    def save(self, state: dict[str, Any]) -> None:
        best, status = state["best"], state["status"]
        with self._explain_write_errors():
            self.path.mkdir(parents=True, exist_ok=True)
            for abandoned in self.path.glob(f".*{SCRATCH_SUFFIX}"):  # by a kill during a write
                abandoned.unlink()
            self._write_checkpoint(LAST, state, keep_old_as=self.path / PREVIOUS)
            if best is not None and (best["epoch"], status) != self._best_written:
                self._write_checkpoint(BEST, {**best, "status": status})
                self._best_written = best["epoch"], status
            table = io.StringIO()
            writer = csv.DictWriter(table, COLUMNS, extrasaction="ignore", lineterminator="\n")
            writer.writeheader()
            writer.writerows(state["history"])
            write_text(self.path / "metrics.csv", table.getvalue())

    def finish(self, diagnostics: dict[str, Any] | None) -> None:
        with self._explain_write_errors():
            (self.path / PREVIOUS).unlink(missing_ok=True)
            if diagnostics is not None:
                write_text(self.path / "diagnostics.json", json.dumps(diagnostics, allow_nan=False) + "\n")

    def _write_checkpoint(self, name: str, content: dict[str, Any], keep_old_as: Path | None = None) -> None:
        with atomic_write(self.path / name, keep_old_as=keep_old_as) as file:
            try:
                torch.save({**self.header, **content}, file)
            except RuntimeError as error:
                # A failed write makes closing the archive fail too, which hides the cause.
                raise (error.__context__ if isinstance(error.__context__, OSError) else error) from None

    @contextmanager
    def _explain_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise OSError(
                error.errno,
                f"Cannot write to {self.path}: {error.strerror}. Earlier checkpoints are intact; "
                "once that is fixed, the same command continues from them.",
            ) from error
