"""Means, deviations, confidence intervals and tests over seeds."""

import itertools
import math
import statistics
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass

# Student's t distribution; scipy.stats takes a second longer to import.
from scipy.special import stdtr, stdtrit

CONFIDENCE = 0.95
# Scores that are closer than this, relative to the largest, differ only by rounding.
_TIE_TOLERANCE = 1e-9

Scores = Mapping[Hashable, float]  # one cell's score by seed
Side = Sequence[tuple[float, Scores]]  # cells with weights that sum to 1


@dataclass(frozen=True)
class Summary:
    mean: float
    deviation: float | None  # with n - 1; None for one seed


@dataclass(frozen=True)
class Difference:
    estimate: float
    # Half the confidence interval, and the two-sided p-value; None if no cell of a side has two seeds.
    margin: float | None = None
    p_value: float | None = None


def summarise_values(values: Sequence[float]) -> Summary:
    return Summary(statistics.fmean(values), statistics.stdev(values) if len(values) > 1 else None)


def estimate_resolution(scores: Iterable[float]) -> float:
    """The smallest step between two of the scores, which bounds the metric's resolution from above."""
    ordered = sorted(scores)
    tolerance = _TIE_TOLERANCE * (max(map(abs, ordered), default=0) or 1)
    steps = (high - low for low, high in itertools.pairwise(ordered))
    return min((step for step in steps if step > tolerance), default=tolerance)


def compute_difference(first: Side, second: Side, resolution: float = 0.0) -> Difference:
    """The first side's weighted mean minus the second's, with Welch's interval.

    Seeds that tie on a coarse metric are no evidence of zero variance. So each score has at least the
    variance of a fair choice between two values `resolution` apart.
    """
    estimate = _compute_mean(first) - _compute_mean(second)
    sides = first, second
    repeated = [[(weight, scores) for weight, scores in side if len(scores) > 1] for side in sides]
    if not all(repeated):
        return Difference(estimate)
    counts = [min(len(scores) for _, scores in side) for side in repeated]
    variances = [_compute_variance_of_mean(side, resolution) for side in repeated]
    single_weights = [math.fsum(weight for weight, scores in side if len(scores) == 1) for side in sides]
    if any(single_weights):
        # A one-seed cell counts as the noisiest cell, and as fully correlated with the rest of its side.
        deviations = (statistics.stdev(scores.values()) for side in repeated for _, scores in side)
        deviation = max(resolution / 2, *deviations)
        variances = [
            (math.sqrt(variance) + weight * deviation) ** 2
            for variance, weight in zip(variances, single_weights, strict=True)
        ]
    if (total := sum(variances)) == 0:
        return Difference(estimate, 0.0, float(estimate == 0))
    degrees_of_freedom = 1 / sum((v / total) ** 2 / (n - 1) for v, n in zip(variances, counts, strict=True))
    margin = float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2)) * math.sqrt(total)

    # With few and unequal seed counts Welch's test rejects too often, so Student's has to agree.
    pooled_freedom = sum(counts) - 2
    pooled = sum(v * n * (n - 1) for v, n in zip(variances, counts, strict=True)) / pooled_freedom
    tests = (degrees_of_freedom, total), (pooled_freedom, pooled * sum(1 / n for n in counts))
    p_value = max(2 * float(stdtr(df, -abs(estimate) / math.sqrt(variance))) for df, variance in tests)
    return Difference(estimate, margin, p_value)


def find_holm_threshold(tests: Sequence[tuple[float, float]], error_rate: float) -> float:
    """The largest p-value / weight that Holm's weighted step-down procedure rejects, or -1 if it is none.

    `tests` holds (p-value, weight) pairs. The chance of any false rejection is at most `error_rate`,
    whichever hypotheses are true and however the tests depend on each other.
    """
    threshold, remaining_weight = -1.0, math.fsum(weight for _, weight in tests)
    for ratio, weight in sorted((p_value / weight, weight) for p_value, weight in tests):
        if ratio * remaining_weight > error_rate:
            break
        threshold, remaining_weight = ratio, remaining_weight - weight
    return threshold


def _compute_mean(side: Side) -> float:
    return math.fsum(weight * statistics.fmean(scores.values()) for weight, scores in side)


def _compute_variance_of_mean(side: Side, resolution: float) -> float:
    """Cells that share a seed are correlated, so residuals are summed by seed before they are squared.

    When all cells have the same seeds, this is the squared standard error of the per-seed means.
    """
    by_seed: dict[Hashable, float] = defaultdict(float)
    for weight, scores in side:
        mean, n = statistics.fmean(scores.values()), len(scores)
        for seed, score in scores.items():
            by_seed[seed] += weight * (score - mean) / math.sqrt(n * (n - 1))
    minimum = math.fsum((weight * resolution / 2) ** 2 / len(scores) for weight, scores in side)
    return max(math.fsum(residual * residual for residual in by_seed.values()), minimum)
