"""Train one job in this process, which may be one of several ranks."""

import logging
import os
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from inspect import signature
from pathlib import Path
from typing import Any

import torch
from pytorch_lightning.loggers import Logger

from deepergcn.data import GraphData
from deepergcn.errors import UserError
from deepergcn.experiment import builders
from deepergcn.experiment.job import Job, Record
from deepergcn.experiment.launcher.machine import describe_hardware
from deepergcn.training.fitting import FitOptions, RunIdentity, fit_model
from deepergcn.training.loggers import format_group_name, open_wandb_run


def fit_job(
    job: Job, threads: int | None = None, on_epoch: Callable[[dict[str, Any]], None] | None = None
) -> Record:
    """The measured fields of the job's record. `on_epoch` replaces the progress bar."""
    if threads:
        torch.set_num_threads(threads)
    settings = job.cell.settings
    data = _prepare_data_quietly(job)
    with _open_logger(job) as logger:
        job.check_unchanged(data.fingerprint)
        torch.manual_seed(settings["seed"])
        model = builders.build_model(job.model_config)
        arguments = build_fit_options(settings)
        if on_epoch:
            arguments["trainer_options"]["enable_progress_bar"] = False
        identity = RunIdentity(
            run_directory=job.run_directory,
            cell_id=job.cell_id,
            seed=settings["seed"],
            model_config=job.model_config,
        )
        options = FitOptions(**arguments)
        measured = fit_model(model, data, identity, options, logger=logger, on_epoch=on_epoch)
    gpu = {"gpu": torch.cuda.get_device_name()} if torch.cuda.is_initialized() else {}
    return measured | {"hardware": describe_hardware() | {"threads": torch.get_num_threads()} | gpu}


def build_fit_options(settings: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `FitOptions`, from the optimizer, scheduler, trainer and callbacks groups."""
    optimizer, trainer, callbacks = (dict(settings[group]) for group in ("optimizer", "trainer", "callbacks"))
    trainer.pop("devices", None)
    own_options = (
        (optimizer, "decay_first_layer_only"),
        (trainer, "chunk_edges"),
        (trainer, "cuda_graphs"),
        (callbacks, "diagnostics"),
        (callbacks, "checkpoint_seconds"),
    )
    arguments = {key: options.pop(key) for options, key in own_options if key in options}
    return arguments | {
        "early_stopping_evaluations": callbacks.pop("patience", None),
        "optimizer": builders.make_factory(optimizer, "optimizer"),
        "scheduler": builders.make_factory(settings["scheduler"], "scheduler")
        if settings["scheduler"]
        else None,
        "trainer_options": trainer,
        "callbacks": [
            builders.make_factory(options, f"callbacks.{name}")() for name, options in callbacks.items()
        ],
    }


def _prepare_data_quietly(job: Job) -> GraphData:
    """Planning has already logged the notes about the data."""
    data, notes = builders.build_data(job.cell), logging.getLogger("deepergcn.data")
    notes.disabled = True
    try:
        data.prepare_data()
    finally:
        notes.disabled = False
    return data


def build_logger(settings: dict[str, Any], run_directory: Path) -> Logger | None:
    """The Lightning logger that `logger._target_` names, if any. By default it writes to `run_directory`."""
    if "_target_" not in settings["logger"]:
        return None
    factory = builders.make_factory(settings["logger"], "logger")
    needs_directory = "save_dir" in signature(factory).parameters and "save_dir" not in settings["logger"]
    try:
        return factory(save_dir=run_directory) if needs_directory else factory()
    except (ImportError, TypeError) as error:
        raise UserError(f"Cannot build logger._target_={settings['logger']['_target_']}: {error}") from error


def _open_logger(job: Job) -> AbstractContextManager[Logger | None]:
    options, directory = dict(job.cell.settings["logger"]), job.run_directory
    is_first_rank = job.cell.rank_count == 1 or os.environ["RANK"] == "0"
    if "_target_" in options or options.pop("name") != "wandb" or not is_first_rank:
        return nullcontext(build_logger(job.cell.settings, directory))
    group = format_group_name(directory.name, job.cell_id)
    return open_wandb_run(directory, job.config, group=group, study=directory.parent.name, **options)
