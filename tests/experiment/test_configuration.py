"""Validation, suggestions and the equality of cells. No test here loads data."""

from pathlib import Path

import pytest
from hydra import compose, initialize_config_module
from hydra.core.global_hydra import GlobalHydra
from hypothesis import given, settings
from hypothesis import strategies as st

from deepergcn.errors import UserError
from deepergcn.experiment import schema
from deepergcn.experiment.config_files import GROUPS, read_group
from deepergcn.experiment.hydra.compose import compose_cell, compose_grid, expand_grid
from deepergcn.experiment.schema import FIXED_TRAINER_OPTIONS, Settings
from deepergcn.experiment.suggestions import format_unknown_key_error


@pytest.fixture(scope="module")
def default_settings():
    return compose_cell([]).settings


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("detph=3", ["'detph'", "Did you mean 'depth'", "width"]),
        ("+detph=3", ["'detph'", "Did you mean 'depth'"]),
        ("lr=0.1", ["'lr'", "Did you mean 'optimizer.lr'"]),
        ("+epochs=5", ["'epochs'", "Did you mean 'trainer.max_epochs'"]),
        ("optimiser.lr=0.1", ["'optimiser.lr'", "Did you mean 'optimizer.lr'"]),
        ("trainer.max_time=1", ["write +trainer.max_time=VALUE"]),
        ("model.name=gnc", ["model.name=gnc", "Did you mean 'gcn'"]),
        ("+aggregator.learn_t=true", ["'aggregator.learn_t'"]),
        ("model.uses=[]", ["model.uses", "cannot be overridden"]),
        ("+remedy.nothing.p=1", ["remedy.nothing is not a remedy"]),
        ("+optimizer.momentum=true", ["optimizer.momentum", "a number"]),
        ("aggregator.t=inf", ["aggregator.t=inf", "a number"]),
        ("trainer.max_epoch=3", ["trainer.max_epoch", "trainer.max_epochs"]),
        ("data=coar", ["data=coar", "Did you mean 'cora'", "minesweeper"]),
        ("residual=off", ["residual=off", "plain, res, res+, dense, reversible"]),
        ("msg_norm=false", ["msg_norm", "none, fixed, learned"]),
        ("depth=0", ["depth=0", "integer"]),
        ("depth=2.5", ["depth=2.5", "integer"]),
        ("width=true", ["width", "integer"]),
        ("dropout=1", ["dropout=1", "below 1"]),
        ("optimizer.lr=nan", ["optimizer.lr", "above 0"]),
        ("aggregator.t=null", ["aggregator.t", "number"]),
        ("~depth", ["depth", "cannot be removed"]),
        ("data=npz", ["data.path"]),
        ("out=${nowhere}", ["nowhere"]),
        ("depth", ["'depth'", "key=value"]),
        ("+trainer.strategy=ddp_spawn", ["trainer.strategy", "trainer=ddp"]),
        ("residual=reversible width=33", ["width=33", "groups=2"]),
        ("model=gcn aggregator=softmax", ["aggregator=softmax does not apply", "model=deepergcn"]),
        ("model=gcn msg_norm=learned", ["msg_norm=learned does not apply"]),
        ("aggregator=max aggregator.t=2", ["aggregator.t=2 does not apply", "softmax_sg"]),
        ("aggregator.p=2", ["aggregator.p=2 does not apply", "power"]),
        ("groups=4", ["groups=4 does not apply", "reversible"]),
        ("sweep=demo", ["deepergcn train -m"]),
    ],
)
def test_invalid_overrides_raise_a_short_error(overrides, expected):
    with pytest.raises(UserError) as error:
        compose_cell(overrides.split())
    message = str(error.value)
    assert all(text in message for text in expected), message
    assert message.count("\n") <= 3


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("lr", "'optimizer.lr'"),
        ("learning_rate", "'optimizer.lr'"),
        ("optimiser.lr", "'optimizer.lr'"),
        ("trainer.lr", "'optimizer.lr'"),
        ("epochs", "'trainer.max_epochs'"),
        ("epoch", "'trainer.max_epochs'"),
        ("num_epochs", "'trainer.max_epochs'"),
        ("batchsize", "'data.batch_size'"),
        ("model.depth", "'depth'"),
        ("num_layers", "'depth'"),
        ("dataset", "'data'"),
        ("patience", "'callbacks.patience'"),
        ("momentum", "'optimizer.momentum' (with optimizer=sgd)"),
        ("scheduler.patience", "'scheduler.patience' (with scheduler=plateau)"),
        ("workers", "'hydra.launcher.workers' (with hydra/launcher=pool)"),
    ],
)
def test_unknown_key_suggests_the_intended_key(default_settings, key, expected):
    assert f" Did you mean {expected}?" in format_unknown_key_error(key, default_settings)


