"""Run directories of the first release keep their names and cell ids. Never regenerate these hashes."""

from pathlib import Path

import pytest

from deepergcn.experiment.hydra.compose import compose_cell
from deepergcn.experiment.planner import plan_jobs

DEFAULT = "synthetic-deepergcn-softmax-res+-d7-w32"
PINNED = [
    ("", f"{DEFAULT}-s0-a6a9198db347", "d25d2328a0e6"),
    ("seed=1", f"{DEFAULT}-s1-6fc60a06f944", "d25d2328a0e6"),
    ("trainer=cpu", f"{DEFAULT}-s0-d065dcd8b3be", "14dc261005e1"),
    ("trainer.accelerator=cpu", f"{DEFAULT}-s0-af98d6326eba", "41e4a3d88f23"),
    ("callbacks=none", f"{DEFAULT}-s0-e46b108eab0b", "6b0b2263aa26"),
    ("trainer=ddp +trainer.limit_train_batches=2", f"{DEFAULT}-s0-1c24e256d47b", "3fa063a5b82c"),
    ("model=gcn residual=plain", "synthetic-gcn-plain-d7-w32-s0-efa28e321e46", "522cfbfbe8bd"),
    (
        "optimizer=sgd scheduler=cosine aggregator=power_sum",
        "synthetic-deepergcn-power_sum-res+-d7-w32-s0-296ba5a3f076",
        "68a28e34bc08",
    ),
    (
        "+model._target_=torch_geometric.nn.SAGEConv ~model.name",
        "synthetic-deepergcn-res+-d7-w32-s0-2a5e8c0c2dff",
        "3cc7ef7e71c4",
    ),
]


@pytest.mark.parametrize(("overrides", "directory_name", "cell_id"), PINNED)
def test_released_hashes_are_found(overrides, directory_name, cell_id):
    Path("runs", directory_name).mkdir(parents=True)
    (job,) = plan_jobs([compose_cell(["data.graphs=40", *overrides.split()])])
    assert (job.run_directory.name, job.cell_id) == (directory_name, cell_id)
