"""The base class of every DataModule."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property, wraps
from pathlib import Path
from typing import Any, Self

import numpy as np
from pytorch_lightning import LightningDataModule
from torch import Tensor

from deepergcn.data import metrics
from deepergcn.data.batch import Batch
from deepergcn.data.options import PositiveInt, validate_options
from deepergcn.data.samplers import GraphSampler, LinkSampler, NodeSampler, Sampler
from deepergcn.data.spec import DataSpec
from deepergcn.data.store import Store
from deepergcn.errors import UserError

log = logging.getLogger("deepergcn.data")


class Loader:
    """A sized iterable that calls `iterate_batches` on every pass."""

    def __init__(self, length: int, iterate_batches: Callable[[], Iterable[Any]]) -> None:
        self.length, self.iterate_batches = length, iterate_batches

    def __len__(self) -> int:
        return self.length

    def __iter__(self) -> Iterator[Batch]:
        # A generator, because Lightning calls iter() before the epoch that it then runs has begun.
        yield from self.iterate_batches()


class TrainLoader(Loader):
    """Its batches depend on the epoch, which is the Trainer's until `set_epoch` is called."""

    epoch: int | None = None

    @property
    def sampler(self) -> Self:
        """Lightning calls `loader.sampler.set_epoch` before each epoch."""
        return self

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch


def _wrap_batch_lists(get_loader: Callable[..., Any]) -> Callable[..., Any]:
    """Lightning would interpret a list of batches as a list of loaders."""

    @wraps(get_loader)
    def get_wrapped_loader(self: GraphData) -> Any:
        loader = get_loader(self)
        is_batch_list = isinstance(loader, list | tuple) and all(isinstance(each, Batch) for each in loader)
        return Loader(len(loader), lambda: loader) if is_batch_list else loader

    return get_wrapped_loader


class GraphData(LightningDataModule):
    """Loaders, scoring and identity for a dataset. A subclass implements `load`.

    `batch_size` counts graphs or links per device; `parts` and `eval_parts` divide a single graph.
    """

    @validate_options
    def __init__(
        self,
        *,
        root: str | Path = "data",
        seed: int = 0,
        batch_size: PositiveInt = 32,
        parts: PositiveInt = 1,
        eval_parts: PositiveInt = 1,
    ) -> None:
        super().__init__()
        self.root = Path(str(root)).expanduser()
        self.seed = seed % 2**64
        self.batch_size = batch_size
        self.parts = parts
        self.eval_parts = eval_parts
        self._notes_logged = False

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name in ("train_dataloader", "val_dataloader", "test_dataloader", "predict_dataloader"):
            if name in vars(cls):
                setattr(cls, name, _wrap_batch_lists(vars(cls)[name]))

    def load(self) -> Store:
        """Fetch, check and convert the data, with `store.cached` or `store.in_memory`."""
        raise NotImplementedError

    def prepare_data(self) -> None:
        if not self._notes_logged:
            for note in self.notes:
                log.info("%s", note)
            self._notes_logged = True

    @cached_property
    def store(self) -> Store:
        return self.load()

    @cached_property
    def spec(self) -> DataSpec:
        is_full_batch = self._is_one_graph and self.parts == 1
        if not self._is_one_graph and max(self.parts, self.eval_parts) > 1:
            raise UserError("data.parts and data.eval_parts divide a single graph; this dataset has many.")
        return replace(self.store.description.spec, full_batch=is_full_batch)

    @property
    def fingerprint(self) -> str:
        """A hash of the features, edges, labels and split."""
        return self.store.fingerprint

    @property
    def notes(self) -> list[str]:
        """What was inferred or left out while reading."""
        return self.store.description.notes

    @property
    def data_summary(self) -> dict[str, int]:
        """Counts for the run's record, such as the groups that the user's split divides."""
        return self.store.description.summary

    @property
    def evaluation(self) -> str:
        return "exact" if self.eval_parts == 1 else "partitioned"

    def get_reader_state(self) -> dict[str, Any]:
        """What `read_inputs` needs to treat new inputs as the training data was treated."""
        description = self.store.description
        source = {"source": description.source} if description.source else {}
        return {"name": self.spec.name, **description.reader, **source}

    def make_epoch_rng(self, epoch: int) -> np.random.Generator:
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=[epoch]))

    def train_dataloader(self) -> Loader:
        rank, world_size = self._shard

        def iterate_batches() -> Iterator[Batch]:
            trainer_epoch = self.trainer.current_epoch if self.trainer else 0
            rng = self.make_epoch_rng(trainer_epoch if loader.epoch is None else loader.epoch)
            return self.sampler.iterate_train_batches(rng, rank, world_size)

        loader = TrainLoader(self.sampler.count_train_steps(world_size), iterate_batches)
        return loader

    def val_dataloader(self) -> Loader:
        return self._make_evaluation_loader("valid")

    def test_dataloader(self) -> Loader:
        return self._make_evaluation_loader("test")

    def predict_dataloader(self) -> Loader:
        return self.test_dataloader()

    def compute_score(self, outputs: Tensor, y: Tensor) -> float:
        """The metric over a whole split, from logits or scaled values; NaN where it is undefined."""
        predictions, labels = (tensor.detach().cpu().double().numpy() for tensor in (outputs, y))
        if not len(labels) or not np.isfinite(predictions).all():
            return math.nan
        predictions, labels = predictions.reshape(len(labels), -1), labels.reshape(len(labels), -1)
        if self.spec.task == "multiclass":
            predictions = predictions.argmax(axis=1)[:, None]
        elif self.spec.task == "regression":
            scale = np.array(self.store.description.reader["labels"]["scaling"]["std"])
            predictions, labels = predictions * scale, labels * scale  # the mean cancels in an error
        if not metrics.find_scorable_tasks(self.spec.metric, labels).any():
            return math.nan
        return self.evaluate(predictions, labels)

    def evaluate(self, predictions: np.ndarray, labels: np.ndarray) -> float:
        """The metric of classes, logits or values [n, tasks] that `compute_score` has checked."""
        return metrics.compute_mean_score(self.spec.metric, predictions, labels)

    def __getstate__(self) -> dict[str, Any]:
        # Another process maps the cache itself, instead of receiving a copy.
        return {key: value for key, value in vars(self).items() if key not in ("store", "sampler")}

    @property
    def _is_one_graph(self) -> bool:
        return len(self.store.arrays.get("sizes", ())) == 1

    @property
    def _shard(self) -> tuple[int, int]:
        return (self.trainer.global_rank, self.trainer.world_size) if self.trainer else (0, 1)

    @cached_property
    def sampler(self) -> Sampler:
        if self.spec.level == "link":
            return LinkSampler(self.store.arrays, self.batch_size)
        if self._is_one_graph:
            return NodeSampler(self.store.arrays, self.parts, self.eval_parts, self.seed)
        return GraphSampler(self.store.arrays, self.spec.level, self.batch_size)

    def _make_evaluation_loader(self, split: str) -> Loader:
        rank, world_size = self._shard
        step_count = self.sampler.count_evaluation_steps(split)
        if 0 < step_count <= rank:
            # Lightning skips the hooks of a rank without batches, and the other ranks would wait for it.
            return Loader(1, lambda: [None])
        steps = range(rank, step_count, world_size)
        return Loader(len(steps), lambda: (self.sampler.get_evaluation_batch(split, step) for step in steps))
