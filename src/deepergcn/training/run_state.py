"""What happens between epochs, in any training loop: the best weights, stopping and checkpoints."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from pytorch_lightning import Callback
from torch import Tensor
from torch.optim import Optimizer

from deepergcn.data import is_higher_better
from deepergcn.training.checkpoints import COLUMNS, CheckpointStore
from deepergcn.training.module import GraphTask
from deepergcn.training.snapshots import copy_to_host


@dataclass(frozen=True, kw_only=True)
class RunSettings:
    seed: int
    max_epochs: int
    validation_interval: int  # in epochs
    early_stopping_evaluations: int | None
    checkpoint_seconds: float


class RunState:
    """Owns all that a run needs to resume.

    Lightning's ModelCheckpoint writes at every improvement, which costs more than a small graph's
    epoch. Here the best weights stay in memory and files are written every `checkpoint_seconds`.
    """

    def __init__(self, task: GraphTask, store: CheckpointStore, settings: RunSettings) -> None:
        self.task, self.store, self.settings = task, store, settings
        self.listeners: list[Callable[[dict[str, Any]], None]] = []
        self.higher_is_better = is_higher_better(task.spec.metric)

        self.is_writer = True  # false on every DDP rank but the first
        self.status = "running"  # then "done" or "diverged"
        self.history: list[dict[str, Any]] = []
        self.best: dict[str, Any] | None = None  # epoch, valid and state_dict
        self.evaluations_since_best = 0
        self._peak_memory_mb = 0.0

    def start(
        self,
        optimizer: Optimizer,
        scheduler: Any,
        read_peak_memory: Callable[[], float],
        callbacks: Sequence[Callback] = (),
    ) -> None:
        """Resume from the last checkpoint if there is one. `scheduler` may be None."""
        self.optimizer, self.scheduler = optimizer, scheduler
        self._read_peak_memory, self._callbacks = read_peak_memory, callbacks
        if (checkpoint := self.store.load()) is not None:
            self._restore_checkpoint(checkpoint)
        self._saved_at = time.monotonic()

    def is_validation_epoch(self, epoch: int) -> bool:
        return epoch + 1 == self.settings.max_epochs or (epoch + 1) % self.settings.validation_interval == 0

    def get_learning_rate(self) -> float:
        return float(self.optimizer.param_groups[0]["lr"])

    def record_epoch(
        self,
        *,
        loss: float,
        valid: float | None,
        lr: float,
        seconds: float,
        train_score: float | None = None,
        valid_loss: float | None = None,
    ) -> None:
        """Append the next epoch to the history."""
        epoch, limit = len(self.history), self.settings.early_stopping_evaluations
        if not math.isfinite(loss + (valid or 0)):
            valid, valid_loss, self.status = None, None, "diverged"
        values = (epoch, loss, valid, lr, seconds, train_score, valid_loss)
        self.history.append(dict(zip(COLUMNS, values, strict=True)))
        if self.status == "diverged":
            return
        if valid is not None:
            sign = 1 if self.higher_is_better else -1
            self.evaluations_since_best += 1
            if self.best is None or sign * valid > sign * self.best["valid"]:
                weights = copy_to_host(self.task.model.state_dict())
                self.best = {"epoch": epoch, "valid": valid, "state_dict": weights}
                self.evaluations_since_best = 0
        is_exhausted = limit is not None and self.evaluations_since_best >= max(limit, 1)
        if is_exhausted or epoch + 1 == self.settings.max_epochs:
            self.status = "done"

    def is_checkpoint_due(self) -> bool:
        return (
            self.status == "running" and time.monotonic() - self._saved_at >= self.settings.checkpoint_seconds
        )

    def notify_listeners(self) -> None:
        best_valid = None if self.best is None else self.best["valid"]
        for listener in self.listeners:
            listener({**self.history[-1], "max_epochs": self.settings.max_epochs, "best_valid": best_valid})

    def measure_memory(self) -> float:
        """The peak so far, over all attempts at this run."""
        self._peak_memory_mb = max(self._peak_memory_mb, self._read_peak_memory())
        return self._peak_memory_mb

    def load_best_weights(self) -> None:
        assert self.best is not None
        device = next(self.task.model.parameters()).device
        # Copied on the device, since `load_state_dict` waits for each transfer from the host.
        weights = {
            name: value.to(device, non_blocking=device.type == "cuda") if isinstance(value, Tensor) else value
            for name, value in self.best["state_dict"].items()
        }
        self.task.model.load_state_dict(weights)

    def save(self) -> None:
        """The model and the optimizer must be as the last recorded epoch left them."""
        self.store.save(
            {
                "status": self.status,
                "history": self.history,
                "best": self.best,
                "evaluations_since_best": self.evaluations_since_best,
                "peak_memory_mb": self.measure_memory(),
                "state_dict": copy_to_host(self.task.model.state_dict()),
                "optimizer": self._get_optimizer_state(),
                "scheduler": None if self.scheduler is None else self.scheduler.state_dict(),
                "callbacks": {callback.state_key: callback.state_dict() for callback in self._callbacks},
            }
        )
        self._saved_at = time.monotonic()

    def _get_optimizer_state(self) -> dict[str, Any]:
        saved = self.optimizer.state_dict()
        if not next(self.task.model.parameters()).is_cuda:
            return saved
        states = saved["state"]
        copies = copy_to_host(
            {(index, name): value for index in states for name, value in states[index].items()}
        )
        return saved | {
            "state": {index: {name: copies[index, name] for name in states[index]} for index in states}
        }

    def _restore_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.status, self.history, self.best = checkpoint["status"], checkpoint["history"], checkpoint["best"]
        self.evaluations_since_best = checkpoint["evaluations_since_best"]
        self._peak_memory_mb = checkpoint["peak_memory_mb"]
        self.task.model.load_state_dict(checkpoint["state_dict"])
        self.optimizer.load_state_dict(checkpoint["optimizer"])
        if self.scheduler is not None:
            self.scheduler.load_state_dict(checkpoint["scheduler"])
        for callback in self._callbacks:
            if saved := checkpoint["callbacks"].get(callback.state_key):
                callback.load_state_dict(saved)
