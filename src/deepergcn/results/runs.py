"""Finds and reads the run directories of a study. Unreadable files are reported, never skipped."""

import csv
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from deepergcn.errors import UserError
from deepergcn.results.records import CONFIG_NAME, RECORD_NAME, read_config, read_identity, read_record
from deepergcn.results.settings import Settings, Value, extract_settings, format_value, to_hashable

# Best first: of two directories that hold the same run, the one with the earlier state counts.
STATES = ("done", "unscored", "diverged", "failed", "unfinished", "unreadable")

Series = dict[str, dict[int, float]]  # quantity -> epoch or layer -> value


@dataclass(eq=False)
class Run:
    directory: Path
    name: str
    state: str
    record: dict[str, Any]  # only "config" and the identity if the run is unfinished or unreadable
    warnings: list[str]  # the study's list, to which damaged side files are added when first read

    @cached_property
    def settings(self) -> Settings:
        return extract_settings(self.record["config"])

    @property
    def cell_key(self) -> frozenset[tuple[str, Value]]:
        return frozenset(self.settings.items())

    @property
    def seed(self) -> Value:
        return to_hashable(self.record["config"].get("seed"))

    @property
    def best_at_end(self) -> bool:
        """Whether the last validation was the best, so that longer training might score higher."""
        best, epochs = self.record.get("best_epoch"), self.record.get("epochs")
        interval = self.settings.get("trainer.check_val_every_n_epoch")
        if best is None or epochs is None:
            return False
        return best + (interval if isinstance(interval, int) else 1) >= epochs

    @cached_property
    def curves(self) -> Series:
        """Validation score and training loss by epoch."""
        curves: Series = {"valid": {}, "train_loss": {}}
        with self._report_read_errors("metrics.csv") as path:
            # A running job may be in the middle of the last line.
            lines = path.read_text(encoding="utf-8").split("\n")[:-1]
            for row in csv.DictReader(lines):
                for name, curve in curves.items():
                    if row[name]:
                        curve[int(row["epoch"])] = float(row[name])
        return curves

    @cached_property
    def layers(self) -> Series:
        """Diagnostics and learned scalars by layer, counted from 1."""
        layers: Series = {}
        with self._report_read_errors("diagnostics.json") as path:
            for name, values in json.loads(path.read_text(encoding="utf-8"))["layers"].items():
                layers[name] = {i: math.nan if v is None else float(v) for i, v in enumerate(values, 1)}
        return layers

    @contextmanager
    def _report_read_errors(self, name: str) -> Iterator[Path]:
        try:
            yield self.directory / name
        except FileNotFoundError:
            pass  # Runs that ended early never wrote it.
        except (OSError, ValueError, TypeError, KeyError, AttributeError, csv.Error) as error:
            self.warnings.append(
                format_value(f"{self.name}/{name} is damaged ({type(error).__name__}: {error}).")
            )


def load_runs(study: Path, warnings: list[str]) -> list[Run]:
    """Every run below `study`, or `study` itself if it is one run's directory."""
    if not study.is_dir():
        raise UserError(f"{study} is not a directory. Pass the out= directory of `deepergcn train`.")
    is_run = (study / RECORD_NAME).exists() or (study / "metrics.csv").exists()
    directories = [study] if is_run else list(_find_run_directories(study, {study.resolve()}, warnings))
    if not directories and not warnings:
        raise UserError(f"{study} holds no runs. Make some with `deepergcn train out={study}`.")
    runs = []
    for directory in directories:
        name = study.resolve().name if is_run else directory.relative_to(study).as_posix()
        if run := _load_run(directory, format_value(name), warnings):
            runs.append(run)
    return runs


def _find_run_directories(parent: Path, visited: set[Path], warnings: list[str]) -> Iterator[Path]:
    for directory in sorted(parent.iterdir()):
        try:
            if directory.name.startswith(".") or not directory.is_dir() or directory.resolve() in visited:
                continue
            visited.add(directory.resolve())  # Links are followed, so they could form a loop.
            if (directory / RECORD_NAME).exists() or (directory / CONFIG_NAME).exists():
                yield directory
            else:
                yield from _find_run_directories(directory, visited, warnings)
        except OSError as error:
            warnings.append(format_value(f"{directory} cannot be read ({error.strerror})."))


def _load_run(directory: Path, name: str, warnings: list[str]) -> Run | None:
    state = "unfinished"
    try:
        if record := read_record(directory):
            unscored = record["status"] == "done" and None in (record["valid"], record["test"])
            return Run(directory, name, "unscored" if unscored else record["status"], record, warnings)
    except (UserError, OSError) as error:
        warnings.append(format_value(error))
        state = "unreadable"
    if config := read_config(directory):
        return Run(directory, name, state, {"config": config, **(read_identity(directory) or {})}, warnings)
    if state == "unfinished":
        warnings.append(f"{name} has no {RECORD_NAME}, and its {CONFIG_NAME} is not a run's config.")
    return None
