"""Norm, ReLU, skip connection and dropout as one autograd function on a GPU."""

from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from deepergcn.ops.gpu import activation_kernels as kernels
from deepergcn.ops.gpu.activation_kernels import ActivationInputs, RunningStatistics
from deepergcn.ops.gpu.launching import divide_up, launch_kernel, round_to_power_of_two
from deepergcn.ops.recomputation import Recipe, attach_recipe

NO_NORM, PER_ROW, BATCH, RUNNING, SAVED = (
    mode.value for mode in (kernels.NO_NORM, kernels.PER_ROW, kernels.BATCH, kernels.RUNNING, kernels.SAVED)
)
TILE_ELEMENTS, WARP_COUNT = 2048, 4
MAX_PROGRAMS = 1056
# Up to this size a launch costs more than a pass over the tensor. Sums over rows then use so few programs
# that the next kernel can add their results up, and the output is saved rather than computed again.
SMALL_TENSOR_ELEMENTS, SMALL_TENSOR_PROGRAMS = 2**19, 64

_NO_RUNNING = RunningStatistics(None, None, None)


class _Settings(NamedTuple):
    mode: int
    relu: bool
    dropout: float
    eps: float
    dtype: torch.dtype  # of the output


def apply_activation(
    x: Tensor,
    skip: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    running: tuple[Tensor, Tensor, Tensor] | None,
    momentum: float | None,
    eps: float | None,
    *,
    relu: bool,
    dropout: float,
    returns_input: bool = False,
) -> tuple[Tensor, Tensor]:
    """dropout(skip + relu(norm(x))), and x. The caller has checked the shapes.

    Args:
        running: Makes it a batch norm, with this mean, variance and batch count.
        momentum: Puts the batch norm in training mode.
        eps: Without `running`, makes it a layer norm.
        returns_input: The returned x has a skip connection, whose gradient the backward kernel adds.
    """
    mode = (
        (NO_NORM if eps is None else PER_ROW) if running is None else RUNNING if momentum is None else BATCH
    )
    dtype = x.dtype if skip is None else torch.promote_types(x.dtype, skip.dtype)
    if mode == PER_ROW and torch.is_autocast_enabled(x.device.type):
        dtype = torch.float32
    settings = _Settings(mode, relu, float(dropout), eps or 0.0, dtype)
    seed = torch.randint(2**63 - 1, (), device=x.device) if dropout else None
    statistics = _NO_RUNNING if running is None else RunningStatistics(*running)
    x, skip = x.contiguous(), None if skip is None else skip.contiguous()
    if not torch.is_grad_enabled():
        inputs = ActivationInputs(x, weight, bias, None, seed)
        return _run_forward(inputs, settings, skip, statistics, momentum), x

    moments = None if running is None else x.new_empty(2, x.shape[1], dtype=torch.float32)
    inputs = ActivationInputs(x, weight, bias, moments, seed)
    outputs = _FusedActivation.apply(
        x, skip, weight, bias, inputs, settings, statistics, momentum, returns_input
    )
    out, x = outputs if returns_input else (outputs, x)
    if skip is None and mode != NO_NORM and x.numel() > SMALL_TENSOR_ELEMENTS:
        attach_recipe(out, Recipe(partial(_recompute_output, settings), inputs))
    return out, x


