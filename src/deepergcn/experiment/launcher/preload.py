"""Imports for the fork server, which its workers inherit.

Nothing here may start CUDA or a thread pool: neither survives a fork.
"""

import atexit
import gc
import os
from importlib import import_module

import numpy as np

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"

for _module in ("experiment.planner", "experiment.runner", "ops.cpu.backend", "ops.cpu.activation"):
    import_module(f"deepergcn.{_module}")
# torch's optimizers import this when the first one is constructed.
import_module("torch._dynamo")
# Numba initializes when the first kernel is called. This one runs on a single thread.
import_module("deepergcn.ops.cpu.sorting").compute_checksum(np.empty(0, np.int64), np.empty(0, np.int64))

# Otherwise each worker's first full collection visits, and so copies, every page of these modules.
gc.freeze()
atexit.register(gc.unfreeze)  # or Triton reports its frozen objects as leaks
