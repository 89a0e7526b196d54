"""Convolutions from outside deepergcn: arguments are matched by signature, then checked on a small graph."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from deepergcn.errors import UserError
from deepergcn.nn.conv.base import Convolution, Edges
from deepergcn.nn.conv.gen import GENConv
from deepergcn.nn.dense import MLP, use_running_statistics
from deepergcn.nn.encoders import EdgeEncoder, EdgeMap
from deepergcn.nn.recompute import RandomState
from deepergcn.ops.reference import encode_edges

# Parameters of `forward` that never take edge features, even in third position.
_NON_FEATURE_PARAMETERS = ("edge_weight", "edge_type", "size", "batch", "return_attention_weights")
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)
_PROBE_NODE_COUNT = 6


def get_signature(function: Callable[..., Any]) -> inspect.Signature:
    """The signature, even if its annotations use names that are imported only for type checking."""
    return inspect.signature(function, annotation_format=Format.FORWARDREF)


class ForwardSignature(NamedTuple):
    """What a layer's `forward` is given after x and `edge_index`."""

    edge_parameter: str | None  # "*" is the third positional argument
    takes_batch: bool

    def call_layer(
        self, conv: nn.Module, x: Tensor, edge_index: Any, edge_values: Tensor | None, batch: Tensor | None
    ) -> Tensor:
        keywords: dict[str, Tensor | None] = {}
        if self.takes_batch:
            keywords["batch"] = x.new_zeros(len(x), dtype=torch.long) if batch is None else batch
        if self.edge_parameter == "*":
            return conv(x, edge_index, edge_values, **keywords)
        if self.edge_parameter is not None:
            keywords[self.edge_parameter] = edge_values
        return conv(x, edge_index, **keywords)


class CustomConvolution(Convolution):
    """Passes encoded edge features if it has an `edge_map`, and otherwise raw edge weights, if any."""

    def __init__(self, conv: nn.Module, edge_map: EdgeMap | None, signature: ForwardSignature) -> None:
        super().__init__(conv, edge_map)
        self.signature = signature

    def forward(self, x: Tensor, edges: Edges) -> Tensor:
        values = edges.features
        if values is not None:
            values = (
                values[:, 0] if self.edge_map is None else encode_edges(values, self.edge_map(edges.basis))
            )
        batch = None if edges.pooling is None else edges.pooling.graph_of_node
        if len(x) == 1:
            with use_running_statistics(self.conv):
                return self.signature.call_layer(self.conv, x, edges.structure, values, batch)
        return self.signature.call_layer(self.conv, x, edges.structure, values, batch)


class _LayerPlan(NamedTuple):
    """How to build and call a layer of given widths."""

    construct: Callable[[], nn.Module]
    signature: ForwardSignature
    edge_width: int | None  # of the encoded edge features; None if the layer gets none


