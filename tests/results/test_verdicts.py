import csv
from pathlib import Path

import numpy as np
import pytest
from generated_studies import make_grid
from simulated_studies import collect_verdicts, make_run, measure_false_verdict_rate

from deepergcn.results.effects import find_effects, find_lead
from deepergcn.results.study import rank_runs
from deepergcn.results.tables import build_effect_table, list_findings
from deepergcn.results.verdicts import BETTER, INCOMPLETE, MIXED, NOISE, WORSE

RESULTS = Path(__file__).parents[2] / "docs" / "results"
# The test scores by seed behind aggregators.csv.
AGGREGATOR_SCORES = {
    ("max", "learned"): [0.90843, 0.91837, 0.91152],
    ("max", "none"): [0.91132, 0.90787, 0.91337],
    ("mean", "learned"): [0.92423, 0.93426, 0.92849],
    ("mean", "none"): [0.92334, 0.92182, 0.91945],
    ("power_learned", "learned"): [0.93078, 0.93426, 0.93042],
    ("power_learned", "none"): [0.92705, 0.92791, 0.92796],
    ("softmax_learned", "learned"): [0.93598, 0.93714, 0.92807],
    ("softmax_learned", "none"): [0.92513, 0.92226, 0.92227],
    ("sum", "learned"): [0.9268, 0.93398, 0.92754],
    ("sum", "none"): [0.93582, 0.92622, 0.92738],
}


def make_cell(outcomes, **settings):
    """One run per outcome, which is a score or the state of a run without one."""
    return [
        make_run(settings | {"seed": seed}, **{"state" if isinstance(outcome, str) else "score": outcome})
        for seed, outcome in enumerate(outcomes)
    ]


def build_ranking(runs):
    (ranking,) = rank_runs(runs, [])
    return ranking


def get_verdicts(ranking):
    return {effect.label: effect.verdict for effect in find_effects(ranking)}


@pytest.mark.parametrize(
    ("grid_name", "distribution_name", "seed_counts", "study_count"),
    [
        ("2 cells", "normal", (10,), 600),
        ("2 cells", "normal", (2, 10), 600),
        ("2 cells", "acc of 15, p=0.8", (2,), 600),
        ("2 cells", "acc of 15, two values", (3,), 300),
        ("8 levels", "acc of 15, p=0.5", (3,), 200),
        ("2x2, 3 datasets", "normal", (5,), 200),
        ("6x3x3", "normal", (3,), 60),
    ],
)
def test_at_most_5_percent_of_null_studies_get_a_verdict(
    grid_name, distribution_name, seed_counts, study_count
):
    assert measure_false_verdict_rate(grid_name, distribution_name, seed_counts, study_count) <= 0.05


def test_real_effect_does_not_cause_verdicts_on_a_null_axis():
    rng, false_count = np.random.default_rng(0), 0
    for _ in range(100):
        cells = make_grid(depth=[1, 2, 3, 4], width=[8, 16, 32], seed=range(5))
        verdicts = get_verdicts(
            build_ranking([make_run(s, s["depth"] / 5 + rng.normal(0, 0.01)) for s in cells])
        )
        assert {verdicts[f"depth: {depth} vs 1"] for depth in (2, 3, 4)} == {BETTER}
        false_count += {verdicts[f"width: {width} vs 8"] for width in (16, 32)} != {NOISE}
    assert false_count <= 5


@pytest.mark.parametrize("metric", ["acc", "rocauc", "hits@20", "rmse"])
@pytest.mark.parametrize(("low", "high", "count"), [(0.80, 0.81, 2), (0.80, 0.81, 3), (12 / 15, 14 / 15, 3)])
def test_tied_seeds_one_step_apart_are_noise(metric, low, high, count):
    runs = make_cell([low] * count, depth=3) + make_cell([high] * count, depth=7)
    for run in runs:
        run.record["metric"] = metric
    assert collect_verdicts(runs) == {NOISE}


def test_tied_seeds_at_chance_and_at_1_differ():
    assert collect_verdicts(make_cell([0.5] * 3, depth=2) + make_cell([1.0] * 3, depth=14)) == {BETTER}


