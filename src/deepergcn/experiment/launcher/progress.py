"""Terminal output for runs and sweeps."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TextColumn, TimeElapsedColumn

from deepergcn.experiment.job import Job, Record


def make_job_labels(jobs: Sequence[Job]) -> dict[Path, str]:
    """By run directory, the overrides that distinguish each job from the others."""
    common = set.intersection(*(set(job.cell.overrides) for job in jobs))
    return {
        job.run_directory: " ".join(line for line in job.cell.overrides if line not in common)
        or job.run_directory.name
        for job in jobs
    }


def format_outcome(record: Record) -> str:
    """The record's scores, or else its status or error, in one line."""
    if record.get("error"):
        return f"failed: {record['error']['cause']}"
    if record.get("valid") is None or record.get("test") is None:
        return record["status"]
    scores = f"valid {record['valid']:.4f}, test {record['test']:.4f}"
    return f"{record['metric']} {scores} at epoch {record['best_epoch']}"


def format_job_table(jobs: Sequence[Job]) -> str:
    """The output of dry_run=true."""
    names = make_job_labels(jobs)
    rows = [("status", "parameters", "cell", "directory")]
    rows += [
        (job.get_status(), f"{job.metadata['params']:,}", names[job.run_directory], job.run_directory.name)
        for job in jobs
    ]
    width = max(len(row[2]) for row in rows)
    return "\n".join(
        f"{status:8}  {size:>11}  {name:{width}}  {directory}" for status, size, name, directory in rows
    )


class SweepView:
    """A bar for the sweep and one for each running job. A log file gets only one line per finished run."""

    def __init__(self, jobs: Sequence[Job], finished_count: int) -> None:
        self._labels = make_job_labels(jobs)
        self._finished_count = finished_count
        console = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
        self._progress = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[note]}"),
            console=console,
            refresh_per_second=2,
            transient=True,
            disable=not console.is_terminal,
        )
        self._total = self._progress.add_task("runs", total=len(jobs), completed=finished_count, note="")
        self._bars: dict[Path, TaskID] = {}

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._progress.disable:
            self._progress.stop()

    def add_job(self, job: Job) -> None:
        epochs = job.config["trainer.max_epochs"]
        self._bars[job.run_directory] = self._progress.add_task(
            self._labels[job.run_directory], total=epochs, note=""
        )

    def update_job(self, job: Job, progress: dict[str, Any]) -> None:
        best = progress["best_valid"]
        note = f"loss {progress['train_loss']:.3f}" + ("" if best is None else f", best valid {best:.4f}")
        self._progress.update(self._bars[job.run_directory], completed=progress["epoch"] + 1, note=note)

    def remove_job(self, job: Job) -> None:
        if job.run_directory in self._bars:
            self._progress.remove_task(self._bars.pop(job.run_directory))

    def finish_job(self, job: Job, record: Record) -> None:
        self.remove_job(job)
        self._progress.advance(self._total)
        self._finished_count += 1
        count = f"[{self._finished_count}/{len(self._labels)}]"
        self._progress.console.print(f"{count} {self._labels[job.run_directory]}: {format_outcome(record)}")
