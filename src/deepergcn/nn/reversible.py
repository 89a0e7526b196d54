"""Grouped reversible layers (RevGNN, arXiv 2106.07476), whose activation memory does not grow with depth."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from deepergcn.nn.conv.base import Convolution, Edges
from deepergcn.nn.dense import apply_norm_activation
from deepergcn.nn.recompute import RandomState, has_external_modules, recompute_module

Masks = Sequence[Tensor | None]
RandomStates = dict[nn.Module, RandomState]  # by branch, for one forward pass


class Branch(nn.Module):
    """F(u) = G(mask * ReLU(N u))."""

    def __init__(self, convolution: Convolution, norm: nn.Module | None) -> None:
        super().__init__()
        self.convolution, self.norm = convolution, norm

    def forward(self, u: Tensor, mask: Tensor | None, edges: Edges) -> Tensor:
        z = apply_norm_activation(u, self.norm, pooling=edges.pooling)
        return self.convolution(z if mask is None else z * mask, edges)


class ReversibleLayer(nn.Module):
    """Y_k = X_k + F_k(Y_{k-1}) for each group of channels in turn, with Y_0 the sum of the later groups.

    The branches start with equal weights, untied. Those with a user's layer or aggregator may draw random
    numbers, so the state of the generators is saved before each and replayed by `invert`.
    """

    is_preactivation, supports_virtual_node = True, False

    def __init__(self, branch: Branch, groups: int) -> None:
        super().__init__()
        self.branches = nn.ModuleList(copy.deepcopy(branch) for _ in range(groups))
        self.is_external = has_external_modules(branch)

    def forward(
        self,
        parts: Sequence[Tensor],
        masks: Masks,
        edges: Edges,
        dtype: torch.dtype,
        random_states: RandomStates,
    ) -> list[Tensor]:
        """The branches work in `dtype`, which may be less precise than the parts."""
        parts = list(parts)
        for k, branch in enumerate(self.branches):
            if self.is_external:
                random_states[branch] = RandomState.capture(parts[k].device)
            parts[k] = parts[k] + branch(_get_branch_input(k, parts).to(dtype), masks[k], edges)
        return parts

    def invert(
        self,
        parts: list[Tensor],
        grads: list[Tensor],
        masks: Masks,
        edges: Edges,
        totals: dict[Tensor, Tensor],
        random_states: RandomStates,
    ) -> None:
        """Turn outputs and their gradients into inputs and theirs; add all other gradients to `totals`."""
        for k, branch in reversed(list(enumerate(self.branches))):
            u = _get_branch_input(k, parts).to(grads[k].dtype).detach().requires_grad_()
            others: list[Any] = [
                each for each in (*branch.parameters(), edges.basis, edges.features) if _requires_grad(each)
            ]
            with torch.enable_grad(), recompute_module(branch, random_states.get(branch)):
                update = branch(u, masks[k], edges)
            grad_u, *rest = torch.autograd.grad(
                update, [u, *others], grads[k].to(update.dtype), materialize_grads=self.is_external
            )
            parts[k] = parts[k] - update.detach()
            for input_group in [k - 1] if k else range(1, len(parts)):
                grads[input_group] = grads[input_group] + grad_u
            for other, grad in zip(others, rest, strict=True):
                totals[other] += grad


def _get_branch_input(k: int, parts: Sequence[Tensor]) -> Tensor:
    return parts[k - 1] if k else sum(parts[2:], parts[1])


def _requires_grad(tensor: Tensor | None) -> bool:
    return tensor is not None and tensor.requires_grad


def run_reversible(
    layers: nn.ModuleList,
    h: Tensor,
    edges: Edges,
    dropout: float,
    observer: Callable[[int, Tensor], None] | None,
) -> Tensor:
    """All the layers in turn, under one dropout mask, keeping only the last output."""
    h = h.to(torch.promote_types(h.dtype, torch.float32))
    groups = len(layers[0].branches)  # type: ignore[arg-type]
    masks = [
        apply_norm_activation(torch.ones_like(part), relu=False, dropout=dropout) if dropout else None
        for part in h.detach().chunk(groups, dim=1)
    ]
    shared = [each for each in (edges.basis, edges.features, *layers.parameters()) if _requires_grad(each)]
    return _Reversible.apply(h, layers, masks, edges, observer, *shared)


class _Reversible(torch.autograd.Function):
    """Takes the parameters as inputs, so that their gradients pass through autograd, as DDP needs."""

    @staticmethod
    def forward(
        ctx: Any, h: Tensor, layers: Any, masks: Masks, edges: Edges, observer: Any, *shared: Tensor
    ) -> Tensor:
        # Adding and subtracting float32 updates is almost exact in float64, so inputs are recovered.
        stream = h if h.is_mps else h.double()
        parts = [part.contiguous() for part in stream.chunk(len(masks), dim=1)]
        random_states: RandomStates = {}
        for index, layer in enumerate(layers):
            parts = layer(parts, masks, edges, h.dtype, random_states)
            if observer is not None:
                observer(index, torch.cat(parts, dim=1).to(h.dtype))
        ctx.save_for_backward(*parts)
        ctx.state = layers, masks, edges, shared, random_states
        device = h.device.type
        ctx.autocast = torch.autocast(
            device, torch.get_autocast_dtype(device), torch.is_autocast_enabled(device), False
        )
        return torch.cat(parts, dim=1).to(h.dtype)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        layers, masks, edges, shared, random_states = ctx.state
        parts, grads = list(ctx.saved_tensors), [part.contiguous() for part in grad.chunk(len(masks), dim=1)]
        # Allocated now: small tensors left between each layer's large ones would fragment the heap by GBs.
        totals = {each: torch.zeros_like(each) for each in shared}
        with ctx.autocast:
            for layer in reversed(layers):
                layer.invert(parts, grads, masks, edges, totals, random_states)
        return torch.cat(grads, dim=1), None, None, None, None, *(totals[each] for each in shared)
