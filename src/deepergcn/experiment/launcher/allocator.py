"""Process-wide settings for training. The command applies them; importing the library does not."""

import contextlib
import ctypes
import multiprocessing
import os
import platform
import signal
import sys

import psutil

from deepergcn.errors import ignore_pyg_warnings

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_MIB = 2**20


def tune_process() -> None:
    # oneDNN compiles code for each batch's node count, and by default evicts it before it is reused.
    os.environ.setdefault("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "16384")
    _keep_freed_blocks()
    ignore_pyg_warnings()
    # Libraries such as tqdm create locks in the default context. Under forkserver those are named
    # semaphores, which a killed process leaks; under fork they are unlinked at creation.
    if sys.platform == "linux":
        multiprocessing.set_start_method("fork", force=True)


def kill_descendants() -> None:
    """Kill the remaining descendant processes, such as the fork server."""
    for process in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()


def exit_on_sigterm() -> None:
    """Let SIGTERM unwind the stack, as Ctrl-C does."""
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))


def _keep_freed_blocks() -> None:
    """Otherwise glibc page-faults large tensors at every step. `MALLOC_*` variables take precedence."""
    if platform.libc_ver()[0] != "glibc" or {"MALLOC_MMAP_THRESHOLD_", "MALLOC_MMAP_MAX_"} & set(os.environ):
        return
    mallopt = ctypes.CDLL(None).mallopt
    # Larger blocks still go back to the system when freed: keeping them would fragment the heap.
    # Older releases of glibc refuse a threshold above 32 MiB.
    if not mallopt(_M_MMAP_THRESHOLD, 256 * _MIB):
        mallopt(_M_MMAP_THRESHOLD, 32 * _MIB)
    mallopt(_M_TRIM_THRESHOLD, 2047 * _MIB)
