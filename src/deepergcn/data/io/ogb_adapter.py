"""The only module that imports the `ogb` package.

Importing `ogb` starts an online version check, its task packages import PyG, and its dataset classes
prompt, delete directories and unpickle. Only its metadata, evaluators and molecule features are used.
"""

import csv
import importlib
import importlib.util
import sys
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

PACKAGES = {"ogbg": "graphproppred", "ogbn": "nodeproppred", "ogbl": "linkproppred"}


def read_metadata(name: str) -> dict[str, str]:
    """The dataset's column of OGB's master table: url, split, eval metric, num tasks and so on."""
    with (_find_task_package(name) / "master.csv").open(encoding="utf-8", newline="") as file:
        return {row[""]: row[name] for row in csv.DictReader(file)}


@cache
def load_evaluator(name: str) -> Any:
    """OGB's own Evaluator, loaded from its file so that the package around it is not imported."""
    spec = importlib.util.spec_from_file_location("ogb_evaluate", _find_task_package(name) / "evaluate.py")
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.Evaluator(name)


def import_offline(module: str) -> ModuleType:
    """Import a part of `ogb`, which skips its version check when `outdated` cannot be imported."""
    outdated = sys.modules.get("outdated")
    sys.modules["outdated"] = None  # type: ignore[assignment]
    try:
        return importlib.import_module(module)
    finally:
        del sys.modules["outdated"]
        if outdated:
            sys.modules["outdated"] = outdated


def _find_task_package(name: str) -> Path:
    spec = importlib.util.find_spec("ogb")
    assert spec and spec.origin
    return Path(spec.origin).parent / PACKAGES[name[:4]]
