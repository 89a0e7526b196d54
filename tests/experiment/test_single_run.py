import json
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from commands import TINY, read_curves, read_records
from ogb_layouts import write_dataset

import deepergcn
from deepergcn.errors import UserError


def test_run_creates_one_directory_and_is_not_repeated():
    record = deepergcn.run(TINY)
    run_directory = Path(record.pop("folder"))
    assert [path.name for path in Path().iterdir()] == ["runs"] and list(Path("runs").iterdir()) == [
        run_directory.relative_to(Path.cwd())
    ]
    assert run_directory.name.startswith("synthetic-deepergcn-softmax-res+-d2-w8-s0-")
    assert record == json.loads((run_directory / "result.json").read_text())
    assert record["config"] == yaml.safe_load((run_directory / "config.yaml").read_text())
    assert (record["status"], record["epochs"], record["generated_data"]) == ("done", 3, True)
    assert (record["numerics_revision"], record["traits"], record["data_summary"]) == (2, [], {})
    assert record["command"] == " ".join(["deepergcn", "train", *TINY])
    assert record["versions"]["torch"] == torch.__version__ and record["hardware"]["threads"] >= 1

    written = (run_directory / "last.ckpt").stat().st_mtime_ns
    assert deepergcn.run(TINY)["train_seconds_per_epoch"] == record["train_seconds_per_epoch"]
    assert (run_directory / "last.ckpt").stat().st_mtime_ns == written


def test_seed_determines_the_result():
    for output_directory, seed in [("a", 0), ("b", 0), ("c", 1)]:
        deepergcn.run([*TINY, "dropout=0.5", f"seed={seed}", f"out={output_directory}"])
    assert read_curves("a") == read_curves("b")
    assert list(read_curves("a").values()) != list(read_curves("c").values())


def test_identity_depends_on_data_content_not_path():
    def get_run_directory(path, shift):
        rng = np.random.default_rng(0)
        Path(path).parent.mkdir(exist_ok=True)
        np.savez(path, x=rng.normal(size=(30, 4, 2)) ** shift, adj=np.ones((4, 4)), y=np.arange(30) % 2)
        return deepergcn.run(["data=npz", f"data.path={path}", "dry_run=true"])["folder"]

    assert (
        get_run_directory("a/x.npz", 1) == get_run_directory("b/x.npz", 1) != get_run_directory("a/x.npz", 2)
    )
    assert not Path("runs").exists()


def test_a_damaged_record_is_replaced_and_a_newer_one_is_kept():
    first = deepergcn.run(TINY)
    path = Path(first["folder"], "result.json")
    path.write_text(path.read_text()[:40])
    assert deepergcn.run(TINY)["test"] == first["test"]
    path.write_text('{"format": 999}')
    with pytest.raises(UserError, match="Upgrade"):
        deepergcn.run(TINY)
    assert path.read_text() == '{"format": 999}'


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("pooling=max", "pooling=max does not apply: it is for graph tasks"),
        ("+trainer.max_epoch=3", "Did you mean 'max_epochs'"),
        ("+optimizer.betas=[2,2]", "optimizer or the scheduler refuses"),
        ("+data.hop=2", "data=synthetic refuses an option"),
        ("+callbacks.mine._target_=no.such.Thing", "Cannot import callbacks.mine._target_"),
        ("+logger._target_=no.such.Thing", "Cannot import logger._target_"),
    ],
)
def test_invalid_constructor_arguments_are_refused_before_training(overrides, message):
    with pytest.raises(UserError, match=message):
        deepergcn.run([*TINY, overrides])
    assert not Path("runs").exists()


def test_stock_callbacks_and_logger_are_accepted(run_command):
    callbacks = [
        f"+callbacks.{name}._target_=pytorch_lightning.callbacks.{name}"
        for name in ("ModelCheckpoint", "LearningRateMonitor")
    ]
    logger = "+logger._target_=pytorch_lightning.loggers.CSVLogger"
    assert run_command("train", "-m", *TINY, *callbacks, logger).error is None
    assert [path.name for path in Path().iterdir()] == ["runs"]
    (run_directory,) = Path("runs").iterdir()
    assert list(run_directory.glob("checkpoints/*.ckpt"))
    assert "lr-Adam" in (run_directory / "csv" / "version_0" / "metrics.csv").read_text()


def test_a_failure_is_recorded_and_raised(run_command, user_config):
    with pytest.raises(RuntimeError, match="the fault was raised"):
        run_command("train", *TINY, *user_config.get_fault_overrides("raise"))
    (record,) = read_records("runs").values()
    assert record["status"] == "failed" and "on_train_epoch_start" in record["error"]["traceback"]


def test_custom_layer_and_aggregator_train_and_edits_change_identity(run_command, user_config):
    for choice in ("model=gcn", "model=mine", "aggregator=softmax", "aggregator=mine"):
        assert run_command("train", *TINY, user_config.config_dir_flag, choice).error is None
    parameter_counts = {
        (r["config"]["model"], r["config"]["aggregator"]): r["params"] for r in read_records("runs").values()
    }
    assert parameter_counts["mine", None] == parameter_counts["gcn", None] - 2 * 8  # no biases
    assert (
        parameter_counts["deepergcn", "mine"] == parameter_counts["deepergcn", "softmax"] + 2
    )  # a scale in each layer

    dry_run = ["train", *TINY, user_config.config_dir_flag, "model=mine", "dry_run=true"]
    assert "acc valid" in run_command(*dry_run[:-1]).output and run_command(*dry_run).output.startswith(
        "done"
    )
    user_config.write_file(
        f"{user_config.module}.py", (user_config.path / f"{user_config.module}.py").read_text() + "# edited"
    )
    assert run_command(*dry_run).output.startswith("new")


def test_predict_runs_user_code_only_when_trusted(run_command, user_config):
    rng = np.random.default_rng(0)
    np.savez("x.npz", x=rng.normal(size=(30, 4, 2)), adj=np.ones((4, 4)), y=np.arange(30) % 2)
    run_command(
        "train", "data=npz", "data.path=x.npz", *TINY[1:], user_config.config_dir_flag, "aggregator=mine"
    )
    (run_directory,) = Path("runs").iterdir()
    predict = ["predict", run_directory, "x.npz", "-o", "out.csv"]
    assert "--trust-code" in run_command(*predict).error
    assert run_command(*predict, "--trust-code", user_config.config_dir_flag).error is None
    assert len(Path("out.csv").read_text().splitlines()) == 31


def test_prepare_takes_several_datasets_and_writes_no_run(run_command, tmp_path):
    for name in ("ogbg-molhiv", "ogbn-arxiv"):
        write_dataset(tmp_path / "data", name)
    output, error = run_command("prepare", "data=ogbg-molhiv,ogbn-arxiv", f"data.root={tmp_path / 'data'}")
    assert error is None and "ogbg-molhiv is ready" in output and "ogbn-arxiv is ready" in output
    assert not list(Path().iterdir())
