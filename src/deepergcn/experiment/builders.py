"""From a cell's settings to the objects that train it."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from hydra.utils import get_object, instantiate
from torch.nn import Module

from deepergcn import models
from deepergcn.choices import AGGREGATORS, load_variant
from deepergcn.data import GraphData
from deepergcn.data.spec import DataSpec
from deepergcn.errors import UserError, explain_pyg_errors
from deepergcn.experiment.cell import Cell
from deepergcn.experiment.suggestions import format_choice_error
from deepergcn.models.network import REVISION, add_stored_revision
from deepergcn.nn.conv.custom import get_signature

# Settings that the models take under the same name.
_MODEL_OPTIONS = (
    "residual",
    "norm",
    "mlp_layers",
    "dropout",
    "input_dropout",
    "edge_encoder",
    "output_layer",
    "final_relu",
    "pooling",
    "virtual_node",
    "link_layers",
    "groups",
    "checkpointing",
)


def extend_import_path(directories: Iterable[str]) -> None:
    """Let a `_target_` name a module in the user's config directory or its parent."""
    for directory in directories:
        sys.path.extend(path for path in (directory, str(Path(directory).parent)) if path not in sys.path)


def build_data(cell: Cell) -> GraphData:
    extend_import_path(cell.config_directories)
    try:
        return make_factory(cell.settings["data"], "data", nested=False)(seed=cell.settings["seed"])
    except TypeError as error:
        raise UserError(
            f"data={cell.choices['data']} refuses an option ({error}). If a recipe set it, add ~data.OPTION."
        ) from error


def make_model_config(settings: dict[str, Any], spec: DataSpec) -> dict[str, Any]:
    """The model's constructor arguments, as the plain values that a checkpoint stores."""
    is_custom_layer = "_target_" in settings["model"]
    layer = dict(settings["model"])
    ignore_edge_features = layer.pop("ignore_edge_features", None)
    if not isinstance(ignore_edge_features, bool | None):
        raise UserError(f"model.ignore_edge_features must be true or false, not {ignore_edge_features!r}.")
    name = None if is_custom_layer else layer.pop("name")
    if layer and name in ("deepergcn", "gcn"):
        raise UserError(f"model.{next(iter(layer))} does not apply: model={name} has no options of its own.")
    model_config = {
        **({"layer": layer} if is_custom_layer else {"model": name}),
        **({"layer_options": layer} if layer and not is_custom_layer else {}),
        **({"remedies": settings["remedy"]} if settings.get("remedy") else {}),
        "revision": REVISION,
        "in_channels": spec.in_channels,
        "hidden_channels": settings["width"],
        "num_layers": settings["depth"],
        "out_channels": spec.out_channels,
        "head": spec.level,
        "node_encoder": spec.node_encoder,
        **{key: settings[key] for key in _MODEL_OPTIONS if settings[key] is not None},
    }
    if settings["node_encoder"] == "none":
        if spec.node_encoder != "linear":
            raise UserError(f"node_encoder=none needs real-valued node features, which {spec.name} lacks.")
        model_config["node_encoder"] = "none"

    if ignore_edge_features:
        if settings["edge_encoder"] == "shared":
            raise UserError("edge_encoder=shared does not apply with model.ignore_edge_features=true.")
        model_config["ignore_edge_features"] = True
    elif spec.edge_input == "float":
        model_config["edge_dim"] = spec.edge_channels
    elif spec.edge_input == "bond":
        model_config |= {"edge_dim": spec.edge_channels, "edge_encoder": "bond"}
    elif spec.edge_input == "weight" and is_custom_layer:
        model_config |= {"edge_dim": 1, "edge_encoder": "weight"}
    elif spec.edge_input == "weight" and (
        name == "deepergcn" or not load_variant("model", str(name)).supports_edge_weight
    ):
        model_config["edge_dim"] = 1
    if name == "deepergcn":
        model_config["msg_norm"] = settings["msg_norm"] != "none"
        model_config["learn_msg_scale"] = settings["msg_norm"] == "learned"
        model_config |= _make_aggregator_arguments(settings["aggregator"])
    return model_config


@explain_pyg_errors()
def build_model(model_config: dict[str, Any]) -> Module:
    """Like `models.build_model`, but also imports and runs a custom layer or aggregator."""
    arguments = add_stored_revision(model_config)
    if isinstance(arguments.get("aggr"), dict):
        arguments["aggr"] = make_factory(arguments["aggr"], "aggregator")()
    if "layer" in arguments:
        return models.Network(layer=make_factory(arguments.pop("layer"), "model"), **arguments)
    return models.build_model(arguments)


def check_options(target: Callable[..., Any], options: Iterable[str], group: str) -> None:
    """Raise a `UserError` for an option that `target` does not accept."""
    parameters = get_signature(target).parameters
    if all(parameter.kind != parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in set(options) - set(parameters):
            raise UserError(
                format_choice_error(f"{group}.{name} is not an option of {target.__name__}", name, parameters)
            )


def _make_aggregator_arguments(aggregator: dict[str, Any]) -> dict[str, Any]:
    if "_target_" in aggregator:
        return {"aggr": aggregator}
    kind, scalars, learned = AGGREGATORS[aggregator["name"]]
    arguments: dict[str, Any] = {"aggr": kind}
    for scalar in scalars:
        arguments |= {scalar: aggregator[scalar], f"learn_{scalar}": learned}
    return arguments


def make_factory(options: Any, group: str, *, nested: bool = True) -> Callable[..., Any]:
    """The group's class with its options bound. Unlike `instantiate`, calling it leaves errors unwrapped."""
    if not isinstance(options, dict) or "_target_" not in options:
        raise UserError(f"{group} needs a `_target_`, the class to build.")
    target = _import_target(options["_target_"], f"{group}._target_")
    arguments = {key: value for key, value in options.items() if key not in ("_target_", "_partial_")}
    check_options(target, arguments, group)
    if nested and any(isinstance(value, dict | list) for value in arguments.values()):
        return _InstantiatingPartial(target, **arguments)
    return partial(target, **arguments)


class _InstantiatingPartial(partial[Any]):
    """Instantiates nested options at each call, so that each layer gets modules of its own."""

    def __call__(self, /, *inputs: Any, **overrides: Any) -> Any:
        targets = list(_find_targets(self.keywords))  # the user's own config names them
        options = instantiate(self.keywords, _convert_="all", _execution_whitelist_=targets)
        return self.func(*inputs, **options | overrides)


def _find_targets(value: Any) -> Iterator[str]:
    if isinstance(value, dict) and "_target_" in value:
        target = _import_target(value["_target_"], "_target_")
        yield from (value["_target_"], f"{target.__module__}.{target.__qualname__}")  # Hydra checks both
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _find_targets(item)


def _import_target(target: str, key: str) -> Any:
    try:
        return get_object(target)
    except (ImportError, ValueError) as error:
        raise UserError(
            f"Cannot import {key}={target} ({error.__cause__ or error}). "
            "Put its module in the directory given to --config-dir, or on PYTHONPATH."
        ) from error
