"""GraphTask and GraphData under a Trainer that the user builds."""

import csv
import re
from functools import partial
from pathlib import Path

import pytest
import torch
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import EarlyStopping, LambdaCallback, LearningRateMonitor, ModelCheckpoint
from pytorch_lightning.loggers import CSVLogger
from torch.nn import functional as F
from torch.optim import Adam, lr_scheduler
from toy_runs import Toy, make_model_config, make_toy_data, read_metrics, train_toy_run

from deepergcn import run
from deepergcn.errors import UserError
from deepergcn.training import GraphTask, Optimization, scoring
from deepergcn.training.checkpoints import read_checkpoint
from deepergcn.training.prediction import load_model

pytestmark = pytest.mark.filterwarnings("ignore:::pytorch_lightning", "ignore:::lightning_fabric")
STEP_LR = partial(lr_scheduler.StepLR, step_size=1, gamma=0.5)


def make_task(data, scheduler=None, lr=0.02):
    torch.manual_seed(0)
    return GraphTask(make_model_config(data.spec), data, Optimization(partial(Adam, lr=lr), scheduler))


def make_trainer(max_epochs=3, **options):
    defaults = {"logger": False, "enable_checkpointing": "callbacks" in options, "enable_progress_bar": False}
    return Trainer(max_epochs=max_epochs, accelerator="cpu", enable_model_summary=False, **defaults | options)


@pytest.mark.parametrize("kind", ["node", "graph", "regression", "link"])
def test_fit_validate_test_predict_and_load(tmp_path, kind):
    data, checkpoint = make_toy_data(kind), ModelCheckpoint(tmp_path, monitor="valid_loss")
    task, trainer = make_task(data), make_trainer(callbacks=[checkpoint])
    (untrained,) = trainer.validate(task, datamodule=data, verbose=False)  # in inference mode
    trainer.fit(task, datamodule=data)
    assert {"train", "train_loss", "valid", "valid_loss"} == trainer.callback_metrics.keys()
    (validated,) = trainer.validate(task, datamodule=data, ckpt_path="best", verbose=False)
    assert validated["valid_loss"] == checkpoint.best_model_score < untrained["valid_loss"]

    loaded = GraphTask.load_from_checkpoint(checkpoint.best_model_path)
    (tested,) = make_trainer().test(loaded, datamodule=data, verbose=False)
    (outputs,), (batch,) = make_trainer().predict(loaded, datamodule=data), data.test_dataloader()
    torch.testing.assert_close(outputs, task.eval()(batch))
    assert tested["test"] == pytest.approx(data.compute_score(outputs, batch.y))
    assert tested["test_loss"] == pytest.approx(task.compute_loss(batch).item())


@pytest.mark.parametrize("uses_datamodule", [True, False])
def test_each_epoch_has_a_new_batch_order(uses_datamodule):
    data, first_batches = make_toy_data("graph"), []
    task, trainer = make_task(data), make_trainer()
    task.on_train_batch_start = lambda batch, index: (
        None if index else first_batches.append(batch.x.sum().item())
    )
    trainer.fit(task, data if uses_datamodule else data.train_dataloader())
    assert len(set(first_batches)) == 3


def test_scheduler_logger_and_early_stopping(tmp_path):
    data = make_toy_data("node")
    callbacks = [LearningRateMonitor("epoch"), EarlyStopping("valid", min_delta=9, patience=2, mode="max")]
    trainer = make_trainer(9, callbacks=callbacks, logger=CSVLogger(tmp_path))
    trainer.fit(make_task(data, STEP_LR, lr=0.08), data)
    assert read_column(tmp_path / "lightning_logs/version_0", "lr-Adam") == [0.08, 0.04, 0.02]


def read_column(directory, name):
    with (directory / "metrics.csv").open() as file:
        return [float(row[name]) for row in csv.DictReader(file) if row[name]]


@pytest.mark.parametrize(
    "scheduler", [STEP_LR, partial(lr_scheduler.ReduceLROnPlateau, patience=0, threshold=0.9)]
)
def test_resuming_from_ckpt_path_is_exact(tmp_path, scheduler):
    data, checkpoint = make_toy_data("regression"), ModelCheckpoint(tmp_path)
    uninterrupted, resumed, trainer = make_task(data, scheduler), make_task(data, scheduler), make_trainer(5)
    make_trainer(5).fit(uninterrupted, data)
    make_trainer(2, callbacks=[checkpoint]).fit(make_task(data, scheduler), data)
    trainer.fit(resumed, data, ckpt_path=checkpoint.best_model_path)
    torch.testing.assert_close(resumed.state_dict(), uninterrupted.state_dict(), rtol=0, atol=0)
    assert trainer.optimizers[0].param_groups[0]["lr"] < 0.001


def test_run_checkpoints_load_test_and_resume(tmp_path):
    options, data = {"model": {"dropout": 0.0}, "scheduler": STEP_LR}, make_toy_data("graph")
    result, _ = train_toy_run(tmp_path / "short", "graph", epochs=2, **options)
    task = GraphTask.load_from_checkpoint(tmp_path / "short/best.ckpt")
    assert make_trainer().test(task, data, verbose=False)[0]["test"] == pytest.approx(result["test"])
    with pytest.raises(UserError, match="optimization="):
        make_trainer().fit(task, data)

    train_toy_run(tmp_path / "long", "graph", epochs=4, **options)
    task.optimization, trainer = Optimization(Adam, STEP_LR), make_trainer(4)
    trainer.fit(task, data, ckpt_path=tmp_path / "short/last.ckpt")
    expected = read_checkpoint(tmp_path / "long/last.ckpt")["state_dict"]
    torch.testing.assert_close(dict(task.model.state_dict()), expected, rtol=0, atol=0)
    assert trainer.global_step == 4 * len(data.train_dataloader())


