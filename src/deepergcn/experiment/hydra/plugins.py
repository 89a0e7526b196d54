"""The sweepers and the launcher of `deepergcn train -m`."""

import itertools
import math
import os
import shlex
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

from hydra.core.plugins import Plugins
from hydra.core.utils import JobReturn, JobStatus
from hydra.plugins.launcher import Launcher
from hydra.plugins.sweeper import Sweeper
from hydra.types import HydraContext, TaskFunction
from omegaconf import DictConfig, OmegaConf

from deepergcn.choices import NORMS, list_variants
from deepergcn.errors import UserError
from deepergcn.experiment.cell import Cell
from deepergcn.experiment.hydra.compose import compose_grid, expand_grid, get_first_point, quote_value
from deepergcn.experiment.hydra.objective import check_direction, compute_objectives
from deepergcn.experiment.launcher.slots import Limits

if TYPE_CHECKING:
    from deepergcn.experiment.job import Job, Record
    from deepergcn.experiment.sweep import Sweep


def plan_sweep(cells: Sequence[Cell]) -> Sweep:
    """Import the launcher, which an invalid configuration must not wait for, and plan `cells`."""
    from deepergcn.experiment.sweep import Sweep

    return Sweep(cells)


class PoolLauncher(Launcher):
    """Runs jobs on this machine, each in a process of its own."""

    def __init__(self, **limits: int | None) -> None:
        from deepergcn.experiment.schema import PoolOptions, validate_options

        validate_options(limits, PoolOptions, "hydra.launcher.")
        self.limits = Limits(**limits)

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._loader, self._config = hydra_context.config_loader, config
        os.environ.update(config.hydra.job.env_set)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> Sequence[JobReturn]:
        """For Hydra's own sweepers, which choose their next batch by these validation scores."""
        sweep = plan_sweep(compose_grid(self._loader, self._config, job_overrides))
        scores = compute_objectives(sweep, self._config.hydra.sweeper, self.limits)
        return [
            JobReturn(overrides=overrides, status=JobStatus.COMPLETED, _return_value=score)
            for overrides, score in zip(job_overrides, scores, strict=True)
        ]


class _PlanningSweeper(Sweeper):
    """Plans before it launches, so that only distinct, unfinished cells reach the launcher."""

    def setup(self, *, hydra_context: HydraContext, task_function: TaskFunction, config: DictConfig) -> None:
        self._context, self._loader, self._config = hydra_context, hydra_context.config_loader, config
        self._launcher = Plugins.instance().instantiate_launcher(hydra_context, task_function, config)
        self._task_function = task_function

    def _plan_grid(self, grid: Sequence[Sequence[str]]) -> Sweep:
        return plan_sweep(compose_grid(self._loader, self._config, grid))

    def _train_sweep(self, sweep: Sweep, max_batch_size: int | None = None) -> list[Record]:
        """Return the record of each of `sweep.jobs`."""
        if isinstance(self._launcher, PoolLauncher):
            return sweep.run_jobs(self._launcher.limits)

        from deepergcn.experiment.hydra.cluster import ExternalLauncher

        launcher = ExternalLauncher(self._context, self._task_function, self._config)
        records: dict[Path, Record] = {}
        for batch in itertools.batched(sweep.get_pending_jobs(), max_batch_size or len(sweep.jobs)):  # noqa: B911
            trained = launcher.train_jobs(batch)
            records |= zip((job.run_directory for job in batch), trained, strict=True)
        return [records.get(job.run_directory) or job.read_result() or {} for job in sweep.jobs]


class GridSweeper(_PlanningSweeper):
    """Hydra's grid, validated as a whole."""

    def __init__(self, params: Mapping[str, str] | None, max_batch_size: int | None) -> None:
        self.params, self.max_batch_size = params, max_batch_size

    def sweep(self, arguments: list[str]) -> None:
        grid = expand_grid(_format_overrides(self.params) + arguments)
        sweep = self._plan_grid(grid)

        merged = f" ({len(grid)} cells, but equal ones run once)" if len(grid) > len(sweep.jobs) else ""
        runs = "1 run" if len(sweep.jobs) == 1 else f"{len(sweep.jobs)} runs"
        print(f"{runs}{merged}: {len(sweep.get_pending_jobs())} to train.", flush=True)
        if any(job.cell.settings["dry_run"] for job in sweep.jobs):
            from deepergcn.experiment.launcher.progress import format_job_table

            print(format_job_table(sweep.jobs))
            return
        records = self._train_sweep(sweep, self.max_batch_size)
        _print_summary(sweep.jobs, records)
        sweep.raise_failures(records)


