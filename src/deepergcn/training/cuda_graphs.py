"""Training steps replayed as CUDA graphs, for batches so small that launching kernels is most of the work."""

import functools
import gc
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deepergcn.data.batch import Batch
from deepergcn.nn.dense import has_hooks
from deepergcn.nn.recompute import has_external_modules
from deepergcn.ops.backends import choose_backend
from deepergcn.ops.graph import check_edges

# Device memory needed per node, channel and layer. A recording holds about 40 bytes for each, and
# larger steps keep the GPU busy anyway.
MIN_BYTES_PER_ACTIVATION = 1024
# Summed over a run's recordings, each of which holds memory in proportion to the depth.
MAX_RECORDED_LAYERS = 2**13


def is_replayable(model: Any) -> bool:
    """A replay runs no Python, so only models known to do the same in every step qualify."""
    parameter = next(model.parameters())
    return (
        getattr(model, "supports_cuda_graph", False)
        and model.level != "link"
        and not model.stack.checkpointing
        and choose_backend("auto", parameter) == "triton"
        and not (torch.are_deterministic_algorithms_enabled() or torch.is_anomaly_enabled())
        and not has_external_modules(model)
        and not any(map(has_hooks, model.modules()))
    )


def pad_edges(batch: Batch) -> Batch:
    """Fill the edges up to a power of two with `Graph`'s padding, so that batches share a shape.

    Nodes cannot be padded: BatchNorm would count them.
    """
    nodes, edges = len(batch.x), batch.edge_index.shape[1]
    check_edges(batch.edge_index[0], batch.edge_index[1], nodes, nodes)
    extra = _round_to_power_of_two(edges) - edges
    return replace(
        batch,
        edge_index=F.pad(batch.edge_index, (0, extra), value=nodes),
        edge_attr=None if batch.edge_attr is None else F.pad(batch.edge_attr, (0, 0, 0, extra)),
        edge_weight=None if batch.edge_weight is None else F.pad(batch.edge_weight, (0, extra)),
    )


class CudaGraphRunner:
    """Replaces `loss(transfer(batch))`. A shape of batch is recorded when it comes a second time.

    A recording covers the forward and the backward pass. The gradients reach the parameters when the
    returned loss is differentiated, so clipping, accumulation and any optimizer work as usual.
    `is_static` says that every step gets the same batch, of which `transfer` keeps one copy.
    """

    def __init__(
        self, model: Any, loss: Callable[[Batch], Tensor], transfer: Callable[[Batch], Batch], is_static: bool
    ) -> None:
        self.step = _Step(model, loss)
        self.transfer, self.is_static = transfer, is_static
        self.learned = {name: each for name, each in self.step.named_parameters() if each.requires_grad}
        self.depth = len(model.get_layer_parameters())
        memory = torch.cuda.get_device_properties(self.step.device).total_memory
        self.max_nodes = memory // (MIN_BYTES_PER_ACTIVATION * model.stack.out_channels * self.depth)
        self.recordings: dict[Hashable, torch.cuda.CUDAGraph | None] = {}
        self._recording_count = 0
        # All recordings read and write the same tensors, and share one pool for what lies between.
        self._inputs: dict[Hashable, Tensor] = {}
        self._results: list[Tensor] = []
        self._pool = torch.cuda.graph_pool_handle()

    def __call__(self, batch: Batch) -> Tensor:
        recording = None
        if not batch.edge_index.is_floating_point() and len(batch.x) <= self.max_nodes:
            recording = self._prepare_recording(batch)
        if recording is None:
            return self.step.loss(self.transfer(batch))
        recording.replay()
        return _PrecomputedLoss.apply(self._results, *self.learned.values())

    def _prepare_recording(self, batch: Batch) -> torch.cuda.CUDAGraph | None:
        """The batch's recording, with its inputs in place."""
        batch = batch if self.is_static else pad_edges(batch)
        shape = tuple(getattr(value, "shape", value) for value in vars(batch).values())
        if shape not in self.recordings:  # an ordinary step also compiles the kernels
            self.recordings[shape] = None
            return None
        if self.recordings[shape] is None and self._recording_count * self.depth >= MAX_RECORDED_LAYERS:
            return None
        inputs = self.transfer(batch) if self.is_static else batch.map_tensors(self._upload_tensor)
        if self.recordings[shape] is None:
            self.recordings[shape] = self._record_step(inputs)
            self._recording_count += 1
        return self.recordings[shape]

    def _upload_tensor(self, name: str, tensor: Tensor) -> Tensor:
        """A new view each time, so that a recording sorts the edges instead of finding them cached."""
        key = name, _round_to_power_of_two(tensor.numel())
        if key not in self._inputs:
            self._inputs[key] = tensor.new_empty(key[1], device=self.step.device)
        view = self._inputs[key][: tensor.numel()].view(tensor.shape)
        return view.copy_(tensor.pin_memory(), non_blocking=True)

    def _record_step(self, batch: Batch) -> torch.cuda.CUDAGraph:
        if not self._results:
            gc.collect()  # freeing an earlier run's recording in the middle of this one would invalidate it
            loss = torch.empty((), device=self.step.device)
            self._results = [loss, *map(torch.empty_like, self.learned.values())]
        # Autograd ties the parameters themselves to the stream of their last ordinary step.
        aliases = {name: each.detach().requires_grad_() for name, each in self.learned.items()}
        recording = torch.cuda.CUDAGraph()
        main, side = torch.cuda.current_stream(self.step.device), _get_recording_stream(self.step.device)
        side.wait_stream(main)  # starting to record resets the random state that replays read
        # Not `torch.cuda.graph`, which waits for the device and empties its cache each time.
        with torch.cuda.stream(side):
            recording.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                results = torch.func.functional_call(self.step, aliases, (batch, list(aliases.values())))
                torch._foreach_copy_(self._results, results)
            finally:
                recording.capture_end()
        main.wait_stream(side)
        return recording


class _Step(nn.Module):
    """The loss and then its gradients, as a module for `functional_call`."""

    def __init__(self, model: nn.Module, loss: Callable[[Batch], Tensor]) -> None:
        super().__init__()
        self.model, self.loss, self.device = model, loss, next(model.parameters()).device

    def forward(self, batch: Batch, parameters: list[Tensor]) -> list[Tensor]:
        loss = self.loss(batch)
        with torch.autocast(self.device.type, enabled=False):
            gradients = torch.autograd.grad(loss, parameters, materialize_grads=True)
        return [loss.detach(), *(each.contiguous() for each in gradients)]


class _PrecomputedLoss(torch.autograd.Function):
    """A loss whose gradients are known already."""

    @staticmethod
    def forward(ctx: Any, results: list[Tensor], *parameters: Tensor) -> Tensor:
        loss, *ctx.gradients = results
        return loss.clone()

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, *torch._foreach_mul(ctx.gradients, grad)


@functools.cache
def _get_recording_stream(device: torch.device) -> torch.cuda.Stream:
    """One for all runs, since cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)


def _round_to_power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()