def rebuild_study(name, axes):
    """Three seeds per cell with the means and deviations of a documented study."""
    rng, runs = np.random.default_rng(0), []
    for row in csv.DictReader((RESULTS / f"{name}.csv").read_text().splitlines()):
        settings = {axis: int(row[axis]) if axis == "depth" else row[axis] for axis in axes}
        for seed, residual in enumerate(rng.permutation([-1, 0, 1])):
            test, valid = (
                float(row[f"{s}_mean"]) + residual * float(row[f"{s}_std"]) for s in ("test", "valid")
            )
            runs.append(make_run(settings | {"seed": seed}, test, valid=valid))
    return build_ranking(runs)


def test_documented_effects_are_found():
    cora = rebuild_study("cora-depth", ["depth"])
    assert set(get_verdicts(cora).values()) == {WORSE} and find_lead(cora).verdict == BETTER

    minesweeper = get_verdicts(rebuild_study("minesweeper", ["depth", "residual"]))
    assert minesweeper["residual: res+ vs plain"] == minesweeper["residual: res vs plain"] == BETTER
    assert minesweeper["depth: 14 vs 3"] == MIXED
    assert set(minesweeper.values()) <= {BETTER, WORSE, MIXED}

    cells = (make_cell(scores, aggregator=a, msg_norm=m) for (a, m), scores in AGGREGATOR_SCORES.items())
    aggregators = get_verdicts(build_ranking([run for cell in cells for run in cell]))
    assert aggregators.pop("aggregator: max vs sum") == WORSE and set(aggregators.values()) == {NOISE}


@pytest.mark.parametrize("state", ["diverged", "failed", "unscored"])
def test_two_scored_runs_of_ten_are_not_best(state):
    runs = make_cell(np.linspace(0.79, 0.81, 10), depth=3) + make_cell([0.95, 0.951] + [state] * 8, depth=7)
    ranking = build_ranking(runs + make_cell(np.linspace(0.49, 0.51, 10), depth=1))
    assert ranking.best.settings["depth"] == 3
    assert list_findings(ranking) == [
        "Best on validation: depth=3. depth=7 has the leading mean, but only 2 of its 10 runs have a score, "
        "so the two cannot be judged."
    ]
    assert get_verdicts(ranking) == {"depth: 3 vs 1": BETTER, "depth: 7 vs 1": INCOMPLETE}


@pytest.mark.parametrize(
    "missing", [["diverged"], ["failed"], ["unscored"], ["unfinished"] * 8, ["unreadable"] * 8]
)
def test_leading_side_with_missing_runs_gets_no_verdict(missing):
    runs = make_cell([0.80, 0.801, 0.802], depth=3) + make_cell([0.95, 0.951, 0.952, *missing], depth=7)
    assert collect_verdicts(runs) == {INCOMPLETE}


def test_divergence_on_the_trailing_side_keeps_the_verdict():
    runs = make_cell([0.9, 0.901, 0.902], depth=3) + make_cell([0.5, 0.501] + ["diverged"] * 8, depth=7)
    ranking = build_ranking(runs)
    assert build_effect_table(ranking, find_effects(ranking)).rows[0][4] == "worse; diverged runs left out"
    assert list_findings(ranking)[0].endswith("exceeds seed noise.")


def make_grid_with(outcomes):
    """Depth 7 gains 0.05 at width 16, and has these outcomes at width 32."""
    runs = make_cell([0.80, 0.801, 0.802], depth=3, width=16) + make_cell(
        [0.80, 0.802, 0.803], depth=3, width=32
    )
    return runs + make_cell([0.85, 0.851, 0.853], depth=7, width=16) + make_cell(outcomes, depth=7, width=32)


@pytest.mark.parametrize(
    "outcomes",
    [[0.5, "failed", "failed"], [0.5, "unfinished", "unfinished"], ["diverged"] * 3, ["failed"] * 3],
)
def test_pair_with_missing_runs_withholds_the_verdict(outcomes):
    ranking = build_ranking(make_grid_with(outcomes))
    row = build_effect_table(ranking, find_effects(ranking)).rows[0]
    assert (row[0], row[4]) == ("depth: 7 vs 3", f"{INCOMPLETE}; {outcomes[-1]} runs left out")


@pytest.mark.parametrize(("score", "verdict"), [(0.5, WORSE), (0.86, BETTER)])
def test_pair_with_one_seed_counts_in_the_effect(score, verdict):
    effect = find_effects(build_ranking(make_grid_with([score])))[0]
    assert effect.overall.estimate == pytest.approx((0.85 + score) / 2 - 0.80, abs=0.002)
    assert effect.verdict == verdict
