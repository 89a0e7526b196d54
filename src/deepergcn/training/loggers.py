"""A run's copy in Weights & Biases. The local files are the record: a wandb failure never fails a run."""

import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pytorch_lightning.loggers import WandbLogger

from deepergcn.training.wandb_runs import CURVES, start_wandb_run, stop_wandb_service

log = logging.getLogger("deepergcn")

AXES = {"curve/*": "epoch", "learned_*": "epoch", "layers/*": "layer", "by_depth/*": "depth"}
MAX_GROUP_LENGTH = 128  # wandb's limit


class WandbRunLogger(WandbLogger):
    """Logs one row per epoch to a wandb run that is already open, and stops logging at the first error."""

    def __init__(self, run: Any, run_directory: Path) -> None:
        super().__init__(experiment=run, save_dir=run_directory)
        self.status = "failed"
        self._has_failed = False
        self._next_step = 0
        self._pending_metrics: dict[str, float] = {}
        with self._suppress_errors():
            self._next_step = run.step  # above 0 if the server has part of this run
            for pattern, axis in AXES.items():
                # No summaries: last-epoch values in the runs table would give false rankings.
                run.define_metric(axis, hidden=True, summary="none")
                run.define_metric(pattern, step_metric=axis, step_sync=False, summary="none")

    def log_hyperparams(self, params: Any) -> None:
        """The run's config holds the settings already."""

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Keep the latest value of each metric for the row of the current epoch."""
        self._pending_metrics |= {f"curve/{name}": metrics[name] for name in metrics.keys() - {"epoch"}}

    def log_epochs(
        self, history: Sequence[Mapping[str, Any]], scalars: Mapping[str, Sequence[float]]
    ) -> None:
        """Log the epochs that wandb lacks, so that a resumed run has neither gaps nor repeats.

        `scalars` are each layer's learned values after the latest epoch.
        """
        latest, self._pending_metrics = self._pending_metrics, {}
        for name, layers in scalars.items():
            latest |= {f"learned_{name}/layer_{number}": value for number, value in enumerate(layers, 1)}
        for row in history[self._next_step :]:
            curves = {name: row.get(column) for column, name in CURVES.items()}
            self._log_row({"epoch": row["epoch"], **(latest if row is history[-1] else {}), **curves})

    def log_result(self, result: Mapping[str, Any], layers: Mapping[str, Sequence[float | None]]) -> None:
        self.status = result["status"]
        for number, values in enumerate(zip(*layers.values(), strict=True), 1):
            self._log_row(
                {"layer": number} | {f"layers/{name}": v for name, v in zip(layers, values, strict=True)}
            )
        if not self._has_failed:
            with self._suppress_errors():
                # A line plot reads only history, so this row is the run's point on the curve over depth.
                depth = self.experiment.config.get("depth")
                self._log_row(
                    {"depth": depth, "by_depth/valid": result["valid"], "by_depth/test": result["test"]}
                )
                self.experiment.summary.update(
                    {**result, **{f"best/{name}": v for name, v in layers.items()}}
                )

    def close(self) -> None:
        with self._suppress_errors():
            self.experiment.summary["status"] = self.status
        with self._suppress_errors():
            self.experiment.finish(exit_code=0 if self.status == "done" else 1)
        with self._suppress_errors():
            stop_wandb_service()  # workers end without exit hooks

    def _log_row(self, values: Mapping[str, Any]) -> None:
        if not self._has_failed:
            with self._suppress_errors():
                self.experiment.log({name: value for name, value in values.items() if value is not None})
        self._next_step += 1

    @contextmanager
    def _suppress_errors(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self._has_failed:
                log.warning("Logging to wandb failed (%s). The run's own files are not affected.", error)
            self._has_failed = True


def format_group_name(run_name: str, cell_id: str) -> str:
    """The run's name with the start of `cell_id` in place of its seed and hash."""
    suffix = f"-{cell_id[:6]}"
    return re.sub(r"-s\d+-[0-9a-f]+$", "", run_name)[: MAX_GROUP_LENGTH - len(suffix)] + suffix


@contextmanager
def open_wandb_run(
    run_directory: Path,
    config: Mapping[str, Any],
    *,
    group: str,
    study: str,
    project: str = "deepergcn",
    entity: str | None = None,
    mode: str = "online",
    tags: Sequence[str] = (),
) -> Iterator[WandbRunLogger | None]:
    """Open the wandb run of a run's directory, and close it with its true status however the block ends.

    Without a login or a reachable server the run is recorded offline. If wandb cannot start, yields None.
    """
    options = {
        "dir": run_directory,
        "name": run_directory.name,
        "group": group,
        "project": project,
        "entity": entity,
        "tags": list(tags),
        "config": {**config, "study": study},
    }
    logger = None
    try:
        logger = WandbRunLogger(start_wandb_run(run_directory, options, mode), run_directory)
    except Exception as error:
        log.warning("wandb could not start (%s). Training continues without it.", error)
    try:
        yield logger
    except BaseException:
        if logger:
            logger.status = "failed"
        raise
    finally:
        if logger:
            logger.close()
