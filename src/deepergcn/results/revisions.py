"""Numerics revisions: the fixes that changed training results, and the runs that each one affects.

To release such a fix, increment `NUMERICS_REVISION` and add a `Fix` of that revision. Stored runs that it
affects are then trained again and reported apart; all others stay finished.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from enum import StrEnum, auto
from typing import Any, NamedTuple

NUMERICS_REVISION = 2

type Config = Mapping[str, Any]
type Record = Mapping[str, Any]


class Trait(StrEnum):
    """A property that a fix may depend on and that a run's config does not state."""

    EDGE_FEATURES = auto()
    EDGE_WEIGHTS = auto()
    SIGNED_WEIGHTS = auto()
    FULL_BATCH = auto()
    NODE_EMBEDDING = auto()
    LAYER_TAKES_BATCH = auto()  # the only trait of the model; the others describe the data


class Fix(NamedTuple):
    revision: int
    subject: str  # completes "the fix to ..."
    applies: Callable[[Config, Collection[str]], bool]
    gpu_only: bool = False


def _has_edge_input(traits: Collection[str]) -> bool:
    return Trait.EDGE_FEATURES in traits or Trait.EDGE_WEIGHTS in traits


def _scores_edges_of_whole_graph(config: Config, traits: Collection[str]) -> bool:
    is_whole_graph = Trait.FULL_BATCH in traits and config.get("data.eval_parts") in (None, 1)
    is_genconv = config.get("model") == "deepergcn" and "model._target_" not in config
    return is_genconv and is_whole_graph and _has_edge_input(traits)


def _recomputes_custom_code(config: Config, traits: Collection[str]) -> bool:
    """Whether code that may draw random numbers runs twice. Checkpointing always replayed torch's."""
    targets = [str(config[key]) for key in ("model._target_", "aggregator._target_") if key in config]
    if config.get("residual") == "reversible":
        return bool(targets)
    return bool(config.get("checkpointing")) and not all(t.startswith("torch_geometric.") for t in targets)


def _sets_ignored_trainer_option(config: Config, traits: Collection[str]) -> bool:
    names = "limit_val_batches", "limit_test_batches", "val_check_interval"
    is_clipped_by_value = config.get("trainer.gradient_clip_algorithm") == "value"
    return is_clipped_by_value or any(config.get(f"trainer.{name}") is not None for name in names)


FIXES = (
    Fix(2, "GPU scoring with edge features", _scores_edges_of_whole_graph, gpu_only=True),
    Fix(2, "norm=instance", lambda config, _: config.get("norm") == "instance"),
    Fix(
        2,
        "GCN with signed edge weights",
        lambda config, traits: config.get("model") == "gcn" and Trait.SIGNED_WEIGHTS in traits,
    ),
    Fix(
        2,
        "edge features in custom layers",
        lambda config, traits: "model._target_" in config and _has_edge_input(traits),
    ),
    Fix(
        2,
        "the batch argument of custom layers",
        lambda _, traits: Trait.LAYER_TAKES_BATCH in traits and Trait.FULL_BATCH not in traits,
    ),
    Fix(2, "ignored Trainer arguments", _sets_ignored_trainer_option),
    Fix(2, "random numbers in recomputed custom layers", _recomputes_custom_code),
    Fix(
        2,
        "gradient clipping of node embeddings",
        lambda config, traits: (
            Trait.NODE_EMBEDDING in traits and config.get("trainer.gradient_clip_val") is not None
        ),
    ),
)


def get_required_revision(config: Config, traits: Collection[str]) -> int:
    """The revision of the last fix that applies to these settings on any device."""
    return max((fix.revision for fix in FIXES if fix.applies(config, traits)), default=1)


def find_missing_fixes(record: Record, traits: Collection[str]) -> list[Fix]:
    """The fixes that affect a stored run and that its code lacked. An unfinished run has no `status`."""
    revision = record.get("numerics_revision") or 1
    return [
        fix
        for fix in FIXES
        if fix.revision > revision
        and fix.applies(record["config"], traits)
        and (not fix.gpu_only or _may_have_used_gpu(record))
    ]


def infer_traits(config: Config, stated: Sequence[Record]) -> set[str]:
    """The traits of a revision 1 run, whose record has none.

    `stated` holds records with `traits` for the same data. Without any, only the config is evidence,
    and it does not show edge weights.
    """
    name = str(config.get("data"))
    if stated:
        traits = set(stated[0]["traits"]) - {Trait.LAYER_TAKES_BATCH, Trait.FULL_BATCH}
        is_one_graph = any(
            Trait.FULL_BATCH in record["traits"] or record["config"].get("data.parts") not in (None, 1)
            for record in stated
        )
    else:
        has_bonds = name == "smiles" or name.startswith("ogbg-mol")
        traits = {Trait.EDGE_FEATURES} if has_bonds or config.get("edge_encoder") else set()
        traits |= {Trait.NODE_EMBEDDING} if name == "ogbl-ddi" else set()
        is_one_graph = "data.parts" in config and config.get("pooling") is None
    if (is_one_graph and config.get("data.parts") in (None, 1)) or config.get("link_layers"):
        traits.add(Trait.FULL_BATCH)
    target = config.get("model._target_")
    if any(
        Trait.LAYER_TAKES_BATCH in record["traits"] and record["config"].get("model._target_") == target
        for record in stated
    ):
        traits.add(Trait.LAYER_TAKES_BATCH)
    return traits


def _may_have_used_gpu(record: Record) -> bool:
    if record["config"].get("trainer.accelerator") in ("cpu", "mps"):
        return False
    # Only a run that reached its end recorded its device.
    hardware = record.get("hardware")
    if record.get("status") in ("done", "diverged") and isinstance(hardware, dict):
        return bool(hardware.get("gpu"))
    return True
