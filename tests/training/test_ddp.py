import shutil

import pytest
import torch
from toy_runs import read_metrics, train_toy_run

from deepergcn.errors import UserError
from deepergcn.training.trainer import seed_epoch

slow = pytest.mark.slow


@pytest.mark.parametrize(
    ("data", "data_options", "model"),
    [
        # 21 graphs in evaluation batches of 8: uneven shards.
        ("regression", {"batch_size": 1}, {"checkpointing": True}),
        # The whole graph is one evaluation batch, so rank 1's shard is empty.
        ("node", {"parts": 3}, {"residual": "reversible"}),
        pytest.param("node", {"parts": 4, "eval_parts": 3}, {"checkpointing": True}, marks=slow),
        pytest.param("graph", {"batch_size": 4}, {"residual": "reversible", "learn_t": True}, marks=slow),
        pytest.param("graph", {}, {"virtual_node": True, "checkpointing": True}, marks=slow),
    ],
)
def test_two_ranks_train_one_model_that_scores_the_same_on_one(tmp_path, forked, data, data_options, model):
    job = {"data": data, "data_options": data_options, "model": model, "epochs": 3}
    first, second = forked(tmp_path / "two", ranks=2, **job)
    assert [(rank["code"], rank["printed"]) for rank in (first, second)] == [(0, "")] * 2
    assert first["weights"] == second["weights"]
    assert first["result"]["test"] == second["result"]["test"]
    assert len(read_metrics(tmp_path / "two")) == 3

    # On a finished run, fit only scores the best checkpoint.
    shutil.copytree(tmp_path / "two", tmp_path / "one")
    (single_rank,) = forked(tmp_path / "one", **job)
    assert single_rank["result"]["test"] == first["result"]["test"]


@slow
def test_two_ranks_match_one_with_twice_the_batch(tmp_path, forked):
    job = {"data": "dense", "model": {"norm": "layer", "dropout": 0.0}, "epochs": 3}
    forked(tmp_path / "two", ranks=2, data_options={"batch_size": 4}, **job)
    forked(tmp_path / "one", data_options={"batch_size": 8}, **job)
    two, one = ([row["train_loss"] for row in read_metrics(tmp_path / name)] for name in ("two", "one"))
    assert two == pytest.approx(one, rel=1e-3)


@slow
def test_all_ranks_stop_together(tmp_path, forked):
    early = forked(tmp_path / "early", ranks=2, data="graph", epochs=999, patience=1)
    assert early[0]["result"]["epochs"] == early[1]["result"]["epochs"] < 999
    diverged = forked(tmp_path / "nan", ranks=2, data="regression", lr=1e30, model={"norm": "none"})
    assert [rank["result"]["status"] for rank in diverged] == ["diverged"] * 2


def test_full_batch_data_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(UserError, match=r"data\.parts"):
        train_toy_run(tmp_path, "node")


def test_each_seed_epoch_and_rank_has_its_own_stream():
    def draw_number(seed, epoch, rank):
        seed_epoch(seed, epoch, rank, torch.device("cpu"))
        return torch.rand(1).item()

    keys = [(seed, epoch, rank) for seed in (-1, 0, 1, 2**32) for epoch in (0, 1) for rank in (0, 1)]
    assert len({draw_number(*key) for key in keys}) == len(keys)
    assert draw_number(0, 1, 1) == draw_number(0, 1, 1)
