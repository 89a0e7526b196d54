"""Canonicalizes settings, so that two runs have equal settings exactly if they are one experiment."""

from collections.abc import Sequence

from deepergcn.results.config_keys import is_fingerprinted, is_target_argument
from deepergcn.results.runs import Run
from deepergcn.results.settings import find_varying_keys, group_by

# The names of files that only preset options. The options themselves are settings too.
_PRESET_NAMES = {"trainer": {"default", "cpu", "gpu", "ddp"}, "callbacks": {"default", "none"}}


def unify_experiments(runs: Sequence[Run]) -> None:
    """Give the seeds of each experiment the settings of its first run."""
    for experiment_id, group in group_by(runs, lambda run: run.record.get("experiment_id")).items():
        if experiment_id is not None:
            for run in group[1:]:
                run.settings = dict(group[0].settings)


def canonicalize_settings(runs: Sequence[Run], *, share_fingerprint: bool) -> None:
    """Rewrite the settings of one ranking's runs, so that only differences in training become axes."""
    if share_fingerprint:
        for key in find_varying_keys([run.settings for run in runs]):
            for run in runs:
                if is_fingerprinted(run.settings, key):
                    run.settings.pop(key, None)
    for group, names in _PRESET_NAMES.items():
        preset_runs = [run for run in runs if run.settings.get(group) in names]
        if len({run.settings[group] for run in preset_runs}) > 1:
            for run in preset_runs:
                run.settings[group] = "default"
    _separate_counts_from_fractions(runs)


def _separate_counts_from_fractions(runs: Sequence[Run]) -> None:
    """`trainer.limit_train_batches=1` is one batch and `1.0` is all of them, but Python has 1 == 1.0."""
    integers = {item for run in runs for item in run.settings.items() if type(item[1]) is int}
    for run in runs:
        for key, value in run.settings.items():
            if type(value) is not float or (key, value) not in integers:
                continue
            group = key.partition(".")[0]
            is_argument = group not in ("optimizer", "scheduler") and is_target_argument(run.settings, key)
            if group == "trainer" or is_argument:
                run.settings[key] = repr(value)
