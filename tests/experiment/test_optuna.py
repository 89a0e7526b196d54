"""Searches with Hydra's Optuna sweeper."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml
from commands import TINY, read_records
from omegaconf import OmegaConf

from deepergcn.errors import UserError
from deepergcn.experiment.hydra.compose import get_first_point
from deepergcn.experiment.hydra.objective import check_direction

pytest.importorskip("hydra_plugins.hydra_optuna_sweeper")

SEARCH = ["train", "-m", "hydra/sweeper=optuna", "hydra/sweeper/sampler=grid"]


def read_search_result():
    return yaml.safe_load(Path("runs/optimization_results.yaml").read_text())


@pytest.mark.parametrize(("metric", "select_best"), [("rocauc", max), ("rmse", min)])
def test_search_follows_the_direction_of_the_metric(run_command, metric, select_best):
    x = np.random.default_rng(0).normal(size=(120, 3, 2))
    y = x[:, :, 0].sum(axis=1)
    np.savez("graphs.npz", x=x, adj=np.ones((3, 3)), y=(y > 0).astype(int) if metric == "rocauc" else y)
    data = ["data=npz", "data.path=graphs.npz", *TINY[1:]]
    output, error = run_command(*SEARCH, *data, "optimizer.lr=0.0000001,0.03")
    assert error is None
    scores = {record["config"]["optimizer.lr"]: record["valid"] for record in read_records("runs").values()}
    expected = select_best(scores.values())
    assert scores[0.03] == expected != scores[1e-7]
    assert read_search_result()["best_value"] == expected
    assert f"Best valid {metric} {expected:.4f}" in output


def test_search_continues_after_diverged_and_failed_trials(run_command, user_config):
    output, error = run_command(
        *SEARCH, *TINY, *user_config.get_fault_overrides("diverge,raise,none"), "hydra.sweeper.n_jobs=1"
    )
    assert sorted(record["status"] for record in read_records("runs").values()) == [
        "diverged",
        "done",
        "failed",
    ]
    assert read_search_result()["best_params"] == {"callbacks.fault.kind": "none"}
    assert "kind=none" in output and "1 of 3 runs failed" in error and "the fault was raised" in error


@pytest.mark.parametrize(("kind", "expected"), [("diverge", "Every trial diverged"), ("raise", "1 of 1")])
def test_search_without_a_score_fails(run_command, user_config, kind, expected):
    assert expected in run_command(*SEARCH, *TINY, *user_config.get_fault_overrides(f"choice({kind})")).error


def test_max_failure_rate_stops_the_search(run_command, user_config):
    limits = ["hydra.sweeper.n_jobs=1", "hydra.sweeper.max_failure_rate=0"]
    assert (
        "the fault was raised"
        in run_command(*SEARCH, *TINY, *user_config.get_fault_overrides("raise"), "depth=2,3", *limits).error
    )
    assert len(read_records("runs")) == 1


def test_direction_against_the_metric_is_refused_before_training(run_command):
    error = run_command(*SEARCH, *TINY, "depth=2,3", "hydra.sweeper.direction=minimize").error
    assert "hydra.sweeper.direction=maximize" in error and not Path("runs").exists()


@pytest.mark.parametrize(
    ("sweeper", "expected"),
    [
        ({"optim": {"maximize": False}}, "optim.maximize=true"),
        ({"ax_config": {"experiment": {"minimize": True}}}, "experiment.minimize=false"),
    ],
)
def test_default_directions_of_nevergrad_and_ax_suit_only_error_metrics(sweeper, expected):
    sweeper = OmegaConf.create(sweeper)
    check_direction(sweeper, SimpleNamespace(metadata={"metric": "rmse", "higher_is_better": False}))
    with pytest.raises(UserError, match=expected):
        check_direction(sweeper, SimpleNamespace(metadata={"metric": "acc", "higher_is_better": True}))


def test_first_point_has_one_value_for_each_key():
    lines = ["a=tag(log,interval(0.1,1))", "b=int(interval(2,9))", "c=range(3,6)", "d=x,y", "+e=1", "d=z"]
    assert get_first_point(lines) == ["a=0.1", "b=2", "c=3", "d=z", "+e=1"]
