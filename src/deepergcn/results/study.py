"""Sorts a study's runs into cells (equal but for the seed) and rankings (one dataset and metric)."""

from collections import Counter
from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

from deepergcn.results.revisions import Fix, find_missing_fixes, infer_traits
from deepergcn.results.runs import STATES, Run, load_runs
from deepergcn.results.settings import (
    Settings,
    Value,
    find_axes,
    find_varying_keys,
    format_settings,
    format_value,
    get_value_sort_key,
    get_values,
    group_by,
)
from deepergcn.results.spellings import canonicalize_settings, unify_experiments
from deepergcn.results.statistics import Summary, summarise_values

_METRIC_NAMES = {"rocauc": "ROC-AUC", "ap": "average precision", "acc": "accuracy", "rmse": "RMSE"}


@dataclass(eq=False)
class Cell:
    runs: list[Run]  # one per seed

    @property
    def settings(self) -> Settings:
        return self.runs[0].settings

    @cached_property
    def done(self) -> list[Run]:
        """The scored runs. A diverged run's last finite score is not a result of its settings."""
        return [run for run in self.runs if run.state == "done"]

    @cached_property
    def states(self) -> Counter[str]:
        return Counter(run.state for run in self.runs)

    @property
    def unscored_count(self) -> int:
        """The runs that ended without a score, for a cause that may correlate with their scores."""
        return self.states["diverged"] + self.states["failed"] + self.states["unscored"]

    @property
    def is_mostly_unscored(self) -> bool:
        return self.unscored_count > len(self.done)

    @property
    def best_at_end(self) -> int:
        return sum(run.best_at_end for run in self.done)

    @property
    def params(self) -> int | None:
        return next((run.record["params"] for run in self.runs if run.record.get("params")), None)

    @property
    def peak_memory_mb(self) -> float | None:
        return max(self._get_measurements("peak_memory_mb"), default=None)

    def get_scores(self, split: str) -> dict[Hashable, float]:
        return {run.seed: run.record[split] for run in self.done}

    def get_summary(self, name: str) -> Summary | None:
        values = self._get_measurements(name)
        return summarise_values(values) if values else None

    def _get_measurements(self, name: str) -> list[float]:
        return [run.record[name] for run in self.done if run.record[name] is not None]


class Dataset(NamedTuple):
    name: Value
    fingerprint: str | None
    metric: str | None


@dataclass(eq=False)
class Ranking:
    """The cells whose scores can be compared."""

    dataset: Dataset
    title: str
    axes: list[str]
    cells: list[Cell]
    missing_fixes: list[Fix] = field(default_factory=list)  # if there are any, all its runs are outdated
    tested_ranking_count: int = 1  # how many of the study's rankings share the report's error rate

    @property
    def grid(self) -> list[Settings]:
        return [cell.settings for cell in self.cells]

    @property
    def runs(self) -> list[Run]:
        return [run for cell in self.cells for run in cell.runs]

    @property
    def metric(self) -> str:
        metric = self.dataset.metric or "score"
        return _METRIC_NAMES.get(metric, format_value(metric).replace("hits@", "Hits@"))

    @cached_property
    def higher_is_better(self) -> bool:
        stated = (run.record.get("higher_is_better") for run in self.runs)
        return next((flag for flag in stated if flag is not None), self.dataset.metric != "rmse")

    @property
    def generated(self) -> bool:
        return any(run.record.get("generated_data") for run in self.runs)

    @property
    def heading(self) -> str:
        return self.title + (" (generated data)" if self.generated else "")

    @cached_property
    def ranked(self) -> list[Cell]:
        """Scored cells, best on validation first. Ties go to the smaller model, never to the test score.

        Cells in which most ended runs have no score come last, because of survivorship bias.
        """
        losses = self._validation_losses
        return sorted(losses, key=lambda cell: (cell.is_mostly_unscored, losses[cell], cell.params or 0))

    @property
    def biased_leaders(self) -> list[Cell]:
        """The cells that have a better validation mean than the best one, but mostly runs without a score."""
        losses = self._validation_losses
        return [cell for cell in self.ranked if losses[cell] < losses[self.ranked[0]]]

    @cached_property
    def _validation_losses(self) -> dict[Cell, float]:
        sign = -1 if self.higher_is_better else 1
        return {cell: sign * valid.mean for cell in self.cells if (valid := cell.get_summary("valid"))}

    @property
    def best(self) -> Cell | None:
        return self.ranked[0] if self.ranked and len(self.cells) > 1 else None

    def format_label(self, cell: Cell) -> str:
        return format_settings(cell.settings, self.axes) or "defaults"


@dataclass
class Study:
    name: str
    rankings: list[Ranking]
    warnings: list[str]


def load_study(directory: Path) -> Study:
    warnings: list[str] = []
    return Study(
        format_value(directory.resolve().name), rank_runs(load_runs(directory, warnings), warnings), warnings
    )


