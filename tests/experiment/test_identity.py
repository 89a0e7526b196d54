"""Equal experiments share a run directory, and different ones never do."""

import hashlib
import inspect
import json
import shutil
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
import yaml
from commands import TINY

import deepergcn
from deepergcn.data import GraphData
from deepergcn.errors import UserError
from deepergcn.experiment.hydra.compose import compose_cell
from deepergcn.experiment.own_code import hash_own_code
from deepergcn.experiment.planner import plan_jobs
from deepergcn.results.config_keys import LOADER_KEYS
from deepergcn.results.records import write_record
from deepergcn.results.study import load_study
from deepergcn.training.checkpoints import read_checkpoint

SAGE = "+model._target_=torch_geometric.nn.SAGEConv ~model.name"
GEN = "+model._target_=torch_geometric.nn.GENConv ~model.name"
NPZ = "data=npz data.path=x.npz"


def plan_job(overrides):
    size = [] if "data=" in overrides else ["data.graphs=40"]
    (job,) = plan_jobs([compose_cell([*size, "depth=2", *overrides.split()])])
    return job


@pytest.fixture(autouse=True)
def npz_file(empty_directory):
    random = np.random.default_rng(0)
    np.savez("x.npz", x=random.normal(size=(30, 4, 2)), adj=np.ones((4, 4)), y=np.arange(30) % 2)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("trainer=cpu", "trainer.accelerator=cpu"),
        ("trainer=gpu", "trainer.accelerator=cuda"),
        ("trainer=ddp", "trainer.devices=2"),
        ("callbacks=none", "callbacks.patience=null"),
        ("optimizer=adamw", "optimizer._target_=torch.optim.adamw.AdamW optimizer.weight_decay=0.01"),
        ("", "+optimizer.eps=1e-8 +optimizer.betas=[0.9,0.999] +trainer.limit_train_batches=null"),
        ("scheduler=cosine scheduler.eta_min=1", "scheduler=cosine scheduler.eta_min=1.0"),
        (SAGE, f"{SAGE} +model.aggr=mean +model.ignore_edge_features=false"),
        (NPZ, f"{NPZ} data.level=graph"),
    ],
)
def test_equal_experiments_have_one_identity(first, second):
    first_job, second_job = plan_job(first), plan_job(second)
    assert (first_job.run_directory, first_job.cell_id) == (second_job.run_directory, second_job.cell_id)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (GEN, f"{GEN} +model.norm=null"),
        ("+trainer.limit_train_batches=1", "+trainer.limit_train_batches=1.0"),
        ("", "+optimizer.eps=1e-6"),
        ("", "callbacks=none"),
        ("", "data.batch_size=8"),
        (NPZ, f"{NPZ} data.split_seed=1"),
    ],
)
def test_different_experiments_never_share_an_identity(first, second):
    first_job, second_job = plan_job(first), plan_job(second)
    assert first_job.run_directory != second_job.run_directory and first_job.cell_id != second_job.cell_id


def test_loader_keys_are_the_options_of_every_dataset():
    names = inspect.signature(GraphData).parameters.keys() - {"root", "seed"}
    assert {f"data.{name}" for name in names} == set(LOADER_KEYS)


def store_format_1_run(overrides, *, gpu=None, extra_config=None):
    """A finished run, named and recorded as the first release did it."""
    job = plan_job(overrides)
    config, fingerprint = job.config | (extra_config or {}), job.metadata["data_fingerprint"]
    text = json.dumps([{k: v for k, v in config.items() if v is not None}, fingerprint], sort_keys=True)
    directory = job.run_directory.with_name(
        job.run_directory.name[:-12] + hashlib.sha256(text.encode()).hexdigest()[:12]
    )
    directory.mkdir(parents=True)
    (directory / "config.yaml").write_text(yaml.safe_dump(config))
    record = {"status": "done", "config": config, "valid": 0.25, "test": 0.25, "hardware": {"gpu": gpu}}
    write_record(directory, record | {"data_fingerprint": fingerprint, "metric": job.metadata["metric"]})
    return directory


