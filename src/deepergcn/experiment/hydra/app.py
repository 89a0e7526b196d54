"""The entry points: `deepergcn.run`, the Hydra application `deepergcn train`, and `deepergcn prepare`.

They import the code that plans and launches runs only after validation, so that errors are reported quickly.
"""

import atexit
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import ConfigCompositionException
from hydra.types import RunMode
from omegaconf import DictConfig

from deepergcn.errors import UserError
from deepergcn.experiment.cell import Cell
from deepergcn.experiment.config_files import CONFIG_MODULE, CONFIG_NAME
from deepergcn.experiment.hydra.compose import (
    compose_cell,
    convert_hydra_errors,
    expand_grid,
    find_sweep_option,
    quote_value,
)
from deepergcn.experiment.hydra.objective import compute_objectives
from deepergcn.experiment.hydra.plugins import plan_sweep, register_plugins
from deepergcn.experiment.launcher.allocator import exit_on_sigterm, kill_descendants, tune_process
from deepergcn.experiment.launcher.slots import Limits

_MULTIRUN = "hydra.mode=MULTIRUN"


def run(overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Train as `deepergcn train` does with these overrides, and return the run's record and its `folder`.

    A finished run is read back, not repeated. A run that fails is recorded, and raises. With `dry_run=true`
    the record has only the run's current `status` and the fields that are known before training.
    """
    if isinstance(overrides, str):
        raise UserError('run() takes a list of overrides, such as run(["data=cora", "depth=28"]).')
    cell = compose_cell(overrides)

    from deepergcn.experiment.single_run import run_cell

    return run_cell(cell)


def train(arguments: Sequence[str]) -> None:
    tune_process()
    exit_on_sigterm()
    # Registered first to run last, after wandb and Ray have closed their own processes.
    atexit.register(kill_descendants)
    register_plugins()
    # Hydra then raises its errors instead of printing them.
    os.environ["HYDRA_FULL_ERROR"] = "1"
    # Hydra reads `hydra.mode` before it composes, so it does not see that a preset is a sweep.
    has_preset = any(argument.startswith("sweep=") and argument != "sweep=null" for argument in arguments)
    with convert_hydra_errors():
        try:
            _run_hydra([*arguments, _MULTIRUN] if has_preset else arguments)
        except ConfigCompositionException as error:
            # A user's own recipe may set the mode too.
            if not str(error).startswith("hydra.mode changed"):
                raise
            _run_hydra([*arguments, _MULTIRUN])


def _run_hydra(arguments: Sequence[str]) -> None:
    # Hydra's parser requires contiguous overrides, but users put flags between them.
    sys.argv[1:] = sorted(arguments, key=lambda argument: "=" in argument and not argument.startswith("-"))
    hydra.main(f"pkg://{CONFIG_MODULE}", CONFIG_NAME)(_run_task)()


def prepare(overrides: Sequence[str], config_dir: Path | None) -> None:
    """Prepare the dataset of each cell in the grid that `overrides`, in `train`'s syntax, describe."""
    search_path = (
        [f"hydra.searchpath=[{quote_value(f'file://{config_dir.resolve()}')}]"] if config_dir else []
    )
    with convert_hydra_errors():
        cells = [compose_cell([*search_path, *point]) for point in expand_grid(overrides)]

    from deepergcn.experiment.builders import build_data

    for data in [build_data(cell) for cell in cells]:
        data.prepare_data()
        spec = data.spec
        print(f"{spec.name} is ready: a {spec.level}-level {spec.task} task, scored by {spec.metric}.")


def _run_task(config: DictConfig) -> float | None:
    hydra_config: Any = HydraConfig.get()
    if hydra_config.mode == RunMode.MULTIRUN:
        # A job of another launcher, such as submitit's or Ray's. It trains in a worker process of ours.
        sweep = plan_sweep([Cell.from_config(config, hydra_config, hydra_config.overrides.task)])
        return compute_objectives(sweep, hydra_config.sweeper, Limits())[0]
    try:
        if option := find_sweep_option(hydra_config):
            raise UserError(f"{option} applies only to a sweep. Add -m, which also works for one run.")
        cell = Cell.from_config(config, hydra_config, hydra_config.overrides.task)

        from deepergcn.experiment.launcher.progress import format_outcome
        from deepergcn.experiment.single_run import run_cell

        record = run_cell(cell)
    except UserError as error:
        # Hydra prints a line of its own before the message of any exception but SystemExit.
        raise SystemExit(f"Error: {error}") from error
    print(f"{format_outcome(record)}; {record['params']:,} parameters\n{record['folder']}")
    return None
