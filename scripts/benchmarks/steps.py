"""Time and memory of one step: ours beside PyG's, or ours alone where PyG would not fit."""

import math
import statistics
import sys

import numpy as np

from benchmarks.cases import Case
from benchmarks.sides import Side
from benchmarks.tables import format_number, format_spread

SECONDS_PER_TURN = 0.25
LONGEST_REPEATED_STEP = 25

COMPARISON = (
    "Case", "Ours, ms", "PyG eager", "PyG compiled", "Speed-up", "Ours, default allocator",
    "PyG, default allocator", "Ours, MB", "PyG, MB", "Memory ratio",
)  # fmt: skip
ALONE = ("Case", "First step, s", "Peak resident, MB", "Later step, s", "Step memory, MB")


def _take_turns(sides: list[Side], rounds: int) -> list[list[float]]:
    """Each side's milliseconds per step, in turns, so that a busy moment hits all sides alike."""
    steps = [max(1, round(SECONDS_PER_TURN / side.call("warm_up"))) for side in sides]
    times = [
        [1e3 * side.call("time", count) for side, count in zip(sides, steps, strict=True)]
        for _ in range(rounds)
    ]
    return [list(each) for each in zip(*times, strict=True)]


def _measure_once(side: Side) -> float:
    """One measurement. A step of several seconds is its own warm-up."""
    first = side.call("time", 1)
    return 1e3 * first if first > 5 else _take_turns([side], 1)[0][0]


def check_agreement(name: str, ours: Side, peer: Side) -> None:
    actual, expected = ours.call("evaluate"), peer.call("evaluate")
    if not (error := np.abs(actual - expected).max() / np.abs(expected).max()) < 1e-4:
        sys.exit(f"{name}: our outputs differ from PyG's by {error:.1e} of the largest.")


def compare_step(name: str, case: Case, rounds: int, compiled: bool) -> list[str]:
    device = "cpu"
    our_times, peer_times, peer_memory = [], [], math.inf
    with Side(case, device) as ours:
        # One peer at a time: two of PyG's heaps may not fit in memory.
        for is_compiled in [False, True] if compiled else [False]:
            with Side(case, device, peer=True, compiled=is_compiled) as peer:
                if not is_compiled:
                    check_agreement(name, ours, peer)
                times = _take_turns([ours, peer], rounds)
                our_times += times[0]
                peer_times.append(times[1])
                peer_memory = min(peer_memory, peer.call("step_memory"))
        our_memory = ours.call("step_memory")

    with Side(case, device, tuned=False) as ours, Side(case, device, peer=True, tuned=False) as eager:
        untuned = [format_number(_measure_once(side)) for side in (ours, eager)]
    speed_up = min(map(statistics.median, peer_times)) / statistics.median(our_times)
    return [
        name,
        format_spread(our_times),
        format_spread(peer_times[0]),
        format_spread(peer_times[1]) if compiled else "",
        f"{speed_up:.1f}×",
        *untuned,
        f"{our_memory:,.1f}",
        f"{peer_memory:,.1f}",
        f"1/{peer_memory / our_memory:.1f}",
    ]


def measure_alone(name: str, case: Case, device: str) -> list[str]:
    """A first step with the default allocator and, unless that is very long, a later one with it tuned."""
    with Side(case, device, tuned=False) as ours:
        seconds = ours.call("time", 1)
        row = [name, f"{seconds:.1f}", f"{ours.call('resident_memory'):,.0f}"]
    if seconds > LONGEST_REPEATED_STEP:
        return [*row, "", ""]
    with Side(case, device) as ours:
        return [*row, f"{ours.call('warm_up'):.1f}", f"{ours.call('step_memory'):,.0f}"]
