"""Which settings a study sweeps, and how settings are ordered and formatted."""

import json
import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from deepergcn.choices import AGGREGATORS, STANDARD_RESIDUALS
from deepergcn.results.config_keys import normalize_config

Value = str | int | float | None
# A run's config without its seed. Settings that do not apply are absent.
Settings = dict[str, Value]

_KEY_ORDER = ("data", "model", "depth", "width", "residual", "aggregator", "msg_norm")
# Baselines come first, because effects are measured against an axis's first level.
_CHOICE_ORDER = ("none", "fixed", "learned", "gcn", "deepergcn", *STANDARD_RESIDUALS, *AGGREGATORS)


def extract_settings(config: dict[str, Any]) -> Settings:
    """The config with hashable values, so that equal settings compare equal."""
    return {
        key: "null" if value is None else to_hashable(value)
        for key, value in normalize_config(config).items()
    }


def to_hashable(value: Any) -> Value:
    """Strings and finite numbers as they are; lists, booleans and the rest as their JSON text."""
    if value is None or type(value) in (str, int) or (type(value) is float and math.isfinite(value)):
        return value
    return json.dumps(value, sort_keys=True, default=str, ensure_ascii=False)


def format_value(value: object) -> str:
    """One printable line: control characters in users' text must not reach a terminal or break a row."""
    if value is None:
        return "–"
    text = str(value).removesuffix(".0") if isinstance(value, float) else str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def format_settings(settings: Settings, keys: Iterable[str]) -> str:
    return ", ".join(f"{format_value(key)}={format_value(settings[key])}" for key in keys if key in settings)


def get_values(settings: Settings, keys: Iterable[str]) -> tuple[Value, ...]:
    return tuple(settings.get(key) for key in keys)


def group_by[T](items: Iterable[T], key: Callable[[T], Any]) -> dict[Any, list[T]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def get_value_sort_key(value: Value) -> tuple[int, float, str]:
    if isinstance(value, str):
        return 2, _get_sort_index(value, _CHOICE_ORDER), value
    return (0, 0, "") if value is None else (1, value, "")


def get_name_sort_key(key: str) -> tuple[int, str]:
    return _get_sort_index(key if key.startswith("data.") else key.partition(".")[0], _KEY_ORDER), key


def _get_sort_index(name: str, order: tuple[str, ...]) -> int:
    return order.index(name) if name in order else len(order)


def list_levels(grid: Iterable[Settings], key: str) -> list[Value]:
    return sorted({settings.get(key) for settings in grid}, key=get_value_sort_key)


def is_choice(grid: Iterable[Settings], key: str) -> bool:
    """Whether the key picks a named alternative. Only such keys decide which other settings apply."""
    return any(isinstance(settings.get(key), str) for settings in grid)


def find_varying_keys(grid: Sequence[Settings]) -> list[str]:
    return [
        key for key in sorted(set().union(*grid), key=get_name_sort_key) if len(list_levels(grid, key)) > 1
    ]


def find_axes(grid: Sequence[Settings]) -> list[str]:
    """The varying settings that the user chose. Together they identify each cell of the grid.

    Excluded are options determined by their group's choice (`aggregator.learn_t`), and settings with
    one value that merely do not apply under some choices (`aggregator.t` under max). Settings changed
    together, such as depth and width, all stay: hiding one would credit its effect to the other.
    """
    varying = find_varying_keys(grid)
    candidates = [key for key in varying if not _is_determined_by_group(grid, key, varying)]
    single_valued = [key for key in candidates if len(set(list_levels(grid, key)) - {None}) == 1]
    axes = [key for key in candidates if key not in single_valued]
    for key in single_valued:
        if not _is_determined(grid, key, [axis for axis in axes if is_choice(grid, axis)]):
            axes.append(key)
    return sorted(axes, key=get_name_sort_key)


def _is_determined_by_group(grid: Sequence[Settings], key: str, varying: list[str]) -> bool:
    group = key.partition(".")[0]
    return group != key and group in varying and _is_determined(grid, key, [group])


def _is_determined(grid: Sequence[Settings], key: str, by: list[str]) -> bool:
    return len({get_values(s, by) for s in grid}) == len({get_values(s, [*by, key]) for s in grid})
