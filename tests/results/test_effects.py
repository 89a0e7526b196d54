import numpy as np
import pytest
from generated_studies import add_run, make_grid
from scipy import stats

from deepergcn.results.effects import find_effects
from deepergcn.results.study import load_study
from deepergcn.results.tables import build_effect_table, describe_confounded_axes, list_findings
from deepergcn.results.verdicts import BETTER, MIXED, NOISE, ONE_SEED, WORSE


def build_study(directory, cells, score, **fields):
    """Each run scores `score(settings)` plus a little noise."""
    rng = np.random.default_rng(0)
    for settings in cells:
        value = score(settings) + rng.normal(0, 0.001)
        add_run(directory, settings, valid=value, test=value, **fields)
    (ranking,) = load_study(directory).rankings
    return ranking, {effect.label: effect for effect in find_effects(ranking)}


@pytest.mark.parametrize(("higher", "verdict"), [(True, BETTER), (False, WORSE)])
def test_real_effect_is_distinguished_from_noise(tmp_path, higher, verdict):
    cells = make_grid(depth=[3, 7], width=[16, 32], seed=range(4))
    ranking, effects = build_study(tmp_path, cells, lambda s: s["depth"] / 100, higher_is_better=higher)
    assert {label: effect.verdict for label, effect in effects.items()} == {
        "depth: 7 vs 3": verdict,
        "width: 32 vs 16": NOISE,
    }
    scores = np.reshape([run.record["test"] for run in ranking.runs], (2, 2, 4)).mean(1)
    low, high = stats.ttest_ind(scores[1], scores[0], equal_var=False).confidence_interval()
    assert build_effect_table(ranking, list(effects.values())).rows[0][3] == f"{low:+.4f} to {high:+.4f}"
    assert list_findings(ranking)[0].endswith("is within seed noise.")


@pytest.mark.parametrize("group_count", [0, 12])
def test_a_split_that_divides_groups_is_reported(tmp_path, group_count):
    ranking, _ = build_study(tmp_path, [{}], lambda s: 0.9, data_summary={"straddling_groups": group_count})
    assert ["divides 12 groups" in line for line in list_findings(ranking)] == [True] * bool(group_count)


def test_one_seed_is_never_judged(tmp_path):
    ranking, effects = build_study(tmp_path, make_grid(depth=[3, 7], width=[8, 16, 32]), lambda s: s["depth"])
    assert {effect.verdict for effect in effects.values()} == {ONE_SEED}
    assert ONE_SEED in list_findings(ranking)[0]


def test_opposite_effects_are_not_averaged_into_a_verdict(tmp_path):
    cells = make_grid(depth=[3, 7], residual=["plain", "res+"], seed=range(3))
    slope = {"plain": -0.05, "res+": 0.01}
    ranking, effects = build_study(tmp_path, cells, lambda s: slope[s["residual"]] * s["depth"])
    rows = build_effect_table(ranking, [effects["depth: 7 vs 3"]]).rows
    assert [(row[1], row[4]) for row in rows] == [
        ("mean of 2 pairs", MIXED),
        ("residual=plain", WORSE),
        ("residual=res+", BETTER),
    ]


def test_many_noisy_pairs_are_not_called_mixed(tmp_path):
    _, effects = build_study(
        tmp_path, make_grid(depth=[3, 7], width=range(1, 81), seed=range(3)), lambda s: 0.5
    )
    assert effects["depth: 7 vs 3"].verdict == NOISE


def test_a_missing_cell_does_not_bias_the_effect(tmp_path):
    cells = [
        s for s in make_grid(depth=[3, 7], width=[1, 2], seed=[0, 1]) if (s["depth"], s["width"]) != (7, 1)
    ]
    _, effects = build_study(tmp_path, cells, lambda s: s["width"])
    assert effects["depth: 7 vs 3"].overall.estimate == pytest.approx(0, abs=0.01)


def test_settings_that_do_not_apply_need_no_match(tmp_path):
    cells = make_grid(model=["gcn"], aggregator=[None], seed=[0, 1]) + make_grid(
        aggregator=["max"], seed=[0, 1]
    )
    cells += make_grid(aggregator=["softmax"], aggregator__t=[1.0, 3.0], seed=[0, 1])
    _, effects = build_study(tmp_path, cells, lambda s: s.get("aggregator.t", 0))
    assert {label: effect.overall.estimate for label, effect in effects.items()} == pytest.approx(
        {"model: deepergcn vs gcn": 4 / 3, "aggregator: softmax vs max": 2, "aggregator.t: 3 vs 1": 2},
        abs=0.01,
    )


def test_confounded_settings_get_no_effect(tmp_path):
    cells = make_grid(depth=[3], width=[64], seed=[0, 1]) + make_grid(depth=[7], width=[32], seed=[0, 1])
    ranking, effects = build_study(tmp_path, cells, lambda s: s["depth"])
    assert not effects
    assert len(describe_confounded_axes(ranking, [])) == 2
