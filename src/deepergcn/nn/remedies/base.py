"""Remedies: optional techniques for deep models, which apply to any convolution."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from deepergcn.choices import load_variant
from deepergcn.nn.conv.base import RawEdges
from deepergcn.nn.pooling import Pooling


class Remedy(nn.Module):
    """Built as `VARIANT(width, **options)`. A subclass overrides one or more hooks."""

    # No host synchronisation or data-dependent shape, and padding is handled; see `Pooling` and `Graph`.
    supports_cuda_graph = False

    def __init__(self, width: int) -> None:
        super().__init__()

    def transform_graph(self, edges: RawEdges) -> RawEdges:
        """Called once for each forward pass, before the edges are encoded and normalised."""
        return edges

    def transform_features(self, h: Tensor, edge_index: Tensor) -> Tensor:
        """Called with the node encoder's output and the model's `edge_index` argument."""
        return h

    def normalize_features(self, h: Tensor, pooling: Pooling | None) -> Tensor:
        """Called with the input of each norm of the stack, also for norm=none."""
        return h

    def combine_layers(self, outputs: list[Tensor]) -> Tensor:
        """The stack's output, from that of each layer."""
        return outputs[-1]

    def get_out_channels(self, layer_channels: list[int]) -> int:
        """The width of the result of `combine_layers`."""
        return layer_channels[-1]

    def compute_gradients(self, loss: Tensor, compute_loss: Callable[[], Tensor]) -> None:
        """Replaces the backward pass. `compute_loss` runs the model on the same batch again."""
        loss.backward()


class RemedySet(nn.ModuleDict):
    """A model's remedies by name. Their hooks run in alphabetical order."""

    def __init__(self, options_by_name: Mapping[str, Mapping[str, Any]], width: int) -> None:
        super().__init__()
        for name in sorted(options_by_name):
            self[name] = load_variant("remedy", name)(width, **(options_by_name[name] or {}))
        for hook in "combine_layers", "compute_gradients":
            if len(names := self.list_overriding(hook)) > 1:
                raise ValueError(f"only one remedy may implement {hook}, but {' and '.join(names)} do")

    def list_overriding(self, hook: str) -> list[str]:
        default = getattr(Remedy, hook)
        return [name for name, remedy in self.items() if getattr(type(remedy), hook) is not default]

    def find_hook(self, hook: str, method: str | None = None) -> Any:
        """The hook, or another `method`, of the first remedy that overrides the hook; None if none does."""
        names = self.list_overriding(hook)
        return getattr(self[names[0]], method or hook) if names else None

    def list_remedies(self) -> list[Any]:
        return list(self.values())

    def normalize_features(self, h: Tensor, pooling: Pooling | None) -> Tensor:
        for remedy in self.list_remedies():
            h = remedy.normalize_features(h, pooling)
        return h
