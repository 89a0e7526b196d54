"""Classification of the differences between cells, such as better, worse or within seed noise."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from deepergcn.results.statistics import (
    Difference,
    Side,
    compute_difference,
    estimate_resolution,
    find_holm_threshold,
)
from deepergcn.results.study import Cell, Ranking

BETTER, WORSE, NOISE = "better", "worse", "within seed noise"
MIXED, ONE_SEED = "depends on the other axes", "cannot be judged with one seed"
INCOMPLETE, OUTDATED = "cannot be judged with runs missing", "cannot be judged from outdated runs"

# The chance of any false verdict in a report, for normal scores. Real scores are not normal, and the
# manual promises 5%.
REPORT_ERROR_RATE = 0.03
# No usable test set gives a fraction a coarser step, so ties at chance and at 1.0 can still differ.
_MAX_FRACTION_RESOLUTION = 0.25

Pair = tuple[list[Cell], list[Cell]]  # the cells at a level, and their counterparts at the baseline


@dataclass(frozen=True, eq=False)
class Comparison:
    """One test in a ranking's family."""

    difference: Difference
    sides: Pair  # with the matching cells that have no score
    weight: float  # its share of the error rate, relative to the other tests


def get_resolution(ranking: Ranking, split: str) -> float:
    resolution = estimate_resolution(
        score for cell in ranking.cells for score in cell.get_scores(split).values()
    )
    return resolution if ranking.dataset.metric == "rmse" else min(resolution, _MAX_FRACTION_RESOLUTION)


def compare_pairs(pairs: Collection[Pair], split: str, resolution: float, weight: float = 1.0) -> Comparison:
    """The mean difference over the pairs that have scores on both sides. There must be one."""
    scored = [tuple([cell for cell in cells if cell.done] for cells in pair) for pair in pairs]

    def weigh_cells(groups: Sequence[list[Cell]]) -> Side:
        return [
            (1 / (len(groups) * len(cells)), cell.get_scores(split)) for cells in groups for cell in cells
        ]

    first, second = map(weigh_cells, zip(*filter(all, scored), strict=True))
    sides = [cell for cells, _ in pairs for cell in cells], [cell for _, cells in pairs for cell in cells]
    return Comparison(compute_difference(first, second, resolution), sides, weight)


def classify_comparisons(comparisons: Sequence[Comparison], ranking: Ranking) -> dict[Comparison, str]:
    """The verdict of each. They must be all the comparisons that the report makes within the ranking."""
    tests = [(p, each.weight) for each in comparisons if (p := each.difference.p_value) is not None]
    threshold = find_holm_threshold(tests, REPORT_ERROR_RATE / ranking.tested_ranking_count)
    return {each: _classify_comparison(each, threshold, ranking) for each in comparisons}


def _classify_comparison(comparison: Comparison, threshold: float, ranking: Ranking) -> str:
    if ranking.missing_fixes:
        return OUTDATED
    change, (first, second) = comparison.difference, comparison.sides
    is_first_ahead = (change.estimate > 0) == ranking.higher_is_better
    # Survivorship bias inflates a cell's mean, which invalidates only a lead of that cell's side.
    is_biased = any(cell.unscored_count for cell in (first if is_first_ahead else second))
    is_unknown = any(len(c.runs) - c.states["diverged"] > 2 * len(c.done) for c in first + second)
    if is_biased or is_unknown:
        return INCOMPLETE
    if change.p_value is None:
        return ONE_SEED
    if change.p_value / comparison.weight > threshold:
        return NOISE
    return BETTER if is_first_ahead else WORSE
