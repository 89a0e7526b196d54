"""Node-wise layers. They are torch's modules, run by fused kernels where those give the same result."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from deepergcn.choices import NORMS, check_choice
from deepergcn.nn.instance_norm import GraphInstanceNorm
from deepergcn.nn.pooling import Pooling
from deepergcn.ops.backends import (
    can_launch_triton,
    import_gpu_module,
    is_eager_tensor,
    is_tiny,
    is_transformed,
)

# What a model means by "instance". To `make_norm` that is torch's class, as in PyG's GENConv.
GRAPH_INSTANCE_NORM = "graph_instance"
_NORM_TYPES = nn.BatchNorm1d, nn.LayerNorm, nn.InstanceNorm1d, GraphInstanceNorm

# MKL leaves AVX-512 unused on AMD's processors, which halves its speed. With AVX2 it beats oneDNN.
ONEDNN_IS_FASTER = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
# Below this many multiplications oneDNN's set-up costs more than it saves.
ONEDNN_MIN_WORK = 8_000_000
# A layer norm's kernel keeps a row in registers.
MAX_FUSED_ROW_WIDTH = 4096


def make_norm(name: str | None, channels: int) -> nn.Module | None:
    if name == GRAPH_INSTANCE_NORM:
        return GraphInstanceNorm()
    check_choice("norm", "none" if name is None else name, NORMS)
    kind = {"batch": nn.BatchNorm1d, "layer": nn.LayerNorm, "instance": nn.InstanceNorm1d}.get(name or "none")
    return None if kind is None else kind(channels)


def has_hooks(module: nn.Module) -> bool:
    return bool(
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
    )


def is_unmodified_module(module: nn.Module | None, kind: type) -> bool:
    """Whether reading the module's parameters is equivalent to calling it."""
    return module is not None and type(module) is kind and not has_hooks(module)


def _is_eager_cpu_float(x: Tensor) -> bool:
    return (
        not torch.compiler.is_compiling()
        and x.is_cpu
        and x.dtype == torch.float32
        and x.dim() == 2
        and x.numel() > 0
        and not is_transformed()
    )


def _is_eager_gpu_float(x: Tensor) -> bool:
    return (
        x.is_cuda
        and is_eager_tensor(x)
        and x.dtype in (torch.float32, torch.bfloat16, torch.float16)
        and x.dim() == 2
        and x.numel() > 0
        and can_launch_triton()
        and not is_transformed()
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None, skip: Tensor | None = None) -> Tensor:
    """skip + `F.linear`. A 1 × 1 convolution is torch's public way to oneDNN."""
    if skip is not None:
        return skip + linear(x, weight, bias)
    if ONEDNN_IS_FASTER and _is_eager_cpu_float(x) and x.numel() * len(weight) >= ONEDNN_MIN_WORK:
        image = x.contiguous()[None, None].permute(0, 3, 1, 2)
        # Dilating one pixel changes nothing, but without it torch leaves oneDNN out on a single thread.
        out = F.conv2d(image, weight[:, :, None, None], bias, dilation=2)
        return out.permute(0, 2, 3, 1).reshape(len(x), -1)
    return F.linear(x, weight, bias)


class Linear(nn.Linear):
    def forward(self, input: Tensor) -> Tensor:
        return linear(input, self.weight, self.bias)


def to_affine_matrix(layer: nn.Linear) -> Tensor:
    """A linear layer as `aggregate` takes it: [in + 1, out], the bias last."""
    bias = layer.weight.new_zeros(layer.out_features) if layer.bias is None else layer.bias
    return torch.cat([layer.weight.t(), bias[None]])


def apply_norm_activation(
    x: Tensor,
    norm: nn.Module | None = None,
    *,
    relu: bool = True,
    skip: Tensor | None = None,
    dropout: float = 0.0,
    pooling: Pooling | None = None,
) -> Tensor:
    """dropout(skip + relu(norm(x))), each step optional; in one pass where a kernel applies.

    `pooling` gives the graph of each row to a `GraphInstanceNorm`.
    """
    if norm is None and not dropout and skip is None:
        return x.relu() if relu else x
    if dropout < 1 and (skip is None or skip.shape == x.shape):
        if _is_eager_gpu_float(x):
            if outputs := _activate_on_gpu(x, norm, skip, relu=relu, dropout=dropout):
                return outputs[0]
        elif _is_eager_cpu_float(x) and not is_tiny(x, len(x)) and (skip is None or skip.dtype == x.dtype):
            from deepergcn.ops.cpu.activation import FusedActivation

            if settings := _get_fused_norm(x, norm):
                return FusedActivation.apply(x, skip, *settings, relu, dropout)
    if norm is not None:
        x = _apply_norm(x, norm, pooling)
    x = x.relu() if relu else x
    x = x if skip is None else x + skip
    return F.dropout(x, dropout) if dropout else x


