"""Run identity: which experiments are equal, and which stored run belongs to each.

An experiment is its settings' values, its data's fingerprint and the user's own code. A run is an
experiment and a seed. The names of the files that the values came from are excluded.
"""

import hashlib
import inspect
import json
import re
import sys
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from deepergcn.errors import UserError
from deepergcn.experiment.config_files import GROUPS
from deepergcn.results.config_keys import is_fingerprinted, is_library_target, normalize_config
from deepergcn.results.records import DamagedRecordError, read_config, read_identity, read_record
from deepergcn.results.revisions import (
    NUMERICS_REVISION,
    Trait,
    find_missing_fixes,
    get_required_revision,
)

if TYPE_CHECKING:
    from deepergcn.data import GraphData

type Config = Mapping[str, Any]

_TRAINER = "pytorch_lightning.Trainer"
# The model passes its own value for this argument unless the user gives one, even the layer's default.
_OVERRIDDEN_DEFAULTS = ("model.concat",)


class RunLocation(NamedTuple):
    directory: Path
    cell_id: str  # in checkpoints, and the wandb group; shared by the seeds of an experiment


def hash_experiment(config: Config, fingerprint: str) -> str:
    """Equal for two flat configs exactly if they describe the same training, apart from the seed."""
    values = {}
    for key, value in normalize_config(config).items():
        if is_fingerprinted(config, key) or _is_choice_name(config, key) or _has_default_value(config, key):
            continue
        if key.endswith("._target_"):
            value = _shorten_target(str(value))
        elif key.startswith(("optimizer.", "scheduler.")) and _has_library_owner(config, key):
            value = _convert_to_float(value)
        values[key] = value + 0.0 if isinstance(value, float) else value  # -0.0 is 0.0
    return _hash_json([values, fingerprint, "experiment"])


def find_data_traits(data: GraphData) -> list[str]:
    spec, arrays = data.spec, data.store.arrays
    weights = arrays.get("edge_weight", arrays.get("adj")) if spec.edge_input == "weight" else None
    traits = {
        Trait.EDGE_FEATURES: spec.edge_input in ("float", "bond"),
        Trait.EDGE_WEIGHTS: spec.edge_input == "weight",
        Trait.SIGNED_WEIGHTS: weights is not None and weights.min(initial=0) < 0,
        Trait.FULL_BATCH: spec.full_batch,
        Trait.NODE_EMBEDDING: spec.node_encoder == "embedding",
    }
    return [str(trait) for trait, is_present in traits.items() if is_present]


def find_layer_traits(config: Config) -> list[str]:
    if "model._target_" not in config:
        return []
    # A factory function may return any layer.
    forward = getattr(_find_loaded(str(config["model._target_"])), "forward", None)
    takes_batch = forward is None or "batch" in inspect.signature(forward).parameters
    return [str(Trait.LAYER_TAKES_BATCH)] if takes_batch else []


class _StoredRun(NamedTuple):
    location: RunLocation
    seed: Any
    config: Config | None  # None if it is equivalent to that of the run being located
    numerics_revision: int


class RunIndex:
    """The runs in one output directory, by experiment. `locate_run` adds the new runs that it returns."""

    def __init__(self, output_directory: Path) -> None:
        self._output_directory = output_directory
        self._runs: dict[str, list[_StoredRun]] = defaultdict(list)
        # Directories without identity.json: the first release's, and those that have not started.
        self._format_1_configs: dict[Path, Config | None] = {}
        self._indexed_fingerprints: set[str] = set()
        for directory in sorted(output_directory.glob("*-*/")):
            if (identity := read_identity(directory)) is None:
                self._format_1_configs[directory] = _read_stored_config(directory)
            elif identity["directory_name"] == directory.name:  # a renamed run is excluded
                location = RunLocation(directory, identity["cell_id"])
                run = _StoredRun(location, identity["seed"], None, identity["numerics_revision"])
                self._runs[identity["experiment_id"]].append(run)

    def locate_run(self, config: Config, fingerprint: str, traits: Collection[str]) -> RunLocation:
        """The stored run of this experiment and seed, unless a fix has outdated it; otherwise a new one."""
        self._index_format_1(config, fingerprint)
        experiment_id, seed = hash_experiment(config, fingerprint), config["seed"]
        revision = get_required_revision(config, traits)
        current = [
            run
            for run in self._runs[experiment_id]
            if run.numerics_revision >= revision or _is_unaffected(run, config, traits)
        ]
        if same_seed := [run.location for run in current if run.seed == seed]:
            # The first release could store one run under two spellings.
            return max(same_seed, key=lambda location: _is_finished(location.directory))
        # Checkpoints are averaged only if they share a cell id, so new seeds take that of the stored ones.
        cell_id = current[0].location.cell_id if current else _hash_json([experiment_id, revision])
        name = _format_directory_name(config, _hash_json([experiment_id, revision, seed]))
        location = RunLocation(self._output_directory / name, cell_id)
        self._runs[experiment_id].append(_StoredRun(location, seed, None, NUMERICS_REVISION))
        return location

    def _index_format_1(self, config: Config, fingerprint: str) -> None:
        """Index the directories whose name proves that they were trained on this data."""
        candidates = {}
        if fingerprint not in self._indexed_fingerprints:
            self._indexed_fingerprints.add(fingerprint)
            candidates = {path: stored for path, stored in self._format_1_configs.items() if stored}
        own_directory = self._output_directory / _get_format_1_name(config, fingerprint)
        if self._format_1_configs.get(own_directory, config) is None:  # its config.yaml is missing
            candidates[own_directory] = config
        for directory, stored in candidates.items():
            if directory.name == _get_format_1_name(stored, fingerprint):
                del self._format_1_configs[directory]
                location = RunLocation(directory, _hash_format_1({**stored, "seed": None}, fingerprint))
                run = _StoredRun(location, stored.get("seed"), stored, 1)
                self._runs[hash_experiment(stored, fingerprint)].append(run)


