import json
import math
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from pytorch_lightning.callbacks import EarlyStopping, LambdaCallback
from sklearn.metrics import roc_auc_score
from torch.nn.functional import cross_entropy
from torch.optim import SGD, lr_scheduler
from toy_runs import Toy, make_toy_data, read_metrics, read_outcome, train_toy_run

from deepergcn.data.samplers import Partition
from deepergcn.errors import UserError
from deepergcn.training import inference, memory
from deepergcn.training.checkpoints import read_checkpoint
from deepergcn.training.inference import BatchTransfer, forward
from deepergcn.training.prediction import load_model


def make_scored_data(scores, kind="node"):
    """Data whose validation and test evaluations return these scores in order."""
    data, remaining = make_toy_data(kind), iter(scores)
    train_count = len(data.store.arrays["train"])
    data.compute_score = lambda outputs, y: 0.0 if len(y) == train_count else next(remaining)
    return data


@pytest.mark.parametrize(
    ("kind", "min_score"), [("node", 0.7), ("graph", 0.8), ("link", 0.9), ("dense", 0.9)]
)
def test_learns(tmp_path, kind, min_score):
    result, _ = train_toy_run(tmp_path, kind, epochs=40 if kind == "node" else 12, lr=0.03)
    assert result["status"] == "done"
    assert result["test"] > min_score


def test_test_score_belongs_to_the_best_checkpoint(tmp_path):
    result, model = train_toy_run(tmp_path, "graph", epochs=100, lr=0.1, patience=2)
    valid = [row["valid"] for row in read_metrics(tmp_path)]
    assert (result["best_epoch"], result["valid"]) == (np.argmax(valid), max(valid))
    assert result["best_epoch"] == len(valid) - 3
    assert result["params"] == sum(parameter.numel() for parameter in model.parameters())
    assert result["train_seconds_per_epoch"] > 0 and result["peak_memory_mb"] > 50

    (batch,) = make_toy_data("graph").test_dataloader()
    for network in (load_model(read_checkpoint(tmp_path / "best.ckpt")), model.eval()):
        outputs = forward(network, batch).detach()
        is_labelled = ~batch.y.isnan()
        scores = [
            roc_auc_score(batch.y[is_labelled[:, k], k], outputs[is_labelled[:, k], k]) for k in range(2)
        ]
        assert result["test"] == pytest.approx(np.mean(scores))


@pytest.mark.parametrize(("kind", "best"), [("node", 1), ("regression", 2)])
def test_best_is_the_first_in_the_metrics_direction_and_test_is_scored_once(tmp_path, kind, best):
    result, _ = train_toy_run(tmp_path, make_scored_data([0.5, 0.9, 0.1, 0.9, 0.1, 0.42], kind), epochs=5)
    assert (result["best_epoch"], result["test"], result["higher_is_better"]) == (best, 0.42, kind == "node")


def test_early_stopping_counts_evaluations(tmp_path):
    data = make_scored_data([0.5, 0.4, 0.6, 0.6, 0.5, 0.42])
    result, _ = train_toy_run(tmp_path, data, epochs=99, patience=2, trainer={"check_val_every_n_epoch": 2})
    assert (result["epochs"], result["best_epoch"], result["test"]) == (10, 5, 0.42)


def test_last_epoch_is_always_evaluated_and_progress_is_reported(tmp_path):
    rows = []
    train_toy_run(
        tmp_path,
        make_scored_data([0.7, 0.2, 0.1]),
        epochs=5,
        trainer={"check_val_every_n_epoch": 3},
        on_epoch=rows.append,
    )
    assert [row["valid"] for row in read_metrics(tmp_path)] == [None, None, 0.7, None, 0.2]
    assert [row.pop("best_valid") for row in rows] == [None, None, 0.7, 0.7, 0.7]
    assert rows == [row | {"max_epochs": 5} for row in read_metrics(tmp_path)]


