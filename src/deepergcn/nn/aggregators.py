"""Aggregators as modules that own their parameters (DeeperGCN, arXiv 2006.07739, section 4.1)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from deepergcn.ops import Graph, aggregate
from deepergcn.ops.reference import encode_edges

# Each aggregator's reduction, and the scalars it takes.
AGGREGATORS = {
    "sum": ("sum", ""),
    "mean": ("mean", ""),
    "max": ("max", ""),
    "softmax": ("softmax", "t"),
    "softmax_sg": ("softmax_sg", "t"),
    "softmax_sum": ("softmax", "ty"),
    "power": ("power", "p"),
    "power_sum": ("power", "py"),
}
ALIASES = {"add": "sum", "powermean": "power"}
DEFAULTS = {"t": 1.0, "p": 1.0, "y": 0.0}


class Aggregator(nn.Module):
    """A fused aggregator. The `_sum` kinds scale their result by degree^sigmoid(y)."""

    t: float | Tensor
    p: float | Tensor
    y: float | Tensor

    def __init__(self, name: str, values: dict[str, float], learned: set[str]) -> None:
        super().__init__()
        self.name, self.initial = name, DEFAULTS | values
        self.reduction, self.scalars = AGGREGATORS[name]
        if name == "softmax_sg" and "t" in learned:
            raise ValueError("softmax_sg detaches its weights, so t cannot be learned; use softmax")
        for scalar, value in self.initial.items():
            learn = scalar in learned and scalar in self.scalars
            setattr(self, scalar, nn.Parameter(torch.full((1,), float(value))) if learn else float(value))

    def reset_parameters(self) -> None:
        for scalar, parameter in self.named_parameters():
            nn.init.constant_(parameter, self.initial[scalar])

    def forward(
        self,
        x: Tensor,
        graph: Graph,
        edge_attr: Tensor | None,
        edge_encoder: Tensor | None,
        eps: float,
        add_self: bool,
    ) -> Tensor:
        is_degree_scaled = "y" in self.scalars
        out = aggregate(
            x, graph, edge_attr, self.reduction, self.t, self.p,
            edge_encoder=edge_encoder, eps=eps, add_self=add_self and not is_degree_scaled,
        )  # fmt: skip
        if not is_degree_scaled:
            return out
        degree = graph.compute_degrees().clamp(min=1).to(torch.promote_types(x.dtype, torch.float32))[:, None]
        out = (
            out * degree ** (self.y if isinstance(self.y, Tensor) else degree.new_full((), self.y)).sigmoid()
        )
        return out + x if add_self else out

    def extra_repr(self) -> str:
        return self.name


class Concatenation(nn.Module):
    """Concatenates the outputs of several aggregators."""

    def __init__(self, aggrs: Sequence[nn.Module]) -> None:
        super().__init__()
        self.aggrs = nn.ModuleList(aggrs)

    def get_out_channels(self, in_channels: int) -> int:
        return in_channels * len(self.aggrs)


def run_aggregator(
    module: nn.Module,
    x: Tensor,
    graph: Graph,
    edge_attr: Tensor | None,
    edge_encoder: Tensor | None,
    eps: float,
    add_self: bool = False,
) -> Tensor:
    """Aggregate with an `Aggregator`, or with a module like PyG's, which stores all messages."""
    if isinstance(module, Aggregator):
        return module(x, graph, edge_attr, edge_encoder, eps, add_self)
    if isinstance(module, Concatenation):
        out = torch.cat(
            [run_aggregator(each, x, graph, edge_attr, edge_encoder, eps) for each in module.aggrs], dim=1
        )
    else:
        messages = x.index_select(0, graph.source)
        if edge_attr is not None:
            messages = messages + encode_edges(graph.sort_edge_values(edge_attr), edge_encoder)
        out = module(messages.relu() + eps, graph.compute_targets(), dim_size=graph.num_targets)
    return out + x if add_self else out


def make_aggregator(
    aggr: str | nn.Module | Sequence[str | nn.Module],
    values: dict[str, float],
    learned: set[str],
    aggr_kwargs: dict[str, Any] | None,
) -> nn.Module:
    """The module for GENConv's `aggr`, refusing scalars that it would ignore."""
    module = _resolve_aggregator(aggr, values, learned, aggr_kwargs or {})
    used = {scalar for each in module.modules() if isinstance(each, Aggregator) for scalar in each.scalars}
    for scalar, value in values.items():
        if scalar not in used and (scalar in learned or value != DEFAULTS[scalar]):
            raise ValueError(f"{scalar} and learn_{scalar} do not apply to aggr={aggr!r}")
    return module


def _resolve_aggregator(
    aggr: Any, values: dict[str, float], learned: set[str], options: dict[str, Any]
) -> nn.Module:
    """`options` are the arguments of PyG's class for this aggregator."""
    if isinstance(aggr, nn.Module):
        return aggr
    if isinstance(aggr, list | tuple):
        if aggr and options.get("mode", "cat") == "cat":
            pairs = zip(aggr, options.get("aggrs_kwargs") or [{}] * len(aggr), strict=True)
            return Concatenation(
                [_resolve_aggregator(each, values, learned, own_options) for each, own_options in pairs]
            )
    elif (name := ALIASES.get(aggr, aggr)) in AGGREGATORS:
        scalar = AGGREGATORS[name][1][:1]
        if set(options) <= {"t": {"t", "learn", "semi_grad"}, "p": {"p", "learn"}, "": set()}[scalar]:
            values = values | {key: options[key] for key in options if key in DEFAULTS}
            learned = learned | {scalar} if options.get("learn") else learned
            return Aggregator("softmax_sg" if options.get("semi_grad") else name, values, learned)

    from torch_geometric.nn.resolver import aggregation_resolver

    try:
        return aggregation_resolver(aggr, **options)
    except ValueError as error:
        raise ValueError(
            f"cannot build aggr={aggr!r}; choose from {', '.join(AGGREGATORS)} or PyG's"
        ) from error
