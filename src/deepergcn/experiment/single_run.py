"""One run, outside a sweep."""

import logging
import os

from deepergcn.errors import UserError
from deepergcn.experiment.cell import Cell
from deepergcn.experiment.job import Job, Record, make_failure_record
from deepergcn.experiment.launcher.slots import Limits
from deepergcn.experiment.sweep import Sweep

logger = logging.getLogger("deepergcn")


def run_cell(cell: Cell) -> Record:
    """Train each DDP rank in a new process, and any other run in this one, so that debuggers work."""
    if cell.rank_count > 1:
        sweep = Sweep([cell])
        (job,) = sweep.jobs
    else:
        from deepergcn.experiment.planner import plan_jobs

        (job,) = plan_jobs([cell])

    if cell.settings["dry_run"]:
        record = {"status": job.get_status(), "config": job.config, **job.metadata}
    elif finished := job.read_result():
        logger.info("This run has already finished; to repeat it, choose another out= or move its directory.")
        record = finished
    elif cell.rank_count > 1:
        (record,) = sweep.run_jobs(Limits(), show_progress=False)
    else:
        record = _fit_in_process(job)
    if record["status"] == "failed" and not cell.settings["dry_run"]:
        raise UserError(f"The run in {job.run_directory} failed. {record['error']['cause']}")
    return record | {"folder": str(job.run_directory)}


def _fit_in_process(job: Job) -> Record:
    from deepergcn.experiment.runner import fit_job

    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        raise UserError(
            "WORLD_SIZE is set, as under torchrun. Start the command once, with trainer=ddp: it starts "
            "its own ranks. For a run on one device, unset WORLD_SIZE."
        )
    if job.get_status() == "running":
        logger.info("Waiting for the other process that is training this run.")
    with job.create_lock():
        if result := job.read_result():
            return result
        job.mark_started()
        try:
            return job.write_outcome(fit_job(job))
        except Exception as error:
            job.write_outcome(make_failure_record(error))
            raise
