import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from deepergcn.results.statistics import (
    compute_difference,
    estimate_resolution,
    find_holm_threshold,
    summarise_values,
)


def make_side(*cells):
    return [(1 / len(cells), dict(enumerate(scores))) for scores in cells]


def assert_welch(actual, first, second):
    welch, student = (stats.ttest_ind(first, second, equal_var=flag) for flag in (False, True))
    assert actual.p_value == pytest.approx(max(welch.pvalue, student.pvalue))
    interval = welch.confidence_interval()
    assert (actual.estimate - actual.margin, actual.estimate + actual.margin) == pytest.approx(
        interval, abs=1e-9
    )


def test_deviation_is_unbiased_and_absent_for_one_seed():
    values = [0.71, 0.74, 0.69]
    assert summarise_values(values).deviation == pytest.approx(stats.tstd(values))
    assert summarise_values([0.7]).deviation is None


@given(st.integers(2, 12), st.integers(2, 12), st.integers(0, 1000))
def test_two_cells_give_welchs_interval(m, n, seed):
    rng = np.random.default_rng(seed)
    first, second = rng.normal(0.8, 0.01, m), rng.normal(0.78, 0.04, n)
    assert_welch(compute_difference(make_side(first), make_side(second)), first, second)


@given(st.integers(2, 6), st.integers(2, 6), st.integers(0, 1000))
def test_several_cells_give_welchs_interval_on_means_by_seed(cells, seeds, seed):
    first, second = np.random.default_rng(seed).normal(size=(2, cells, seeds))
    assert_welch(compute_difference(make_side(*first), make_side(*second)), first.mean(0), second.mean(0))


@pytest.mark.parametrize("seed_effect_std", [0.0, 3.0])
def test_interval_covers_the_truth_with_uneven_seed_counts(seed_effect_std):
    rng = np.random.default_rng(0)

    def sample_side():
        seed_effects = rng.normal(0, seed_effect_std, 6)
        return make_side(*(seed_effects[:n] + rng.normal(10 * n, 1, n) for n in (4, 5, 6)))

    false_positive_rate = np.mean(
        [compute_difference(sample_side(), sample_side()).p_value < 0.05 for _ in range(1500)]
    )
    assert 0.01 < false_positive_rate < 0.065


def test_one_seed_gives_no_interval():
    change = compute_difference(make_side([0.9]), make_side([0.1, 0.2]))
    assert (change.estimate, change.margin, change.p_value) == (pytest.approx(0.75), None, None)


def test_tied_seeds_have_the_variance_of_the_resolution():
    change = compute_difference(make_side([0.81] * 2), make_side([0.80] * 2), resolution=0.01)
    expected = stats.ttest_ind_from_stats(0.81, 0.005, 2, 0.80, 0.005, 2, equal_var=False)
    assert change.p_value == pytest.approx(expected.pvalue)


def test_resolution_ignores_rounding_errors():
    assert estimate_resolution([0.3, 0.1 + 0.2, 0.5, 0.9]) == pytest.approx(0.2)
    resolution = estimate_resolution([0.3, 0.1 + 0.2])
    assert compute_difference(make_side([0.3] * 3), make_side([0.1 + 0.2] * 3), resolution).p_value > 0.99


def test_holm_steps_down_and_stops_at_the_first_failure():
    # The limits are 0.05 / 4, / 3, / 2 and / 1.
    assert find_holm_threshold([(p, 1) for p in (0.03, 0.016, 0.012, 0.04)], 0.05) == 0.016
    assert find_holm_threshold([(0.03, 1), (0.03, 1)], 0.05) == -1
    assert find_holm_threshold([(0.03, 3), (0.5, 1)], 0.05) == pytest.approx(0.01)
