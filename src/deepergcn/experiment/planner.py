"""Turn cells into jobs: prepare the data, and validate every cell before the first job starts."""

import json
import logging
from collections.abc import Sequence
from contextlib import nullcontext
from functools import cache
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning import Trainer

from deepergcn.data import GraphData, is_higher_better
from deepergcn.errors import UserError
from deepergcn.experiment import builders
from deepergcn.experiment.cell import Cell
from deepergcn.experiment.identity import RunIndex, find_data_traits, find_layer_traits, hash_experiment
from deepergcn.experiment.job import Job, Record, SweepPlan
from deepergcn.experiment.own_code import hash_own_code, unload_edited_modules
from deepergcn.experiment.runner import build_fit_options, build_logger
from deepergcn.results.revisions import NUMERICS_REVISION
from deepergcn.training.checkpoints import restore_best_checkpoint
from deepergcn.training.trainer import check_ddp_support

logger = logging.getLogger("deepergcn")


def plan_jobs(cells: Sequence[Cell]) -> list[Job]:
    """One job for each cell. Equal cells share a run directory."""
    unload_edited_modules()
    # Every constructor checks its options before any of them loads data.
    datasets: dict[str, GraphData] = {}
    checked = set()
    for cell in cells:
        if (key := _make_cache_key(cell, "data")) not in datasets:
            datasets[key] = builders.build_data(cell)
        if (
            key := _make_cache_key(cell, "optimizer", "scheduler", "trainer", "callbacks", "logger")
        ) not in checked:
            _check_training(cell)
            checked.add(key)

    for data in datasets.values():
        data.prepare_data()

    parameter_counts: dict[str, int] = {}
    data_traits = {key: find_data_traits(data) for key, data in datasets.items()}
    drafts = []
    for cell in cells:
        data = datasets[data_key := _make_cache_key(cell, "data")]
        spec = data.spec
        if cell.rank_count > 1:
            check_ddp_support(spec)
        cell = cell.drop_unused_settings(spec)
        model_config = builders.make_model_config(cell.settings, spec)
        if (key := json.dumps(model_config)) not in parameter_counts:
            parameter_counts[key] = _count_parameters(model_config)
        config = cell.get_flat_config()
        config |= hash_own_code(config)
        metadata: Record = {
            "metric": spec.metric,
            "higher_is_better": is_higher_better(spec.metric),
            "params": parameter_counts[key],
            "data_fingerprint": data.fingerprint,
            "generated_data": spec.generated,
            "data_summary": data.data_summary,
            "experiment_id": hash_experiment(config, data.fingerprint),
            "numerics_revision": NUMERICS_REVISION,
            "traits": data_traits[data_key] + find_layer_traits(config),
        }
        drafts.append((cell, config, model_config, metadata))

    # Stored configs are compared only now, when the classes of all cells are imported.
    load_index = cache(RunIndex)
    jobs = []
    for cell, config, model_config, metadata in drafts:
        index = load_index(Path(cell.settings["out"]))
        run_directory, cell_id = index.locate_run(config, metadata["data_fingerprint"], metadata["traits"])
        jobs.append(
            Job(
                cell=cell,
                config=config,
                model_config=model_config,
                metadata=metadata,
                run_directory=run_directory,
                cell_id=cell_id,
            )
        )
    for job in {job.run_directory: job for job in jobs}.values():
        if not job.cell.settings["dry_run"] and job.read_result():
            restore_best_checkpoint(job.run_directory)
    _warn_of_unused_settings(jobs)
    return jobs


def create_sweep_plan(cells: Sequence[Cell]) -> SweepPlan:
    """For a process that does not import torch."""
    return SweepPlan(
        jobs=plan_jobs(cells), gpu_count=torch.cuda.device_count(), max_threads=torch.get_num_threads()
    )


def _make_cache_key(cell: Cell, *groups: str) -> str:
    return json.dumps([cell.settings[group] for group in groups])


def _check_training(cell: Cell) -> None:
    arguments = build_fit_options(cell.settings)
    builders.check_options(Trainer, arguments["trainer_options"], "trainer")
    build_logger(cell.settings, Path())  # a logger creates no file until it is used
    try:
        optimizer = arguments["optimizer"]([torch.zeros(1, requires_grad=True)])
        if arguments["scheduler"]:
            arguments["scheduler"](optimizer)
    except (TypeError, ValueError) as error:
        raise UserError(f"The optimizer or the scheduler refuses its settings: {error}") from error


def _count_parameters(model_config: dict[str, Any]) -> int:
    # Our models need no memory for this, but a user's own code may not run on the meta device.
    has_user_code = "layer" in model_config or isinstance(model_config.get("aggr"), dict)
    try:
        with nullcontext() if has_user_code else torch.device("meta"):
            model = builders.build_model(model_config)
    except (TypeError, ValueError) as error:
        raise UserError(f"Cannot build the model: {error}") from error
    return sum(parameter.numel() for parameter in model.parameters() if parameter.requires_grad)


def _warn_of_unused_settings(jobs: Sequence[Job]) -> None:
    ignored = {key: reason for job in jobs for key, reason in job.cell.ignored.items()}
    for key, reason in ignored.items():
        if all(job.config.get(key) is None for job in jobs):
            logger.warning("%s has no effect here: %s.", key, reason)