def test_seed_decides_the_result(tmp_path):
    runs = [tmp_path / name for name in "abc"]
    a, b, c = (
        read_outcome(run, train_toy_run(run, "graph", seed=seed)[0])
        for run, seed in zip(runs, [0, 0, 1], strict=True)
    )
    assert a == b
    assert a["weights"] != c["weights"]


def test_dropout_differs_between_epochs(tmp_path):
    train_toy_run(tmp_path, lr=0.0, model={"dropout": 0.5})
    assert len({row["train_loss"] for row in read_metrics(tmp_path)}) == 4


def test_schedules(tmp_path):
    train_toy_run(
        tmp_path / "a", "graph", lr=0.08, scheduler=partial(lr_scheduler.StepLR, step_size=2, gamma=0.5)
    )
    assert [row["lr"] for row in read_metrics(tmp_path / "a")] == [0.08, 0.08, 0.04, 0.04]
    plateau = partial(lr_scheduler.ReduceLROnPlateau, patience=0, factor=0.5)
    train_toy_run(tmp_path / "b", make_scored_data([0.1, 0.2, 0.1, 0.3, 0]), lr=0.08, scheduler=plateau)
    assert [row["lr"] for row in read_metrics(tmp_path / "b")] == [0.08, 0.08, 0.08, 0.04]


def test_lightning_callbacks_can_monitor_valid(tmp_path):
    stopping = EarlyStopping("valid", mode="max", patience=1)
    result, _ = train_toy_run(
        tmp_path, make_scored_data([0.5, 0.6, 0.1, 0.42]), epochs=9, callbacks=[stopping]
    )
    assert (result["status"], result["epochs"], result["best_epoch"]) == ("done", 3, 1)


def test_exploding_loss_is_a_result(tmp_path):
    result, _ = train_toy_run(
        tmp_path, "regression", epochs=50, optimizer=partial(SGD, lr=1e6), model={"norm": "none"}
    )
    assert (result["status"], result["valid"], result["test"]) == ("diverged", None, None)
    assert result["epochs"] == len(read_metrics(tmp_path)) < 50


def test_nan_outputs_never_become_an_accuracy(tmp_path):
    def set_nan_weights(trainer, task):
        if trainer.current_epoch == 2:
            next(task.parameters()).data.fill_(math.nan)

    result, _ = train_toy_run(tmp_path, callbacks=[LambdaCallback(on_validation_start=set_nan_weights)])
    assert (result["status"], result["test"], result["epochs"]) == ("diverged", None, 3)
    assert (
        math.isfinite(read_metrics(tmp_path)[-1]["train_loss"])
        and read_metrics(tmp_path)[-1]["valid"] is None
    )
    assert json.loads((tmp_path / "diagnostics.json").read_text())["epoch"] < 2


def test_unscorable_split_is_not_called_divergence(tmp_path):
    data = make_toy_data("graph")
    data.store.arrays["y"][data.store.arrays["valid"]] = 1
    with pytest.raises(UserError, match="only one class"):
        train_toy_run(tmp_path, data)


@pytest.mark.parametrize("kind", ["graph", "link"])
def test_bf16_trains_close_to_float32(tmp_path, kind):
    for precision in ("32-true", "bf16-mixed"):
        train_toy_run(tmp_path / precision, kind, trainer={"precision": precision, "gradient_clip_val": 1.0})
    full, half = (
        [row["train_loss"] for row in read_metrics(tmp_path / name)] for name in ("32-true", "bf16-mixed")
    )
    assert half != full
    assert half == pytest.approx(full, rel=0.1)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"epochs": 0}, "max_epochs"),
        ({"trainer": {"precision": "16-true"}}, "bf16"),
        ({"chunk_edges": 9}, "link"),
    ],
)
def test_impossible_options_are_refused(tmp_path, options, named):
    with pytest.raises(UserError, match=named):
        train_toy_run(tmp_path, "graph", **options)


