"""A planned run, with the lock and the record in its directory."""

import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml
from filelock import BaseFileLock, Timeout

from deepergcn.errors import UserError
from deepergcn.experiment.cell import Cell
from deepergcn.experiment.launcher.machine import describe_hardware, get_versions
from deepergcn.experiment.own_code import hash_own_code
from deepergcn.files import write_text
from deepergcn.locking import create_lock
from deepergcn.results.records import (
    CONFIG_NAME,
    RECORD_NAME,
    DamagedRecordError,
    read_record,
    write_identity,
    write_record,
)

Record = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class Job:
    cell: Cell
    config: dict[str, Any]  # flat, as in the record
    model_config: dict[str, Any]
    metadata: Record  # the record's fields that are known before training
    run_directory: Path
    cell_id: str  # shared by the runs that differ only in their seed

    def read_record(self) -> Record | None:
        try:
            return read_record(self.run_directory)
        except DamagedRecordError:
            return None

    def read_result(self) -> Record | None:
        """The record if its status is done or diverged, which need no more training."""
        record = self.read_record()
        return record if record and record["status"] != "failed" else None

    def get_status(self) -> str:
        """One of new, running, partial, failed, diverged and done."""
        if record := self.read_record():
            return record["status"]
        if not self.run_directory.exists():
            return "new"
        try:
            with self.create_lock().acquire(blocking=False):
                return "partial"
        except Timeout:
            return "running"

    def create_lock(self) -> BaseFileLock:
        """The lock to hold while training. It is released even if its process is killed."""
        self.run_directory.mkdir(parents=True, exist_ok=True)
        return create_lock(self.run_directory / ".lock")

    def mark_started(self) -> None:
        """Mark the run as unfinished. Requires the lock."""
        write_identity(
            self.run_directory, self.metadata | {"cell_id": self.cell_id, "seed": self.config["seed"]}
        )
        write_text(self.run_directory / CONFIG_NAME, yaml.safe_dump(self.config))
        (self.run_directory / RECORD_NAME).unlink(missing_ok=True)

    def check_unchanged(self, data_fingerprint: str) -> None:
        """Raise if `data_fingerprint` or the user's code differs from when the job was planned."""
        config = self.cell.get_flat_config()
        if (
            data_fingerprint != self.metadata["data_fingerprint"]
            or config | hash_own_code(config) != self.config
        ):
            raise UserError("The data or your own code changed after this run was planned. Start it again.")

    def write_outcome(self, outcome: Record) -> Record:
        """Write the record, given the output of training or of `make_failure_record`. Requires the lock."""
        provenance = {
            "command": self.cell.format_command(),
            "versions": get_versions(),
            "hardware": describe_hardware(),
        }
        record = {**self.metadata, "config": self.config, **provenance, **outcome}
        try:
            return write_record(self.run_directory, record)
        except OSError as error:
            # On a full disk the run stays unfinished, and the command reports the error.
            return record if outcome["status"] == "failed" else record | make_failure_record(error)


class SweepPlan(NamedTuple):
    """What the planning worker returns to a parent process that does not import torch."""

    jobs: list[Job]  # one for each cell, so equal cells repeat a run directory
    gpu_count: int
    max_threads: int


def make_failure_record(error: BaseException | str) -> Record:
    """The outcome of a failed run. `error` is its exception, or the description of the cause."""
    if isinstance(error, str):
        return {"status": "failed", "error": {"cause": error, "traceback": ""}}
    cause = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
    trace = "".join(traceback.format_exception(error))
    return {"status": "failed", "error": {"cause": " ".join(cause.split()), "traceback": trace}}
