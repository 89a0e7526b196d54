"""`accelerate`: replacing PyG's GENConv with the fused one."""

import logging
import warnings
from typing import Any, cast

import torch
from torch import nn

from deepergcn.nn.aggregators import Aggregator, Concatenation
from deepergcn.nn.conv.gen import GENConv
from deepergcn.nn.dense import MLP, Linear

logger = logging.getLogger("deepergcn")


class _UnsupportedLayerError(Exception):
    """The reason why replacing a layer could change what it computes."""


def accelerate[Model: nn.Module](model: Model) -> Model:
    """Replace each PyG GENConv in `model` with a fused one with the same Parameter objects.

    The model is changed in place and returned; a bare GENConv gives a new layer. Layers that could not be
    matched exactly are skipped, with a warning that names them and the reason.
    """
    from torch_geometric.nn import GENConv as PyGConv

    replacements: dict[nn.Module, nn.Module] = {}
    skipped_by_reason: dict[str, list[str]] = {}
    for name, layer in model.named_modules():
        if isinstance(layer, PyGConv):
            try:
                replacements[layer] = _convert_layer(layer)
            except _UnsupportedLayerError as reason:
                skipped_by_reason.setdefault(str(reason), []).append(name or "the layer")
    for parent in list(model.modules()):
        # Not `named_children`, which lists a layer that is used twice only once.
        for name, child in list(parent._modules.items()):
            if child in replacements:
                setattr(parent, name, replacements[child])

    logger.info("accelerate replaced %d GENConv layers", len(replacements))
    for message, names in skipped_by_reason.items():
        warnings.warn(f"accelerate skipped {', '.join(names)}: {message}", stacklevel=2)
    if (
        not replacements
        and not skipped_by_reason
        and not any(isinstance(each, GENConv) for each in model.modules())
    ):
        warnings.warn("accelerate found no torch_geometric.nn.GENConv in the model", stacklevel=2)
    return cast(Model, replacements.get(model, model))


def _convert_layer(original: Any) -> GENConv:
    _check_convertible(original)
    with torch.device("meta"):  # draws no random numbers
        converted = GENConv(original.in_channels, original.out_channels, eps=original.eps)
    converted.aggr, converted.training = original.aggr, original.training
    # Registered again in PyG's order, on which a saved optimizer state relies.
    for name in list(converted._modules):
        delattr(converted, name)
        setattr(converted, name, None)
    for name, child in original.named_children():
        setattr(
            converted, name, _convert_aggregator(child) if name == "aggr_module" else _convert_dense(child)
        )
    if list(converted.state_dict()) != list(original.state_dict()):
        raise _UnsupportedLayerError("it has parameters or buffers of its own")
    for name, value in vars(original).items():
        if not name.startswith("_") and name != "inspector" and not hasattr(converted, name):
            setattr(converted, name, value)
    return converted


def _check_convertible(layer: Any) -> None:
    from torch_geometric.nn import GENConv as PyGConv

    if type(layer) is not PyGConv:
        raise _UnsupportedLayerError(f"it is a subclass, {type(layer).__name__}")
    if any(isinstance(each, nn.parameter.UninitializedParameter) for each in layer.parameters()):
        raise _UnsupportedLayerError("its lazy parameters are not initialised yet; run the model once first")
    for module in layer.modules():
        if any(
            name.endswith("_hooks") and hooks
            for name, hooks in vars(module).items()
            if "state_dict" not in name
        ):
            raise _UnsupportedLayerError("it has hooks")
        if any(callable(getattr(type(module), name, None)) and name != "propagate" for name in vars(module)):
            raise _UnsupportedLayerError("one of its methods has been replaced")
    if layer._state_dict_hooks or layer._load_state_dict_pre_hooks or layer._load_state_dict_post_hooks:
        raise _UnsupportedLayerError("it has hooks")
    if (
        layer.flow != "source_to_target"
        or layer.node_dim != -2
        or layer.decomposed_layers != 1
        or layer.explain
    ):
        raise _UnsupportedLayerError("it sets flow, node_dim, decomposed_layers or explain")


def _convert_aggregator(original: Any) -> nn.Module:
    from torch_geometric import typing
    from torch_geometric.nn import aggr

    kind = type(original)
    if kind is aggr.MultiAggregation and original.mode == "cat":
        return Concatenation([_convert_aggregator(each) for each in original.aggrs])
    if kind is aggr.SoftmaxAggregation and original.channels == 1:
        converted = Aggregator(
            "softmax_sg" if original.semi_grad else "softmax", {"t": original._init_t}, set()
        )
        converted.t = original.t
        return converted
    if kind is aggr.PowerMeanAggregation:
        if original.learn or original.p != 1:
            raise _UnsupportedLayerError("PyG clamps its power mean, and ours is the true one")
        return Aggregator("mean", {}, set())
    if kind is aggr.MaxAggregation and typing.WITH_TORCH_SCATTER:
        raise _UnsupportedLayerError("with torch-scatter, PyG's max gives a tie's gradient to one message")
    names = {aggr.SumAggregation: "sum", aggr.MeanAggregation: "mean", aggr.MaxAggregation: "max"}
    if kind not in names:
        raise _UnsupportedLayerError(f"there is no fused kernel for its aggregator, {original}")
    return Aggregator(names[kind], {}, set())


def _convert_dense(original: Any) -> nn.Module:
    from torch_geometric.nn import Linear as PyGLinear
    from torch_geometric.nn.conv.gen_conv import MLP as PyGMLP

    converted: nn.Module = original
    if type(original) is PyGMLP:
        converted = MLP(*map(_convert_dense, original))
    elif type(original) is PyGLinear:
        converted = Linear(original.weight.shape[1], original.weight.shape[0], bias=False, device="meta")
        converted.weight, converted.bias = original.weight, original.bias
    converted.training = original.training
    return converted