def apply_preactivation(
    x: Tensor, norm: nn.Module | None, dropout: float, pooling: Pooling | None
) -> tuple[Tensor, Tensor]:
    """dropout(relu(norm(x))), and x for a skip connection: on a GPU, one kernel adds both gradients."""
    outputs = None
    if _is_eager_gpu_float(x) and dropout < 1:
        outputs = _activate_on_gpu(x, norm, None, relu=True, dropout=dropout, returns_input=True)
    return outputs or (apply_norm_activation(x, norm, dropout=dropout, pooling=pooling), x)


def _activate_on_gpu(
    x: Tensor, norm: Any, skip: Tensor | None, **options: Any
) -> tuple[Tensor, Tensor] | None:
    settings = _get_fused_norm(x, norm)
    if settings is None or (settings.running is None and x.shape[1] > MAX_FUSED_ROW_WIDTH):
        return None
    return import_gpu_module("activation").apply_activation(x, skip, *settings, **options)


@contextmanager
def use_running_statistics(module: nn.Module) -> Iterator[None]:
    """Put the module's BatchNorm layers in evaluation mode, for a batch of one row, which has no variance."""
    norms = [each for each in module.modules() if isinstance(each, nn.BatchNorm1d) and each.training]
    for norm in norms:
        norm.eval()
    try:
        yield
    finally:
        for norm in norms:
            norm.train()


def _apply_norm(x: Tensor, norm: Any, pooling: Pooling | None) -> Tensor:
    if pooling is not None and isinstance(norm, GraphInstanceNorm):
        return norm(x, pooling)
    if x.dim() == 2 and _is_row_norm(norm):
        return F.layer_norm(x, x.shape[1:], eps=norm.eps)
    if x.shape[0] == 1 and x.dim() == 2:
        with use_running_statistics(norm):
            return norm(x)
    return norm(x)


def _is_row_norm(norm: nn.Module) -> bool:
    """InstanceNorm1d reads [N, C] as N channels of length C: a layer norm, with a warning about N."""
    return is_unmodified_module(norm, nn.InstanceNorm1d) and not norm.affine and not norm.track_running_stats


class _FusedNorm(NamedTuple):
    weight: Tensor | None = None
    bias: Tensor | None = None
    running: tuple[Tensor, ...] | None = None
    momentum: float | None = None
    eps: float | None = None


def _get_fused_norm(x: Tensor, norm: Any) -> _FusedNorm | None:
    """The fused kernels' arguments for this norm, or None if they cannot replace it."""
    if norm is None:
        return _FusedNorm()
    if _is_row_norm(norm):
        return _FusedNorm(eps=norm.eps)
    weight = getattr(norm, "weight", None)
    if weight is None or (weight.shape, weight.dtype, weight.device) != (
        x.shape[1:],
        torch.float32,
        x.device,
    ):
        return None
    if is_unmodified_module(norm, nn.LayerNorm):
        return _FusedNorm(weight, norm.bias, eps=norm.eps)
    if (
        is_unmodified_module(norm, nn.BatchNorm1d)
        and norm.track_running_stats
        and norm.momentum is not None
        and x.shape[0] > 1
    ):
        running: tuple[Tensor, ...] = norm.running_mean, norm.running_var
        if _is_eager_gpu_float(x):
            running += (norm.num_batches_tracked,)  # the GPU kernel counts the batch
        elif norm.training:
            norm.num_batches_tracked.add_(1)
        return _FusedNorm(weight, norm.bias, running, norm.momentum if norm.training else None, norm.eps)
    return None


class MLP(nn.Sequential):
    """Linear layers with norm and ReLU between them, numbered as in PyG's GENConv."""

    @classmethod
    def from_channels(cls, channels: list[int], norm: str | None, bias: bool) -> MLP:
        modules: list[nn.Module | None] = [Linear(channels[0], channels[1], bias=bias)]
        for width, next_width in pairwise(channels[1:]):
            modules += [
                make_norm(norm, width),
                nn.ReLU(),
                nn.Dropout(0.0),
                Linear(width, next_width, bias=bias),
            ]
        return cls(*(module for module in modules if module is not None))

    def forward(self, input: Tensor, pooling: Pooling | None = None, skip: Tensor | None = None) -> Tensor:
        x, modules = input, list(self)
        while modules:
            module = modules.pop(0)
            is_norm = isinstance(module, _NORM_TYPES)
            if is_norm and modules and is_unmodified_module(modules[0], nn.ReLU):
                x, modules = apply_norm_activation(x, module, pooling=pooling), modules[1:]
            elif skip is not None and not modules and is_unmodified_module(module, Linear):
                return linear(x, module.weight, module.bias, skip)  # type: ignore[arg-type]
            else:
                x = module(x)
        return x if skip is None else skip + x