def rank_runs(runs: list[Run], warnings: list[str]) -> list[Ranking]:
    """One ranking for each dataset, and a second one for its runs that a later fix affects."""
    unify_experiments(runs)
    by_dataset = _group_by_dataset(runs)
    titles = _make_titles(by_dataset)
    rankings = []
    for dataset, group in by_dataset.items():
        fixes = _find_fixes_by_run(group)
        if current := [run for run in group if not fixes[run]]:
            rankings.append(_build_ranking(dataset, titles[dataset], current, warnings))
        if outdated := [run for run in group if fixes[run]]:
            rankings.append(_build_ranking(dataset, f"{titles[dataset]}, outdated runs", outdated, warnings))
            rankings[-1].missing_fixes = list(dict.fromkeys(fix for run in outdated for fix in fixes[run]))
    tested = [each for each in rankings if len(each.ranked) > 1 and not each.missing_fixes]
    for ranking in tested:
        ranking.tested_ranking_count = len(tested)
    return sorted(rankings, key=lambda ranking: ranking.title)


def _find_fixes_by_run(runs: list[Run]) -> dict[Run, list[Fix]]:
    stated = [run.record for run in runs if run.record.get("traits") is not None]
    # Traits depend only on these two settings, so one record of each kind is enough.
    kinds = group_by(stated, lambda r: repr([r["config"].get(k) for k in ("model._target_", "data.parts")]))
    examples = [records[0] for records in kinds.values()]

    def get_traits(run: Run) -> Collection[str]:
        traits = run.record.get("traits")
        return infer_traits(run.record["config"], examples) if traits is None else traits

    return {run: find_missing_fixes(run.record, get_traits(run)) for run in runs}


def _get_data_settings(run: Run) -> frozenset[tuple[str, Value]]:
    return frozenset(item for item in run.settings.items() if item[0].partition(".")[0] == "data")


def _get_stated_dataset(run: Run) -> Dataset:
    return Dataset(run.settings.get("data"), run.record.get("data_fingerprint"), run.record.get("metric"))


def _group_by_dataset(runs: list[Run]) -> dict[Dataset, list[Run]]:
    """A run without a fingerprint or metric joins the only matching dataset that lacks its cell and seed."""
    identified = {run for run in runs if run.state == "done" or None not in _get_stated_dataset(run)}
    identified_keys = {(_get_stated_dataset(run), run.cell_key, run.seed) for run in identified}
    datasets = {
        key: set(map(_get_stated_dataset, group))
        for key, group in group_by(identified, _get_data_settings).items()
    }

    def infer_dataset(run: Run) -> Dataset:
        stated = _get_stated_dataset(run)
        candidates = [
            dataset
            for dataset in datasets.get(_get_data_settings(run), ())
            if stated.fingerprint in (None, dataset.fingerprint)
            and (dataset, run.cell_key, run.seed) not in identified_keys
        ]
        return candidates[0] if run not in identified and len(candidates) == 1 else stated

    return group_by(runs, infer_dataset)


def _make_titles(by_dataset: dict[Dataset, list[Run]]) -> dict[Dataset, str]:
    """The data's name, its file and, where several datasets share a name, the settings that differ."""
    titles = {}
    for name, same_name in group_by(by_dataset, lambda dataset: dataset.name).items():
        shared = [dict(frozenset.intersection(*map(_get_data_settings, by_dataset[d]))) for d in same_name]
        keys = dict.fromkeys(["data.path", *find_varying_keys(shared)])
        for dataset, settings in zip(same_name, shared, strict=True):
            titles[dataset] = ", ".join(filter(None, [format_value(name), format_settings(settings, keys)]))
    for same_title in group_by(titles, titles.get).values():
        current = [d for d in same_title if any(run.record.get("numerics_revision") for run in by_dataset[d])]
        for dataset in same_title:
            if len({other.fingerprint for other in same_title}) > 1:
                titles[dataset] += f", content {format_value(dataset.fingerprint or 'unknown')[:8]}"
                if current and dataset.fingerprint and dataset not in current:
                    titles[dataset] += " as an earlier release read it"
            if len({other.metric for other in same_title} - {None}) > 1:
                titles[dataset] += f", {format_value(dataset.metric)}"
    return titles


def _build_ranking(dataset: Dataset, title: str, runs: list[Run], warnings: list[str]) -> Ranking:
    canonicalize_settings(runs, share_fingerprint=dataset.fingerprint is not None)
    groups = group_by(runs, lambda run: run.cell_key)
    cells = [Cell(_deduplicate_seeds(group, warnings)) for group in groups.values()]
    axes = find_axes([cell.settings for cell in cells])
    cells.sort(key=lambda cell: [get_value_sort_key(value) for value in get_values(cell.settings, axes)])
    return Ranking(dataset, title, axes, cells)


def _deduplicate_seeds(runs: list[Run], warnings: list[str]) -> list[Run]:
    """A copied directory must not count as a second seed, which would shrink the deviation."""
    kept = []
    for copies in group_by(runs, lambda run: run.seed).values():
        first, *others = sorted(copies, key=lambda run: STATES.index(run.state))
        kept.append(first)
        warnings.extend(f"{run.name} repeats {first.name}, so it is not counted." for run in others)
    return sorted(kept, key=lambda run: get_value_sort_key(run.seed))