def test_every_option_is_suggested_for_its_unqualified_name(default_settings):
    for group in GROUPS:
        for name in default_settings[group].keys() - {"_target_"}:
            assert f"'{group}.{name}'" in format_unknown_key_error(name, default_settings)


def test_unrelated_key_gets_no_suggestion(default_settings):
    assert "Did you mean" not in format_unknown_key_error("xyzzy", default_settings)


def test_option_of_a_users_file_is_suggested(user_config):
    with pytest.raises(UserError, match=r"Did you mean 'model\.bias'"):
        compose_cell([f"hydra.searchpath=[file://{user_config.path}]", "model=mine", "bias=true"])


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("hydra.launcher.workers=0", "workers must be an integer of at least 1, or null"),
        ("hydra.launcher.threads=true", "threads must be an integer"),
        ("+hydra.launcher.worker=2", "Did you mean 'hydra.launcher.workers'"),
    ],
)
def test_launcher_limits_are_validated(run_command, override, expected):
    assert expected in run_command("train", "-m", override).error


def test_equal_values_are_normalized_to_one_type():
    overrides = ["dropout=0", "optimizer.lr=1", "trainer.gradient_clip_val=5", "trainer.precision=32"]
    config = compose_cell(overrides).get_flat_config()
    actual = [repr(config[line.partition("=")[0]]) for line in overrides]
    assert actual == ["0.0", "1.0", "5.0", "'32-true'"]


def test_schema_covers_the_default_settings(default_settings):
    assert Settings.__required_keys__ == default_settings.keys()


def test_model_file_declares_the_settings_that_it_uses(monkeypatch):
    monkeypatch.setitem(read_group("model")["gcn"], "uses", ["mlp_layers"])
    config = compose_cell(["model=gcn", "mlp_layers=2"]).get_flat_config()
    assert (config["mlp_layers"], config["aggregator"], config["msg_norm"]) == (2, None, None)
    assert "model.uses" not in compose_cell([]).get_flat_config()


def test_remedies_are_recorded_only_when_chosen(user_config, monkeypatch):
    monkeypatch.setattr(schema, "list_variants", lambda kind: ("first", "second"))
    user_config.write_file("remedy/first.yaml", "first: {p: 0.2}")
    user_config.write_file("remedy/second.yaml", "second: {}")
    user_config.write_file("remedy/empty.yaml", "{}")
    search_path = f"hydra.searchpath=[file://{user_config.path}]"
    assert compose_cell([search_path, "remedy=empty"]).get_flat_config() == compose_cell([]).get_flat_config()
    config = compose_cell([search_path, "remedy=[second,first]", "remedy.first.p=0.3"]).get_flat_config()
    assert (config["remedy"], config["remedy.first.p"]) == ("first+second", 0.3)

    with initialize_config_module("deepergcn.conf"):
        master = compose("train", [search_path], return_hydra_config=True)
        grid = expand_grid(["remedy=empty,first,[first,second]"])
        cells = compose_grid(GlobalHydra.instance().config_loader(), master, grid)
    assert [cell.get_flat_config().get("remedy") for cell in cells] == [None, "first", "first+second"]


