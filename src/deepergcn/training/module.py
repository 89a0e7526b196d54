"""The LightningModule for node, graph and link tasks."""

import functools
import io
import math
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from itertools import zip_longest
from os import PathLike
from typing import Any, Self

import torch
import torch.distributed as dist
from pytorch_lightning import LightningModule
from pytorch_lightning.plugins.io import TorchCheckpointIO
from torch import Tensor
from torch.nn import Embedding, Linear, Module, Parameter
from torch.optim import Optimizer
from torch.optim.lr_scheduler import ReduceLROnPlateau

from deepergcn.data import GraphData, is_higher_better
from deepergcn.data.batch import Batch
from deepergcn.data.spec import DataSpec
from deepergcn.errors import UserError
from deepergcn.models import build_model
from deepergcn.models.network import REVISION
from deepergcn.training import compat, scoring
from deepergcn.training.checkpoint_io import RunCheckpointIO
from deepergcn.training.checkpoints import check_trusted_model_config
from deepergcn.training.cuda_graphs import CudaGraphRunner, is_replayable
from deepergcn.training.inference import BatchTransfer, Predictor, forward
from deepergcn.training.optimization import Optimization
from deepergcn.training.scoring import Evaluation, OutputsAndLabels
from deepergcn.training.trainer import all_gather_objects, get_world_size

__all__ = ["GraphTask", "Optimization"]


