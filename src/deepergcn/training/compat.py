"""Every use of Lightning's private interfaces. tests/training/test_compat.py checks each of them."""

import math
import socket
from datetime import timedelta
from typing import Any

import torch.distributed as dist
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.strategies import DDPStrategy
from pytorch_lightning.utilities import rank_zero_only

# Ranks wait in a collective while rank 0 alone evaluates a whole graph, which can exceed torch's default
# timeouts (5 minutes for the store, 10 for NCCL). The parent process detects a dead rank without a timeout.
COLLECTIVE_TIMEOUT = timedelta(days=1)


def is_fitting(module: LightningModule) -> bool:
    """`module.trainer` raises if the module has none."""
    return module._trainer is not None and module._trainer.state.fn == "fit"


def set_completed_epochs(trainer: Trainer, epoch_count: int) -> None:
    """Resume from a run's checkpoint, which has no state of Lightning's loops."""
    epoch_progress: Any = trainer.fit_loop.epoch_progress
    for progress in (epoch_progress.current, epoch_progress.total):
        progress.ready = progress.started = progress.processed = progress.completed = epoch_count


def restore_global_step(trainer: Trainer) -> None:
    """Complete `set_completed_epochs` once the number of batches is known."""
    if trainer.current_epoch and not trainer.global_step and math.isfinite(trainer.num_training_batches):
        loop = trainer.fit_loop.epoch_loop
        steps_per_epoch = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
        progress = loop.automatic_optimization.optim_progress.optimizer.step.total
        progress.ready = progress.completed = trainer.current_epoch * steps_per_epoch
        loop._batches_that_stepped = progress.completed  # the step that loggers get


def set_logging_rank(trainer: Trainer) -> None:
    """Loggers write on rank 0 only, and on one device Lightning takes that rank from SLURM_PROCID."""
    rank_zero_only.rank = trainer.global_rank  # type: ignore[attr-defined]


def disable_sigterm_handling(trainer: Trainer) -> None:
    """Lightning's handler makes a terminated run exit with status 0, and synchronises ranks at every step."""
    trainer._signal_connector.register_signal_handlers = lambda: None  # type: ignore[method-assign]
    trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor = lambda: None  # type: ignore[method-assign]


class ExternalDDPStrategy(DDPStrategy):
    """DDP for ranks that are already running. Lightning's launcher would also reset their thread counts."""

    def _configure_launcher(self) -> None:
        pass

    def setup_distributed(self) -> None:
        assert self.cluster_environment is not None
        if not dist.is_initialized():
            address = (self.cluster_environment.main_address, self.cluster_environment.main_port)
            # By default the store listens on every network interface.
            listener = socket.create_server(address).detach() if self.is_global_zero else None
            store = dist.TCPStore(
                *address, self.world_size, self.is_global_zero, COLLECTIVE_TIMEOUT, master_listen_fd=listener
            )
            dist.init_process_group(
                self._get_process_group_backend(),
                store=store,
                rank=self.global_rank,
                world_size=self.world_size,
                timeout=COLLECTIVE_TIMEOUT,
            )
        super().setup_distributed()