@pytest.mark.parametrize("option", FIXED_TRAINER_OPTIONS)
def test_fixed_trainer_options_are_refused_and_documented(option):
    with pytest.raises(UserError, match=f"trainer.{option} cannot be set"):
        compose_cell([f"+trainer.{option}=null"])
    assert f"`{option}`" in (Path(__file__).parents[2] / "docs" / "configuration.md").read_text()


def test_lightning_logger_takes_any_options_and_is_not_hashed():
    logger = ["+logger._target_=pytorch_lightning.loggers.CSVLogger", "logger.name=any", "+logger.mode=1"]
    assert compose_cell(logger).get_flat_config() == compose_cell([]).get_flat_config()


def test_grid_above_the_size_limit_is_refused():
    with pytest.raises(UserError, match="100,000 cells"):
        expand_grid(["seed=range(1000000000000)"])


def test_command_line_overrides_recipe_which_overrides_dataset_defaults():
    assert compose_cell(["data=ogbg-molhiv"]).get_flat_config()["width"] == 128
    assert compose_cell(["experiment=molhiv"]).get_flat_config()["width"] == 256
    config = compose_cell(["width=16", "experiment=arxiv", "aggregator=max", "data=cora"]).get_flat_config()
    assert (config["width"], config["depth"], config["data"]) == (16, 28, "cora")
    assert (config["aggregator"], config["aggregator.t"]) == ("max", None)


def test_only_non_default_unused_settings_are_listed_as_ignored():
    assert compose_cell(["experiment=proteins", "model=gcn"]).ignored.keys() == {"aggregator", "mlp_layers"}
    assert not compose_cell(["model=gcn"]).ignored


def test_flat_config_contains_only_settings_that_affect_the_result():
    plain = compose_cell(["aggregator.t=2.0", "dropout=0.0"]).get_flat_config()
    unhashed = ["out=elsewhere", "data.root=/mnt", "logger=wandb", "callbacks.diagnostics=false"]
    assert compose_cell(["aggregator.t=2", "dropout=0", *unhashed]).get_flat_config() == plain
    chosen = {"data": "synthetic", "model": "deepergcn", "aggregator": "softmax", "optimizer": "adam"}
    assert plain.items() >= (chosen | {"residual": "res+", "seed": 0, "aggregator.t": 2.0}).items()
    assert repr(compose_cell(["aggregator.t=2"]).get_flat_config()["aggregator.t"]) == "2.0"


def test_paths_are_absolute_for_remote_jobs():
    cell = compose_cell(["out=2024", "data=npz", "data.path=a/../b.npz"])
    assert cell.settings["out"] == str(Path.cwd() / "2024")
    assert cell.settings["data"]["path"] == str(Path.cwd() / "b.npz")


def test_a_calling_hydra_application_keeps_its_state():
    with initialize_config_module("deepergcn.conf"):
        before = GlobalHydra.instance().hydra
        compose_cell([])
        assert GlobalHydra.instance().hydra is before


AXES = [
    "depth=2,9",
    "scheduler=cosine trainer.max_epochs=3,5",
    "width=8,16 mlp_layers=${depth}",
    "data=cora,ogbg-molhiv",
    "aggregator=softmax,softmax_sg aggregator.t=-1,0.5",
    "+trainer.limit_train_batches=1,2",
]


@settings(max_examples=3)
@given(st.lists(st.sampled_from(AXES), min_size=2, max_size=2, unique=True))
def test_a_grid_composes_as_hydra_composes_each_cell(axes):
    grid = expand_grid(" ".join(axes).split())
    with initialize_config_module("deepergcn.conf"):
        master = compose("train", [], return_hydra_config=True)
        cells = compose_grid(GlobalHydra.instance().config_loader(), master, grid)
    for cell, overrides in list(zip(cells, grid, strict=True))[-2:]:
        assert cell.settings == compose_cell(overrides).settings
