"""The exception for invalid input, and the handling of PyG's version limits."""

import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager


class UserError(ValueError):
    """Bad input. The command prints the message without a traceback and exits non-zero."""


def describe_python_limit(feature: str, reason: str) -> str:
    """The message for a feature that fails on this Python version. `reason` precedes that version."""
    return (
        f"{feature} needs Python 3.14: {reason} Python {sys.version_info[0]}.{sys.version_info[1]}. "
        "Install deepergcn in a Python 3.14 environment."
    )


@contextmanager
def explain_pyg_errors() -> Iterator[None]:
    """Raise a `UserError` where PyG's inspector, used by every layer, fails on Python 3.15 or later."""
    try:
        yield
    except (TypeError, ValueError) as error:
        trace = (error.__cause__ or error).__traceback__
        modules = {frame.f_globals.get("__name__") for frame, _ in traceback.walk_tb(trace)}
        if sys.version_info < (3, 15) or "torch_geometric.inspector" not in modules:
            raise
        raise UserError(describe_python_limit("A PyG layer", "PyG cannot construct it on")) from error


def ignore_pyg_warnings() -> None:
    """Hide the deprecation warning that importing PyG causes, on which a user cannot act."""
    warnings.filterwarnings("ignore", message=r"`torch\.jit\.script` is", category=FutureWarning)
