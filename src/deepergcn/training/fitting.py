"""One run, from a new or partly trained model to its scores."""

import math
import statistics
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from pytorch_lightning import Callback
from pytorch_lightning.callbacks import LambdaCallback, ProgressBar
from pytorch_lightning.loggers import CSVLogger, Logger
from torch.nn import Module
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from deepergcn.data import GraphData
from deepergcn.data.datamodule import TrainLoader
from deepergcn.errors import UserError
from deepergcn.models.network import add_stored_revision
from deepergcn.training import memory
from deepergcn.training.callbacks import RunStateCallback
from deepergcn.training.checkpoints import CheckpointStore
from deepergcn.training.diagnostics import measure_layers
from deepergcn.training.loggers import WandbRunLogger
from deepergcn.training.module import GraphTask
from deepergcn.training.optimization import Optimization
from deepergcn.training.progress import EpochBar
from deepergcn.training.run_state import RunSettings, RunState
from deepergcn.training.trainer import all_gather_objects, open_trainer, seed_epoch

# The measured fields of the record, and the diagnostics if there are any.
type _Outcome = tuple[dict[str, Any], dict[str, Any] | None]


@dataclass(frozen=True, kw_only=True)
class RunIdentity:
    run_directory: Path
    cell_id: str  # identifies the settings and the data, apart from the seed
    seed: int
    model_config: dict[str, Any]  # built-in values that rebuild the model; checkpoints store them


@dataclass(frozen=True, kw_only=True)
class FitOptions:
    """The settings of the optimizer, scheduler, trainer and callbacks groups."""

    optimizer: Callable[..., Optimizer]
    scheduler: Callable[..., LRScheduler] | None = None
    decay_first_layer_only: bool = False
    trainer_options: Mapping[str, Any]  # arguments of Lightning's Trainer, at least `max_epochs`
    chunk_edges: int | None = None
    cuda_graphs: bool = True  # replay small steps on a GPU, unless there are callbacks
    callbacks: Sequence[Callback] = ()
    early_stopping_evaluations: int | None = None
    diagnostics: bool = True
    checkpoint_seconds: float = 30.0  # the minimum interval between checkpoints


def fit_model(
    model: Module,
    data: GraphData,
    identity: RunIdentity,
    options: FitOptions,
    *,
    logger: Logger | None = None,
    on_epoch: Callable[[dict[str, Any]], None] | None = None,
) -> dict[str, Any]:
    """Train, resuming from the run directory's last checkpoint, and return the record's measured fields.

    The model is left with the weights of the best validation epoch, at which the test split is scored.
    If `WORLD_SIZE` is above 1, this process is one rank of a DDP run, and only rank 0 writes files.
    `on_epoch` gets each epoch's row of `metrics.csv`, with `max_epochs` and `best_valid`.
    """
    run, trainer_options = _make_run_state(model, data, identity, options), options.trainer_options
    has_own_bar = any(isinstance(callback, ProgressBar) for callback in options.callbacks)
    shows_bar = trainer_options.get("enable_progress_bar", True) and not has_own_bar
    bar = EpochBar(data.spec.metric) if shows_bar else None
    run.listeners += filter(None, [on_epoch, None if bar is None else bar.show_epoch])

    wandb_logger = logger if isinstance(logger, WandbRunLogger) else None
    if not options.callbacks and wandb_logger:
        logger = None  # it reads the run's history, which needs neither a Trainer nor `self.log`
        run.listeners.append(lambda _: _send_epochs(wandb_logger, run))
    elif options.callbacks and logger is None:
        logger = CSVLogger(identity.run_directory)  # for the metrics that callbacks log
    try:
        result, layers = _train_with_trainer(run, options, bar, logger)
    except (RuntimeError, MemoryError) as error:
        if memory.is_out_of_memory(error):
            raise MemoryError(memory.format_oom_message(data.spec)) from error
        raise
    if run.is_writer:
        run.store.finish(layers)
    if wandb_logger:
        wandb_logger.log_epochs(run.history, {})
        wandb_logger.log_result(result, {} if layers is None else layers["layers"])
    return result


