"""Studies in memory with known effects. As a script, it measures how often null studies get a verdict."""

import sys
from pathlib import Path

import numpy as np
from generated_studies import DEFAULTS, make_grid

from deepergcn.results.effects import find_effects, find_lead
from deepergcn.results.runs import Run
from deepergcn.results.study import rank_runs
from deepergcn.results.verdicts import BETTER, MIXED, WORSE

GRIDS = {
    "2 cells": make_grid(depth=[3, 7]),
    "8 levels": make_grid(depth=range(1, 9)),
    "2x2": make_grid(depth=[3, 7], width=[16, 32]),
    "2x2, 3 datasets": make_grid(data=["a", "b", "c"], depth=[3, 7], width=[16, 32]),
    "6x3x3": make_grid(
        depth=[3, 7, 14, 28, 56, 112], residual=["plain", "res", "res+"], aggregator=["sum", "mean", "max"]
    ),
}
DISTRIBUTIONS = {
    "normal": lambda rng: rng.normal(0.8, 0.01),
    "skewed": lambda rng: 0.9 - rng.exponential(0.02),
    "acc of 15, p=0.5": lambda rng: rng.binomial(15, 0.5) / 15,
    "acc of 15, p=0.8": lambda rng: rng.binomial(15, 0.8) / 15,
    "acc of 15, p=0.97": lambda rng: rng.binomial(15, 0.97) / 15,
    "acc of 15, two values": lambda rng: (12 + rng.binomial(1, 0.5)) / 15,
    "bimodal": lambda rng: rng.choice([0.5, 0.9]) + rng.normal(0, 0.005),
}


def make_run(settings, score=None, state="done", **fields):
    record = dict.fromkeys(["params", "train_seconds_per_epoch", "peak_memory_mb", "evaluation"])
    record |= {"status": state, "config": DEFAULTS | settings, "metric": "acc", "data_fingerprint": "0"}
    return Run(Path(), "run", state, record | {"valid": score, "test": score} | fields, [])


def collect_verdicts(runs):
    verdicts = set()
    for ranking in rank_runs(runs, []):
        verdicts.add(find_lead(ranking).verdict)
        for effect in find_effects(ranking):
            verdicts |= {effect.verdict, *effect.pair_verdicts.values()}
    return verdicts


def measure_false_verdict_rate(grid_name, distribution_name, seed_counts, study_count):
    """`seed_counts` is cycled over the cells."""
    rng, draw = np.random.default_rng(0), DISTRIBUTIONS[distribution_name]
    configs = [
        settings | {"seed": seed}
        for index, settings in enumerate(GRIDS[grid_name])
        for seed in range(seed_counts[index % len(seed_counts)])
    ]
    false_count = 0
    for _ in range(study_count):
        runs = [make_run(config, draw(rng), valid=draw(rng)) for config in configs]
        false_count += bool(collect_verdicts(runs) & {BETTER, WORSE, MIXED})
    return false_count / study_count


if __name__ == "__main__":
    all_seed_counts = [(2,), (3,), (5,), (10,), (2, 10)]
    print("grid", "scores", *(f"seeds={counts}" for counts in all_seed_counts), sep=" | ")
    for grid_name in GRIDS:
        for name in DISTRIBUTIONS:
            rates = (
                measure_false_verdict_rate(grid_name, name, c, int(sys.argv[1])) for c in all_seed_counts
            )
            print(grid_name, name, *(f"{rate:.1%}" for rate in rates), sep=" | ", flush=True)
