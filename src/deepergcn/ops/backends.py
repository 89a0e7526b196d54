"""Choosing between the Numba, Triton and reference implementations."""

import functools
import importlib.util
import logging
import os
from types import ModuleType

import torch
from torch import Tensor

from deepergcn.choices import check_choice

BACKENDS = ("auto", "reference", "numba", "triton")

# Below this many elements, a few of torch's own operators cost less than the call of one kernel of ours.
FUSION_MIN_ELEMENTS = 4096

_HAS_TRITON = importlib.util.find_spec("triton") is not None


def choose_backend(backend: str, x: Tensor) -> str:
    """Resolve "auto"; refuse a named back end that cannot run on x's device."""
    check_choice("backend", backend, BACKENDS)
    if is_transformed():
        if backend not in ("auto", "reference"):
            raise RuntimeError(f"backend {backend!r} cannot run under torch.vmap or torch.func; use 'auto'")
        return "reference"
    if backend == "auto":
        if x.is_cpu:
            return "numba"
        return (
            "triton"
            if x.is_cuda and ((torch.compiler.is_compiling() and _HAS_TRITON) or can_launch_triton())
            else "reference"
        )
    if backend == "numba" and not x.is_cpu:
        raise RuntimeError(f"backend 'numba' runs on the CPU, but x is on {x.device}")
    if backend == "triton" and not _HAS_TRITON:
        raise RuntimeError("backend 'triton' needs the triton package")
    if backend == "triton" and not x.is_cuda and os.environ.get("TRITON_INTERPRET") != "1":
        raise RuntimeError(
            f"backend 'triton' needs CUDA tensors (or TRITON_INTERPRET=1), but x is on {x.device}"
        )
    return backend


def is_transformed() -> bool:
    """Whether `torch.vmap` or another `torch.func` transform is active: its tensors have no storage."""
    return not torch.compiler.is_compiling() and torch._C._are_functorch_transforms_active()


@functools.cache
def can_launch_triton() -> bool:
    """Triton builds its launcher with a C compiler and Python.h, which slim images lack."""
    if not _HAS_TRITON:
        return False
    try:
        importlib.import_module("triton").runtime.driver.active.get_current_target()
    except Exception as error:  # RuntimeError, CalledProcessError or OSError, by cause and release
        logging.getLogger("deepergcn").warning(
            "Triton cannot launch kernels (%s), so the slower reference back end runs. Install a C compiler "
            "and Python's headers (on Debian: gcc and python3-dev), or set CC.",
            error,
        )
        return False
    return True


def is_tiny(x: Tensor, row_count: int) -> bool:
    return not torch.compiler.is_compiling() and x.is_cpu and row_count * x.shape[1] < FUSION_MIN_ELEMENTS


@functools.cache
def load_backend(backend: str) -> ModuleType:
    """The module with a fused back end's `aggregate`, its backward pass and `propagate`."""
    return importlib.import_module(
        {"numba": "deepergcn.ops.cpu.backend", "triton": "deepergcn.ops.gpu.backend"}[backend]
    )


@functools.cache
def import_gpu_module(name: str) -> ModuleType:
    """A module of `ops.gpu`, imported on first use. An import statement costs a microsecond in each call."""
    return importlib.import_module(f"deepergcn.ops.gpu.{name}")


def is_eager_tensor(x: Tensor) -> bool:
    """Whether a kernel may read x directly, rather than through an operator that tracers know."""
    return not torch.compiler.is_compiling() and type(x) in (Tensor, torch.nn.Parameter)