def _is_unaffected(run: _StoredRun, config: Config, traits: Collection[str]) -> bool:
    record = _read_intact_record(run.location.directory) or {"config": run.config or config}
    return not find_missing_fixes({**record, "numerics_revision": run.numerics_revision}, traits)


def _is_finished(directory: Path) -> bool:
    return (record := _read_intact_record(directory)) is not None and record["status"] != "failed"


def _read_intact_record(directory: Path) -> dict[str, Any] | None:
    try:
        return read_record(directory)
    except DamagedRecordError, OSError:
        return None


def _read_stored_config(directory: Path) -> Config | None:
    try:
        record = read_record(directory)
    except UserError, OSError:  # an unusable record matters only to the run that owns it
        record = None
    return record["config"] if record else read_config(directory)


def _format_directory_name(config: Config, digest: str) -> str:
    components = [config.get(key) for key in ("data", "model", "aggregator", "residual", "remedy")]
    components += [f"d{config.get('depth')}", f"w{config.get('width')}", f"s{config.get('seed')}"]
    name = re.sub(r"[^\w+-]", "_", "-".join(str(word) for word in components if word))
    return f"{name[:120]}-{digest}"


def _get_format_1_name(config: Config, fingerprint: str) -> str:
    return _format_directory_name(config, _hash_format_1(config, fingerprint))


def _hash_format_1(config: Config, fingerprint: str) -> str:
    """The first release's hash: with the seed it ends a directory's name, and without it is the cell id."""
    return _hash_json([{str(key): value for key, value in config.items() if value is not None}, fingerprint])


def _hash_json(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:12]


def _is_choice_name(config: Config, key: str) -> bool:
    """Whether the key only names a group's file. A built-in model or aggregator has no other value."""
    return key in GROUPS and (key not in ("model", "aggregator") or f"{key}._target_" in config)


def _get_owner(config: Config, key: str) -> str | None:
    """The import path of the class that takes the key as an argument."""
    group = key.rpartition(".")[0]
    return _TRAINER if group == "trainer" else config.get(f"{group}._target_")


def _has_library_owner(config: Config, key: str) -> bool:
    return is_library_target(_get_owner(config, key))


def _has_default_value(config: Config, key: str) -> bool:
    if (owner := _get_owner(config, key)) is None or key in _OVERRIDDEN_DEFAULTS:
        return False
    defaults = _get_defaults(_find_loaded(str(owner)))
    if (name := key.rpartition(".")[2]) not in defaults:
        return False
    value, default = config[key], defaults[name]
    if key.startswith(("optimizer.", "scheduler.")):
        value, default = _convert_to_float(value), _convert_to_float(default)
    # Elsewhere 1 and 1.0 may differ: Lightning and PyG take one as a count and the other as a fraction.
    return repr(value) == repr(list(default) if isinstance(default, tuple) else default)


def _convert_to_float(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [_convert_to_float(item) for item in value]
    return float(value) if type(value) is int and abs(value) < 2**53 else value


@cache
def _get_defaults(owner: Any) -> dict[str, Any]:
    try:
        parameters = inspect.signature(owner).parameters
    except TypeError, ValueError:
        return {}
    return {name: each.default for name, each in parameters.items() if each.default is not each.empty}


def _shorten_target(target: str) -> str:
    """A library class's shortest import path: `torch.optim.Adam` for `torch.optim.adam.Adam`."""
    if is_library_target(target) and (definition := _find_loaded(target)) is not None:
        *modules, name = target.split(".")
        for count in range(1, len(modules)):
            if _find_loaded(path := ".".join([*modules[:count], name])) is definition:
                return path
    return target


def _find_loaded(target: str) -> Any:
    """The target if its module is already imported. A stored config must not cause an import."""
    module_name, _, name = target.rpartition(".")
    if not module_name:
        return None
    return getattr(sys.modules.get(module_name) or _find_loaded(module_name), name, None)
