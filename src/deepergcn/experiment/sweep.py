"""A validated grid of jobs, and its execution on this machine."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

from deepergcn.errors import UserError
from deepergcn.experiment.cell import Cell
from deepergcn.experiment.job import Job, Record, SweepPlan
from deepergcn.experiment.launcher.pool import Pool
from deepergcn.experiment.launcher.progress import SweepView, make_job_labels
from deepergcn.experiment.launcher.slots import DevicePool, Limits
from deepergcn.experiment.launcher.worker import call_in_worker, set_preload_modules


class Sweep:
    """Plans in a worker, so that torch and Lightning are imported once, by the fork server."""

    def __init__(self, cells: Sequence[Cell]) -> None:
        uses_wandb = any(cell.settings["logger"].get("name") == "wandb" for cell in cells)
        set_preload_modules(["wandb"] if uses_wandb else [])
        plan: SweepPlan = call_in_worker("deepergcn.experiment.planner:create_sweep_plan", {"cells": cells})
        self._plan = plan
        self.jobs_by_cell = plan.jobs  # in the order of `cells`, with a job for each duplicate
        distinct: dict[Path, Job] = {}
        for job in plan.jobs:
            distinct.setdefault(job.run_directory, job)
        self.jobs = list(distinct.values())

    def get_pending_jobs(self) -> list[Job]:
        return [job for job in self.jobs if not job.read_result()]

    def run_jobs(self, limits: Limits, *, show_progress: bool = True) -> list[Record]:
        """Train the pending jobs, and return the record of every job."""
        cells = [job.cell for job in self.jobs]
        device_pool = DevicePool(
            cells, limits, gpu_count=self._plan.gpu_count, max_threads=self._plan.max_threads
        )
        pending = self.get_pending_jobs()
        with SweepView(self.jobs, len(self.jobs) - len(pending)) if show_progress else nullcontext() as view:
            records = Pool(device_pool, view).run_jobs(pending)
        return [records.get(job.run_directory) or job.read_result() or {} for job in self.jobs]

    def compute_scores(self, limits: Limits) -> list[float]:
        """Train, and return each cell's validation score, or NaN if its run diverged."""
        if any(job.cell.settings["dry_run"] for job in self.jobs):
            raise UserError("dry_run=true needs the default sweeper.")
        records = self.run_jobs(limits)
        self.raise_failures(records)
        valid = {job.run_directory: record["valid"] for job, record in zip(self.jobs, records, strict=True)}
        return [
            math.nan if valid[job.run_directory] is None else valid[job.run_directory]
            for job in self.jobs_by_cell
        ]

    def raise_failures(self, records: Sequence[Record]) -> None:
        """Raise a `UserError` that lists the failed jobs, if there are any."""
        names = make_job_labels(self.jobs)
        lines = [
            f"  {names[job.run_directory]}: {record['error']['cause']}\n    {job.run_directory}"
            for job, record in zip(self.jobs, records, strict=True)
            if record.get("status") == "failed"
        ]
        if lines:
            heading = f"{len(lines)} of {len(self.jobs)} runs failed. The same command retries them."
            raise UserError("\n".join([heading, *lines]))
