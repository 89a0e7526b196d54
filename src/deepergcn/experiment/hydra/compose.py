"""Hydra's composition, with templates shared across a grid and errors that list the valid choices."""

import copy
import itertools
import math
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.metadata import distributions
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import IntervalSweep, Override, OverrideType, Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf, open_dict
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException

from deepergcn.errors import UserError, describe_python_limit
from deepergcn.experiment.cell import Cell
from deepergcn.experiment.config_files import CONFIG_MODULE, CONFIG_NAME
from deepergcn.experiment.suggestions import format_choice_error, format_unknown_key_error

MAX_GRID_SIZE = 100_000

# A prefix of config paths, the plugin that provides them, and our extra that installs it.
_PLUGIN_CONFIGS = (
    ("hydra/launcher/submitit", "hydra-submitit-launcher", "slurm"),
    ("hydra/launcher/ray", "hydra-ray-launcher", "ray"),
    ("hydra/sweeper/sampler/", "hydra-optuna-sweeper", "optuna"),
)


def compose_cell(overrides: Sequence[str]) -> Cell:
    """The cell for a single run. A Hydra application that calls this keeps its own state."""
    global_hydra = GlobalHydra.instance()
    previous, global_hydra.hydra = global_hydra.hydra, None
    try:
        with convert_hydra_errors(), initialize_config_module(CONFIG_MODULE):
            config = compose(CONFIG_NAME, list(overrides), return_hydra_config=True)
            config, hydra = _split_hydra_node(config)
            cell = Cell.from_config(config, hydra, overrides)
    finally:
        GlobalHydra.instance().hydra = previous
    if cell.in_sweep or find_sweep_option(hydra):
        raise UserError("These overrides describe a sweep. Start it with the command: deepergcn train -m ...")
    return cell


def find_sweep_option(hydra: DictConfig) -> str | None:
    """A launcher or sweeper setting in the `hydra` node. Hydra ignores those outside a sweep."""
    for group, default in (("hydra/launcher", "pool"), ("hydra/sweeper", "grid")):
        if (choice := hydra.runtime.choices[group]) not in (default, "basic"):
            return f"{group}={choice}"
    prefixes = ("hydra.launcher.", "hydra.sweeper.")
    return next((line for line in hydra.overrides.hydra if line.lstrip("+").startswith(prefixes)), None)


def get_first_point(lines: Sequence[str]) -> list[str]:
    """The overrides with each sweep replaced by its first value."""
    point = {}
    for override in OverridesParser.create().parse_overrides(list(lines)):
        key = override.get_key_element()
        if isinstance(interval := override.value(), IntervalSweep):
            point[key] = f"{key}={interval.start}"
        elif override.is_sweep_override():
            point[key] = f"{key}={next(override.sweep_string_iterator(), '')}"
        else:
            point[key] = str(override.input_line)
    return list(point.values())


def expand_grid(lines: Sequence[str]) -> list[list[str]]:
    """Every combination of the overrides' values. Of two overrides for one key, the later one applies."""
    axes = {}
    for override in OverridesParser.create().parse_overrides(list(lines)):
        key = override.get_key_element()
        if override.is_discrete_sweep():
            values = itertools.islice(override.sweep_string_iterator(), MAX_GRID_SIZE + 1)
            axes[key] = [f"{key}={value}" for value in values]
        elif override.is_sweep_override():
            raise UserError(f"{override.input_line} has no list of values, so it needs another sweeper.")
        else:
            axes[key] = [str(override.input_line)]
    if not 0 < math.prod(map(len, axes.values())) <= MAX_GRID_SIZE:
        raise UserError(
            f"A sweep has from 1 to {MAX_GRID_SIZE:,} cells. Check the ranges, or split the grid."
        )
    return [list(point) for point in itertools.product(*axes.values())]


def quote_value(text: str) -> str:
    """Quote `text` for use as the value of an override."""
    return QuotedString(text, Quote.single).with_quotes()


