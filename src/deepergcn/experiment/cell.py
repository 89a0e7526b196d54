"""One point of a grid: its validated settings, as plain values."""

import copy
import os
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue

from deepergcn.choices import AGGREGATORS
from deepergcn.errors import UserError
from deepergcn.experiment.config_files import GROUPS, read_defaults, read_group

if TYPE_CHECKING:
    from deepergcn.data.spec import DataSpec

DATA_PATHS = ("root", "path", "archive")

# Settings that do not affect the result. The data's content is hashed instead of its location.
UNHASHED_KEYS = {
    "out",
    "dry_run",
    "logger",
    "data.root",
    "data.archive",
    "trainer.cuda_graphs",
    "trainer.enable_progress_bar",
    "callbacks.diagnostics",
    "callbacks.checkpoint_seconds",
}


@dataclass(frozen=True, kw_only=True)
class Cell:
    settings: dict[str, Any]  # nested; a setting that does not apply is None
    choices: dict[str, str]  # each group's chosen name
    overrides: tuple[str, ...]
    config_directories: tuple[str, ...]  # the user's, which may also contain the module of a `_target_`
    in_sweep: bool
    ignored: dict[str, str] = field(default_factory=dict)  # the reason for each non-default, unused setting

    @classmethod
    def from_config(cls, config: DictConfig, hydra: DictConfig, overrides: Sequence[str]) -> Self:
        """Resolve and validate a composed configuration, given without its `hydra` node."""
        from deepergcn.experiment.schema import validate_settings  # not needed for --help

        try:
            settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
        except MissingMandatoryValue as error:
            raise UserError(
                f"This run needs a value for {error.full_key}: add {error.full_key}=..."
            ) from None
        validate_settings(settings)
        if any(_is_override_of(override, "model.uses") for override in overrides):
            raise UserError("model.uses describes the convolution, and cannot be overridden.")
        settings["model"].pop("uses", None)
        if not settings.get("remedy"):
            settings.pop("remedy", None)

        # A job may run in another directory, or on another machine.
        for options, key in [(settings, "out"), *((settings["data"], key) for key in DATA_PATHS)]:
            if options.get(key) is not None:
                options[key] = os.path.normpath(hydra.runtime.cwd / Path(str(options[key])).expanduser())
        choices = {group: hydra.runtime.choices.get(group) or "own" for group in GROUPS}
        return cls(
            settings=settings,
            choices=choices,
            overrides=tuple(overrides),
            config_directories=tuple(
                source.path for source in hydra.runtime.config_sources if source.schema == "file"
            ),
            in_sweep=hydra.mode is not None and hydra.mode.name == "MULTIRUN",
        ).drop_unused_settings()

    def drop_unused_settings(self, spec: DataSpec | None = None) -> Self:
        """Set the settings that cannot apply to None. Outside a sweep, overriding one of them raises."""
        settings, ignored = copy.deepcopy(self.settings), dict(self.ignored)
        for key, reason in _find_unused_settings(self.settings, spec):
            group, _, name = key.rpartition(".")
            options = settings[group] if group else settings
            value, options[name] = options.get(name), None
            if value is False or value in (None, "none"):
                continue
            explicit = [override for override in self.overrides if _is_override_of(override, key)]
            if explicit and not self.in_sweep:
                raise UserError(f"{explicit[0]} does not apply: {reason}. Remove this override.")
            if explicit or self.choices.get(key, value) != read_defaults().get(key):
                ignored[key] = reason
        return replace(self, settings=settings, ignored=ignored)

    def get_flat_config(self) -> dict[str, Any]:
        """The dotted keys and values that affect the result, as the record stores them."""
        flat = dict(_flatten_options(self.settings))
        for group in GROUPS:
            if self.settings[group] is not None and group not in UNHASHED_KEYS:
                builtin = group in ("model", "aggregator") and "_target_" not in self.settings[group]
                flat[group] = flat.pop(f"{group}.name") if builtin else self.choices[group]
        if "remedy" in self.settings:
            flat["remedy"] = "+".join(sorted(self.settings["remedy"]))
        if flat.get("data.path"):
            flat["data.path"] = Path(flat["data.path"]).name
        if str(flat.get("data._target_")).startswith("deepergcn."):
            del flat["data._target_"]
        return flat

    def format_command(self) -> str:
        """The command that runs this cell alone."""
        flags = ["-m"] if self.in_sweep else []
        flags += [f"--config-dir={directory}" for directory in self.config_directories[:1]]
        return shlex.join(["deepergcn", "train", *flags, *self.overrides])

    @property
    def rank_count(self) -> int:
        return self.settings["trainer"].get("devices", 1)


def _is_override_of(override: str, key: str) -> bool:
    return override.lstrip("+").startswith((f"{key}=", f"{key}."))


def _flatten_options(options: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in options.items():
        key = f"{prefix}{name}"
        if key in UNHASHED_KEYS:
            continue
        # An empty mapping is a value, except for a whole group such as scheduler=none.
        if isinstance(value, dict) and (value or not prefix):
            yield from _flatten_options(value, f"{key}.")
        else:
            yield key, value


def _find_model_settings() -> dict[str, list[str]]:
    """For each setting that a file in conf/model lists under `uses`, the models that use it."""
    models_by_key = defaultdict(list)
    for options in read_group("model").values():
        for key in options.get("uses", ()):
            models_by_key[key].append(options["name"])
    return models_by_key


def _find_unused_settings(settings: dict[str, Any], spec: DataSpec | None) -> Iterator[tuple[str, str]]:
    """Yield each unused key and the reason. With `spec`, also those that do not apply to the data."""
    model_name = None if "_target_" in settings["model"] else settings["model"]["name"]
    models_by_key = _find_model_settings()
    for key, names in models_by_key.items():
        if model_name not in names:
            yield key, f"it requires {' or '.join(f'model={name}' for name in names)}"
    aggregator = settings["aggregator"]
    if model_name in models_by_key["aggregator"] and "_target_" not in aggregator:
        for scalar in "tpy":
            names = [name for name, each in AGGREGATORS.items() if scalar in each.scalars]
            if aggregator["name"] not in names:
                reason = f"aggregator={aggregator['name']} has no {scalar}; {', '.join(names)} do"
                yield f"aggregator.{scalar}", reason
    if settings["residual"] != "reversible":
        yield "groups", "only residual=reversible has groups"
    else:
        yield "checkpointing", "reversible layers already recompute their activations"
    if spec is None:
        return

    if spec.level != "graph":
        for key in ("pooling", "virtual_node"):
            yield key, f"it is for graph tasks, and {spec.name} is a {spec.level} task"
    if spec.level == "graph":
        yield (
            "trainer.chunk_edges",
            f"it applies to a single graph, and {spec.name} has many; use data.batch_size",
        )
    if spec.level != "link":
        yield "link_layers", f"it is for link prediction, and {spec.name} is a {spec.level} task"
    if spec.edge_input != "float":
        yield "edge_encoder", f"it is for real-valued edge features, and {spec.name} has none"