@pytest.mark.parametrize("kind", ["node", "link"])
def test_chunked_evaluation_gives_the_same_scores(tmp_path, kind):
    whole, _ = train_toy_run(tmp_path / "whole", kind)
    chunked, _ = train_toy_run(tmp_path / "chunked", kind, chunk_edges=50)
    assert (chunked["valid"], chunked["test"]) == pytest.approx((whole["valid"], whole["test"]))
    assert chunked["evaluation"] == "exact"


def test_graph_that_does_not_fit_is_evaluated_in_chunks(tmp_path, monkeypatch, caplog):
    expected, _ = train_toy_run(tmp_path / "whole", Toy("node", parts=3))
    monkeypatch.setattr(inference, "forward", lambda model, batch: torch.empty(2**60, dtype=torch.uint8))
    result, _ = train_toy_run(tmp_path / "chunked", Toy("node", parts=3))
    assert (result["valid"], result["test"]) == pytest.approx((expected["valid"], expected["test"]))
    assert caplog.text.count("in chunks") == 1


def test_partitioned_evaluation_scores_without_the_edges_between_parts(tmp_path):
    data = Toy("node", parts=3, eval_parts=2)
    result, model = train_toy_run(tmp_path, data)
    (batch,) = Toy("node").val_dataloader()
    part_of = torch.from_numpy(Partition(data.store.arrays, 2, np.random.default_rng(data.seed)).part_of)
    source_part, target_part = part_of[batch.edge_index]
    partitioned, exact = (
        model.eval()(batch.x, edge_index)[batch.index].detach()
        for edge_index in (batch.edge_index[:, source_part == target_part], batch.edge_index)
    )
    assert result["evaluation"] == "partitioned"
    assert result["valid"] == (partitioned.argmax(1) == batch.y).double().mean().item()
    loss = read_metrics(tmp_path)[result["best_epoch"]]["valid_loss"]
    assert loss == pytest.approx(cross_entropy(partitioned, batch.y).item(), rel=1e-5)
    assert loss != pytest.approx(cross_entropy(exact, batch.y).item(), rel=1e-5)


def test_out_of_memory_names_the_settings_that_help(tmp_path):
    allocating = LambdaCallback(on_train_batch_start=lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(MemoryError, match=r"checkpointing=true.*reversible.*bf16.*data\.parts"):
        train_toy_run(tmp_path, callbacks=[allocating])


def test_peak_memory_forgets_earlier_runs():
    cpu = torch.device("cpu")
    torch.ones(2**26).sum()
    before = memory.read_peak_mb(cpu)
    memory.reset_peak(cpu)
    assert memory.read_peak_mb(cpu) < before - 100


def test_whole_graph_moves_to_a_device_once():
    data, device = make_toy_data("node"), torch.device("meta")
    (batch,) = data.train_dataloader()
    transfer = BatchTransfer(is_static=True)
    first, second = transfer(batch, device), transfer(replace(batch, index=None), device)
    assert first.edge_index is second.edge_index and first.x.is_meta and not batch.x.is_meta


def test_progress_bar(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TTY_INTERACTIVE", "1")
    train_toy_run(tmp_path, trainer={"enable_progress_bar": True})
    assert "epoch 4/4" in capsys.readouterr().err


def test_run_is_silent_and_ignores_slurm(tmp_path, forked):
    slurm = {
        "SLURM_NTASKS": "4",
        "SLURM_PROCID": "2",
        "SLURM_JOB_NAME": "sweep",
        "SLURM_NTASKS_PER_NODE": "4",
    }
    trainer = {"enable_progress_bar": True, "precision": "bf16-mixed"}
    (run,) = forked(tmp_path, data="graph", environment=slurm, trainer=trainer)
    assert (run["code"], run["printed"]) == (0, "")
    assert (tmp_path / "best.ckpt").exists()