def test_released_checkpoint_loads():
    path = Path(__file__).parent / "format_1" / "best.ckpt"
    actual, expected = GraphTask.load_from_checkpoint(path).model, load_model(read_checkpoint(path))
    assert repr(actual) == repr(expected)
    torch.testing.assert_close(actual.state_dict(), expected.state_dict(), rtol=0, atol=0)


def test_checkpoint_that_names_code_needs_an_explicit_model(tmp_path):
    _, model = train_toy_run(tmp_path, epochs=1)
    checkpoint = read_checkpoint(tmp_path / "best.ckpt")
    checkpoint["blueprint"]["aggr"] = {"_target_": "my_module.MyAggregator"}
    torch.save(checkpoint, tmp_path / "best.ckpt")
    with pytest.raises(UserError, match=r"my_module.*model="):
        GraphTask.load_from_checkpoint(tmp_path / "best.ckpt")
    assert GraphTask.load_from_checkpoint(tmp_path / "best.ckpt", model=model).model is model


def test_loaders_may_be_lists_of_batches(tmp_path):
    class ListData(Toy):
        def train_dataloader(self):
            return list(super().train_dataloader())

        def val_dataloader(self):
            return list(super().val_dataloader())

    actual, expected = (
        train_toy_run(tmp_path / "lists", ListData("node"))[0],
        train_toy_run(tmp_path / "loaders")[0],
    )
    assert (actual["valid"], actual["test"]) == (expected["valid"], expected["test"])


def test_training_score_and_validation_loss(tmp_path):
    _, model = train_toy_run(tmp_path, epochs=1, lr=0.0, model={"dropout": 0.0, "norm": "layer"})
    data, (row,) = make_toy_data("node"), read_metrics(tmp_path)
    (training,), (validation,) = data.train_dataloader(), data.val_dataloader()
    outputs = model(training.x, training.edge_index).detach().double()
    assert row["train"] == (outputs[training.index].argmax(1) == training.y).double().mean().item()
    assert row["valid_loss"] == pytest.approx(F.cross_entropy(outputs[validation.index], validation.y).item())


def test_training_score_samples_a_large_epoch(monkeypatch):
    monkeypatch.setattr(scoring, "MAX_TRAINING_SCORE_VALUES", 64)
    batch = next(iter(make_toy_data("link").train_dataloader()))
    outputs, y = scoring.sample_training_outputs(torch.arange(96.0)[:, None], batch, step_count=2)
    assert outputs.flatten().tolist() == list(range(0, 96, 3)) and torch.equal(y, (outputs < 48).float())


def test_run_fires_hooks_and_accepts_stock_callbacks(tmp_path):
    events, checkpoint = [], ModelCheckpoint(monitor="valid", mode="max")
    recorder = LambdaCallback(
        on_validation_end=lambda trainer, _: events.append(trainer.current_epoch),
        on_test_end=lambda *_: events.append("test"),
    )
    callbacks = [recorder, checkpoint, LearningRateMonitor("epoch")]
    result, _ = train_toy_run(tmp_path, epochs=5, callbacks=callbacks, trainer={"check_val_every_n_epoch": 2})
    assert events == [1, 3, 4, "test"]
    assert Path(checkpoint.best_model_path).parent == tmp_path / "checkpoints"
    task = GraphTask.load_from_checkpoint(checkpoint.best_model_path)
    expected = read_checkpoint(tmp_path / "best.ckpt")["state_dict"]
    torch.testing.assert_close(dict(task.model.state_dict()), expected, rtol=0, atol=0)
    logs = tmp_path / "lightning_logs/version_0"
    assert read_column(logs, "lr-Adam") == [0.02] * 5
    assert read_column(logs, "test") == pytest.approx([result["test"]])


def test_command_builds_tensorboard_logger_and_callbacks(tmp_path):
    monitor = "+callbacks.lr._target_=pytorch_lightning.callbacks.LearningRateMonitor"
    options = ["data=synthetic", "data.graphs=40", "depth=2", "trainer.max_epochs=2", "trainer=cpu"]
    record = run(
        [*options, "logger=tensorboard", monitor, "+callbacks.lr.logging_interval=epoch", f"out={tmp_path}"]
    )
    events = b"".join(path.read_bytes() for path in Path(record["folder"]).glob("tensorboard/*/events.*"))
    assert all(name in events for name in (b"valid_loss", b"train_loss", b"test_loss", b"lr-Adam"))


def test_documented_script(tmp_path, monkeypatch):
    text = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    script = re.search(r"## Lightning\n.*?```python\n(.*?)```", text, re.DOTALL)[1]
    monkeypatch.chdir(tmp_path)
    exec(script, names := {})
    assert len(names["logits"]) == sum(len(batch.y) for batch in names["data"].test_dataloader())
    assert len(read_column(tmp_path / "logs/lightning_logs/version_0", "valid")) == 3
