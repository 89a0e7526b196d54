"""Reading a file for `deepergcn predict` the way its run's training data was read."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any

from deepergcn.data.prediction import PredictionInputs
from deepergcn.data.store import explain_memory_error
from deepergcn.errors import UserError

type Reader = Callable[[dict[str, Any], Path], PredictionInputs]


def read_inputs(state: dict[str, Any], path: str | Path) -> PredictionInputs:
    """`state` is the run's `GraphData.get_reader_state()`. Its `kind` names a module of this package."""
    reader = _find_reader(state.get("kind"))
    if reader is None:
        kinds = ", ".join(filter(_find_reader, _list_modules()))
        problem = (
            f"whose reader kind {state['kind']!r} is unknown"
            if "kind" in state
            else "which has no file format for new inputs"
        )
        raise UserError(
            f"This run was trained on {state['name']}, {problem}. "
            f"Predictions need a run on data={kinds} or ogbg-mol*."
        )
    path = Path(path)
    with explain_memory_error(sorted(path.glob("*.csv")) if path.is_dir() else [path]):
        return reader(state, path)


def _list_modules() -> list[str]:
    return sorted(
        module.name
        for module in iter_modules(import_module(__package__).__path__)
        if module.name != "readers"
    )


def _find_reader(kind: object) -> Reader | None:
    """`kind` comes from a checkpoint, so it must not import code from outside this package."""
    if kind not in _list_modules():
        return None
    return getattr(import_module(f"{__package__}.{kind}"), "read_inputs", None)
