"""The files that describe a run. Imports stay light: every job and every resumed sweep needs this."""

import json
import math
from pathlib import Path
from typing import Any

import yaml

from deepergcn.errors import UserError
from deepergcn.files import write_text

FORMAT = 1
RECORD_NAME = "result.json"
CONFIG_NAME = "config.yaml"
IDENTITY_NAME = "identity.json"
STATUSES = ("done", "diverged", "failed")

# The type of each field that a report computes with; any of them may be null.
_FIELD_TYPES: dict[str, tuple[type, ...]] = {
    "metric": (str,),
    "higher_is_better": (bool,),
    "valid": (int, float),
    "test": (int, float),
    "best_epoch": (int,),
    "epochs": (int,),
    "params": (int,),
    "train_seconds_per_epoch": (int, float),
    "peak_memory_mb": (int, float),
    "evaluation": (str,),
    "data_fingerprint": (str,),
    "generated_data": (bool,),
    "experiment_id": (str,),
    "numerics_revision": (int,),
    "traits": (list,),
    "data_summary": (dict,),
}
_IDENTITY_TYPES = {
    "experiment_id": str,
    "cell_id": str,
    "directory_name": str,
    "seed": int,
    "numerics_revision": int,
    "traits": list,
    "data_fingerprint": str,
    "metric": str,
}


class DamagedRecordError(UserError):
    """The file is not a run record, so the run has to be repeated."""


class NewerRecordError(UserError):
    """A later release wrote the record. It may be a good result, so it must not be overwritten."""


def write_record(run_directory: Path, record: dict[str, Any]) -> dict[str, Any]:
    """Write the record atomically, and return it as `read_record` would.

    The format number is added, absent fields become null, and so do NaN and infinite measurements.
    """
    stored = _complete_record({"format": FORMAT, **record})
    text = json.dumps(stored, indent=2) + "\n"
    write_text(run_directory / RECORD_NAME, text)
    return json.loads(text)


def read_record(folder: Path) -> dict[str, Any] | None:
    """The run's record, or None if it has not ended yet."""
    path = folder / RECORD_NAME
    try:
        record = json.loads(path.read_text(encoding="utf-8"))
        if not isinstance(record, dict) or not isinstance(record.get("format"), int):
            raise ValueError("it has no format number")
        if record["format"] <= FORMAT:
            return _complete_record(record)
    except FileNotFoundError:
        return None
    except (ValueError, RecursionError) as error:
        raise DamagedRecordError(f"{path} is damaged ({error}). Repeat the run to replace it.") from error
    raise NewerRecordError(
        f"{path} has format {record['format']}, and this release reads up to {FORMAT}. Upgrade deepergcn."
    )


def read_config(run_directory: Path) -> dict[str, Any] | None:
    """The flat config that was written before training, or None if it is missing or damaged."""
    # PyYAML's C loader, where it was built, is much faster on many unfinished runs.
    loader = yaml.CSafeLoader if yaml.__with_libyaml__ else yaml.SafeLoader
    try:
        config = yaml.load((run_directory / CONFIG_NAME).read_text(encoding="utf-8"), loader)
    except OSError, ValueError, yaml.YAMLError:
        return None
    return config if isinstance(config, dict) and "data" in config and "seed" in config else None


def write_identity(run_directory: Path, fields: dict[str, Any]) -> None:
    fields = fields | {"directory_name": run_directory.name}
    identity = {name: fields[name] for name in _IDENTITY_TYPES}
    write_text(run_directory / IDENTITY_NAME, json.dumps(identity, indent=2) + "\n")


def read_identity(run_directory: Path) -> dict[str, Any] | None:
    """The identity of the run, finished or not. None if the file is damaged, or absent as in revision 1."""
    try:
        identity = json.loads((run_directory / IDENTITY_NAME).read_text(encoding="utf-8"))
        is_valid = all(isinstance(identity[name], kind) for name, kind in _IDENTITY_TYPES.items())
    except OSError, ValueError, TypeError, KeyError, RecursionError:
        return None
    return {name: identity[name] for name in _IDENTITY_TYPES} if is_valid else None


def _complete_record(record: dict[str, Any]) -> dict[str, Any]:
    """A copy with every typed field present; raises ValueError if the record breaks the format."""
    if record.get("status") not in STATUSES:
        raise ValueError(f"status is not one of {', '.join(STATUSES)}")
    if not isinstance(record.get("config"), dict):
        raise ValueError("config is not a mapping")
    record = dict(record)
    for field, types in _FIELD_TYPES.items():
        value = record.setdefault(field, None)
        if value is not None and not isinstance(value, types):
            raise ValueError(f"{field} is {type(value).__name__}, not {types[-1].__name__}")
        if isinstance(value, float) and not math.isfinite(value):
            record[field] = None
    return record
