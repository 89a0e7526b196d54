"""Launching Triton kernels."""

import functools
import logging
from typing import Any

import torch
import triton
from torch import Tensor


@functools.cache
def _log_first_compilation() -> None:
    message = "Compiling GPU kernels, which takes some seconds. Later runs load them from a cache."
    logging.getLogger("deepergcn.compilation").info(message)


def _report_compilation(*, src: Any, cache_hit: bool, **_: Any) -> None:
    if not cache_hit and getattr(getattr(src, "fn", None), "__module__", "").startswith("deepergcn."):
        _log_first_compilation()


if triton.knobs.compilation.listener is None:
    triton.knobs.compilation.listener = _report_compilation


def launch_kernel(kernel: Any, grid: tuple[int, ...], on: Tensor, *args: Any, **constants: Any) -> None:
    """Launch on the device of the tensor `on`, unless the grid is empty."""
    if 0 in grid:
        return
    if on.is_cuda and on.get_device() != torch.cuda.current_device():
        with torch.cuda.device_of(on):
            kernel[grid](*args, **constants)
    else:
        kernel[grid](*args, **constants)


def divide_up(size: int, block_size: int) -> int:
    """`triton.cdiv` costs ten times as much outside a kernel."""
    return -(-size // block_size)


def round_to_power_of_two(size: int) -> int:
    return 1 << max(size - 1, 0).bit_length()
