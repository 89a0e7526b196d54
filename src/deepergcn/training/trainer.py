"""A quiet Lightning Trainer on one device, or on one rank of processes that are already running."""

import logging
import os
import signal
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from pytorch_lightning import Callback, Trainer
from pytorch_lightning.callbacks import Checkpoint, ModelCheckpoint, ModelSummary, ProgressBar
from pytorch_lightning.loggers import Logger
from pytorch_lightning.plugins.environments import LightningEnvironment, TorchElasticEnvironment

from deepergcn.data.spec import DataSpec
from deepergcn.errors import UserError
from deepergcn.training import compat

PRECISIONS = ("32-true", "bf16-mixed")


def check_ddp_support(spec: DataSpec) -> None:
    """Refuse data that several ranks cannot share."""
    if spec.full_batch:
        raise UserError(
            f"{spec.name} trains on the whole graph in every step, so DDP would repeat the same work on each "
            "device. Leave out trainer=ddp: a sweep (-m) gives each GPU its own runs. For node tasks, "
            "data.parts splits the graph into parts that devices can share."
        )


def all_gather_objects[T](value: T) -> list[T]:
    """Every rank's value, in order of rank."""
    if get_world_size() == 1:
        return [value]
    values = [value] * get_world_size()
    dist.all_gather_object(values, value)
    return values


def seed_epoch(seed: int, epoch: int, rank: int, device: torch.device) -> None:
    """Give each epoch on each rank its own random stream, so that resuming needs no generator state."""
    sequence = np.random.SeedSequence(seed % 2**64, spawn_key=(epoch, rank))
    stream = int(sequence.generate_state(1, np.uint64)[0])
    # Not torch.manual_seed, which records a stack trace for every kind of device not in use.
    torch.default_generator.manual_seed(stream)
    if device.type != "cpu":
        torch.get_device_module(device).manual_seed(stream)


@contextmanager
def open_trainer(
    spec: DataSpec,
    run_directory: Path,
    options: Mapping[str, Any],
    callbacks: Sequence[Callback],
    logger: Logger | None,
) -> Iterator[Trainer]:
    """A Trainer that prints and writes only through `callbacks` and `logger`, and handles no signals."""
    if options.get("precision", PRECISIONS[0]) not in PRECISIONS:
        raise UserError(f"trainer.precision is {options['precision']}; choose from {', '.join(PRECISIONS)}.")
    # Naming the environment keeps Lightning from acting on SLURM's variables.
    placement: dict[str, Any] = {"plugins": [LightningEnvironment()]}
    rank_count = int(os.environ.get("WORLD_SIZE", 1))
    if rank_count > 1:
        check_ddp_support(spec)
        placement = {"strategy": compat.ExternalDDPStrategy(cluster_environment=TorchElasticEnvironment())}
    for callback in callbacks:
        # The default depends on the logger's version, which changes when the run resumes.
        if isinstance(callback, ModelCheckpoint) and callback.dirpath is None:
            callback.dirpath = os.path.realpath(run_directory / "checkpoints")
    has_progress_bar = any(isinstance(callback, ProgressBar) for callback in callbacks)
    with _silence_lightning(), _propagate_interrupts():
        trainer = Trainer(
            **{**options, "enable_progress_bar": has_progress_bar},
            **placement,
            devices=rank_count,
            default_root_dir=run_directory,
            callbacks=list(callbacks),
            logger=logger or False,
            enable_checkpointing=any(isinstance(callback, Checkpoint) for callback in callbacks),
            enable_model_summary=False,
            num_sanity_val_steps=0,
            use_distributed_sampler=False,
        )
        compat.set_logging_rank(trainer)
        compat.disable_sigterm_handling(trainer)
        yield trainer
    if rank_count > 1:
        dist.destroy_process_group()


def get_world_size() -> int:
    """The number of ranks in the process group, or before it starts, in the environment."""
    return dist.get_world_size() if dist.is_initialized() else int(os.environ.get("WORLD_SIZE", 1))


@contextmanager
def _silence_lightning() -> Iterator[None]:
    levels = {log: log.level for log in map(logging.getLogger, ("pytorch_lightning", "lightning_fabric"))}
    logging.getLogger(ModelSummary.__module__).setLevel(logging.INFO)  # logs only if the user adds it
    try:
        for log in levels:
            log.setLevel(logging.ERROR)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module="pytorch_lightning|lightning_fabric")
            yield
    finally:
        for log, level in levels.items():
            log.setLevel(level)


@contextmanager
def _propagate_interrupts() -> Iterator[None]:
    """Undo Lightning's handling of Ctrl-C, which is to ignore the next one and call `sys.exit`."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as error:
        if not isinstance(error.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)
        raise error.__context__ from None