class GraphTask(LightningModule):
    """Trains and evaluates a model on the node, graph or link task of a `GraphData`.

    Once per epoch it logs the dataset's metric as `train`, `valid` and `test`, and the losses as
    `train_loss`, `valid_loss` and `test_loss`. Evaluation runs in float32 over the whole split.

    Args:
        model: a module, or the configuration for `models.build_model`, which checkpoints then store.
        data: the dataset, or only its spec if the Trainer gets the dataset as `datamodule`.
        optimization: the optimizer and the scheduler; only `fit` needs it.
        chunk_edges: evaluate layer by layer in chunks of this many edges, even if the graph would fit.
    """

    def __init__(
        self,
        model: Module | Mapping[str, Any],
        data: GraphData | DataSpec | Mapping[str, Any],
        optimization: Optimization | None = None,
        chunk_edges: int | None = None,
    ) -> None:
        super().__init__()
        self._data = data if isinstance(data, GraphData) else None
        spec = data.spec if isinstance(data, GraphData) else data
        self.spec = spec if isinstance(spec, DataSpec) else DataSpec(**spec)
        if chunk_edges is not None and self.spec.level == "graph":
            raise UserError(
                f"trainer.chunk_edges={chunk_edges} applies to node and link tasks. "
                "Lower data.batch_size instead."
            )
        # Only built-in types, so that checkpoints load with weights_only=True.
        hyperparameters: dict[str, Any] = {"data": asdict(self.spec), "chunk_edges": chunk_edges}
        if isinstance(model, Mapping):
            check_trusted_model_config(model, remedy="build the model and pass it as `model=`")
            hyperparameters["model"] = {"revision": REVISION, **model}
            model = build_model(hyperparameters["model"])
        self.save_hyperparameters(hyperparameters)

        self.model: Any = model
        self.optimization = optimization
        has_linear_input = isinstance(getattr(model, "node_encoder", None), Linear)
        self.transfer = BatchTransfer(
            is_static=self.spec.full_batch, sparse_features=self.spec.full_batch and has_linear_input
        )
        self.predictor = Predictor(model, self.spec.level, self.transfer, chunk_edges)

        # `self.log` costs 0.4 ms per value, so a run turns it off if no callback or logger would read it.
        self.is_logging = True
        # A run turns this on unless it has callbacks, which may change the model between steps.
        self.uses_cuda_graphs = False
        self._graph_runner: CudaGraphRunner | None = None
        # The latest epoch's results in float64. `self.log` would round them.
        self.train_loss: float = math.nan
        self.train_score: float | None = None
        self.evaluations: dict[str, Evaluation] = {}  # by split; emptied by each training step
        # Left on the device, so that a step never waits for it.
        self._step_losses: list[Tensor] = []
        self._training_outputs: list[OutputsAndLabels] = []
        self._evaluation_outputs: list[OutputsAndLabels] = []

    @property
    def data(self) -> GraphData:
        if self._data is None:
            raise UserError(
                f"Scoring {self.spec.name} needs its GraphData: pass `datamodule=` to the Trainer."
            )
        return self._data

    @classmethod
    def load_from_checkpoint(  # type: ignore[override]
        cls, checkpoint_path: Any, map_location: Any = None, *, weights_only: bool = True, **kwargs: Any
    ) -> Self:
        """As Lightning's method, but also reads a run's `best.ckpt` and `last.ckpt`."""
        if isinstance(checkpoint_path, str | PathLike):
            checkpoint = RunCheckpointIO().load_checkpoint(checkpoint_path, weights_only=weights_only)
            torch.save(checkpoint, checkpoint_path := io.BytesIO())
            checkpoint_path.seek(0)
        return super().load_from_checkpoint(
            checkpoint_path, map_location, weights_only=weights_only, **kwargs
        )

    def forward(self, batch: Batch) -> Tensor:
        return forward(self.model, batch)

    def compute_loss(self, batch: Batch) -> Tensor:
        return scoring.compute_batch_loss(self.spec, forward(self.model, batch), batch)

    def evaluate_loader(self, loader: Iterable[Batch | None]) -> Evaluation:
        """Evaluate a split without a Trainer. Every rank calls this with its own shard."""
        self._broadcast_buffers()
        self.model.eval()
        for batch in loader:
            self._collect_outputs(batch)
        self.model.train()
        return self._evaluate_collected_outputs()

    def get_clip_groups(self) -> list[list[Parameter]]:
        """For links, the encoder, the head and a node embedding are separate, as in OGB's baselines."""
        separate = [list(self.model.head.parameters())] if self.spec.level == "link" else []
        if separate and isinstance(self.model.node_encoder, Embedding):
            separate.append(list(self.model.node_encoder.parameters()))
        excluded = {parameter for group in separate for parameter in group}
        return [[parameter for parameter in self.model.parameters() if parameter not in excluded], *separate]

    def setup(self, stage: str) -> None:
        trainer: Any = self.trainer
        if isinstance(trainer.datamodule, GraphData):
            self._data = trainer.datamodule
        if type(trainer.strategy.checkpoint_io) is TorchCheckpointIO:
            trainer.strategy.checkpoint_io = RunCheckpointIO()
        if stage == "fit" and trainer.world_size > 1 and getattr(self.model, "gradient_hook", None):
            raise UserError(f"A model with a gradient_hook trains on 1 device, not {trainer.world_size}.")

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if "completed_epochs" in checkpoint and compat.is_fitting(self):
            compat.set_completed_epochs(self.trainer, checkpoint["completed_epochs"])

    def transfer_batch_to_device(self, batch: Batch, device: torch.device, dataloader_idx: int) -> Batch:
        # `Predictor` moves evaluation batches itself, in chunks if they do not fit.
        return self.transfer(batch, device) if self.trainer.training and not self._graph_runner else batch

    def configure_optimizers(self) -> Any:
        if self.optimization is None:
            raise UserError("Trainer.fit needs `optimization=`, for GraphTask or its load_from_checkpoint.")
        optimizer = self.optimization.make_optimizer(self.model)
        scheduler = self.optimization.make_scheduler(optimizer, is_higher_better(self.spec.metric))
        if scheduler is None:
            return optimizer
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "reduce_on_plateau": False}}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        # Lightning steps ReduceLROnPlateau after checkpoints are saved, so that resuming loses a step.
        if not isinstance(scheduler, ReduceLROnPlateau):
            scheduler.step()

    def configure_gradient_clipping(
        self,
        optimizer: Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: Any = None,
    ) -> None:
        # Lightning's own clipping refuses fused optimizers under mixed precision.
        if gradient_clip_val:
            for parameters in self.get_clip_groups():
                if gradient_clip_algorithm == "value":
                    torch.nn.utils.clip_grad_value_(parameters, gradient_clip_val)
                else:
                    torch.nn.utils.clip_grad_norm_(parameters, gradient_clip_val)

    def on_train_start(self) -> None:
        compat.restore_global_step(self.trainer)
        self._step_losses.clear()  # of an interrupted fit
        self._training_outputs.clear()
        if self.uses_cuda_graphs and self.trainer.world_size == 1 and is_replayable(self.model):
            transfer = functools.partial(self.transfer, device=self.device)
            self._graph_runner = CudaGraphRunner(
                self.model, self.compute_loss, transfer, self.spec.full_batch
            )

    def on_train_end(self) -> None:
        self._graph_runner = None

    def training_step(self, batch: Batch) -> Tensor:
        if self._graph_runner:  # a recording returns no outputs, so the epoch has no training score
            loss = self._graph_runner(batch)
        else:
            outputs = forward(self.model, batch)
            loss = scoring.compute_batch_loss(self.spec, outputs, batch)
            if math.isfinite(step_count := self.trainer.num_training_batches):
                self._training_outputs.append(
                    scoring.sample_training_outputs(outputs, batch, int(step_count))
                )
        self._step_losses.append(loss.detach())
        self.evaluations.clear()
        self._hooked_batch = batch if getattr(self.model, "gradient_hook", None) else None
        return loss

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if (batch := self._hooked_batch) is None:
            return super().backward(loss, *args, **kwargs)

        def recompute_loss() -> Tensor:
            with self.trainer.precision_plugin.forward_context():
                return self.compute_loss(batch) / self.trainer.accumulate_grad_batches

        self.model.gradient_hook(loss, recompute_loss)

    def on_train_epoch_end(self) -> None:
        if not self._step_losses:  # Lightning repeats this hook when it resumes at the end of an epoch
            return
        outputs = [scoring.concatenate_batches(self._training_outputs)] if self._training_outputs else []
        shards = all_gather_objects((torch.stack(self._step_losses).mean().item(), outputs))
        self._step_losses.clear()
        self._training_outputs.clear()
        self.train_loss = statistics.fmean(loss for loss, _ in shards)
        outputs = [pair for _, shard in shards for pair in shard]
        self.train_score = scoring.compute_training_score(self.data, outputs) if outputs else None
        self._log_results("train", self.train_score, self.train_loss)

    def on_validation_epoch_start(self) -> None:
        self._evaluation_outputs.clear()
        self._broadcast_buffers()

    def validation_step(self, batch: Batch | None) -> Tensor | None:
        return self._collect_outputs(batch)

    def on_validation_epoch_end(self) -> None:
        if self.trainer.sanity_checking:  # the metric may be undefined on a few batches
            self._evaluation_outputs.clear()
            return
        self.record_validation(self._evaluate_collected_outputs())
        self._log_results("valid", *self.evaluations["valid"])

    def record_validation(self, evaluation: Evaluation) -> None:
        """Keep the result, and during `fit` step a ReduceLROnPlateau with it."""
        self.evaluations["valid"] = evaluation
        if compat.is_fitting(self) and math.isfinite(evaluation.score):
            for config in self.trainer.lr_scheduler_configs:
                if isinstance(config.scheduler, ReduceLROnPlateau):
                    config.scheduler.step(evaluation.score)

    def on_test_epoch_start(self) -> None:
        self.on_validation_epoch_start()

    def test_step(self, batch: Batch | None) -> Tensor | None:
        return self._collect_outputs(batch)

    def on_test_epoch_end(self) -> None:
        self.evaluations["test"] = self._evaluate_collected_outputs()
        self._log_results("test", *self.evaluations["test"])

    def predict_step(self, batch: Batch | None) -> Tensor | None:
        """Logits, or scaled regression values, [scored rows, out_channels] in float32 on the host."""
        return None if batch is None else self.predictor(batch)

    def _collect_outputs(self, batch: Batch | None) -> Tensor | None:
        if batch is None:  # this rank's shard is empty
            return None
        assert batch.y is not None
        outputs = self.predictor(batch)
        self._evaluation_outputs.append((outputs, batch.y))
        return outputs

    def _evaluate_collected_outputs(self) -> Evaluation:
        shard, self._evaluation_outputs = self._evaluation_outputs, []
        # Batches are assigned to ranks round-robin, so this is the order in which one device sees them.
        rounds = zip_longest(*all_gather_objects(shard))
        return scoring.evaluate_outputs(self.data, [pair for each in rounds for pair in each if pair])

    def _broadcast_buffers(self) -> None:
        """Each rank's last step updated its own BatchNorm statistics; checkpoints hold those of rank 0."""
        if get_world_size() > 1:
            for buffer in self.model.buffers():
                dist.broadcast(buffer, src=0)

    def _log_results(self, split: str, score: float | None, loss: float) -> None:
        if self.is_logging:
            self.log(f"{split}_loss", loss, prog_bar=split == "train")
            if score is not None:
                self.log(split, score, prog_bar=split != "train")
