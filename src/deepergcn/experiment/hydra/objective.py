"""The value that a search sweeper optimises, and its direction."""

from typing import TYPE_CHECKING

from omegaconf import DictConfig, OmegaConf

from deepergcn.errors import UserError
from deepergcn.experiment.launcher.slots import Limits

if TYPE_CHECKING:
    from deepergcn.experiment.job import Job
    from deepergcn.experiment.sweep import Sweep

# Each sweeper's direction option, with its values for (minimising, maximising).
_DIRECTION_OPTIONS = {
    "direction": ("minimize", "maximize"),  # Optuna
    "optim.maximize": ("false", "true"),  # Nevergrad
    "ax_config.experiment.minimize": ("true", "false"),  # Ax
}


def check_direction(sweeper: DictConfig, job: Job) -> None:
    """Refuse a sweeper that would search for the worst value of the job's metric."""
    is_maximized = job.metadata["higher_is_better"]
    for key, values in _DIRECTION_OPTIONS.items():
        value, expected = OmegaConf.select(sweeper, key), values[is_maximized]
        if value is not None and (actual := str(getattr(value, "name", value)).lower()) != expected:
            raise UserError(
                f"hydra.sweeper.{key}={actual} would search for the worst {job.metadata['metric']}, "
                f"for which {'higher' if is_maximized else 'lower'} is better. "
                f"Set hydra.sweeper.{key}={expected}."
            )


def compute_objectives(sweep: Sweep, sweeper: DictConfig, limits: Limits) -> list[float]:
    """Train `sweep` on this machine, and return each cell's validation score."""
    for job in sweep.jobs:
        check_direction(sweeper, job)
    return sweep.compute_scores(limits)
