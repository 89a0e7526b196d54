"""best.ckpt is a copy of part of last.ckpt, so it can be restored."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
import torch

import deepergcn
from deepergcn.training.checkpoints import read_best_checkpoint, read_checkpoint

STORED = Path(__file__).parents[1] / "training" / "format_1"
DAMAGE = {
    "missing": Path.unlink,
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:1000]),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
}
SETTINGS = ["data=npz", f"data.path={STORED / 'graphs.npz'}", "depth=2", "width=4", "trainer.max_epochs=4"]


def assert_equal_checkpoints(actual, expected):
    torch.testing.assert_close(actual.pop("state_dict"), expected.pop("state_dict"), rtol=0, atol=0)
    assert actual == expected


def test_train_restores_best_checkpoint_without_training():
    directory = Path(deepergcn.run(SETTINGS)["folder"])
    shutil.copy(directory / "best.ckpt", "expected.ckpt")
    record_time = (directory / "result.json").stat().st_mtime_ns
    for damage in DAMAGE.values():
        damage(directory / "best.ckpt")
        deepergcn.run(SETTINGS)
        assert_equal_checkpoints(
            read_checkpoint(directory / "best.ckpt"), read_checkpoint(Path("expected.ckpt"))
        )
    assert (directory / "result.json").stat().st_mtime_ns == record_time


@pytest.mark.parametrize("damage", DAMAGE)
def test_predict_restores_best_checkpoint(run_command, damage):
    shutil.copytree(STORED, "run")
    DAMAGE[damage](Path("run", "best.ckpt"))
    assert run_command("predict", "run", STORED / "graphs.npz", "-o", "actual.csv").error is None
    pd.testing.assert_frame_equal(
        pd.read_csv("actual.csv"), pd.read_csv(STORED / "predictions.csv"), atol=1e-5
    )
    assert_equal_checkpoints(read_checkpoint(Path("run", "best.ckpt")), read_checkpoint(STORED / "best.ckpt"))


def test_lost_weights_are_reported_with_the_fix(run_command):
    shutil.copytree(STORED, "run")
    for name in ("best.ckpt", "last.ckpt"):
        DAMAGE["truncated"](Path("run", name))
    assert (
        "repeat its command" in run_command("predict", "run", STORED / "graphs.npz", "-o", "actual.csv").error
    )
    assert read_best_checkpoint(Path()) is None
