"""One side of a comparison, stepping a model in a process of its own."""

import copy
import ctypes
import itertools
import multiprocessing
import os
import platform
import resource
import sys
import time
import warnings
from concurrent.futures import Future, ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from benchmarks.cases import Case
from deepergcn import accelerate

LINK_PAIRS = 131_072


def keep_freed_memory() -> None:
    """The same as MALLOC_MMAP_MAX_=0 and no trimming: large temporaries no longer cost page faults."""
    if platform.libc_ver()[0] == "glibc":
        mmap_max, trim_threshold = -4, -1
        ctypes.CDLL(None).mallopt(mmap_max, 0)
        ctypes.CDLL(None).mallopt(trim_threshold, -1)


def describe_hardware(device: str) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    processor = next(
        (line.split(": ")[1] for line in lines if line.startswith("model name")), platform.machine()
    )
    where = (
        torch.cuda.get_device_name()
        if device == "cuda"
        else f"{processor}, {torch.get_num_threads()} threads"
    )
    return f"{where}; torch {torch.__version__}"


class Stepper:
    def __init__(self, case: Case, device: str, peer: bool, compiled: bool) -> None:
        self.case, self.device = case, device
        self.model: Any = case.build_model()
        if peer or case.accelerated:
            from benchmarks.peer import Peer

            self.model = Peer(self.model, case.model, dense=case.graph == "dense")
            self.model = self.model if peer else accelerate(self.model)
        self._initial_weights = copy.deepcopy(self.model.state_dict())
        self.model.to(device)
        self.forward = (
            torch.compile(self.model, dynamic=case.graph == "molecules") if compiled else self.model
        )
        self.optimizer = torch.optim.Adam(self.model.parameters(), lr=1e-4, fused=True)
        batches = [
            {key: value.to(device) if isinstance(value, Tensor) else value for key, value in batch.items()}
            for batch in case.make_batches()
        ]
        self.first, self.batches = batches[0], itertools.cycle(batches)
        self.distinct_batches = len(batches)
        self.pairs = torch.randint(case.nodes, (2, LINK_PAIRS)).to(device)

    def _compute_outputs(self, forward: Any, batch: dict[str, Any]) -> Tensor:
        out = forward(**batch)
        return self.model.head(out, self.pairs) if self.model.level == "link" else out

    def restore_weights(self) -> None:
        self.model.load_state_dict(self._initial_weights)

    @torch.no_grad()
    def evaluate(self) -> Any:
        self.model.eval()
        return self._compute_outputs(self.model, self.first).flatten().cpu().numpy()

    def warm_up(self) -> float:
        """Step through every shape, so that compilers and allocators settle; return one more step's time."""
        self.time(self.distinct_batches)
        return self.time(1)

    def time(self, steps: int) -> float:
        """Seconds per step."""
        self.model.train(self.case.training)
        batches = [next(self.batches) for _ in range(steps)]
        if self.case.new_graph_each_step:
            batches = [batch | {"edge_index": batch["edge_index"].clone()} for batch in batches]
        start = self._read_clock()
        for batch in batches:
            with torch.set_grad_enabled(self.case.training):
                out = self._compute_outputs(self.forward, batch)
            if self.case.training:
                out.square().mean().backward()
                self.optimizer.step()
                self.optimizer.zero_grad()
        return (self._read_clock() - start) / steps

    def _read_clock(self) -> float:
        if self.device == "cuda":
            torch.cuda.synchronize()
        return time.perf_counter()

    def step_memory(self) -> float:
        """The most MB that one step has allocated at once: activations, temporaries and gradients."""
        if self.device == "cuda":
            torch.cuda.reset_peak_memory_stats()
            before = torch.cuda.memory_allocated()
            self.time(1)
            return (torch.cuda.max_memory_allocated() - before) / 1e6
        with torch.autograd.profiler.profile(profile_memory=True) as profile:
            self.time(1)
        events: Any = profile.kineto_results
        changes = sorted(
            (each.start_ns(), each.nbytes()) for each in events.events() if each.name() == "[memory]"
        )
        return max(itertools.accumulate(size for _, size in changes)) / 1e6

    def resident_memory(self) -> float:
        """The process's peak in MB, libraries and data included."""
        return (
            resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            * (1 if sys.platform == "darwin" else 1024)
            / 1e6
        )


_stepper: Stepper


def _start_stepper(stepper: type[Stepper], tuned: bool, *args: Any) -> None:
    global _stepper
    warnings.simplefilter("ignore")
    os.environ["KINETO_LOG_LEVEL"] = "6"  # the profiler would print into the table
    if tuned:
        keep_freed_memory()
    _stepper = stepper(*args)


def _call_stepper(method: str, *args: Any) -> Any:
    return getattr(_stepper, method)(*args)


class Side(ProcessPoolExecutor):
    def __init__(
        self,
        case: Case,
        device: str,
        peer: bool = False,
        compiled: bool = False,
        tuned: bool = True,
        stepper: type[Stepper] = Stepper,
    ) -> None:
        # CUDA does not survive a fork. torch's usual check for a GPU starts it, and importing PyG may too.
        os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload(
            ["torch._dynamo", *([__name__, "torch_geometric"] if device == "cpu" else [])]
        )
        super().__init__(1, context, _start_stepper, (stepper, tuned, case, device, peer, compiled))

    def start_call(self, method: str, *args: Any) -> Future[Any]:
        return self.submit(_call_stepper, method, *args)

    def call(self, method: str, *args: Any) -> Any:
        return self.start_call(method, *args).result()