class OptunaSweeper(_PlanningSweeper):
    """Hydra's Optuna sweeper, with the direction of the data's metric. No trial's outcome stops it."""

    def __init__(self, **options: Any) -> None:
        self._options = options
        self._trials: dict[Path, tuple[Job, Record]] = {}

    def sweep(self, arguments: list[str]) -> None:
        import optuna
        from hydra_plugins.hydra_optuna_sweeper.optuna_sweeper import OptunaSweeper as HydraSweeper

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        point = get_first_point(_format_overrides(self._options["params"]) + arguments)
        (job,) = self._plan_grid([point]).jobs
        if job.cell.settings["dry_run"]:
            raise UserError("dry_run=true needs the default sweeper.")
        check_direction(self._config.hydra.sweeper, job)
        self._metric, is_maximized = job.metadata["metric"], job.metadata["higher_is_better"]
        self._worst_score = -math.inf if is_maximized else math.inf

        direction = "maximize" if is_maximized else "minimize"
        search: Any = HydraSweeper(**{**self._options, "direction": direction}).sweeper
        # Instead of search.setup(): this object launches the trials, and `out` is the absolute path.
        search.launcher, search.hydra_context = self, self._context
        search.config = self._loader.load_sweep_config(
            self._config, [*point, f"out={quote_value(job.cell.settings['out'])}"]
        )
        search.sweep(arguments)
        self._report_trials(is_maximized)

    def launch(self, job_overrides: Sequence[Sequence[str]], initial_job_idx: int) -> list[JobReturn]:
        sweep = self._plan_grid(job_overrides)
        if metrics := {job.metadata["metric"] for job in sweep.jobs} - {self._metric}:
            raise UserError(f"One search cannot compare {self._metric} with {min(metrics)}; fix data=.")
        records = self._train_sweep(sweep)
        self._trials |= {
            job.run_directory: (job, record) for job, record in zip(sweep.jobs, records, strict=True)
        }
        failure_rate = sum(record["status"] == "failed" for record in records) / len(records)
        if failure_rate > self._options["max_failure_rate"]:
            sweep.raise_failures(records)
        return [
            JobReturn(status=JobStatus.COMPLETED, _return_value=self._get_objective(job))
            for job in sweep.jobs_by_cell
        ]

    def _get_objective(self, job: Job) -> float:
        # Samplers ignore a trial without a value, and would propose a region that diverges or fails again.
        _, record = self._trials[job.run_directory]
        return record["valid"] if record["status"] == "done" else self._worst_score

    def _report_trials(self, is_maximized: bool) -> None:
        trials = list(self._trials.values())
        _print_summary([job for job, _ in trials], [record for _, record in trials])
        scored = [(job, record) for job, record in trials if record["status"] == "done"]
        if scored:
            job, record = (max if is_maximized else min)(scored, key=lambda trial: trial[1]["valid"])
            print(f"Best valid {self._metric} {record['valid']:.4f}: {shlex.join(job.cell.overrides)}")
        if failed := [(job, record) for job, record in trials if record["status"] == "failed"]:
            lines = [f"  {job.run_directory}: {record['error']['cause']}" for job, record in failed]
            raise UserError("\n".join([f"{len(failed)} of {len(trials)} runs failed.", *lines]))
        if not scored:
            raise UserError("Every trial diverged, so there is no best trial. Lower optimizer.lr.")


def register_plugins() -> None:
    # Hydra only starts plugins that are named as part of `hydra_plugins`. A real module there would be
    # imported by every other Hydra application that is installed beside this one.
    plugins, alias = Plugins.instance(), "hydra_plugins.deepergcn"
    sys.modules.setdefault("hydra_plugins", ModuleType("hydra_plugins"))
    sys.modules[alias] = sys.modules[__name__]
    for plugin in (PoolLauncher, GridSweeper, OptunaSweeper):
        plugin.__module__ = alias
        plugins.register(plugin)
    for name, resolver in (("gpu_count", _count_gpus), ("choices", _format_choices)):
        OmegaConf.register_resolver(name, resolver, replace=True, annotation_validation="off")


def _count_gpus(accelerator: str, devices: int) -> int | None:
    """The resolver `${gpu_count:...}`: the GPUs that one run requests from a scheduler."""
    return None if accelerator == "cpu" else devices


def _format_choices(key: str) -> str:
    """The resolver `${choices:...}`: the valid values of `norm` or `residual`, for --help."""
    return ", ".join({"norm": NORMS, "residual": list_variants("residual")}[key])


def _format_overrides(params: Mapping[str, str] | None) -> list[str]:
    return [f"{key}={values}" for key, values in (params or {}).items()]


def _print_summary(jobs: Sequence[Job], records: Sequence[Record]) -> None:
    counts = Counter(record["status"] for record in records)
    print(", ".join(f"{count} {status}" for status, count in counts.most_common()) + ".")
    for output_directory in sorted({job.cell.settings["out"] for job in jobs}):
        print(f"For the table and plots: deepergcn report {shlex.quote(output_directory)}", flush=True)
