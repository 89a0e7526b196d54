"""The packaged YAML files, read without composing them."""

from functools import cache
from importlib.resources import files
from typing import Any

import yaml

CONFIG_MODULE = "deepergcn.conf"
CONFIG_NAME = "train"
# The groups whose chosen file is recorded by name.
GROUPS = ("data", "model", "aggregator", "optimizer", "scheduler", "trainer", "callbacks", "logger")


@cache
def read_defaults() -> dict[str, Any]:
    """The top-level settings and each group's choice, before any override."""
    root = _parse_yaml((files(CONFIG_MODULE) / f"{CONFIG_NAME}.yaml").read_bytes())
    return root | {group: name for entry in root["defaults"][1:] for group, name in entry.items()}


@cache
def read_group(group: str) -> dict[str, dict[str, Any]]:
    """The content of each of the group's files, by name."""
    directory = files(CONFIG_MODULE) / group
    paths = {path.name: path for path in directory.iterdir()} if directory.is_dir() else {}
    return {
        name.removesuffix(".yaml"): _parse_yaml(paths[name].read_bytes())
        for name in sorted(paths)
        if name.endswith(".yaml")
    }


def _parse_yaml(content: bytes) -> dict[str, Any]:
    return yaml.load(content, getattr(yaml, "CSafeLoader", yaml.SafeLoader)) or {}
