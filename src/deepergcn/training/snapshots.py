"""Copies of many small tensors, made with one transfer for each dtype instead of one for each tensor."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor


@dataclass(frozen=True)
class Snapshot[K: Hashable]:
    """The values of tensors on one device, concatenated."""

    layout: dict[K, tuple[torch.dtype, torch.Size]]
    buffers: dict[torch.dtype, Tensor]

    @classmethod
    def take(cls, tensors: Mapping[K, Tensor]) -> Self:
        groups: dict[torch.dtype, list[Tensor]] = {}
        for tensor in tensors.values():
            groups.setdefault(tensor.dtype, []).append(tensor.detach().reshape(-1))
        layout = {key: (tensor.dtype, tensor.shape) for key, tensor in tensors.items()}
        return cls(layout, {dtype: torch.cat(group) for dtype, group in groups.items()})

    def to_host(self) -> dict[K, Tensor]:
        """Views of the buffers' copies on the host."""
        parts = {
            dtype: iter(
                buffer.cpu().split([shape.numel() for own, shape in self.layout.values() if own == dtype])
            )
            for dtype, buffer in self.buffers.items()
        }
        return {key: next(parts[dtype]).view(shape) for key, (dtype, shape) in self.layout.items()}


def copy_to_host[K: Hashable](tensors: Mapping[K, Any]) -> dict[K, Any]:
    """A copy of each tensor on the host. Other values are kept as they are."""
    on_gpu = {
        key: value
        for key, value in tensors.items()
        if isinstance(value, Tensor) and value.is_cuda and value.layout == torch.strided
    }
    copies = Snapshot.take(on_gpu).to_host()
    return {
        key: copies[key]
        if key in copies
        else value.to("cpu", copy=True)
        if isinstance(value, Tensor)
        else value
        for key, value in tensors.items()
    }
