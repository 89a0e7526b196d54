"""Norm, ReLU, skip connection and dropout as one autograd function, for float32 matrices."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from deepergcn.ops.cpu import activation_kernels as kernels
from deepergcn.ops.cpu.threads import allocate_task_sums, count_tasks, launch_kernel

_NO_VECTOR, _NO_MATRIX = np.empty(0, np.float32), np.empty((0, 0), np.float32)


class FusedActivation(torch.autograd.Function):
    """With `running` statistics it is a batch norm, which a `momentum` puts in training mode.
    Otherwise an `eps` makes it a layer norm. The caller has checked the shapes."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        skip: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        running: tuple[Tensor, Tensor] | None,
        momentum: float | None,
        eps: float | None,
        relu: bool,
        dropout: float,
    ) -> Tensor:
        if running is None:
            statistics = kernels.NO_NORM if eps is None else kernels.PER_ROW
        else:
            statistics = kernels.RUNNING if momentum is None else kernels.BATCH
        seed = int(torch.randint(2**62, ())) if dropout else 0
        channels = np.empty((len(kernels.CHANNEL_ROWS), x.shape[1]), np.float32)
        ctx.settings = channels, statistics, float(eps or 0), relu, float(dropout), seed
        ctx.save_for_backward(x)

        out, task_count = x.new_empty(x.shape), count_tasks(x.numel())
        running_mean, running_var = running or (_NO_VECTOR, _NO_VECTOR)
        launch_kernel(
            kernels.forward, task_count, out, _NO_MATRIX if skip is None else skip,
            _allocate_sums(x, task_count),
            _NO_VECTOR if weight is None else weight, _NO_VECTOR if bias is None else bias,
            running_mean, running_var, float(momentum or 0), x, *ctx.settings,
        )  # fmt: skip
        return out

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x,) = ctx.saved_tensors
        _, needs_skip, needs_weight, needs_bias, *_ = ctx.needs_input_grad
        task_count = count_tasks(x.numel())
        grad_x, sums = x.new_empty(x.shape), _allocate_sums(x, task_count)
        grad_skip = x.new_empty(x.shape) if needs_skip else None
        skip_output = _NO_MATRIX if grad_skip is None else grad_skip
        launch_kernel(kernels.backward, task_count, grad, grad_x, skip_output, sums, x, *ctx.settings)
        grad_weight = torch.from_numpy(sums[0, 0].copy()) if needs_weight else None
        grad_bias = torch.from_numpy(sums[0, 1].copy()) if needs_bias else None
        return grad_x, grad_skip, grad_weight, grad_bias, *[None] * 5


def _allocate_sums(x: Tensor, task_count: int) -> np.ndarray:
    return allocate_task_sums(task_count, 2, x.shape[1], np.float32)
