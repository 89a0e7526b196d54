"""How close the aggregation kernels come to the machine's memory bandwidth."""

import statistics
import timeit
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from benchmarks.sides import keep_freed_memory
from deepergcn.ops import Graph, aggregate

HEADER = ("Work", "ms", "GB/s", "Share of a sequential read")
# x takes 512 MB, so that next to none of it stays in cache.
NODES, EDGES, WIDTH = 1_000_000, 15_000_000, 128


def _time_call(work: Callable[[], Any]) -> float:
    return statistics.median(timeit.repeat(work, number=1, repeat=4)[1:])


def measure_rows() -> Iterator[list[str]]:
    """Bytes are the least that the work must move: a row per edge each way, and the nodes' own rows."""
    keep_freed_memory()
    torch.manual_seed(0)
    x = torch.randn(NODES, WIDTH, requires_grad=True)
    graph = Graph.of(torch.randint(NODES, (2, EDGES)), NODES)
    work: dict[str, tuple[Callable[[], Any], int]] = {"sequential read": (x.detach().sum, NODES)}
    for aggr in ("sum", "softmax"):
        forward = partial(aggregate, x, graph, aggr=aggr)
        work[f"{aggr}, forward"] = forward, EDGES + NODES
        backward = partial(torch.autograd.grad, forward(), x, torch.ones_like(x), retain_graph=True)
        work[f"{aggr}, backward"] = backward, 3 * EDGES + 2 * NODES

    limit = None
    for name, (function, rows_moved) in work.items():
        seconds = _time_call(function)
        rate = rows_moved * WIDTH * x.element_size() / seconds / 1e9
        limit = limit or rate
        yield [name, f"{1e3 * seconds:,.0f}", f"{rate:.1f}", f"{rate / limit:.0%}"]
