"""Equivalence rules for the keys of a flat config. Run identity and reports share these rules."""

from collections.abc import Mapping
from typing import Any

# The options of a built-in dataset that its fingerprint does not cover.
LOADER_KEYS = ("data.batch_size", "data.parts", "data.eval_parts")
# A `_target_` in these packages is not the user's code, so its source is not hashed.
LIBRARY_PACKAGES = ("deepergcn", "torch", "torch_geometric", "pytorch_lightning", "lightning")

# Flags beside a `_target_` that are not its arguments; null, false and absent all turn them off.
_FLAG_KEYS = ("trainer.sync_batchnorm", "model.ignore_edge_features")


def normalize_config(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config without its seed and without the keys that are equivalent to an absent one.

    Null marks a setting that does not apply, except as the argument of a `_target_`, where it is a value.
    """
    normalized = {
        str(key): value
        for key, value in config.items()
        if key != "seed"
        and (value is not None or is_target_argument(config, str(key)))
        and (value or key not in _FLAG_KEYS)
    }
    if normalized.get("trainer.accelerator") == "cuda":
        normalized["trainer.accelerator"] = "gpu"
    for key, target in config.items():
        # The first release hashed the source of deepergcn's and Lightning's classes too.
        if str(key).endswith("._target_") and is_library_target(target):
            source_key = key.removesuffix("_target_") + "source"
            if isinstance(source := normalized.get(source_key), str) and len(source) == 10:
                del normalized[source_key]
    return normalized


def is_target_argument(config: Mapping[str, Any], key: str) -> bool:
    """Whether the key's value is passed to a class that the config names, at any depth."""
    while key := key.rpartition(".")[0]:
        if config.get(f"{key}._target_"):
            return True
    return False


def is_fingerprinted(config: Mapping[str, Any], key: str) -> bool:
    """Whether the key affects a result only through the data's fingerprint."""
    return key.startswith("data.") and key not in LOADER_KEYS and "data._target_" not in config


def is_library_target(target: object) -> bool:
    return str(target).partition(".")[0] in LIBRARY_PACKAGES
