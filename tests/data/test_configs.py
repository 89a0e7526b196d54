import inspect
from importlib import import_module
from importlib.resources import files
from pkgutil import iter_modules

import pytest
from hydra.utils import get_class
from omegaconf import OmegaConf

from deepergcn.data import GraphData, datasets
from deepergcn.data.datasets.ogb_sets import OGBData
from deepergcn.data.datasets.published import SIZES

CONFIGS = {path.name.removesuffix(".yaml"): path for path in (files("deepergcn.conf") / "data").iterdir()}


def test_every_dataset_has_a_config():
    assert set(CONFIGS) >= {*SIZES, "synthetic", "distances", "npz", "smiles", "edges", "pyg"}
    modules = [import_module(f"{datasets.__name__}.{each.name}") for each in iter_modules(datasets.__path__)]
    classes = {each for module in modules for _, each in inspect.getmembers(module, inspect.isclass)}
    targets = {get_class(OmegaConf.create(path.read_text())._target_) for path in CONFIGS.values()}
    assert targets == {each for each in classes if issubclass(each, GraphData)} - {GraphData, OGBData}


@pytest.mark.parametrize("name", CONFIGS)
def test_config_lists_each_option_with_its_default(name):
    config = OmegaConf.create(CONFIGS[name].read_text())
    parameters = inspect.signature(get_class(config._target_)).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind == p.KEYWORD_ONLY}
    assert {key: config[key] for key in defaults} == defaults
    assert config.get("name", name) == name
