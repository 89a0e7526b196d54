"""Drives a `RunState` from Lightning's loop."""

import math
import time
from functools import partial
from typing import Any

from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import Checkpoint

from deepergcn.training import compat, memory
from deepergcn.training.run_state import RunState
from deepergcn.training.trainer import seed_epoch


class RunStateCallback(Checkpoint):
    """As the last `Checkpoint`, it runs after the task and every other callback have ended the epoch."""

    def __init__(self, run: RunState) -> None:
        self.run, self.task = run, run.task

    def on_fit_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        memory.reset_peak(self.task.device)
        self.run.start(
            trainer.optimizers[0],
            next((config.scheduler for config in trainer.lr_scheduler_configs), None),
            partial(memory.read_peak_mb, trainer.strategy.root_device),
            trainer.callbacks,  # type: ignore[attr-defined]
        )
        compat.set_completed_epochs(trainer, len(self.run.history))
        trainer.should_stop = self.run.status != "running"

    def on_train_epoch_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        seed_epoch(self.run.settings.seed, trainer.current_epoch, trainer.global_rank, self.task.device)
        if trainer.current_epoch + 1 == trainer.max_epochs:
            trainer.check_val_every_n_epoch = 1
        self._lr, self._seconds = self.run.get_learning_rate(), 0.0
        self._started_at = time.perf_counter()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, outputs: Any, *_: Any) -> None:  # type: ignore[override]
        if trainer.is_last_batch:
            outputs["loss"].item()  # waits for the device
            self._seconds = time.perf_counter() - self._started_at

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        run, task = self.run, self.task
        seconds = self._seconds or time.perf_counter() - self._started_at
        is_due = trainer.should_stop or run.is_validation_epoch(trainer.current_epoch)
        if is_due and "valid" not in task.evaluations and math.isfinite(task.train_loss):
            # Lightning has not validated these weights, as when a callback stops the run between validations.
            task.record_validation(task.evaluate_loader(task.data.val_dataloader()))
        valid, valid_loss = task.evaluations.get("valid", (None, None))
        run.record_epoch(
            loss=task.train_loss,
            train_score=task.train_score,
            valid=valid,
            valid_loss=valid_loss,
            lr=self._lr,
            seconds=seconds,
        )
        if trainer.should_stop and run.status != "diverged":
            run.status = "done"

        trainer.should_stop = run.status != "running"
        if trainer.is_global_zero:
            if run.is_checkpoint_due():
                run.save()
            run.notify_listeners()
