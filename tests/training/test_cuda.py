"""Training on a GPU, with the CPU and ordinary steps as oracles."""

from functools import partial
from unittest import mock

import pytest
import torch
from pytorch_lightning import Callback
from toy_runs import (
    TASKS,
    StopError,
    make_random_batch,
    make_stop_callback,
    make_toy_data,
    read_metrics,
    train_toy_run,
)

from deepergcn.data import Synthetic
from deepergcn.models import build_model
from deepergcn.training.cuda_graphs import CudaGraphRunner
from deepergcn.training.inference import BatchTransfer, forward

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

GPU = {"accelerator": "gpu"}
# Unlike Adam, it does not blow rounding errors up where a gradient is 0.
SGD = {"optimizer": lambda groups: torch.optim.SGD(groups, lr=0.05, momentum=0.9)}


def read_losses(run_directory):
    return [row["train_loss"] for row in read_metrics(run_directory)]


@pytest.fixture
def replays():
    replay = torch.cuda.CUDAGraph.replay
    with mock.patch.object(torch.cuda.CUDAGraph, "replay", autospec=True, side_effect=replay) as spy:
        yield spy


@pytest.mark.parametrize("model", ["deepergcn", "gcn"])
@pytest.mark.parametrize("kind", [*TASKS, "dense"])
def test_gpu_trains_as_the_cpu_does(tmp_path, kind, model):
    options = {"model": {"model": model, "dropout": 0.0}, **SGD}
    expected, _ = train_toy_run(tmp_path / "cpu", kind, **options)
    actual, _ = train_toy_run(tmp_path / "gpu", kind, trainer=GPU, **options)
    assert read_losses(tmp_path / "gpu") == pytest.approx(read_losses(tmp_path / "cpu"), rel=2e-3)
    assert actual["test"] == pytest.approx(expected["test"], abs=0.04)


@pytest.mark.parametrize(
    ("kind", "model", "trainer"),
    [
        ("node", {}, {}),
        ("node", {"residual": "reversible"}, {}),
        ("node", {"aggr": "power_sum", "learn_p": True, "learn_y": True, "msg_norm": True}, {}),
        ("parts", {"residual": "dense"}, {}),
        ("graph", {"virtual_node": True, "pooling": "max"}, {"gradient_clip_val": 0.1}),
        ("graph", {}, {"precision": "bf16-mixed"}),
        ("regression", {"model": "gcn"}, {"accumulate_grad_batches": 2}),
        ("varied", {"learn_t": True}, {}),
        ("varied", {"norm": "instance", "residual": "plain"}, {}),
        ("varied", {"residual": "reversible"}, {"check_val_every_n_epoch": 3}),
    ],
)
def test_replayed_steps_equal_ordinary_ones(tmp_path, replays, kind, model, trainer):
    def run(cuda_graphs):
        data = {
            "parts": lambda: make_toy_data("node", parts=3),
            "varied": lambda: Synthetic(hops=1, graphs=200, batch_size=4),
        }.get(kind, lambda: kind)()
        run_directory = tmp_path / str(cuda_graphs)
        train_toy_run(run_directory, data, model=model, trainer=GPU | trainer, cuda_graphs=cuda_graphs, **SGD)
        return [
            value or 0 for row in read_metrics(run_directory) for value in (row["train_loss"], row["valid"])
        ]

    expected = run(cuda_graphs=False)
    assert not replays.called
    assert run(cuda_graphs=True) == pytest.approx(expected, rel=2e-2 if "precision" in trainer else 2e-3)
    assert replays.called


@pytest.mark.parametrize("edges", ["bond", "shared", "weight"])
@pytest.mark.parametrize("name", ["deepergcn", "gcn"])
def test_one_recording_serves_other_edges(name, edges):
    torch.manual_seed(0)
    options = {"edge_dim": 3, "edge_encoder": edges}
    if edges == "weight":
        options = {} if name == "gcn" else {"edge_dim": 1}
    sizes = {"in_channels": 4, "hidden_channels": 8, "num_layers": 2, "out_channels": 1}
    model = build_model({"model": name, "norm": "batch", **sizes, **options}).cuda()

    def compute_loss(batch):
        return forward(model, batch).square().mean()

    transfer = partial(BatchTransfer(), device=torch.device("cuda"))
    replay = CudaGraphRunner(model, compute_loss, transfer, is_static=False)
    for count in 600, 1024, 513, 900:
        batch = make_random_batch(30, count, edges)
        actual, expected = replay(batch), compute_loss(transfer(batch))
        torch.testing.assert_close(actual, expected)
        gradients = [torch.autograd.grad(each, list(model.parameters())) for each in (actual, expected)]
        torch.testing.assert_close(*gradients, rtol=1e-3, atol=1e-5)
    assert [each is not None for each in replay.recordings.values()] == [True]
    batch.edge_index[0, 0] = 30
    with pytest.raises(IndexError, match="source node 30"):
        replay(batch)


@pytest.mark.parametrize(
    "options",
    [
        {"callbacks": [Callback()]},
        {"model": {"checkpointing": True}},
        {"model": {"aggr": "std"}},
        {"trainer": GPU | {"detect_anomaly": True}},
    ],
)
def test_steps_that_need_python_are_not_replayed(tmp_path, replays, options):
    result, _ = train_toy_run(tmp_path, **{"trainer": GPU} | options)
    assert result["status"] == "done"
    assert not replays.called


def test_resuming_draws_the_same_dropout(tmp_path):
    options = {"epochs": 6, "trainer": GPU, "checkpoint_seconds": 0, **SGD}
    train_toy_run(tmp_path / "whole", **options)
    with pytest.raises(StopError):
        train_toy_run(tmp_path / "resumed", on_epoch=make_stop_callback(2), **options)
    train_toy_run(tmp_path / "resumed", **options)
    assert read_losses(tmp_path / "resumed") == pytest.approx(read_losses(tmp_path / "whole"), rel=1e-4)


@pytest.mark.parametrize("options", [{"chunk_edges": 50}, {"model": {"checkpointing": True}}])
def test_saving_memory_changes_no_result(tmp_path, options):
    expected, _ = train_toy_run(tmp_path / "plain", trainer=GPU, **SGD)
    actual, _ = train_toy_run(tmp_path / "lean", trainer=GPU, **SGD, **options)
    assert read_losses(tmp_path / "lean") == pytest.approx(read_losses(tmp_path / "plain"), rel=1e-4)
    assert (actual["valid"], actual["test"]) == (expected["valid"], expected["test"])
