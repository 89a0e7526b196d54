"""From a batch to the model's outputs, for training, scoring and prediction alike."""

import logging
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakTensorKeyDictionary

from deepergcn.data.batch import Batch
from deepergcn.models import predict_in_chunks
from deepergcn.nn.sparse_features import to_sparse_features
from deepergcn.training.memory import is_out_of_memory

log = logging.getLogger("deepergcn")

# Used when a graph turns out not to fit; about 1 GB of gathered rows at width 256.
FALLBACK_CHUNK_EDGES = 1_000_000


def forward(model: Any, batch: Batch) -> Tensor:
    """The scored rows [n, out_channels]; for links, the logits of the positives, then of the negatives."""
    outputs = model(
        batch.x,
        batch.edge_index,
        batch.edge_attr,
        batch.graph_of_node,
        edge_weight=batch.edge_weight,
        num_graphs=batch.num_graphs,
    )
    return _select_scored_rows(model, outputs, batch)


def _select_scored_rows(model: Any, outputs: Tensor, batch: Batch) -> Tensor:
    if batch.positives is not None and batch.negatives is not None:
        pairs = torch.cat([batch.positives, batch.negatives], dim=1)
        device = next(model.parameters()).device
        return model.head(outputs.to(device), pairs.to(device)).float()
    rows = outputs.flatten(end_dim=-2)
    return (rows if batch.index is None else rows.index_select(0, batch.index)).float()


class BatchTransfer:
    """Moves batches to a device.

    `is_static` says that batches reuse tensors that never change. Each is then moved once, which
    full-batch training needs because models cache a graph's structure per tensor object.
    `sparse_features` says that x never changes, and that the model also takes it as a sparse matrix.
    """

    def __init__(self, *, is_static: bool = False, sparse_features: bool = False) -> None:
        self._copies = WeakTensorKeyDictionary() if is_static else None
        self._sparse_copies = WeakTensorKeyDictionary() if sparse_features else None

    def __call__(self, batch: Batch, device: torch.device) -> Batch:
        if device.type != "cpu":
            return batch.map_tensors(lambda _, tensor: self._move_tensor(tensor, device))
        if self._sparse_copies is None:
            return batch
        if batch.x not in self._sparse_copies:
            self._sparse_copies[batch.x] = to_sparse_features(batch.x)
        sparse = self._sparse_copies[batch.x]
        return batch if sparse is None else replace(batch, x=sparse)

    def _move_tensor(self, tensor: Tensor, device: torch.device) -> Tensor:
        if self._copies is None:
            return tensor.to(device, non_blocking=True)
        if tensor not in self._copies:
            self._copies[tensor] = tensor.to(device)
        return self._copies[tensor]


class Predictor:
    """Float32 outputs on the host, from a model in evaluation mode.

    Sparse graphs of node and link tasks go through the model in one piece until that runs out of
    memory, and from then on layer by layer in chunks. With `chunk_edges` they always go in chunks.
    """

    def __init__(
        self, model: Any, level: str, transfer: BatchTransfer, chunk_edges: int | None = None
    ) -> None:
        self.model = model
        self.level = level
        self.transfer = transfer
        self.chunk_edges = chunk_edges

    def __call__(self, batch: Batch) -> Tensor:
        device = next(self.model.parameters()).device
        # Inference tensors could neither be cached nor serve a later training step.
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
            return self._compute_outputs(batch, device)

    def _compute_outputs(self, batch: Batch, device: torch.device) -> Tensor:
        is_divisible = self.level != "graph" and not batch.edge_index.is_floating_point()
        if self.chunk_edges is None or not is_divisible:
            try:
                return forward(self.model, self.transfer(batch, device)).cpu()
            except (RuntimeError, MemoryError) as error:
                if not (is_divisible and is_out_of_memory(error)):
                    raise
            # Outside the handler, whose traceback holds on to the failed pass's tensors.
            log.warning("The graph does not fit in memory in one piece, so it is evaluated in chunks.")
            self.chunk_edges = FALLBACK_CHUNK_EDGES
        outputs = predict_in_chunks(
            self.model,
            batch.x,
            batch.edge_index,
            batch.edge_attr,
            batch.graph_of_node,
            edge_weight=batch.edge_weight,
            chunk_edges=self.chunk_edges,
        )
        return _select_scored_rows(self.model, outputs, batch).cpu()