def test_stored_run_is_found_under_any_spelling_and_new_seeds_share_its_cell_id():
    directory = store_format_1_run("trainer=cpu", extra_config={"data.removed_option": False})
    job = plan_job("trainer.accelerator=cpu")
    assert (job.run_directory, job.get_status()) == (directory, "done")
    assert plan_job("trainer.accelerator=cpu seed=1").cell_id == job.cell_id
    assert plan_job("trainer=cpu data.hops=3").get_status() == "new"


@pytest.mark.parametrize(("stored", "requested"), [("", "+model.norm=null"), ("+model.norm=null", "")])
def test_stored_run_is_not_reused_across_a_null_argument(stored, requested):
    store_format_1_run(f"{GEN} {stored}")
    assert (plan_job(f"{GEN} {stored}").get_status(), plan_job(f"{GEN} {requested}").get_status()) == (
        "done",
        "new",
    )


def write_graph_tables(edge_column):
    random = np.random.default_rng(0)
    Path("graph").mkdir()
    nodes = (f"{node},{random.normal():.3f},{node % 2}\n" for node in range(40))
    Path("graph/nodes.csv").write_text("id,feature,label\n" + "".join(nodes))
    edges = (f"{node},{node + 1},{random.uniform(0.5, 1):.3f}\n" for node in range(39))
    Path("graph/edges.csv").write_text(f"source,target,{edge_column}\n" + "".join(edges))
    return "data=edges data.path=graph data.target=label"


@pytest.mark.parametrize("edge_column", ["weight", "distance"])
@pytest.mark.parametrize(
    ("overrides", "gpu", "status"),
    [
        ("", "H100", "new"),
        ("", None, "done"),
        ("model=gcn", "H100", "done"),
        ("data.parts=2", "H100", "done"),
    ],
)
def test_only_gpu_runs_with_wrong_scores_retrain(edge_column, overrides, gpu, status):
    overrides = f"{write_graph_tables(edge_column)} {overrides}"
    if edge_column != "weight":
        overrides += f" data.edge_features={edge_column}"
    store_format_1_run(overrides, gpu=gpu)
    assert plan_job(overrides).get_status() == status


@pytest.mark.parametrize(("weight", "status"), [(0.5, "done"), (-0.1, "new")])
def test_gcn_retrains_only_on_signed_weights(weight, status):
    adj = np.where(np.eye(4), 1, weight)
    np.savez("x.npz", x=np.random.default_rng(0).normal(size=(30, 4, 2)), adj=adj, y=np.arange(30) % 2)
    store_format_1_run(f"{NPZ} model=gcn")
    assert plan_job(f"{NPZ} model=gcn").get_status() == status


def test_outdated_run_is_retrained_kept_and_reported_apart():
    overrides = [*TINY, "norm=instance"]
    directory = store_format_1_run(" ".join(overrides[1:]))
    before = (directory / "result.json").read_bytes()
    record = deepergcn.run(overrides)
    assert record["folder"] != str(directory) and record["numerics_revision"] == 2
    assert deepergcn.run([*overrides, "dry_run=true"])["status"] == "done"
    assert (directory / "result.json").read_bytes() == before
    current, outdated = load_study(Path("runs")).rankings
    assert [str(run.directory.resolve()) for run in current.runs] == [record["folder"]]
    assert [run.directory.resolve() for run in outdated.runs] == [directory]


def test_seeds_under_two_spellings_are_one_cell_and_a_renamed_run_is_excluded():
    first = deepergcn.run(TINY)
    second = deepergcn.run([*TINY[:-1], "trainer=cpu", "+optimizer.eps=1e-8", "seed=1"])
    assert len({read_checkpoint(Path(run["folder"], "best.ckpt"))["cell"] for run in (first, second)}) == 1
    (ranking,) = load_study(Path("runs")).rankings
    assert [len(cell.done) for cell in ranking.cells] == [2]
    shutil.move(first["folder"], first["folder"] + "-old")
    assert deepergcn.run([*TINY, "dry_run=true"])["status"] == "new"