def compose_grid(loader: ConfigLoader, master: DictConfig, grid: Sequence[Sequence[str]]) -> list[Cell]:
    """One cell for each list of overrides.

    Composition is slow, so cells that differ only in plain values share one.
    """
    lines = list({line for overrides in grid for line in overrides})
    parsed = dict(zip(lines, OverridesParser.create().parse_overrides(lines), strict=True))
    preset = master.hydra.runtime.choices.get("sweep")
    if any(each.key_or_group == "sweep" and each.value() != preset for each in parsed.values()):
        raise UserError("sweep= takes one preset. Run one command for each, with the same out=.")
    groups = set(master.hydra.runtime.choices)
    templates: dict[tuple[str, ...], tuple[DictConfig, DictConfig]] = {}
    cells = []
    for overrides in grid:
        plain = {line: parsed[line] for line in overrides if _is_plain_value(parsed[line], groups)}
        template_key = tuple(plain[line].key_or_group if line in plain else line for line in overrides)
        if template_key not in templates:
            templates[template_key] = _split_hydra_node(loader.load_sweep_config(master, list(overrides)))
        template, hydra = templates[template_key]
        config = copy.deepcopy(template)
        for override in plain.values():
            OmegaConf.update(config, override.key_or_group, override.value())
        cells.append(Cell.from_config(config, hydra, overrides))
    return cells


@contextmanager
def convert_hydra_errors() -> Iterator[None]:
    """Turn Hydra's and OmegaConf's errors into short `UserError`s."""
    try:
        yield
    except (HydraException, OmegaConfBaseException) as error:
        raise UserError(_format_hydra_error(error)) from None


def _split_hydra_node(config: DictConfig) -> tuple[DictConfig, DictConfig]:
    hydra = config.hydra
    with open_dict(config):
        del config["hydra"]
    return config, hydra


def _is_plain_value(override: Override, groups: set[str]) -> bool:
    return (
        override.type == OverrideType.CHANGE
        and override.package is None
        and override.key_or_group not in groups
        and not isinstance(override.value(), dict | list)
    )


def _format_missing_plugin_error(group: str, name: str) -> str | None:
    """The message if the config `group`/`name` belongs to a Hydra plugin that is not installed."""
    for prefix, plugin, extra in _PLUGIN_CONFIGS:
        if f"{group}/{name}".startswith(prefix) and not any(distributions(name=plugin)):
            if extra == "ray" and sys.version_info >= (3, 15):
                return describe_python_limit("The Ray launcher", "Ray has no build for")
            return f"{plugin} is not installed. It needs an extra: pip install 'deepergcn[{extra}]'"
    return None


def _format_hydra_error(error: Exception) -> str:
    cause = error.__cause__
    if isinstance(cause, UserError):
        return str(cause)
    if isinstance(error, MissingConfigException):
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if message := _format_missing_plugin_error(group, name):
            return message
        if error.options:
            return format_choice_error(f"{group}={name} is not valid", name, error.options)
    if isinstance(cause, ConfigAttributeError | ConfigKeyError) and isinstance(cause.parent_node, DictConfig):
        # `full_key` ends at the first unknown component; only Hydra's message has the rest of the key.
        key = str(cause.full_key)
        whole_key = re.search(rf"'({re.escape(key)}\.\S+)'", str(error))
        root = OmegaConf.select(cause.parent_node, "." * len(key.split(".")), default=cause.parent_node)
        settings: Any = OmegaConf.to_container(root)
        return format_unknown_key_error(whole_key[1] if whole_key else key, settings)
    if isinstance(error, OverrideParseException):
        return (
            f"Cannot read {error.override!r}. Write key=value, and put a value with spaces or "
            """special characters in two pairs of quotes: 'key="some value"'."""
        )
    return "\n".join(text for text in (str(error), str(cause or "")) if text)
