"""Partitioning work among torch's number of threads, and allocating the kernels' buffers."""

import functools
import multiprocessing
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba.core import event
from torch import Tensor

from deepergcn.ops.cpu.compilation import CompilationListener
from deepergcn.ops.cpu.simd import VECTOR_BYTES, inline

type Array = Any

# Below this many elements a second thread costs more than it saves.
ELEMENTS_PER_TASK = 32_768

# Processors prefetch within a page, so a task's own buffer must end well before the next one's begins.
GAP_BYTES = 1024

# A task is one thread's part of a parallel kernel. It allocates nothing.
task_function = numba.njit(_nrt=False, error_model="numpy")
parallel_kernel = numba.njit(parallel=True, cache=True)
event.register("numba:compile", CompilationListener())


@functools.cache
def _start_threads() -> None:
    # Starting Numba's pool resets the OpenMP thread count, which torch shares.
    threads = torch.get_num_threads()
    # Under the forkserver start method Numba also creates a named semaphore, which a killed process leaks.
    start_method = multiprocessing.get_start_method(allow_none=True)
    multiprocessing.set_start_method("spawn", force=True)
    try:
        numba.get_num_threads()
    finally:
        multiprocessing.set_start_method(start_method, force=True)
    torch.set_num_threads(threads)


def count_tasks(elements: int) -> int:
    return max(1, min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS, elements // ELEMENTS_PER_TASK))


def launch_kernel(kernel: Callable[..., None], task_count: int, *arguments: Any) -> None:
    _start_threads()
    # A team of torch's size, even for fewer tasks: OpenMP ends and restarts threads when it changes.
    numba.set_num_threads(count_tasks(2**62) if task_count > 1 else 1)
    kernel(task_count, *(as_array(arg) if isinstance(arg, Tensor) else arg for arg in arguments))


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.contiguous().numpy(force=tensor.requires_grad or tensor.is_neg())


def allocate_aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Unlike NumPy's, torch's memory starts on a cache line."""
    return torch.empty(shape, dtype=torch.float32 if dtype == np.float32 else torch.float64).numpy()


def allocate_task_sums(task_count: int, rows: int, width: int, dtype: Any) -> np.ndarray:
    """[tasks, at least `rows`, width]: the padding rows prevent false sharing."""
    zeros = allocate_aligned((task_count, rows + 1 + GAP_BYTES // (4 * max(width, 1)), width), dtype)
    zeros.fill(0)
    return zeros


def count_vector_lanes(like: Tensor) -> int:
    return VECTOR_BYTES // like.element_size()


def get_padded_width(like: Tensor) -> int:
    return like.shape[1] + -like.shape[1] % count_vector_lanes(like)


@inline
def get_task_range(count: int, index: int, task_count: int) -> tuple[int, int]:
    return count * index // task_count, count * (index + 1) // task_count


@inline
def _find_first_row(rowptr: Array, work: int) -> int:
    low, high = 0, rowptr.size - 1
    while low < high:
        middle = (low + high) // 2
        if rowptr[middle] + 2 * middle < work:
            low = middle + 1
        else:
            high = middle
    return low


@inline
def get_task_rows(rowptr: Array, index: int, task_count: int) -> tuple[int, int]:
    """A range of rows with an equal part of the work, where a row costs as much as two edges."""
    start, stop = get_task_range(rowptr[-1] + 2 * (rowptr.size - 1), index, task_count)
    return _find_first_row(rowptr, start), _find_first_row(rowptr, stop)