class CustomLayerFactory:
    """Builds convolutions from a user's `layer`, or raises a ValueError that says why it does not fit."""

    def __init__(self, layer: Callable[..., nn.Module], edge_encoder: EdgeEncoder | None) -> None:
        self.layer, self.edge_encoder = layer, edge_encoder
        self.target: Any = layer.func if isinstance(layer, partial) else layer
        self.name = getattr(self.target, "__name__", type(self.target).__name__)
        self.parameters = get_signature(layer).parameters
        self.bound_names = set(layer.keywords) if isinstance(layer, partial) else set()
        self.rejects_negative_weights = False
        self._plans: dict[tuple[int, int, bool], _LayerPlan] = {}

    def build_convolution(self, inputs: int, outputs: int, is_output_layer: bool = False) -> Convolution:
        if (key := (inputs, outputs, is_output_layer)) not in self._plans:
            # Trial layers leave the generators as they were, so a seed's weights do not depend on them.
            with RandomState.capture(torch.device("cpu")).replay():
                self._plans[key] = self._plan_layer(*key)
        construct, signature, edge_width = self._plans[key]
        conv, edge_map = construct(), None
        if self.edge_encoder is not None and edge_width is not None:
            edge_map = self.edge_encoder.make_map(edge_width)
        if type(conv) is GENConv and conv.lin_edge is None:  # encodes edges inside its kernel
            return Convolution(conv, edge_map)
        return CustomConvolution(conv, edge_map, signature)

    def _plan_layer(self, inputs: int, outputs: int, is_output_layer: bool) -> _LayerPlan:
        edge_options, edge_width = self._match_edge_width(outputs)

        def probe_candidate(channels: int, **options: Any) -> tuple[_LayerPlan, int | None]:
            construct = partial(self._construct_layer, inputs, channels, edge_options | options)
            conv = construct()
            signature = self._match_forward(conv)
            has_features = self.edge_encoder is not None and signature.edge_parameter != "edge_weight"
            plan = _LayerPlan(construct, signature, edge_width if has_features else None)
            return plan, self._probe_layer(conv, plan, inputs)

        plan, width = probe_candidate(outputs)
        if width is not None and width > outputs and width % outputs == 0:
            # Concatenated heads share the width, and the output layer averages them, as in PyG's GAT.
            head_count = width // outputs
            if is_output_layer and "concat" in self.parameters.keys() - self.bound_names:
                plan, width = probe_candidate(outputs, concat=False)
            elif outputs % head_count == 0:
                plan, width = probe_candidate(outputs // head_count)
            else:
                raise ValueError(
                    f"{self.name} concatenates {head_count} heads, which do not divide its {outputs} output "
                    f"channels. Make that width a multiple of {head_count}, or set concat=false."
                )
        if width not in (None, outputs):
            raise ValueError(
                f"{self.name} returns {width} channels from {inputs}; the model needs {outputs}."
            )
        return plan

    def _match_edge_width(self, outputs: int) -> tuple[dict[str, int], int]:
        """The constructor argument that declares the width of edge features, if unset, and that width."""
        names = ["edge_dim", "in_edge_channels", *(["dim"] if self.name == "CGConv" else [])]
        name = next((each for each in names if each in self.parameters), None)
        if name is None or self.edge_encoder is None:
            return {}, outputs
        value = self.parameters[name].default
        return ({}, value) if isinstance(value, int) and value > 0 else ({name: outputs}, outputs)

    def _construct_layer(self, inputs: int, outputs: int, options: dict[str, Any]) -> nn.Module:
        """Widths go by name to PyG's classes and their like, and by position to any other."""
        positional: tuple[int, ...] = inputs, outputs
        first_name = next(iter(self.parameters), None)
        required = [
            name
            for name, each in self.parameters.items()
            if each.default is each.empty and each.kind not in _VARIADIC
        ]
        if _is_from_pyg(self.target.__init__) or first_name == "nn" or required == ["channels"]:
            widths = {"in_channels": inputs, "out_channels": outputs, "channels": outputs}
            if fixed := sorted(self.bound_names & widths.keys()):
                raise ValueError(f"the model sets {self.name}'s {fixed[0]} for each layer; leave it out.")
            positional = ()
            options = options | {name: width for name, width in widths.items() if name in self.parameters}
            if first_name == "nn" and "nn" not in self.bound_names:  # GINConv and GINEConv
                options["nn"] = MLP.from_channels([inputs, outputs, outputs], None, bias=True)
        try:
            return self.layer(*positional, **options)
        except (TypeError, ImportError) as error:
            raise ValueError(
                f"cannot build {self.name} for {inputs} input and {outputs} output channels: {error}."
            ) from error

    def _match_forward(self, conv: nn.Module) -> ForwardSignature:
        parameters = get_signature(conv.forward).parameters
        names = [name for name, each in parameters.items() if each.kind not in _VARIADIC]
        kinds = {each.kind for each in parameters.values()}
        edge_parameter = None
        if self.edge_encoder is not None:
            is_weight = self.edge_encoder.kind == "weight"
            if is_weight and "edge_weight" in names:
                edge_parameter = "edge_weight"
            elif "edge_attr" in names:
                edge_parameter = "edge_attr"
            elif (
                len(names) > 2 and names[2] not in _NON_FEATURE_PARAMETERS and not _is_from_pyg(conv.forward)
            ):
                edge_parameter = names[2]
            elif len(names) <= 2 and inspect.Parameter.VAR_POSITIONAL in kinds:
                edge_parameter = "*"
            elif inspect.Parameter.VAR_KEYWORD in kinds:
                edge_parameter = "edge_attr"
            else:
                expected = "edge_weight or edge_attr" if is_weight else "edge_attr"
                raise self._make_unused_edges_error(f"its forward has no {expected} parameter")
        missing = [
            name
            for index, name in enumerate(names)
            if parameters[name].default is inspect.Parameter.empty
            and name not in (edge_parameter, "batch")
            and index >= 2
        ]
        if missing or "edge_index" in names[2:]:
            raise ValueError(
                f"{self.name}.forward takes ({', '.join(names)}), but the model can pass only x, edge_index, "
                + ("batch and the edge features or weights." if edge_parameter else "and batch.")
            )
        return ForwardSignature(edge_parameter, "batch" in names[2:])

    def _probe_layer(self, conv: nn.Module, plan: _LayerPlan, inputs: int) -> int | None:
        """The output width on a complete graph, or None if a user's own class cannot run on that graph."""
        edge_index = (1 - torch.eye(_PROBE_NODE_COUNT)).nonzero().t().contiguous()
        x = torch.randn(_PROBE_NODE_COUNT, inputs)
        edge_shape = (
            edge_index.shape[1:] if plan.edge_width is None else (edge_index.shape[1], plan.edge_width)
        )
        edge_values, other_values = torch.rand(edge_shape).requires_grad_(), torch.rand(edge_shape)

        def run_layer(conv: nn.Module, values: Tensor) -> Tensor:
            with RandomState.capture(x.device).replay(), torch.enable_grad():
                return plan.signature.call_layer(conv.eval(), x, edge_index, values, None)

        try:
            out = run_layer(conv, edge_values)
        except Exception as error:  # a layer may raise anything
            if not _is_from_pyg(conv.forward):
                return None  # it may need a GPU, or the node count of the user's graphs
            raise ValueError(
                f"{self.name} fails on {inputs} input channels ({type(error).__name__}: {error})."
            ) from error
        if not isinstance(out, Tensor) or out.shape[:-1] != x.shape[:-1]:
            actual = f"shape {list(out.shape)}" if isinstance(out, Tensor) else f"a {type(out).__name__}"
            raise ValueError(
                f"{self.name} must return one row per node; for {len(x)} nodes it returns {actual}."
            )
        if plan.signature.edge_parameter is not None:
            # A gate initialised to 0 hides the edges from the values, and `detach` from the gradient.
            is_differentiable = (
                out.requires_grad
                and torch.autograd.grad(out.sum(), edge_values, allow_unused=True)[0] is not None
            )
            if not is_differentiable and torch.equal(out, run_layer(conv, other_values)):
                raise self._make_unused_edges_error("its output does not depend on them")
        if plan.signature.edge_parameter == "edge_weight":
            # A new layer, since the first may have cached its normalised weights.
            self.rejects_negative_weights = (
                not run_layer(plan.construct(), -1 - other_values).isfinite().all()
            )
        return out.shape[1]

    def _make_unused_edges_error(self, reason: str) -> ValueError:
        assert self.edge_encoder is not None
        kind = "weights" if self.edge_encoder.kind == "weight" else "features"
        return ValueError(
            f"{self.name} cannot use the data's edge {kind}: {reason}. Choose a layer that can, such as "
            "GATConv or GINEConv, or train without them: +model.ignore_edge_features=true."
        )


def wrap_revision_1_layer(conv: nn.Module, edge_map: EdgeMap | None) -> Convolution:
    """Revision 1 passes the encoded edge features, if any, as the third positional argument."""
    if isinstance(conv, GENConv) and edge_map is not None:
        return Convolution(conv, edge_map)
    return CustomConvolution(conv, edge_map, ForwardSignature("*" if edge_map else None, takes_batch=False))


def refuse_negative_weights(layer_name: str, edge_weight: Tensor) -> None:
    """For a layer that takes roots of signed degrees, which may be negative or close to 0."""
    if (edge_weight < 0).any():
        raise UserError(
            f"{layer_name} needs non-negative edge weights; the smallest is {edge_weight.min().item():g}. "
            "Use model=gcn, whose degrees sum absolute weights, or a layer such as GraphConv or GATConv."
        )


def _is_from_pyg(function: Any) -> bool:
    return getattr(function, "__module__", "").startswith("torch_geometric.")
