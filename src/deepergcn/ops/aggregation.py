"""`aggregate`: GENConv's messages and their reduction as one differentiable operator."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils.weak import WeakIdRef

from deepergcn.choices import check_choice
from deepergcn.ops import reference
from deepergcn.ops.autograd import aggregate_eagerly, refuse_second_derivative
from deepergcn.ops.backends import choose_backend, is_eager_tensor, load_backend
from deepergcn.ops.graph import Graph, check_range
from deepergcn.ops.messages import AggregationInputs, EdgeMode, Reduction

REDUCTIONS = dict(Reduction.__members__)


def aggregate(
    x: Tensor,
    edge_index: Tensor | Graph,
    edge_attr: Tensor | None = None,
    aggr: str = "softmax",
    t: float | Tensor = 1.0,
    p: float | Tensor = 1.0,
    backend: str = "auto",
    *,
    edge_encoder: Tensor | None = None,
    num_targets: int | None = None,
    eps: float = 1e-7,
    add_self: bool = False,
) -> Tensor:
    """AGG over j of ReLU(x_j + e_ji) + eps, for each node i and channel; 0 where no edge arrives.

    Args:
        x: Source features [N, W].
        edge_index: Edges j -> i as [2, E], in any order.
        edge_attr: e_ji as [E, W], or raw features for `edge_encoder`.
        aggr: sum, mean, max, softmax, softmax_sg (weights detached) or power (the true power mean).
        t: Inverse temperature of the softmax.
        p: Exponent of the power mean.
        backend: auto, reference, numba or triton.
        edge_encoder: Encodes edges inside the kernel. For float `edge_attr` [E, K] it is a matrix
            [K + 1, W] whose last row is the bias; for integer `edge_attr` [E], a table [R, W].
        num_targets: The number of output rows, if not N.
        eps: Keeps messages positive.
        add_self: Add x_i to the result, which saves a pass over memory.
    """
    check_choice("aggr", aggr, REDUCTIONS)
    if x.dim() != 2 or not x.is_floating_point():
        raise ValueError(f"x must be floating-point of shape [N, W], not {x.dtype} {list(x.shape)}")
    if aggr == "power" and eps <= 0:
        raise ValueError(f"the power mean needs eps > 0, not {eps}")
    backend = choose_backend(backend, x)
    graph = Graph.of(edge_index, x.shape[0], num_targets)
    if add_self and graph.num_targets != x.shape[0]:
        raise ValueError(
            f"add_self needs as many targets as sources, not {graph.num_targets} and {x.shape[0]}"
        )
    _check_edges(x, graph, edge_attr, edge_encoder)
    if edge_attr is not None and edge_encoder is not None and edge_attr.requires_grad:
        # The kernels give no gradient for raw features.
        edge_attr, edge_encoder = reference.encode_edges(edge_attr, edge_encoder), None

    is_eager = is_eager_tensor(x)
    parameter: Any = None
    if aggr in ("softmax", "softmax_sg", "power"):
        parameter = p if aggr == "power" else t
        if (
            is_eager
            and backend == "triton"
            and x.dtype != torch.float64
            and not isinstance(parameter, Tensor)
        ):
            parameter = float(parameter)  # a kernel argument, which saves the launch that fills a tensor
        else:
            parameter = _to_scalar_tensor(parameter, x)
            parameter = parameter.detach() if aggr == "softmax_sg" else parameter

    if backend != "reference" and not is_eager:
        return torch.ops.deepergcn.aggregate(
            x, edge_attr, edge_encoder, parameter, graph.rowptr, graph.source, graph.order,
            aggr, eps, add_self, backend,
        )  # fmt: skip
    inputs = AggregationInputs(x, edge_attr, edge_encoder, parameter, graph, REDUCTIONS[aggr], eps, add_self)
    if backend == "reference":
        return reference.aggregate(inputs)
    _check_table_indices(inputs)
    return aggregate_eagerly(inputs, load_backend(backend))


def _to_scalar_tensor(value: float | Tensor, x: Tensor) -> Tensor:
    if not isinstance(value, Tensor):
        return x.new_full((), value, dtype=reference.get_working_dtype(x.dtype))
    if value.numel() != 1:
        raise ValueError(f"t and p must be scalars, not of shape {list(value.shape)}")
    return value.to(x.device)


def _check_edges(x: Tensor, graph: Graph, edge_attr: Tensor | None, edge_encoder: Tensor | None) -> None:
    if any(part is not None and part.device != x.device for part in (graph.source, edge_attr, edge_encoder)):
        raise ValueError(f"edge_index, edge_attr and edge_encoder must be on the device of x, {x.device}")
    expected = [graph.num_edges, x.shape[1]]
    if edge_encoder is not None:
        if edge_attr is None:
            raise ValueError("edge_encoder needs edge_attr")
        is_linear = edge_attr.is_floating_point()
        if (
            edge_encoder.dim() != 2
            or edge_encoder.shape[1] != x.shape[1]
            or edge_encoder.shape[0] < 1 + is_linear
        ):
            raise ValueError(f"edge_encoder must be [rows, {x.shape[1]}], not {list(edge_encoder.shape)}")
        expected = [graph.num_edges, edge_encoder.shape[0] - 1] if is_linear else [graph.num_edges]
    if edge_attr is not None and list(edge_attr.shape) != expected:
        raise ValueError(f"edge_attr must have shape {expected}, not {list(edge_attr.shape)}")


def _check_table_indices(inputs: AggregationInputs) -> None:
    if inputs.edge_attr is None or inputs.edge_encoder is None or inputs.edge_mode != EdgeMode.table:
        return
    indices, row_count = inputs.edge_attr, inputs.edge_encoder.shape[0]

    def check_indices() -> None:
        check_range(indices, row_count, "edge_attr names row", "rows in the table")

    if indices.is_cpu:
        check_indices()
    else:  # Once per batch, as it synchronises with the device. That kernel never reads outside the table.
        version = WeakIdRef(indices), row_count, indices.is_inference() or indices._version
        inputs.graph.get_cached("table indices checked", check_indices, version)


class _OperatorArguments(NamedTuple):
    """Of the operators that compiled code calls, which take only tensors and scalars."""

    x: Tensor
    edge_attr: Tensor | None
    edge_encoder: Tensor | None
    aggregation_parameter: Tensor | None
    rowptr: Tensor
    source: Tensor
    order: Tensor
    aggr: str
    eps: float
    add_self: bool
    backend: str

    def make_inputs(self) -> AggregationInputs:
        graph = Graph.from_operator_inputs(self.rowptr, self.source, self.order, self.x.shape[0])
        return AggregationInputs(
            self.x, self.edge_attr, self.edge_encoder, self.aggregation_parameter,
            graph, REDUCTIONS[self.aggr], self.eps, self.add_self,
        )  # fmt: skip

    def get_differentiable_inputs(self) -> dict[str, Tensor]:
        """By name, in the order of `Gradients`."""
        names = "x", "edge_attr" if self.edge_encoder is None else "edge_encoder", "aggregation_parameter"
        return {name: tensor for name in names if (tensor := getattr(self, name)) is not None}


# Defined by schema rather than with `custom_op`, whose wrappers cost as much as a small graph's kernel.
_SCHEMA = (
    "Tensor x, Tensor? edge_attr, Tensor? edge_encoder, Tensor? aggregation_parameter, "
    "Tensor rowptr, Tensor source, Tensor order, str aggr, float eps, bool add_self, str backend"
)
torch.library.define("deepergcn::aggregate", f"({_SCHEMA}) -> Tensor")
torch.library.define("deepergcn::aggregate_backward", f"(Tensor grad, {_SCHEMA}) -> Tensor[]")


@torch.library.impl("deepergcn::aggregate", "default")
def _run_forward(*fields: Any) -> Tensor:
    arguments = _OperatorArguments(*fields)
    _check_table_indices(inputs := arguments.make_inputs())
    return load_backend(arguments.backend).aggregate(inputs)


@torch.library.register_fake("deepergcn::aggregate")
def _allocate_output(*fields: Any) -> Tensor:
    arguments = _OperatorArguments(*fields)
    return arguments.x.new_empty(arguments.rowptr.shape[0] - 1, arguments.x.shape[1])


@torch.library.impl("deepergcn::aggregate_backward", "default")
def _run_backward(grad: Tensor, *fields: Any) -> list[Tensor]:
    arguments = _OperatorArguments(*fields)
    gradients = load_backend(arguments.backend).aggregate_backward(arguments.make_inputs(), grad)
    tensors = arguments.get_differentiable_inputs().values()
    pairs = zip((each for each in gradients if each is not None), tensors, strict=True)
    return [each.to(tensor.dtype).reshape(tensor.shape).contiguous() for each, tensor in pairs]


@torch.library.register_fake("deepergcn::aggregate_backward")
def _allocate_gradients(grad: Tensor, *fields: Any) -> list[Tensor]:
    tensors = _OperatorArguments(*fields).get_differentiable_inputs().values()
    return [tensor.new_empty(tensor.shape) for tensor in tensors]


def _save_arguments(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.aggr, ctx.eps, ctx.add_self, ctx.backend = inputs
    ctx.save_for_backward(*tensors)


def _compute_gradients(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    arguments = _OperatorArguments._make((*ctx.saved_tensors, ctx.aggr, ctx.eps, ctx.add_self, ctx.backend))
    gradients = torch.ops.deepergcn.aggregate_backward.default(grad, *arguments)
    by_name = dict(zip(arguments.get_differentiable_inputs(), gradients, strict=True))
    return tuple(by_name.get(name) for name in arguments._fields)


torch.library.register_autograd("deepergcn::aggregate", _compute_gradients, setup_context=_save_arguments)
torch.library.register_autograd("deepergcn::aggregate_backward", refuse_second_derivative)
