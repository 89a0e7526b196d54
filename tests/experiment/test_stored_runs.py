"""Checkpoints of format 1 keep working. A later format adds a directory and a migration."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

import deepergcn

STORED = Path(__file__).parents[1] / "training" / "format_1"
SETTINGS = ["depth=2", "width=4", "aggregator=softmax_learned", "msg_norm=learned", "trainer.max_epochs=4"]


def test_best_checkpoint_reproduces_the_stored_predictions(run_command):
    assert run_command("predict", STORED, STORED / "graphs.npz", "-o", "actual.csv").error is None
    pd.testing.assert_frame_equal(
        pd.read_csv("actual.csv"), pd.read_csv(STORED / "predictions.csv"), atol=1e-5
    )


def test_last_checkpoint_is_found_under_its_old_name_and_resumed():
    run_directory = Path("runs", "npz-deepergcn-softmax_learned-res+-d2-w4-s0-d6c8af5df450")
    run_directory.mkdir(parents=True)
    shutil.copy(STORED / "last.ckpt", run_directory)
    record = deepergcn.run(["data=npz", f"data.path={STORED / 'graphs.npz'}", *SETTINGS])
    assert Path(record["folder"]) == run_directory.resolve()
    assert (record["status"], record["test"], record["epochs"]) == ("done", 1.0, 4)
    # Only the stored curve can hold this time.
    assert pd.read_csv(run_directory / "metrics.csv")["seconds"][0] == pytest.approx(31.270912)
