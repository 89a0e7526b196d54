"""Time and memory of one step on a GPU, launched from Python and replayed as a CUDA graph."""

import os
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial
from typing import Any

import torch

from benchmarks.cases import Case
from benchmarks.sides import Side, Stepper
from benchmarks.steps import check_agreement
from benchmarks.tables import format_spread

HEADER = (
    "Case", "Ours, ms", "Ours as a graph", "PyG eager", "PyG compiled", "Compiled, as a graph",
    "Speed-up", "Without graphs", "Ours in bf16", "Ours, MB", "PyG, MB",
)  # fmt: skip
SECONDS_PER_ROUND = 0.1
# What compiled PyG allocates for each edge, channel and layer, with a margin.
PEER_BYTES_PER_MESSAGE = 20


class GpuStepper(Stepper):
    def __init__(self, case: Case, device: str, peer: bool, compiled: bool) -> None:
        torch.cuda.set_stream(torch.cuda.Stream())  # the default stream cannot be recorded
        super().__init__(case, device, peer, compiled)
        self.all_batches = [next(self.batches) for _ in range(self.distinct_batches)]

    def compile_kernels(self) -> None:
        self.model.train(self.case.training)
        for _ in range(3):  # PyG compiles again once it has cached GCN's normalisation
            self._run_step(self.forward, next(self.batches), is_bf16=False)
        if self.forward is self.model:
            self._run_step(self.model, self.first, is_bf16=True)
        torch.cuda.empty_cache()

    def measure_step(
        self, rounds: int, is_compiled: bool, is_recorded: bool, is_bf16: bool
    ) -> tuple[list[float], float]:
        """Milliseconds per step in each round, and the most MB that an ordinary step allocates at once."""
        self.model.train(self.case.training)
        forward = self.forward if is_compiled else self.model
        steps: list[Any] = [partial(self._run_step, forward, batch, is_bf16) for batch in self.all_batches]
        steps[0]()
        torch.cuda.reset_peak_memory_stats()
        allocated = torch.cuda.memory_allocated()
        _time_steps(steps, 1)
        memory = (torch.cuda.max_memory_allocated() - allocated) / 1e6
        if is_recorded:
            if is_compiled and _waits_for_device(steps[0]):
                return [], memory
            torch.cuda.empty_cache()
            steps = list(self._record_steps(steps))
        repeats = max(1, round(SECONDS_PER_ROUND / (_time_steps(steps, 1) * len(steps))))
        times = [1e3 * _time_steps(steps, repeats) for _ in range(rounds)]
        del steps
        torch.cuda.empty_cache()
        return times, memory

    def _run_step(self, forward: Any, batch: dict[str, Any], is_bf16: bool) -> None:
        if self.case.new_graph_each_step:
            batch = batch | {"edge_index": batch["edge_index"].clone()}
        with (
            torch.autocast("cuda", torch.bfloat16, is_bf16, cache_enabled=False),
            torch.set_grad_enabled(self.case.training),
        ):
            out = self._compute_outputs(forward, batch)
        if self.case.training:
            out.float().square().mean().backward()
            self.optimizer.param_groups[0]["capturable"] = torch.cuda.is_current_stream_capturing()
            self.optimizer.step()
            self.optimizer.zero_grad()

    def _record_steps(self, steps: list[Any]) -> Iterator[Any]:
        """The whole step, with Adam, once for each shape."""
        pool = torch.cuda.graph_pool_handle()
        for step in steps:
            graph = torch.cuda.CUDAGraph()
            graph.capture_begin(pool)
            step()
            graph.capture_end()
            yield graph.replay


def _waits_for_device(step: Any) -> bool:
    """Such a step cannot be recorded. PyG's power mean compares its learned p on the host."""
    torch.cuda.set_sync_debug_mode("error")
    try:
        step()
    except RuntimeError:
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def _time_steps(steps: list[Any], repeats: int) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for step in steps * repeats:
        step()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / (repeats * len(steps))


def _group_by_memory(cases: dict[str, Case], total_bytes: int) -> list[dict[str, Case]]:
    """Groups of cases whose peers fit on the GPU together."""

    def estimate_bytes(case: Case) -> float:
        return (
            2e9
            + PEER_BYTES_PER_MESSAGE * case.edges * case.model["hidden_channels"] * case.model["num_layers"]
        )

    groups: list[dict[str, Case]] = []
    for name, case in sorted(cases.items(), key=lambda item: -estimate_bytes(item[1])):
        fitting = (each for each in groups if sum(map(estimate_bytes, [case, *each.values()])) < total_bytes)
        if (group := next(fitting, None)) is None:
            groups.append(group := {})
        group[name] = case
    return groups


def compare_cases(cases: dict[str, Case], rounds: int) -> Iterator[list[str]]:
    """The cases of a group compile in parallel, and are then timed one at a time."""
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "3")  # for each case
    for group in _group_by_memory(cases, torch.cuda.get_device_properties(0).total_memory):
        with ExitStack() as stack:
            pairs = {
                name: [
                    stack.enter_context(Side(case, "cuda", is_peer, is_peer, stepper=GpuStepper))
                    for is_peer in (False, True)
                ]
                for name, case in group.items()
            }
            for future in [side.start_call("compile_kernels") for pair in pairs.values() for side in pair]:
                future.result()
            for name, (ours, peer) in reversed(pairs.items()):  # the largest has the GPU to itself
                yield _compare_sides(name, ours, peer, rounds)
                for side in ours, peer:
                    side.shutdown(wait=True)


def _compare_sides(name: str, ours: Side, peer: Side, rounds: int) -> list[str]:
    for side in ours, peer:
        side.call("restore_weights")
    check_agreement(name, ours, peer)
    eager, our_memory = ours.call("measure_step", rounds, False, False, False)
    peer_eager, eager_memory = peer.call("measure_step", rounds, False, False, False)
    compiled, compiled_memory = peer.call("measure_step", rounds, True, False, False)
    recorded, _ = ours.call("measure_step", rounds, False, True, False)
    peer_recorded, _ = peer.call("measure_step", rounds, True, True, False)
    half_precision, _ = ours.call("measure_step", rounds, False, True, True)

    def format_ratio(our_times: list[list[float]], peer_times: list[list[float]]) -> str:
        peer_best = min(map(statistics.median, filter(None, peer_times)))
        return f"{peer_best / min(map(statistics.median, our_times)):.1f}×"

    return [
        name,
        *map(format_spread, (eager, recorded, peer_eager, compiled)),
        format_spread(peer_recorded) if peer_recorded else "not possible",
        format_ratio([eager, recorded], [peer_eager, compiled, peer_recorded]),
        format_ratio([eager], [peer_eager, compiled]),
        format_spread(half_precision),
        f"{our_memory:,.1f}",
        f"{min(eager_memory, compiled_memory):,.1f}",
    ]
