"""Messages for the features that need Python 3.14 or an extra, with Python 3.15 simulated."""

import sys
import typing

import pytest
from hydra.errors import MissingConfigException

from deepergcn.errors import UserError
from deepergcn.experiment import builders
from deepergcn.experiment.hydra import compose


@pytest.fixture
def simulate_python_315(monkeypatch):
    return lambda: monkeypatch.setattr(sys, "version_info", (3, 15, 0, "final", 0))


def explain_missing_config(monkeypatch, path):
    monkeypatch.setattr(compose, "distributions", lambda name: iter(()))
    with pytest.raises(UserError) as raised, compose.convert_hydra_errors():
        raise MissingConfigException("missing", path, None)
    return str(raised.value)


@pytest.mark.parametrize(
    ("path", "extra"), [("hydra/launcher/submitit_slurm", "slurm"), ("hydra/sweeper/sampler/tpe", "optuna")]
)
def test_missing_plugin_names_its_extra(monkeypatch, path, extra):
    assert f"deepergcn[{extra}]" in explain_missing_config(monkeypatch, path)


def test_ray_needs_python_314(monkeypatch, simulate_python_315):
    simulate_python_315()
    assert "Ray launcher needs Python 3.14" in explain_missing_config(monkeypatch, "hydra/launcher/ray")


def test_pyg_layer_needs_python_314(monkeypatch, simulate_python_315):
    import torch_geometric.nn  # noqa: F401

    model_config = {
        "in_channels": 2,
        "hidden_channels": 4,
        "num_layers": 2,
        "out_channels": 2,
        "head": "node",
    }
    model_config["layer"] = {"_target_": "torch_geometric.nn.SAGEConv"}
    simulate_python_315()
    # Python 3.15 makes this fourth parameter mandatory.
    monkeypatch.setattr(typing, "_eval_type", lambda hint, global_names, local_names, type_params: hint)
    with pytest.raises(UserError, match=r"PyG layer needs Python 3\.14"):
        builders.build_model(model_config)
