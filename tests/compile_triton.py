"""Compile, for a GPU that need not be present, each kernel that the Triton back end would launch.

Run as `python compile_triton.py CAPABILITY DTYPE [AGGREGATOR ...]`, outside Triton's interpreter.
Prints one line per compiled kernel.
"""

import sys

import torch
import triton
from aggregation_oracle import AGGREGATORS, make_random_edges
from triton.backends.compiler import GPUTarget

from deepergcn.ops import Graph, NormalizedGraph
from deepergcn.ops.gpu import activation, backend
from deepergcn.ops.messages import AggregationInputs, Reduction

compiled_kernels = {}


class FakeDriver:
    def __init__(self, capability):
        self.capability = capability

    def get_current_device(self):
        return 0

    def get_current_stream(self, device):
        return 0

    def get_current_target(self):
        return GPUTarget("cuda", self.capability, 32)


def compile_only(kernel, grid):
    """Replaces `kernel[grid]`: compiles the kernel for these arguments without launching it."""

    def run(*args, **options):
        compiled = kernel.warmup(*args, grid=grid, **options)
        assert "atom." not in compiled.asm["ptx"], "atomic additions would make results vary"
        compiled_kernels[compiled.hash] = compiled

    return run


def replace_launches(capability):
    triton.runtime.driver.set_active(FakeDriver(capability))
    triton.JITFunction.__getitem__ = compile_only


def launch_edge_kernels(dtype, aggregators, node_count):
    x, graph = (
        torch.ones(node_count, 64, dtype=dtype),
        Graph.of(make_random_edges(node_count, 5000), node_count),
    )
    edge_modes = [
        (None, None),
        (x.new_ones(6000, 64), None),
        (x.new_ones(6000).long(), x.new_ones(4, 64)),
        (x.new_ones(6000, 4), x.new_ones(5, 64)),
    ]
    for name in aggregators:
        aggregation_parameter = torch.ones(()) if Reduction[name] > Reduction.max else None
        for edge_attr, encoder in edge_modes:
            inputs = AggregationInputs(
                x, edge_attr, encoder, aggregation_parameter, graph, Reduction[name], 1e-7, True
            )
            backend.aggregate_backward(inputs, *backend.aggregate_with_statistics(inputs))
    for weight in None, x.new_ones(6000):
        backend.propagate(x, NormalizedGraph.of(graph, weight, dtype))


def launch_node_kernels(dtype):
    x, vector = torch.ones(5, 20, dtype=dtype, requires_grad=True), torch.ones(20, requires_grad=True)
    running = torch.ones(20), torch.ones(20), torch.tensor(0)
    for norm in (running, 0.1, 1e-5), (None, None, 1e-5):
        options = {"relu": True, "dropout": 0.1}
        activation.apply_activation(x, x, vector, vector, *norm, **options)[0].sum().backward()


if __name__ == "__main__":
    capability, dtype = int(sys.argv[1]), getattr(torch, sys.argv[2])
    replace_launches(capability)
    for node_count in 5, 500:  # graphs with and without hubs share their kernels
        launch_edge_kernels(dtype, sys.argv[3:] or AGGREGATORS, node_count)
    if dtype != torch.float64:
        launch_node_kernels(dtype)
    for compiled in compiled_kernels.values():
        assert f"sm_{capability}" in compiled.asm["ptx"]
        print(compiled.name)
