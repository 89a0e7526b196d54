"""Measuring memory, and explaining what to do when it runs out."""

import re
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import torch

from deepergcn.data.spec import DataSpec


def reset_peak(device: torch.device) -> None:
    """Forget what earlier runs in this process used, where the system allows it."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    elif sys.platform == "linux":
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


def read_peak_mb(device: torch.device) -> float:
    """Peak of allocated tensors on a CUDA device, otherwise of the process's resident memory."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device) / 2**20
    if sys.platform == "linux":
        # Not getrusage, which also counts the peak of the process that started this one.
        for kilobytes in re.findall(rb"VmHWM:\s*(\d+)", Path("/proc/self/status").read_bytes()):
            return int(kilobytes) / 2**10
    return psutil.Process().memory_info().rss / 2**20


def is_out_of_memory(error: BaseException) -> bool:
    # The CPU and MPS allocators raise a plain RuntimeError.
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or any(
        phrase in str(error) for phrase in ("can't allocate memory", "out of memory")
    )


def format_oom_message(spec: DataSpec) -> str:
    """The message for a run that ran out of memory."""
    settings = [
        "checkpointing=true (same result)",
        "residual=reversible (memory does not grow with depth)",
        "trainer.precision=bf16-mixed",
        "a smaller data.batch_size"
        if spec.level != "node"
        else "more data.parts, or a smaller data.batch_size",
        "a smaller width",
    ]
    if spec.level != "graph":
        settings.append("for evaluation, a smaller trainer.chunk_edges (same result)")
    return f"Out of memory. These settings help: {'; '.join(settings)}."
