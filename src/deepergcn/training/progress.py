"""The progress bar of a single run."""

import time
from typing import Any

from pytorch_lightning import Callback, LightningModule, Trainer
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn, TimeRemainingColumn

LOG_LINE_SECONDS = 30


class EpochBar(Callback):
    """One bar over all of a run's steps; in a log file, a line every `LOG_LINE_SECONDS`.

    Lightning's bars are rebuilt every epoch, which takes longer than a small graph's epoch.
    """

    def __init__(self, metric: str) -> None:
        self.metric = metric
        self.bar = Progress(
            TextColumn("{task.description}", markup=False),
            BarColumn(bar_width=20),
            TimeElapsedColumn(),
            TimeRemainingColumn(),
            console=Console(stderr=True),
            refresh_per_second=4,
            transient=True,
        )
        self.task_id = self.bar.add_task("")
        self._logged_at = time.monotonic()

    def start(self, epoch: int, max_epochs: int, step_count: int) -> None:
        """`epoch` epochs of `step_count` steps are finished already."""
        total, completed = step_count * max_epochs, step_count * epoch
        self.bar.reset(
            self.task_id, description=f"epoch {epoch}/{max_epochs}", total=total, completed=completed
        )
        if self.bar.console.is_interactive:
            self.bar.start()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.is_global_zero:
            self.start(trainer.current_epoch, trainer.max_epochs or 0, int(trainer.num_training_batches))

    def on_train_batch_end(self, *_: Any) -> None:  # type: ignore[override]
        self.bar.advance(self.task_id)

    def show_epoch(self, epoch: dict[str, Any]) -> None:
        text = f"epoch {epoch['epoch'] + 1}/{epoch['max_epochs']}  loss {epoch['train_loss']:.4f}"
        if epoch["best_valid"] is not None:
            text += f"  best valid {self.metric} {epoch['best_valid']:.4f}"
        self.bar.update(self.task_id, description=text)
        if not self.bar.live.is_started and time.monotonic() - self._logged_at >= LOG_LINE_SECONDS:
            self.bar.console.out(text, highlight=False)
            self._logged_at = time.monotonic()

    def stop(self) -> None:
        self.bar.live.stop()

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self.stop()

    def on_exception(self, trainer: Trainer, pl_module: LightningModule, exception: BaseException) -> None:
        self.stop()
