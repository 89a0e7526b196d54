"""The pydantic schema of the settings. Defaults are in conf/, and the names of variants in `choices`."""

from functools import cache
from typing import Annotated, Any, Literal, NotRequired, TypedDict

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, with_config

from deepergcn.choices import AGGREGATORS, NORMS, POOLINGS, list_variants
from deepergcn.errors import UserError
from deepergcn.experiment.suggestions import format_choice_error, format_suggestion, format_unknown_key_error

# Strict mode converts an int to a float and nothing else. Run hashes depend on that conversion.
_STRICT = ConfigDict(strict=True, allow_inf_nan=False)

Count = Annotated[int, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Fraction = Annotated[float, Field(ge=0, lt=1)]
# Hydra parses out=2024 as an int.
Text = Annotated[str, Field(min_length=1), BeforeValidator(lambda x: str(x) if type(x) is int else x)]
Group = Annotated[
    dict[Any, Any], Field(description="chosen in a defaults list, as `- override /GROUP: NAME`")
]


@with_config(_STRICT | {"extra": "forbid"})
class Settings(TypedDict):
    data: Group
    model: Group
    aggregator: Group
    remedy: NotRequired[Group]
    optimizer: Group
    scheduler: Group
    trainer: Group
    callbacks: Group
    logger: Group
    depth: Annotated[Count, Field(le=100_000)]
    width: Count
    residual: Literal[*list_variants("residual")]  # type: ignore[valid-type]
    msg_norm: Literal["none", "fixed", "learned"]
    norm: Literal[*NORMS]  # type: ignore[valid-type]
    mlp_layers: Count
    dropout: Fraction
    input_dropout: Fraction
    node_encoder: Literal["auto", "none"]
    edge_encoder: Literal["linear", "shared"]
    output_layer: Literal["linear", "conv"]
    final_relu: bool
    pooling: Literal[*POOLINGS]  # type: ignore[valid-type]
    virtual_node: bool
    link_layers: Count
    groups: Annotated[int, Field(ge=2)]
    checkpointing: bool
    seed: Annotated[int, Field(ge=0, le=2**32 - 1)]
    out: Text
    dry_run: bool


@with_config(_STRICT)
class GroupOptions(TypedDict):
    """A group's options that a subclass does not list go unchecked to the group's class."""


class DataOptions(GroupOptions, total=False):
    path: Annotated[Text, Field(description="the path of the input data")]
    batch_size: Count
    parts: Count
    eval_parts: Count


class ModelOptions(GroupOptions):
    name: Literal[*list_variants("model")]  # type: ignore[valid-type]


@with_config(_STRICT | {"extra": "forbid"})
class AggregatorOptions(GroupOptions):
    name: Literal[*AGGREGATORS]  # type: ignore[valid-type]
    t: NotRequired[float | None]
    p: NotRequired[float | None]
    y: NotRequired[float | None]


class OptimizerOptions(GroupOptions, total=False):
    lr: Positive
    weight_decay: NonNegative
    momentum: Fraction
    decay_first_layer_only: bool


class SchedulerOptions(GroupOptions, total=False):
    T_max: Count
    step_size: Count
    patience: Annotated[int, Field(ge=0)]
    gamma: Positive
    factor: Positive


class TrainerOptions(GroupOptions, total=False):
    max_epochs: Count
    accelerator: Literal["auto", "cpu", "gpu", "cuda", "mps"]
    devices: Annotated[Count, Field(le=64)]
    precision: Annotated[
        Literal["32-true", "bf16-mixed"], BeforeValidator(lambda x: f"{x}-true" if type(x) is int else x)
    ]
    deterministic: bool
    gradient_clip_val: Positive | None
    check_val_every_n_epoch: Count
    accumulate_grad_batches: Count
    chunk_edges: Count | None
    cuda_graphs: bool
    sync_batchnorm: bool
    enable_progress_bar: bool


class CallbackOptions(GroupOptions, total=False):
    patience: Count | None
    diagnostics: bool
    checkpoint_seconds: NonNegative


class LoggerOptions(GroupOptions, total=False):
    name: Literal["csv", "wandb"]
    project: Text
    entity: Text | None
    mode: Literal["online", "offline"]


@with_config(_STRICT | {"extra": "forbid"})
class PoolOptions(TypedDict, total=False):
    workers: Count | None
    threads: Count | None
    jobs_per_gpu: Count | None


_GROUP_SCHEMAS = {
    "data": DataOptions,
    "model": ModelOptions,
    "aggregator": AggregatorOptions,
    "optimizer": OptimizerOptions,
    "scheduler": SchedulerOptions,
    "trainer": TrainerOptions,
    "callbacks": CallbackOptions,
    "logger": LoggerOptions,
}
# The Trainer arguments that training sets itself, each with the alternative or the reason.
FIXED_TRAINER_OPTIONS = {
    "strategy": "use trainer=ddp",
    "num_nodes": "trainer=ddp runs on one machine",
    "plugins": "use trainer.precision or trainer=ddp",
    "logger": "use logger=",
    "callbacks": "use +callbacks.NAME._target_=",
    "default_root_dir": "use out=",
    "enable_checkpointing": "every run writes checkpoints; see callbacks.checkpoint_seconds",
    "enable_model_summary": "dry_run=true prints the parameter count",
    "num_sanity_val_steps": "no validation precedes training",
    "use_distributed_sampler": "the dataset's sampler distributes the batches",
}

# The wording of JSON Schema's types and bounds in error messages.
_TYPES = {"integer": "an integer", "number": "a number", "boolean": "true or false", "string": "text"}
_BOUNDS = {
    "minimum": "of at least",
    "exclusiveMinimum": "above",
    "maximum": "at most",
    "exclusiveMaximum": "below",
}

_create_adapter = cache(TypeAdapter)


def validate_settings(settings: dict[str, Any]) -> None:
    """Raise `UserError` for the first invalid setting. Normalize values in place, for equal hashes."""
    validate_options(settings, Settings)
    for group, schema in _GROUP_SCHEMAS.items():
        if group in ("model", "aggregator", "logger"):
            if "_target_" in settings[group]:
                continue
            if "name" not in settings[group]:
                raise UserError(f"The {group}'s file needs a `_target_`, the class to build.")
        validate_options(settings[group], schema, f"{group}.")
    _validate_combinations(settings)


def validate_options(options: dict[str, Any], schema: type, prefix: str = "") -> None:
    """Validate and normalize `options` in place. `prefix` precedes their names in error messages."""
    adapter: TypeAdapter[Any] = _create_adapter(schema)
    try:
        options.update(adapter.validate_python(options))
    except ValidationError as error:
        # An unknown key comes first: it may be the misspelling of a missing one.
        details = min(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        name = str(details["loc"][0])
        key, field = prefix + name, adapter.json_schema()["properties"].get(name)
        if field is None:
            known = {each: value for each, value in options.items() if each in schema.__annotations__}
            for parent in reversed(prefix.split(".")[:-1]):
                known = {parent: known}
            raise UserError(format_unknown_key_error(key, known)) from None
        if name not in options:
            raise UserError(f"The setting {key!r} cannot be removed.") from None
        value = "null" if options[name] is None else options[name]
        hint = format_suggestion(str(value), field.get("enum", ()))
        raise UserError(
            f"{key}={value} is not valid: {key} must be {_describe_field(field)}.{hint}"
        ) from None


def _describe_field(field: dict[str, Any]) -> str:
    """The values that a JSON Schema accepts, in words."""
    if "anyOf" in field:
        return ", or ".join(map(_describe_field, field["anyOf"]))
    if "enum" in field:
        return f"one of {', '.join(field['enum'])}"
    bounds = " and ".join(f"{words} {field[key]:,}" for key, words in _BOUNDS.items() if key in field)
    return field.get("description") or f"{_TYPES.get(field['type'], field['type'])} {bounds}".strip()


def _validate_combinations(settings: dict[str, Any]) -> None:
    aggregator = settings["aggregator"]
    for scalar in () if "_target_" in aggregator else AGGREGATORS[aggregator["name"]].scalars:
        if aggregator.get(scalar) is None:
            raise UserError(f"aggregator.{scalar}=null is not valid: {aggregator['name']} needs a number.")
    for name, options in settings.get("remedy", {}).items():
        if name not in (remedies := list_variants("remedy")):
            raise UserError(format_choice_error(f"remedy.{name} is not a remedy", str(name), remedies))
        if not isinstance(options, dict):
            raise UserError(f"remedy.{name}={options} is not valid: write remedy.{name}.OPTION=VALUE.")
    if settings["residual"] == "reversible" and settings["width"] % settings["groups"]:
        raise UserError(
            f"residual=reversible splits the width into equal groups, but width={settings['width']} "
            f"is not a multiple of groups={settings['groups']}."
        )
    for option, reason in FIXED_TRAINER_OPTIONS.items():
        if option in settings["trainer"]:
            raise UserError(f"trainer.{option} cannot be set: {reason}.")
