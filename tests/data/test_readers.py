"""A new file reader is one module in data/datasets/ and one YAML file."""

import sys

import numpy as np
import pytest

import deepergcn
from deepergcn.data import datasets, read_inputs
from deepergcn.errors import UserError
from deepergcn.training.prediction import predict_file

READER = """
import numpy as np
import pandas as pd

from deepergcn.data import DataSpec, GraphData, PredictionInputs, options
from deepergcn.data.prediction import make_graph_loader
from deepergcn.data.store import Description, cache_user_files
from deepergcn.data.transforms import labels, splits


def build_arrays(rows):
    return {"x": rows[:, :3, None].astype(np.float32), "adj": np.ones((3, 3), np.float32)}


class Triangles(GraphData):
    @options.validate_options
    def __init__(self, path, *, split_seed: options.NonNegativeInt = 0, **common):
        super().__init__(**common)
        self.path, self.split_seed = options.require_file(path), split_seed

    def load(self):
        return cache_user_files(
            self._build, root=self.root, name="triangles", files=[self.path], options=self.split_seed
        )

    def _build(self, write):
        rows = np.loadtxt(self.path)
        encoded = labels.from_array("y", rows[:, 3], "auto")
        arrays, state, _ = splits.apply_split(encoded, splits.make_random_split(encoded, self.split_seed))
        write(**build_arrays(rows), **arrays)
        spec = DataSpec(name="triangles", level="graph", in_channels=1, **encoded.get_spec_fields())
        return Description(spec, state | {"kind": "triangles"})


def read_inputs(state, path):
    rows = np.loadtxt(path)
    ids = pd.DataFrame({"row": range(len(rows))})
    return PredictionInputs(make_graph_loader(build_arrays(rows), len(rows)), state, ids, False)
"""
CONFIG = """
_target_: deepergcn.data.datasets.triangles.Triangles
path: null
split_seed: 0
batch_size: 16
"""


@pytest.fixture
def new_reader(tmp_path, monkeypatch):
    """Adds the two files through the packages' search paths, which leaves the source tree unchanged."""
    (tmp_path / "triangles.py").write_text(READER)
    (tmp_path / "conf/data").mkdir(parents=True)
    (tmp_path / "conf/data/triangles.yaml").write_text(CONFIG)
    monkeypatch.setattr(datasets, "__path__", [*datasets.__path__, str(tmp_path)])
    yield [f"hydra.searchpath=[file://{tmp_path}/conf]", "data=triangles"]
    sys.modules.pop(f"{datasets.__name__}.triangles", None)
    vars(datasets).pop("triangles", None)


def test_new_reader_trains_and_predicts(new_reader, tmp_path):
    y = np.arange(80) % 2
    x = np.random.default_rng(0).normal(4 * y[:, None] - 2, 0.3, (80, 3))
    np.savetxt(tmp_path / "train.txt", np.column_stack([x, y]))
    np.savetxt(tmp_path / "new.txt", [[2, 2, 2], [-2, -2, -2]])
    overrides = ["depth=1", "width=8", "trainer=cpu", "trainer.max_epochs=2", "optimizer.lr=0.05"]
    record = deepergcn.run(
        [*new_reader, *overrides, f"data.path={tmp_path}/train.txt", f"out={tmp_path}/runs"]
    )
    table = predict_file([tmp_path / record["folder"]], tmp_path / "new.txt", tmp_path / "predictions.csv")
    assert record["test"] == 1 and table["y_probability_1"][0] > table["y_probability_1"][1]
    with pytest.raises(UserError, match="data=edges, npz, smiles, triangles or"):
        read_inputs({"name": "cora"}, tmp_path / "new.txt")


@pytest.mark.parametrize("kind", ["parquet", "planetoid", "readers", "..store"])
def test_kind_without_a_reader_is_refused(kind):
    with pytest.raises(UserError, match=f"reader kind '{kind}' is unknown"):
        read_inputs({"name": "mine", "kind": kind}, "new.txt")
