"""Per-layer measures of why depth fails: over-smoothing, rank collapse and vanishing gradients."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from deepergcn.data.batch import Batch
from deepergcn.training.inference import forward
from deepergcn.training.module import GraphTask
from deepergcn.training.snapshots import copy_to_host

# Larger graphs are sampled, so that a layer costs the same whatever their size.
SAMPLED_NODES = 2048
SAMPLED_EDGES = 4096
# Samples wait on the device until they have this many elements, since each transfer stalls the host.
MAX_PENDING_ELEMENTS = 2**23


class Smoothness:
    """Measures node features [N, d] on one graph, with the same sample for every layer.

    - `dirichlet_energy`: Σ ‖x_i − x_j‖² over directed edges, divided by ‖X‖_F² to remove scale.
    - `neighbour_distance`: mean over nodes of the mean 1 − cos(x_i, x_j) over their neighbours.
    - `effective_rank`: exp(−Σ q ln q), where q is X's singular values divided by their sum.
    """

    def __init__(self, edge_index: Tensor, num_nodes: int) -> None:
        generator = torch.Generator().manual_seed(0)
        edge_index = edge_index[:, edge_index[0] != edge_index[1]]
        self.edges_per_node = edge_index.size(1) / num_nodes
        self.nodes = torch.randperm(num_nodes, generator=generator)[:SAMPLED_NODES]
        degree = torch.bincount(edge_index[1], minlength=num_nodes)
        if edge_index.size(1) > SAMPLED_EDGES:
            edge_index = edge_index[
                :, torch.randint(edge_index.size(1), (SAMPLED_EDGES,), generator=generator)
            ]
        self.targets = edge_index[1]
        self.rows = torch.cat([self.nodes, *edge_index])
        # Each node counts once, however many neighbours it has.
        self.weights = F.normalize(1 / degree[self.targets].double(), p=1, dim=0)

    def __call__(self, h: Tensor) -> dict[str, float]:
        return self.measure_sample(h[self.rows].cpu())

    def measure_sample(self, sample: Tensor) -> dict[str, float]:
        """`sample` is `h[self.rows]`, on the host."""
        x, sources, targets = sample.double().split([len(self.nodes), len(self.targets), len(self.targets)])
        energy = (sources - targets).square().sum(1).mean() * self.edges_per_node / x.square().sum(1).mean()
        # Equal to 1 − cos for unit vectors, and 0 rather than 1 between two nodes whose features are zero.
        distances = (F.normalize(sources, eps=1e-100) - F.normalize(targets, eps=1e-100)).square().sum(1) / 2
        return {
            "dirichlet_energy": energy.item(),
            "neighbour_distance": (distances @ self.weights).item() if len(distances) else math.nan,
            "effective_rank": _compute_effective_rank(x),
        }


def _compute_effective_rank(x: Tensor) -> float:
    if not x.isfinite().all():
        return math.nan
    gram = x.T @ x if x.size(0) >= x.size(1) else x @ x.T
    singular_values = torch.linalg.eigvalsh(gram).clamp(min=0).sqrt()
    return torch.special.entr(singular_values / singular_values.sum()).sum().exp().item()


def measure_layers(
    task: GraphTask, batch: Batch, autocast: Callable[[], AbstractContextManager[Any]]
) -> dict[str, list[float | None]]:
    """Each measure for every layer, on one training batch; None where it is not finite.

    Features are taken without dropout, gradients as in a training step before clipping. That step
    moves BatchNorm's statistics, so call this only once the model has been scored and saved.
    """
    model = task.model
    smoothness = Smoothness(_get_edge_list(batch), num_nodes=_count_nodes(batch))
    device = next(model.parameters()).device
    batch, rows = task.transfer(batch, device), smoothness.rows.to(device)
    layers: dict[str, Any] = {}
    samples: dict[int, Tensor] = {}

    def measure_samples() -> None:
        for sample in copy_to_host(samples).values():
            for name, value in smoothness.measure_sample(sample).items():
                layers.setdefault(name, []).append(value)
        samples.clear()

    def record_layer(layer: int, h: Tensor) -> None:
        samples[layer] = h[rows]
        if not h.is_cuda or len(samples) * samples[layer].numel() >= MAX_PENDING_ELEMENTS:
            measure_samples()

    with torch.no_grad(), model.observe_layers(record_layer):
        forward(model.eval(), batch)
    measure_samples()

    model.train().zero_grad()
    with autocast():
        loss = task.compute_loss(batch)
    loss.backward()
    gradients = copy_to_host({each: each.grad for each in model.parameters() if each.grad is not None})
    layers["gradient_norm"] = [
        # In float64, as the squares of vanishing gradients underflow.
        math.hypot(*(gradients[each].double().norm().item() for each in parameters if each in gradients))
        for parameters in model.get_layer_parameters()
    ]
    layers |= model.get_learned_scalars()
    return {name: [v if math.isfinite(v) else None for v in values] for name, values in layers.items()}


def _count_nodes(batch: Batch) -> int:
    return math.prod(batch.x.shape[:2]) if batch.x.dim() == 3 else len(batch.x)


def _get_edge_list(batch: Batch) -> Tensor:
    """Edges [2, E] between the rows of a layer's output, also for a dense adjacency."""
    if not batch.edge_index.is_floating_point():
        return batch.edge_index
    size = batch.edge_index.size(-1)
    adjacency = batch.edge_index.expand(_count_nodes(batch) // size, size, size)
    graph, target, source = adjacency.nonzero().T
    return torch.stack([source, target]) + graph * size
