import copy
from importlib.resources import files
from pathlib import Path

import pytest
import yaml
from commands import read_records
from ogb_layouts import write_dataset

import deepergcn
from deepergcn.data.spec import DataSpec
from deepergcn.experiment import builders
from deepergcn.experiment.hydra.compose import compose_cell
from deepergcn.training.checkpoints import read_checkpoint

# From OGB's leaderboards. The sums add a chirality row that ogb has gained since, or collab's link head.
PARAMETERS = {
    "proteins": 2_374_568,
    "arxiv": 491_176,
    "products": 253_743,
    "molhiv": 531_976 + 256,
    "molpcba": 5_550_208 + 256,
    "ppa": 2_336_421,
    "collab": 117_383 + 33_153,
    "revgnn_deep": 20_031_384,
    "revgnn_wide": 68_471_608,
    "arxiv_gcn": 110_120,
    "products_gcn": 103_727,
    "molhiv_gcn": 527_701 + 300,
    "molpcba_gcn": 565_928 + 300,
    "ddi": 1_289_985 - (4267 - 300) * 256,  # the generated data has 300 nodes, not 4,267
    # No count is published for this recipe: encoder, five layers with BatchNorm, head.
    "arxiv_gcn_tuned": 129 * 512 + 5 * (513 + 2) * 512 + 513 * 40,
}
# The learning rate and dropout in the authors' code when they posted each score.
POSTED_SETTINGS = {
    "proteins": (0.01, 0.1),
    "arxiv": (0.01, 0.5),
    "products": (0.01, 0.5),
    "molhiv": (0.01, 0.5),
    "molpcba": (0.01, 0.5),
    "ppa": (0.01, 0.5),
    "collab": (0.01, 0.0),
    "revgnn_deep": (0.001, 0.1),
    "revgnn_wide": (0.001, 0.2),
}
SWEEP_SIZES = {"depth": 6 * 3 * 3 * 3, "temperature": 8 * 3, "power": 7 * 3, "learned": 2 * 3 * 3, "demo": 36}
SMALL = ["width=8", "trainer.max_epochs=1", "trainer.accelerator=cpu"]


def list_choices(group):
    return {Path(file.name).stem for file in (files("deepergcn.conf") / group).iterdir()}


@pytest.fixture(scope="module")
def generated_datasets(tmp_path_factory):
    """The overrides that run a recipe on generated data in its dataset's layout."""
    root = tmp_path_factory.mktemp("ogb")

    def get_overrides(recipe):
        name = compose_cell([f"experiment={recipe}"]).choices["data"]
        if not (root / name.replace("-", "_")).exists():
            write_dataset(root, name)
        return [f"experiment={recipe}", f"data.root={root}"]

    return get_overrides


def test_every_preset_is_tested_here():
    assert list_choices("experiment") == {*PARAMETERS, "cora"}
    assert list_choices("sweep") == set(SWEEP_SIZES)
    assert list_choices("data_defaults") <= list_choices("data")


@pytest.mark.parametrize("recipe", PARAMETERS)
def test_recipes_have_their_published_size(generated_datasets, recipe):
    assert deepergcn.run([*generated_datasets(recipe), "dry_run=true"])["params"] == PARAMETERS[recipe]


@pytest.mark.parametrize("recipe", POSTED_SETTINGS)
def test_recipes_have_the_settings_of_their_published_score(recipe):
    config = compose_cell([f"experiment={recipe}"]).get_flat_config()
    assert (config["optimizer.lr"], config["dropout"]) == POSTED_SETTINGS[recipe]


@pytest.mark.slow
@pytest.mark.parametrize("recipe", PARAMETERS)
def test_recipes_update_every_weight_matrix(generated_datasets, monkeypatch, recipe):
    build_model, initial_models = builders.build_model, []

    def build_and_copy_model(model_config):
        model = build_model(model_config)
        initial_models.append(copy.deepcopy(model))
        return model

    monkeypatch.setattr(builders, "build_model", build_and_copy_model)
    record = deepergcn.run([*generated_datasets(recipe), "depth=3", *SMALL])
    assert record["status"] == "done"
    trained = read_checkpoint(Path(record["folder"], "best.ckpt"))["state_dict"]
    # The last model is the trained one; the planner builds another to count parameters.
    matrices = {name: each for name, each in initial_models[-1].named_parameters() if each.dim() > 1}
    assert len(matrices) >= 3 and all(trained[name].isfinite().all() for name in matrices)
    assert [name for name, initial in matrices.items() if trained[name].equal(initial)] == []


def test_the_cora_recipe_is_kipf_and_wellings_model():
    spec = DataSpec(
        name="cora", level="node", task="multiclass", metric="acc", in_channels=1433, out_channels=7
    )
    model = builders.build_model(builders.make_model_config(compose_cell(["experiment=cora"]).settings, spec))
    assert sorted(parameter.numel() for parameter in model.parameters()) == [7, 16, 16 * 7, 1433 * 16]


@pytest.mark.slow
def test_the_cora_recipe_learns(real_data):
    assert deepergcn.run(["experiment=cora", f"data.root={real_data}"])["test"] > 0.79


@pytest.mark.parametrize("name", sorted(list_choices("data")))
def test_each_datasets_defaults_are_valid(name):
    required = {
        "npz": ["data.path=x"],
        "edges": ["data.path=x"],
        "smiles": ["data.path=x", "data.target=y"],
    }.get(name, [])
    assert compose_cell([f"data={name}", *required]).get_flat_config()["data"] == name


@pytest.mark.slow
@pytest.mark.parametrize("preset", SWEEP_SIZES)
def test_sweep_presets_plan_in_full_and_train_in_part(run_command, preset):
    output, error = run_command("train", f"sweep={preset}", "dry_run=true")
    assert error is None and output.startswith(f"{SWEEP_SIZES[preset]} runs: ")

    reduced = ["seed=0", "depth=3", "data=synthetic", "data.graphs=20", *SMALL]
    assert run_command("train", "-m", f"sweep={preset}", *reduced).error is None
    runs = read_records("runs").values()
    assert {(run["status"], run["config"]["seed"], run["config"]["depth"]) for run in runs} == {
        ("done", 0, 3)
    }
    axes = yaml.safe_load((files("deepergcn.conf") / "sweep" / f"{preset}.yaml").read_text())
    for key, values in axes["hydra"]["sweeper"]["params"].items():
        if key not in ("seed", "depth"):
            assert {run["config"][key] for run in runs} == set(yaml.safe_load(f"[{values}]"))


@pytest.mark.slow
def test_the_demo_shows_that_depth_matters(run_command):
    assert run_command("train", "sweep=demo", "residual=plain,res+", "depth=2,7,28", "seed=0").error is None
    runs = read_records("runs").values()
    scores = {(run["config"]["residual"], run["config"]["depth"]): run["test"] for run in runs}
    assert max(scores["plain", 2], scores["res+", 2]) < 0.75 and scores["plain", 28] < 0.4
    assert min(scores["plain", 7], scores["res+", 7], scores["res+", 28]) > 0.9