class _FusedActivation(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        skip: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        inputs: ActivationInputs,
        settings: _Settings,
        running: RunningStatistics,
        momentum: float | None,
        returns_input: bool,
    ) -> Tensor | tuple[Tensor, Tensor]:
        out = _run_forward(inputs, settings, skip, running, momentum)
        ctx.save_for_backward(x if settings.relu or settings.mode != NO_NORM else None, *inputs[1:])
        ctx.settings, ctx.dtypes = settings, (x.dtype, None if skip is None else skip.dtype)
        ctx.set_materialize_grads(False)
        return (out, x) if returns_input else out

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, grad: Tensor | None, grad_residual: Tensor | None = None
    ) -> tuple[Tensor | None, ...]:
        if grad is None:
            return grad_residual, *[None] * 8
        inputs, settings, grad = ActivationInputs(*ctx.saved_tensors), ctx.settings, grad.contiguous()
        _, needs_skip, needs_weight, needs_bias = ctx.needs_input_grad[:4]
        grad_x = torch.empty_like(grad, dtype=ctx.dtypes[0])
        grad_skip = torch.empty_like(grad, dtype=ctx.dtypes[1]) if needs_skip else None
        gradients = None if grad_residual is None else grad_residual.contiguous(), grad_x, grad_skip
        grid, sum_grid, tile = _plan_launch(grad, settings.mode)
        constants = {"MODE": settings.mode, "RELU": settings.relu, "EPS": settings.eps, **tile}

        def launch_backward(grid: tuple[int, int], *arguments: Any) -> None:
            arguments = inputs, grad, *arguments, len(grad), settings.dropout
            launch_kernel(kernels.activation_backward_kernel, grid, grad, *arguments, **constants)

        totals = partials = None
        if settings.mode == BATCH:
            partials = grad.new_empty(sum_grid[0], 2, grad.shape[1], dtype=torch.float32)
            launch_backward(sum_grid, None, None, None, partials, None, 0)
            partials, totals = _shorten_partials(partials), partials.new_empty(partials.shape[1:])
            launch_backward(grid, *gradients, partials, totals, len(partials))
        else:
            if needs_weight or needs_bias:
                partials = grad.new_empty(grid[0], 2, grad.shape[1], dtype=torch.float32)
            launch_backward(grid, *gradients, partials, None, 0)
            totals = None if partials is None else partials.sum(0)
        grad_weight, grad_bias = (None, None) if totals is None else totals.unbind()
        return (
            grad_x,
            grad_skip,
            grad_weight if needs_weight else None,
            grad_bias if needs_bias else None,
            *[None] * 5,
        )


def _run_forward(
    inputs: ActivationInputs,
    settings: _Settings,
    skip: Tensor | None = None,
    running: RunningStatistics = _NO_RUNNING,
    momentum: float | None = None,
) -> Tensor:
    x = inputs.x
    grid, sum_grid, tile = _plan_launch(x, settings.mode)
    out, partials = torch.empty_like(x, dtype=settings.dtype), None
    if settings.mode == BATCH:
        partials = x.new_empty(sum_grid[0], 2, x.shape[1], dtype=torch.float64)
        only_x = ActivationInputs(x, None, None, None, None)
        launch_kernel(kernels.moments_kernel, sum_grid, x, only_x, partials, x.shape[0], **tile)
        partials = _shorten_partials(partials)
    launch_kernel(
        kernels.activation_kernel, grid, x,
        inputs, skip, out, running, partials, 0 if partials is None else partials.shape[0], x.shape[0],
        settings.dropout, settings.mode, settings.relu, settings.eps, momentum, **tile,
    )  # fmt: skip
    return out


def _recompute_output(settings: _Settings, *inputs: Tensor | None) -> Tensor:
    return _run_forward(
        ActivationInputs(*inputs), settings._replace(mode=SAVED) if settings.mode >= BATCH else settings
    )


def _plan_launch(x: Tensor, mode: int) -> tuple[tuple[int, int], tuple[int, int], dict[str, int]]:
    """The grid of a pass that writes rows, that of a pass that only sums them, and the tile."""
    row_count, width = x.shape
    is_small = row_count * width <= SMALL_TENSOR_ELEMENTS
    channels = round_to_power_of_two(width)
    if mode != PER_ROW:
        channels = min(channels, 32 if is_small else 128)
    rows, column_blocks = max(1, TILE_ELEMENTS // channels), divide_up(width, channels)
    program_count = min(divide_up(row_count, rows), divide_up(MAX_PROGRAMS, column_blocks))
    sum_grid = min(program_count, SMALL_TENSOR_PROGRAMS) if is_small else program_count, column_blocks
    tile = {"WIDTH": width, "ROWS": rows, "CHANNELS": channels, "num_warps": WARP_COUNT}
    return (program_count, column_blocks), sum_grid, tile


def _shorten_partials(partials: Tensor) -> Tensor:
    return partials if partials.shape[0] <= SMALL_TENSOR_PROGRAMS else partials.sum(0, keepdim=True)
