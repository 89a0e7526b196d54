"""Training jobs through Hydra's other launchers, so that one lost job affects no other."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from deepergcn.experiment.cell import DATA_PATHS
from deepergcn.experiment.hydra.compose import quote_value
from deepergcn.experiment.job import Job, Record, make_failure_record
from deepergcn.files import write_text

logger = logging.getLogger("deepergcn")

# Blocks until a submitted job ends. Raises if the job was lost.
type Waiter = Callable[[], JobReturn]

_SLURM_LAUNCHER = "hydra_plugins.hydra_submitit_launcher.submitit_launcher.SlurmLauncher"
_LOCAL_LAUNCHER = "hydra_plugins.hydra_submitit_launcher.submitit_launcher.LocalLauncher"
_RAY_LAUNCHER = "hydra_plugins.hydra_ray_launcher.ray_launcher.RayLauncher"


class ExternalLauncher:
    """Submits jobs through the configured launcher, and waits for each job separately.

    Hydra's submitit and Ray launchers resolve their options once for a whole sweep, and raise at the first
    lost job while the others are still queued.
    """

    def __init__(self, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._context, self._task_function, self._config = hydra_context, task_function, config
        self._target = config.hydra.launcher._target_

    def train_jobs(self, jobs: Sequence[Job]) -> list[Record]:
        """Return each job's record. A job that SLURM already has in its queue is not submitted again."""
        waiters = _find_queued_jobs(jobs) if self._target == _SLURM_LAUNCHER else {}
        if waiters:
            logger.info("%d of these runs are already in SLURM's queue; waiting for them.", len(waiters))
        records: dict[Path, Record] = {}
        for group in self._group_by_options([job for job in jobs if job.run_directory not in waiters]):
            try:
                waiters |= zip((job.run_directory for job in group), self._submit_group(group), strict=True)
            except Exception as error:  # launchers share no base class for their errors
                records |= {
                    job.run_directory: job.read_result() or make_failure_record(error) for job in group
                }
        return [
            records.get(job.run_directory) or _wait_for_record(job, waiters[job.run_directory])
            for job in jobs
        ]

    def _group_by_options(self, jobs: Sequence[Job]) -> list[list[Job]]:
        """Group jobs by their resolved launcher options, which may interpolate swept settings."""
        hydra = OmegaConf.to_container(self._config.hydra)
        groups = defaultdict(list)
        for job in jobs:
            options = OmegaConf.create({**job.cell.settings, "hydra": hydra}).hydra.launcher
            groups[OmegaConf.to_yaml(options, resolve=True)].append(job)
        return list(groups.values())

    def _submit_group(self, jobs: Sequence[Job]) -> list[Waiter]:
        overrides = [_get_portable_overrides(job) for job in jobs]
        config = self._context.config_loader.load_sweep_config(self._config, overrides[0])
        launcher = Plugins.instance().instantiate_launcher(self._context, self._task_function, config)
        if self._target == _RAY_LAUNCHER:
            return _submit_to_ray(launcher, overrides)
        if self._target not in (_SLURM_LAUNCHER, _LOCAL_LAUNCHER):
            return [partial(lambda outcome: outcome, each) for each in launcher.launch(overrides, 0)]

        import submitit

        with _capture_results(submitit.AutoExecutor, "map_array", list) as arrays:
            launcher.launch(overrides, 0)
        if self._target == _SLURM_LAUNCHER:
            for job, submission in zip(jobs, arrays[0], strict=True):
                path = _get_submission_path(job)
                path.parent.mkdir(parents=True, exist_ok=True)
                write_text(path, json.dumps([str(submission.paths.folder), submission.job_id]))
        return [partial(_wait_for_submission, submission) for submission in arrays[0]]


def _submit_to_ray(launcher: Launcher, overrides: Sequence[Sequence[str]]) -> list[Waiter]:
    import ray
    from hydra_plugins.hydra_ray_launcher import _core

    with _capture_results(_core, "launch_job_on_ray", lambda: ray.put(None)) as references:
        launcher.launch(overrides, 0)
    get_result: Callable[..., Any] = ray.get
    return [partial(get_result, reference) for reference in references]


@contextmanager
def _capture_results(owner: Any, name: str, create_placeholder: Callable[[], Any]) -> Iterator[list[Any]]:
    """Collect the job handles that `owner.name` returns, and give the launcher a finished placeholder."""
    submit, results = getattr(owner, name), []

    def capture_result(*arguments: Any, **options: Any) -> Any:
        results.append(submit(*arguments, **options))
        return create_placeholder()

    setattr(owner, name, capture_result)
    try:
        yield results
    finally:
        setattr(owner, name, submit)


def _get_submission_path(job: Job) -> Path:
    return job.run_directory.parent / ".submitit" / "runs" / f"{job.run_directory.name}.json"


def _find_queued_jobs(jobs: Sequence[Job]) -> dict[Path, Waiter]:
    """Waiters, by run directory, for the jobs that an earlier command left pending or running in SLURM."""
    import submitit

    # Creating all handles before the first query lets one `sacct` call cover them.
    submissions: dict[Path, Any] = {}
    for job in jobs:
        if (path := _get_submission_path(job)).exists():
            log_directory, job_id = json.loads(path.read_text(encoding="utf-8"))
            submissions[job.run_directory] = submitit.SlurmJob(folder=log_directory, job_id=job_id)
    return {
        directory: partial(_wait_for_submission, submission)
        for directory, submission in submissions.items()
        if submission.state != "UNKNOWN" and not submission.done()
    }


def _wait_for_submission(submission: Any) -> JobReturn:
    submission.wait()
    # For a lost job, results() would wait 15 s for an output file, and put the whole log in its message.
    if not submission.paths.result_pickle.exists() and submission.state not in ("COMPLETED", "FINISHED"):
        raise ChildProcessError(
            f"Job {submission.job_id} ended in state {submission.state}; see {submission.paths.stderr}."
        )
    return submission.results()[0]


def _wait_for_record(job: Job, wait_for_job: Waiter) -> Record:
    try:
        outcome = wait_for_job()
    except Exception as error:
        # A failure record in the run directory would be that of an earlier attempt.
        return job.read_result() or make_failure_record(error)
    has_failed = outcome.status == JobStatus.FAILED
    return job.read_record() or make_failure_record(
        outcome._return_value if has_failed else "The job left no record."
    )


def _get_portable_overrides(job: Job) -> list[str]:
    """The job's overrides, with the paths that another machine's environment might resolve differently."""
    settings = job.cell.settings
    paths = {"out": settings["out"]} | {f"data.{key}": settings["data"].get(key) for key in DATA_PATHS}
    return [*job.cell.overrides, *(f"{key}={quote_value(path)}" for key, path in paths.items() if path)]