def _make_run_state(model: Module, data: GraphData, identity: RunIdentity, options: FitOptions) -> RunState:
    if (max_epochs := options.trainer_options["max_epochs"]) < 1:
        raise UserError(f"trainer.max_epochs must be at least 1, not {max_epochs}.")
    optimization = Optimization(options.optimizer, options.scheduler, options.decay_first_layer_only)
    task = GraphTask(model.train(), data, optimization, options.chunk_edges)
    task.hparams["model"] = add_stored_revision(identity.model_config)  # for a user's ModelCheckpoint
    header = {
        "cell": identity.cell_id,
        "seed": identity.seed,
        "blueprint": identity.model_config,
        "spec": asdict(data.spec),
        "reader": data.get_reader_state(),
    }
    settings = RunSettings(
        seed=identity.seed,
        max_epochs=max_epochs,
        validation_interval=options.trainer_options.get("check_val_every_n_epoch") or 1,
        early_stopping_evaluations=options.early_stopping_evaluations,
        checkpoint_seconds=options.checkpoint_seconds,
    )
    return RunState(task, CheckpointStore(identity.run_directory, header), settings)


def _send_epochs(logger: WandbRunLogger, run: RunState) -> None:
    logger.log_epochs(run.history, run.task.model.get_learned_scalars())


def _train_with_trainer(
    run: RunState, options: FitOptions, bar: EpochBar | None, logger: Logger | None
) -> _Outcome:
    task, callbacks = run.task, [*options.callbacks, *filter(None, [bar]), RunStateCallback(run)]
    task.is_logging = logger is not None
    task.uses_cuda_graphs = options.cuda_graphs and not options.callbacks
    if isinstance(wandb_logger := logger, WandbRunLogger):
        # Lightning passes an epoch's metrics to loggers after the last on_train_epoch_end.
        def send_epochs(*_: Any) -> None:
            _send_epochs(wandb_logger, run)

        callbacks.insert(0, LambdaCallback(on_train_epoch_start=send_epochs, on_train_end=send_epochs))
    with open_trainer(task.spec, run.store.path, options.trainer_options, callbacks, logger) as trainer:
        run.is_writer, device = trainer.is_global_zero, trainer.strategy.root_device

        def compute_test_score() -> float:
            trainer.test(task, datamodule=task.data, verbose=False)
            task.to(device)
            # Lightning skips an empty split, for which this raises.
            return (task.evaluations.get("test") or task.evaluate_loader(task.data.test_dataloader())).score

        trainer.fit(task, datamodule=task.data)
        task.to(device)  # Lightning has moved it back to the host
        result = _evaluate_best_model(run, compute_test_score)
        autocast = trainer.precision_plugin.forward_context
        return result, _measure_best_model(run, autocast) if options.diagnostics and run.is_writer else None


def _evaluate_best_model(run: RunState, compute_test_score: Callable[[], float]) -> dict[str, Any]:
    """Save the final state, then score the test split with the best weights."""
    task = run.task
    if not run.history:
        raise UserError(f"train_dataloader returned 0 batches for data={task.spec.name}.")
    if run.status == "running":  # a user's callback ended training
        run.status = "done"
    if run.is_writer:
        run.save()

    scores: dict[str, Any] = {"status": "diverged", "valid": None, "test": None, "best_epoch": None}
    if (best := run.best) is not None:
        run.load_best_weights()
        if run.status == "done" and math.isfinite(test := compute_test_score()):
            scores = {"status": "done", "valid": best["valid"], "test": test, "best_epoch": best["epoch"]}
    return {
        **scores,
        "metric": task.spec.metric,
        "higher_is_better": run.higher_is_better,
        "epochs": len(run.history),
        "params": sum(parameter.numel() for parameter in task.parameters() if parameter.requires_grad),
        # The median excludes the compilation of kernels in the first epoch.
        "train_seconds_per_epoch": statistics.median(row["seconds"] for row in run.history),
        "peak_memory_mb": max(all_gather_objects(run.measure_memory())),
        "evaluation": task.data.evaluation,
    }


def _measure_best_model(
    run: RunState, autocast: Callable[[], AbstractContextManager[Any]]
) -> dict[str, Any] | None:
    """The content of diagnostics.json, from the first batch of the epoch after the last."""
    if run.best is None:
        return None
    task, epoch = run.task, len(run.history)
    seed_epoch(run.settings.seed, epoch, 0, next(task.model.parameters()).device)
    loader = task.data.train_dataloader()
    if isinstance(loader, TrainLoader):
        loader.set_epoch(epoch)
    layers = measure_layers(task, next(iter(loader)), autocast)
    run.load_best_weights()  # the measurement has updated BatchNorm's statistics
    return {"epoch": run.best["epoch"], "layers": layers}