LAYER = """
import torch
{import_line}

class Layer(torch.nn.Linear):
    def __init__(self, in_width, out_width, **options):
        super().__init__(in_width, out_width)

    def forward(self, x, edge_index):
        {local_import_line}
        return super().forward(x)
"""


@pytest.fixture
def package(tmp_path, request):
    """An importable package whose `helper` imports `inner.constants`, beside an `unused` module."""
    directory = tmp_path / f"package_{abs(hash(request.node.name))}"
    (directory / "inner").mkdir(parents=True)
    (directory / "helper.py").write_text("from .inner.constants import SCALE")
    for name in ("inner/constants.py", "unused.py"):
        (directory / name).write_text("SCALE = 1")
    (directory / "__init__.py").touch()
    sys.path.append(str(tmp_path))
    return directory


def write_layer(package, import_line="", local_import_line=""):
    lines = {"import_line": import_line, "local_import_line": local_import_line}
    (package / "layer.py").write_text(LAYER.format(**lines).replace("PACKAGE", package.name))
    return f"+model._target_={package.name}.layer.Layer ~model.name"


@pytest.mark.parametrize(
    "lines",
    [
        {"import_line": "from . import helper"},
        {"import_line": "from PACKAGE.helper import *"},
        {"local_import_line": "import PACKAGE.helper"},
        {"import_line": "import importlib; importlib.import_module('PACKAGE.helper')"},
    ],
)
def test_edit_to_an_imported_module_starts_a_new_run(package, lines):
    overrides = write_layer(package, **lines)
    job = plan_job(overrides)
    (package / "unused.py").write_text("SCALE = 2")
    assert plan_job(overrides).run_directory == job.run_directory
    (package / "inner" / "constants.py").write_text("SCALE = 2")
    with pytest.raises(UserError, match="your own code changed"):
        job.check_unchanged(job.metadata["data_fingerprint"])
    assert plan_job(overrides).run_directory != job.run_directory


def test_edited_module_is_imported_again(package):
    overrides = write_layer(package, "from .helper import SCALE")
    plan_job(overrides)
    (package / "inner" / "constants.py").write_text("SCALE = 2")
    plan_job(overrides)
    assert sys.modules[f"{package.name}.layer"].SCALE == 2


def test_single_file_hashes_as_in_the_first_release(package):
    config = plan_job(write_layer(package, "import numpy")).config
    assert config["model.source"] == hashlib.sha256((package / "layer.py").read_bytes()).hexdigest()[:10]


def test_every_argument_of_a_custom_layer_is_hashed(package):
    arguments = ["", "+model.source=a", "+model.source=b", "+model.option={}", "+model.option=null"]
    directories = {plan_job(f"{write_layer(package)} {each}").run_directory for each in arguments}
    assert len(directories) == len(arguments)


def test_target_inside_a_list_is_hashed(package):
    config = {"model.steps": [{"_target_": f"{package.name}.helper.SCALE"}]}
    before = hash_own_code(config)
    (package / "inner" / "constants.py").write_text("SCALE = 2")
    assert hash_own_code(config) != before


def test_class_without_a_file_is_hashed_by_its_code(monkeypatch):
    def hash_notebook(scale):
        module = ModuleType("notebook")
        monkeypatch.setitem(sys.modules, "notebook", module)
        source = f"def get_scale(): return {scale}\n" + LAYER.format(
            import_line="", local_import_line="x = x * get_scale()"
        )
        exec(source, vars(module))
        return hash_own_code({"model._target_": "notebook.Layer"})["model.source"]

    assert hash_notebook(1) == hash_notebook(1) != hash_notebook(2)
