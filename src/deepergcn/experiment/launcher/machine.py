"""The hardware and the package versions, for the record."""

import math
import os
import platform
import re
import runpy
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import psutil

_PACKAGES = ("deepergcn", "torch", "pytorch-lightning", "numba", "numpy", "hydra-core", "ogb")


@cache
def get_versions() -> dict[str, str]:
    packages = {name: version(name) for name in _PACKAGES}
    return {"python": platform.python_version(), **packages, "torch": _read_torch_version()}


def _read_torch_version() -> str:
    """`torch.__version__` without importing torch. PyPI's metadata lacks the build suffix, such as +cu132."""
    spec = find_spec("torch")
    assert spec is not None and spec.origin is not None
    return runpy.run_path(str(Path(spec.origin).with_name("version.py")))["__version__"]


def describe_hardware() -> dict[str, Any]:
    processor = re.search(r"model name\s*:\s*(.+)", _read_system_file("/proc/cpuinfo"))
    return {
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": processor[1] if processor else platform.processor(),
        "cores": count_usable_cores(),
        "memory_gb": round(psutil.virtual_memory().total / 2**30, 1),
    }


def count_usable_cores() -> int:
    """The core count, limited by this process's affinity mask and its cgroup's CPU quota."""
    core_count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    if quota := re.match(r"(\d+) (\d+)", _read_system_file("/sys/fs/cgroup/cpu.max")):
        core_count = min(core_count, math.ceil(int(quota[1]) / int(quota[2])))
    return core_count


@cache
def _read_system_file(path: str) -> str:
    return Path(path).read_text(encoding="utf-8") if Path(path).exists() else ""
