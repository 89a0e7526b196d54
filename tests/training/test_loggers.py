import json
import socket
import sys
from functools import partial
from unittest import mock

import pytest
import torch
import wandb
from pytorch_lightning.callbacks import LambdaCallback, LearningRateMonitor
from toy_runs import StopError, make_stop_callback, read_metrics, train_toy_run
from wandb_files import read_offline_runs

from deepergcn.errors import UserError
from deepergcn.training import wandb_runs
from deepergcn.training.dashboard import build_workspace, publish_dashboard
from deepergcn.training.loggers import format_group_name, open_wandb_run

CONFIG = {"depth": 2, "residual": "res+", "aggregator": "softmax_learned", "aggregator.t": 1.0, "seed": 0}
LEARNED = {"learn_t": True, "msg_norm": True, "learn_msg_scale": True}


@pytest.fixture(autouse=True)
def isolate_wandb(tmp_path, monkeypatch):
    """No test may see the developer's account, or any server but a silent one on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("WANDB_BASE_URL", f"http://127.0.0.1:{silent.getsockname()[1]}")
        for name in ("NETRC", "WANDB_CONFIG_DIR", "WANDB_CACHE_DIR", "WANDB_DATA_DIR"):
            monkeypatch.setenv(name, str(tmp_path / name))
        for name in ("WANDB_API_KEY", "WANDB_IDENTITY_TOKEN_FILE"):
            monkeypatch.delenv(name, raising=False)
        yield
        wandb.teardown()


def train_with_wandb(run_directory, group="cell-a", **options):
    with open_wandb_run(run_directory, CONFIG, group=group, study="depth") as logger:
        return train_toy_run(run_directory, logger=logger, **options)[0]


def test_run_holds_curves_best_scores_and_layers(tmp_path, capfd):
    result = train_with_wandb(tmp_path, model=LEARNED)
    assert capfd.readouterr() == ("", "")
    (run,) = read_offline_runs(tmp_path)
    assert (run.exit_code, run.info.run_group, run.info.display_name) == (0, "cell-a", tmp_path.name)
    assert run.config.items() >= (CONFIG | {"study": "depth"}).items()
    assert run.summary.items() >= result.items()

    epochs = [row for row in run.history if "epoch" in row]
    assert [(row["epoch"], row["curve/valid"]) for row in epochs] == [
        (row["epoch"], row["valid"]) for row in read_metrics(tmp_path)
    ]
    assert run.axes["curve/*"] == "epoch"
    for name, values in json.loads((tmp_path / "diagnostics.json").read_text())["layers"].items():
        assert [row[f"layers/{name}"] for row in run.history if "layer" in row] == values
        assert run.summary[f"best/{name}"] == values
    at_best = epochs[result["best_epoch"]]
    for name in ("t", "msg_scale"):
        assert [at_best[f"learned_{name}/layer_{number}"] for number in (1, 2)] == run.summary[f"best/{name}"]


def test_metrics_of_callbacks_join_the_row_of_their_epoch(tmp_path):
    logging = LambdaCallback(
        on_train_epoch_end=lambda trainer, task: task.log("own", float(trainer.current_epoch))
    )
    scheduler = partial(torch.optim.lr_scheduler.StepLR, step_size=1)
    train_with_wandb(tmp_path, callbacks=[logging, LearningRateMonitor("epoch")], scheduler=scheduler)
    rows = [row for row in read_offline_runs(tmp_path)[0].history if "epoch" in row]
    assert [(row["curve/own"], row["curve/lr-Adam"], row["curve/valid_loss"]) for row in rows] == [
        (row["epoch"], row["lr"], row["valid_loss"]) for row in read_metrics(tmp_path)
    ]


def test_group_name_is_the_run_name_without_the_seed():
    names = {
        format_group_name(f"cora-gcn-res-d3-w64-{end}", "5aa1fe6263b3") for end in ("s0-0a1b", "s12-ffe3")
    }
    assert names == {"cora-gcn-res-d3-w64-5aa1fe"}
    assert len(format_group_name("a" * 200, "5aa1fe6263b3")) == 128


def test_each_job_is_its_own_run_with_its_true_status(tmp_path):
    train_with_wandb(tmp_path / "a", "cell-a", data="regression", optimizer=partial(torch.optim.SGD, lr=1e30))
    with (
        pytest.raises(KeyboardInterrupt),
        open_wandb_run(tmp_path / "b", CONFIG, group="cell-b", study="depth"),
    ):
        raise KeyboardInterrupt
    (a,), (b,) = read_offline_runs(tmp_path / "a"), read_offline_runs(tmp_path / "b")
    assert a.info.run_id != b.info.run_id
    assert (a.info.run_group, a.summary["status"], a.exit_code) == ("cell-a", "diverged", 1)
    assert (b.info.run_group, b.summary["status"], b.exit_code) == ("cell-b", "failed", 1)


def test_resumed_run_keeps_its_id_and_whole_curve(tmp_path):
    with pytest.raises(StopError):
        train_with_wandb(tmp_path, checkpoint_seconds=0, on_epoch=make_stop_callback(1))
    train_with_wandb(tmp_path)
    first, second = read_offline_runs(tmp_path)
    assert first.info.run_id == second.info.run_id
    assert (first.exit_code, second.exit_code) == (1, 0)
    assert [(row["_step"], row["epoch"]) for row in second.history if "epoch" in row] == [
        (n, n) for n in range(4)
    ]


def start_attempt(directory):
    with open_wandb_run(directory, CONFIG, group="cell-a", study="depth") as logger:
        return logger.experiment.id


def test_offline_attempt_does_not_reuse_an_uploaded_id(tmp_path):
    uploaded_id = start_attempt(tmp_path)
    (run_file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    run_file.with_suffix(".wandb.synced").touch()  # as `wandb sync` does
    assert uploaded_id != start_attempt(tmp_path) == start_attempt(tmp_path)


def test_run_deleted_on_the_server_continues_online_under_a_new_id(tmp_path, monkeypatch, caplog):
    deleted_ids, real_init = set(), wandb.init

    def init_on_mock_server(*, id, mode, resume, dir, **options):
        (dir / "wandb" / f"run-20270101_000000-{id}").mkdir(parents=True, exist_ok=True)
        if id in deleted_ids:
            raise wandb.errors.CommError("Run initialization has timed out")
        return real_init(id=id, mode="offline", dir=dir, **options)

    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setattr(wandb_runs, "is_logged_in", lambda: True)
    monkeypatch.setattr(wandb, "init", init_on_mock_server)
    first_id = start_attempt(tmp_path)
    assert start_attempt(tmp_path) == first_id
    deleted_ids.add(first_id)
    assert first_id != start_attempt(tmp_path) == start_attempt(tmp_path)
    assert "recording offline" not in caplog.text


def test_epochs_that_the_server_has_are_not_sent_again(tmp_path, monkeypatch):
    monkeypatch.setattr(wandb.Run, "step", 3)
    train_with_wandb(tmp_path)
    assert [row["epoch"] for row in read_offline_runs(tmp_path)[0].history if "epoch" in row] == [3]


@pytest.mark.parametrize("api_key", [None, pytest.param("0" * 40, marks=pytest.mark.slow)])
def test_without_login_or_server_the_run_is_recorded_offline(tmp_path, monkeypatch, caplog, api_key):
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setattr(wandb_runs, "START_TIMEOUT_SECONDS", 1.0)
    if api_key:
        monkeypatch.setenv("WANDB_API_KEY", api_key)
    result = train_with_wandb(tmp_path / "run")
    (run,) = read_offline_runs(tmp_path / "run")
    assert (run.exit_code, run.summary["test"]) == (0, result["test"])
    assert "wandb sync" in caplog.text and ("wandb login" in caplog.text) == (api_key is None)


@pytest.mark.parametrize(("owner", "method"), [(wandb, "init"), (wandb.Run, "log"), (wandb.Run, "finish")])
def test_failing_wandb_does_not_fail_the_run(tmp_path, monkeypatch, caplog, owner, method):
    def fail(*args, **kwargs):
        raise ConnectionError("outage")

    with monkeypatch.context() as patch:
        patch.setattr(owner, method, fail)
        assert train_with_wandb(tmp_path)["status"] == "done"
    assert caplog.text.count("outage") == 1


def serialise_workspace(study=None):
    """The spec that saving the workspace would upload."""
    with (
        mock.patch("wandb_workspaces.workspaces._api.upsert_view2", side_effect=ConnectionError) as upsert,
        pytest.raises(ConnectionError),
    ):
        build_workspace("team", study=study).save()
    return upsert.call_args.args[0].raw_spec["section"]


def test_dashboard_plots_only_what_runs_log(tmp_path):
    train_with_wandb(tmp_path, model=LEARNED)
    (run,) = read_offline_runs(tmp_path)
    sections = serialise_workspace()["panelBankConfig"]["sections"]
    assert [section["name"] for section in sections] == [
        "Score against depth",
        "Learning curves",
        "Layers at the best epoch",
        "Time and memory",
        "Hidden Panels",  # wandb adds it, empty
    ]
    groupings = set()
    for panel in (panel["config"] for section in sections for panel in section["panels"]):
        if "metrics" not in panel:
            assert panel["xAxis"] == "config:depth.value"
            assert panel["yAxis"].removeprefix("summary:") in run.summary
        elif panel["metrics"] not in (["layers/p"], ["layers/y"]):  # not learned in this run
            assert any({panel["xAxis"], *panel["metrics"]} <= row.keys() for row in run.history)
            groupings.add((panel["xAxis"], panel["groupBy"]))
    assert groupings >= {("depth", "residual.value"), ("depth", "aggregator.value"), ("epoch", "group")}


def test_dashboard_limits_cover_the_depth_preset():
    run_count = 6 * 3 * 3 * 3
    assert build_workspace("team").settings.max_runs >= run_count
    panels = [
        panel
        for section in serialise_workspace()["panelBankConfig"]["sections"]
        for panel in section["panels"]
    ]
    limits = [panel["config"]["groupRunsLimit"] for panel in panels if "metrics" in panel["config"]]
    assert len(limits) == 17 and min(limits) >= run_count


@pytest.mark.parametrize("study", ["depth", 'it\'s "a" = 1 or b\\', "12", "größe 😀"])
def test_dashboard_filters_by_the_studys_exact_name(study):
    (condition,) = serialise_workspace(study)["runSets"][0]["filters"]["filters"]
    assert (condition["key"]["name"], condition["op"], condition["value"]) == ("study", "=", study)


def test_publishing(monkeypatch):
    from wandb_workspaces.workspaces import Workspace

    monkeypatch.delenv("WANDB_MODE")
    with pytest.raises(UserError, match="wandb login"):
        publish_dashboard("team")

    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    monkeypatch.setattr(Workspace, "save", lambda self: self)
    monkeypatch.setattr(Workspace, "url", property(lambda self: f"{self.entity}/{self.project}"))
    assert publish_dashboard("team", "graphs") == "team/graphs"

    monkeypatch.setitem(sys.modules, "wandb_workspaces.workspaces", None)
    with pytest.raises(UserError, match=r"deepergcn\[dashboard\]"):
        publish_dashboard("team")
