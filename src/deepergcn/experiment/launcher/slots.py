"""Allocation of GPUs and CPU cores to jobs."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from deepergcn.errors import UserError
from deepergcn.experiment.cell import Cell
from deepergcn.experiment.launcher.machine import count_usable_cores


@dataclass(frozen=True)
class Limits:
    """The pool launcher's options; None derives a value from the hardware."""

    workers: int | None = None
    threads: int | None = None
    jobs_per_gpu: int | None = None


class DevicePool:
    """Allocates one device slot per rank. A slot is a share of a GPU, or of the CPU cores.

    `cells` is the whole grid, finished or not. The thread count can change a result's rounding, so it must
    not depend on the number of pending jobs.
    """

    def __init__(self, cells: Sequence[Cell], limits: Limits, *, gpu_count: int, max_threads: int) -> None:
        accelerators = {cell.settings["trainer"].get("accelerator", "auto") for cell in cells}
        max_rank_count = max(cell.rank_count for cell in cells)
        self.on_gpus = bool(accelerators & {"gpu", "cuda"}) or (gpu_count > 0 and "auto" in accelerators)
        core_count = count_usable_cores()
        if self.on_gpus:
            names = _list_gpus(gpu_count)
            if max_rank_count > 1 and any(name.startswith("MIG-") for name in names):
                raise UserError(
                    f"trainer.devices={max_rank_count} needs whole GPUs: NCCL cannot join MIG slices."
                )
            if max_rank_count > len(names):
                raise UserError(
                    f"A run needs {max_rank_count} GPU(s), but {gpu_count} are visible. Check "
                    "CUDA_VISIBLE_DEVICES and trainer.devices, or set trainer.accelerator=cpu."
                )
            devices = names * (limits.jobs_per_gpu or 1)
        else:
            devices = [str(index) for index in range(limits.workers or core_count // (limits.threads or 1))]
        # A job's ranks must run concurrently, so each gets a slot even if that oversubscribes the cores.
        devices = devices[: limits.workers]
        devices += (
            names[len(devices) : max_rank_count]
            if self.on_gpus
            else map(str, range(len(devices), max_rank_count))
        )
        self._free = Counter(devices)
        process_count = min(len(devices), sum(cell.rank_count for cell in cells))
        self.thread_count = limits.threads or max(1, min(max_threads, core_count // process_count))

    def acquire_devices(self, count: int) -> list[str] | None:
        """Allocate the `count` least loaded devices, or return None if fewer have a free slot."""
        devices = [device for device, free_count in self._free.most_common(count) if free_count > 0]
        if len(devices) < count:
            return None
        self._free.subtract(devices)
        return devices

    def release_devices(self, devices: Sequence[str]) -> None:
        self._free.update(devices)


def _list_gpus(gpu_count: int) -> list[str]:
    """The values of CUDA_VISIBLE_DEVICES that select one GPU each."""
    if not (visible := os.environ.get("CUDA_VISIBLE_DEVICES")):
        return [str(index) for index in range(gpu_count)]
    names = [name.strip() for name in visible.split(",")]
    # A process sees only one MIG slice, however many are listed.
    return names if gpu_count and all(name.startswith("MIG-") for name in names) else names[:gpu_count]
