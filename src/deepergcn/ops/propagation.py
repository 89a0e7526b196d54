"""`propagate`: GCN's normalised sparse product as one differentiable operator."""

from typing import Any

import torch
from torch import Tensor

from deepergcn.ops import reference
from deepergcn.ops.autograd import Propagation
from deepergcn.ops.backends import choose_backend, is_eager_tensor, is_tiny, load_backend
from deepergcn.ops.graph import Graph
from deepergcn.ops.normalized_graph import NormalizedGraph


def propagate(x: Tensor, adjacency: NormalizedGraph, backend: str = "auto") -> Tensor:
    """The normalised adjacency times x [N, W]."""
    graph, edge_weight, loops, scale = adjacency
    if x.dim() != 2 or not x.shape[0] == graph.num_sources == graph.num_targets:
        raise ValueError(
            f"x must have a row for each of the {graph.num_targets} nodes, not shape {list(x.shape)}"
        )
    backend = "reference" if backend == "auto" and is_tiny(x, graph.num_edges) else choose_backend(backend, x)
    # The kernels give no gradient for edge weights.
    is_learned = scale.requires_grad or loops.requires_grad or getattr(edge_weight, "requires_grad", False)
    if backend == "reference" or is_learned:
        return reference.propagate(x, adjacency)
    if is_eager_tensor(x):
        return Propagation.apply(x, adjacency, False, load_backend(backend))
    return torch.ops.deepergcn.propagate(
        x, graph.rowptr, graph.source, graph.order, edge_weight, loops, scale, False, backend
    )


torch.library.define(
    "deepergcn::propagate",
    "(Tensor x, Tensor rowptr, Tensor source, Tensor order, Tensor? edge_weight, Tensor loops, Tensor scale, "
    "bool transpose, str backend) -> Tensor",
)


@torch.library.impl("deepergcn::propagate", "default")
def _run_forward(
    x: Tensor, rowptr: Tensor, source: Tensor, order: Tensor,
    edge_weight: Tensor | None, loops: Tensor, scale: Tensor, transpose: bool, backend: str,
) -> Tensor:  # fmt: skip
    graph = Graph.from_operator_inputs(rowptr, source, order, x.shape[0])
    adjacency = NormalizedGraph(graph.reversed() if transpose else graph, edge_weight, loops, scale)
    return load_backend(backend).propagate(x, adjacency)


def _save_arguments(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, *adjacency_tensors, ctx.transpose, ctx.backend = inputs
    ctx.save_for_backward(*adjacency_tensors)


def _compute_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    grad_x = torch.ops.deepergcn.propagate(grad, *ctx.saved_tensors, not ctx.transpose, ctx.backend)
    return grad_x, *[None] * 8


torch.library.register_fake("deepergcn::propagate", lambda x, *_: x.new_empty(x.shape))
torch.library.register_autograd("deepergcn::propagate", _compute_gradients, setup_context=_save_arguments)
