import json
import shutil
from pathlib import Path

import pytest
from generated_studies import add_run, make_grid

from deepergcn.errors import UserError
from deepergcn.results.study import load_study


def load_single_ranking(directory):
    (ranking,) = load_study(directory).rankings
    return ranking


def test_only_the_seed_is_averaged_over(tmp_path):
    for settings in make_grid(seed=[0, 1], trainer__max_epochs=[5, 50]):
        add_run(tmp_path, settings, test=settings["trainer.max_epochs"] + settings["seed"])
    ranking = load_single_ranking(tmp_path)
    assert ranking.axes == ["trainer.max_epochs"]
    assert [cell.get_summary("test").mean for cell in ranking.cells] == [5.5, 50.5]


def test_null_and_absent_settings_are_one_cell(tmp_path):
    add_run(tmp_path, {"seed": 0, "groups": None, "dropout": 0})
    add_run(tmp_path, {"seed": 1, "dropout": 0.0})
    assert [len(cell.done) for cell in load_single_ranking(tmp_path).cells] == [2]


@pytest.mark.parametrize(
    ("metric", "higher", "depth"), [("acc", True, 7), ("rmse", False, 3), ("rmse", None, 3)]
)
def test_best_is_chosen_on_validation_in_the_metrics_direction(tmp_path, metric, higher, depth):
    for settings, valid, test in [({"depth": 3}, 0.6, 0.9), ({"depth": 7}, 0.8, 0.1)]:
        add_run(tmp_path, settings, valid=valid, test=test, metric=metric, higher_is_better=higher)
    assert load_single_ranking(tmp_path).best.settings["depth"] == depth


def test_a_tie_goes_to_the_smaller_model(tmp_path):
    add_run(tmp_path, {"depth": 3}, valid=1.0, test=1.0, params=900)
    add_run(tmp_path, {"depth": 7}, valid=1.0, test=0.9, params=100)
    assert load_single_ranking(tmp_path).best.settings["depth"] == 7


def test_datasets_contents_and_metrics_never_share_a_ranking(tmp_path):
    add_run(tmp_path, {"data": "cora", "width": 16})
    add_run(tmp_path, {"data": "grid", "data.split": 0}, data_fingerprint="aa")
    add_run(tmp_path, {"data": "grid", "data.split": 1}, data_fingerprint="bb")
    add_run(tmp_path, {"data": "npz", "data.path": "x.npz"}, data_fingerprint="cc")
    add_run(tmp_path, {"data": "npz", "data.path": "x.npz", "seed": 1}, data_fingerprint="dd")
    add_run(tmp_path, metric="acc")
    add_run(tmp_path, {"seed": 1}, metric="ap")
    rankings = load_study(tmp_path).rankings
    assert [ranking.title for ranking in rankings] == [
        *("cora", "grid, data.split=0", "grid, data.split=1"),
        *("npz, data.path=x.npz, content cc", "npz, data.path=x.npz, content dd", "toy, acc", "toy, ap"),
    ]
    assert all(len(ranking.runs) == 1 and not ranking.axes for ranking in rankings)


def test_runs_without_a_result_stay_in_their_cell_but_not_in_its_mean(tmp_path):
    add_run(tmp_path, {"seed": 0}, test=0.9)
    add_run(tmp_path, {"seed": 1}, status="diverged", test=0.1)
    add_run(tmp_path, {"seed": 2}, status="failed", metric=None, data_fingerprint=None)
    add_run(tmp_path, {"seed": 3}, status="unfinished")
    add_run(tmp_path, {"seed": 4}, test=None)
    (add_run(tmp_path, {"seed": 5}) / "result.json").write_text("{")
    (cell,) = load_single_ranking(tmp_path).cells
    assert cell.get_scores("test") == {0: 0.9}
    assert [run.state for run in cell.runs[1:]] == [
        "diverged",
        "failed",
        "unfinished",
        "unscored",
        "unreadable",
    ]


def test_a_rerun_on_changed_data_is_not_taken_for_a_copy(tmp_path):
    add_run(tmp_path)
    add_run(tmp_path, status="unfinished")
    study = load_study(tmp_path)
    assert [[run.state for run in ranking.runs] for ranking in study.rankings] == [["done"], ["unfinished"]]
    assert not study.warnings


def test_a_copied_directory_is_named_and_is_no_second_seed(tmp_path):
    shutil.copytree(add_run(tmp_path), tmp_path / "zz backup")
    study = load_study(tmp_path)
    assert len(study.rankings[0].runs) == 1
    assert "zz backup repeats" in study.warnings[0]


def test_nested_and_linked_directories_are_found_once(tmp_path):
    study = tmp_path / "study"
    add_run(study / "first", {"seed": 0})
    add_run(tmp_path / "elsewhere", {"seed": 1})
    add_run(study / ".hidden", {"seed": 2})
    (study / "linked").symlink_to(tmp_path / "elsewhere")
    (study / "first" / "loop").symlink_to(study)
    assert [run.seed for run in load_single_ranking(study).runs] == [0, 1]


def test_one_runs_directory_is_a_study(tmp_path):
    assert len(load_single_ranking(add_run(tmp_path)).runs) == 1


@pytest.mark.parametrize(("name", "message"), [("", "holds no runs"), ("typo", "is not a directory")])
def test_empty_or_missing_directory_is_refused(tmp_path, name, message):
    with pytest.raises(UserError, match=message):
        load_study(tmp_path / name)


@pytest.mark.parametrize(
    ("best", "interval", "flagged"), [(29, 1, True), (28, 1, False), (27, 4, True), (23, 4, False)]
)
def test_best_at_end_allows_for_the_validation_interval(tmp_path, best, interval, flagged):
    add_run(tmp_path, {"trainer.check_val_every_n_epoch": interval}, best_epoch=best, epochs=30)
    assert load_single_ranking(tmp_path).cells[0].best_at_end == flagged


def test_curves_skip_unevaluated_epochs_and_a_line_being_written(tmp_path):
    rows = "epoch,train_loss,valid,lr,seconds\n0,0.9,,0.01,1\n1,0.7,0.6,0.01,1\n2,0.5,0."
    (add_run(tmp_path, status="unfinished") / "metrics.csv").write_text(rows)
    assert load_single_ranking(tmp_path).runs[0].curves == {"train_loss": {0: 0.9, 1: 0.7}, "valid": {1: 0.6}}


def test_format_1_stays_readable():
    """The directories were written by the first release. Never regenerate them."""
    directory = Path(__file__).parent / "format_1"
    study = load_study(directory)
    (cell,) = study.rankings[0].cells
    (path,) = directory.glob("*/result.json")
    record = json.loads(path.read_text())
    assert record["format"] == 1
    assert [run.state for run in cell.runs] == ["done", "unfinished"]
    assert cell.get_scores("test") == {0: record["test"]}
    assert cell.done[0].curves["valid"][record["best_epoch"]] == pytest.approx(record["valid"])
    assert list(cell.done[0].layers["t"]) == [1, 2]
    assert not study.warnings
