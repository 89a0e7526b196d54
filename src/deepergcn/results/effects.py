"""The effect of each axis on the test score, measured between cells that agree on all the other axes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from deepergcn.results.runs import STATES
from deepergcn.results.settings import (
    Value,
    format_settings,
    format_value,
    get_value_sort_key,
    get_values,
    group_by,
    is_choice,
)
from deepergcn.results.statistics import Difference
from deepergcn.results.study import Ranking
from deepergcn.results.verdicts import (
    BETTER,
    INCOMPLETE,
    MIXED,
    WORSE,
    Comparison,
    Pair,
    classify_comparisons,
    compare_pairs,
    get_resolution,
)

# A level's baseline is one of this many first levels, which keeps a random search linear.
_BASELINE_CANDIDATES = 8
# The weight that an effect's single pairs share in Holm's procedure; the effect itself has 1.
_PAIRS_WEIGHT = 0.5


@dataclass(frozen=True)
class Effect:
    axis: str
    level: Value
    baseline: Value
    overall: Difference
    by_pair: dict[str, Difference]  # keyed by the settings that the pair shares
    verdict: str
    pair_verdicts: dict[str, str]
    omitted_states: list[str]  # of the matching cells' runs that have no score

    @property
    def label(self) -> str:
        return f"{format_value(self.axis)}: {format_value(self.level)} vs {format_value(self.baseline)}"


class Lead(NamedTuple):
    """The best cell's validation score minus the second-best cell's."""

    difference: Difference
    verdict: str


class _Contrast(NamedTuple):
    axis: str
    level: Value
    baseline: Value
    overall: Comparison
    by_pair: dict[str, Comparison]


_analyses: WeakKeyDictionary[Ranking, tuple[list[Effect], Lead | None]] = WeakKeyDictionary()


def find_effects(ranking: Ranking) -> list[Effect]:
    """Each level of each axis against the first level that has matching cells."""
    return _get_analysis(ranking)[0]


def find_lead(ranking: Ranking) -> Lead | None:
    """None unless two cells have scores."""
    return _get_analysis(ranking)[1]


def _get_analysis(ranking: Ranking) -> tuple[list[Effect], Lead | None]:
    if ranking not in _analyses:
        _analyses[ranking] = _analyse_ranking(ranking) if len(ranking.ranked) > 1 else ([], None)
    return _analyses[ranking]


def _analyse_ranking(ranking: Ranking) -> tuple[list[Effect], Lead]:
    """The effects, their pairs and the lead are one family of tests, so they are classified together."""
    resolution = get_resolution(ranking, "test")
    contrasts = [each for axis in ranking.axes for each in _find_contrasts(ranking, axis, resolution)]
    best, second = ranking.ranked[:2]
    lead = compare_pairs([([best], [second])], "valid", get_resolution(ranking, "valid"))
    family = dict.fromkeys(test for each in contrasts for test in (each.overall, *each.by_pair.values()))
    verdicts = classify_comparisons([lead, *family], ranking)
    if ranking.biased_leaders and not ranking.missing_fixes:
        verdicts[lead] = INCOMPLETE
    return [_make_effect(each, verdicts) for each in contrasts], Lead(lead.difference, verdicts[lead])


def _find_contrasts(ranking: Ranking, axis: str, resolution: float) -> Iterator[_Contrast]:
    at_level = group_by(ranking.cells, lambda cell: cell.settings.get(axis))
    ordered = sorted({cell.settings.get(axis) for cell in ranking.ranked}, key=get_value_sort_key)
    others = [other for other in ranking.axes if other != axis]
    choice = is_choice(ranking.grid, axis)
    for position, level in enumerate(ordered):
        for baseline in ordered[: min(position, _BASELINE_CANDIDATES)]:
            sides = at_level[level], at_level[baseline]
            pairs = _match_cells(sides, _filter_shared_keys(sides, others) if choice else others)
            scored = [name for name, pair in pairs.items() if all(any(c.done for c in side) for side in pair)]
            if not scored:
                continue
            overall = compare_pairs(pairs.values(), "test", resolution)
            weight = _PAIRS_WEIGHT / len(scored)
            by_pair = {
                name: compare_pairs([pairs[name]], "test", resolution, weight) if len(scored) > 1 else overall
                for name in scored
            }
            yield _Contrast(axis, level, baseline, overall, by_pair)
            break


def _filter_shared_keys(sides: Pair, keys: list[str]) -> list[str]:
    """GCN has no aggregator to match, so it is compared with DeeperGCN's mean over aggregators."""
    return [key for key in keys if all(any(key in cell.settings for cell in side) for side in sides)]


def _match_cells(sides: Pair, keys: list[str]) -> dict[str, Pair]:
    first, second = (group_by(side, lambda cell: get_values(cell.settings, keys)) for side in sides)
    return {
        format_settings(a[0].settings, keys): (a, second[shared])
        for shared, a in first.items()
        if shared in second
    }


def _make_effect(contrast: _Contrast, verdicts: dict[Comparison, str]) -> Effect:
    pair_verdicts = {name: verdicts[pair] for name, pair in contrast.by_pair.items()}
    states = {run.state for side in contrast.overall.sides for cell in side for run in cell.runs}
    return Effect(
        contrast.axis,
        contrast.level,
        contrast.baseline,
        contrast.overall.difference,
        {name: pair.difference for name, pair in contrast.by_pair.items()},
        MIXED if {BETTER, WORSE} <= set(pair_verdicts.values()) else verdicts[contrast.overall],
        pair_verdicts,
        [state for state in STATES[1:] if state in states],
    )
