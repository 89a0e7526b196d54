"""The names of the model's variants. Importing this module does not import torch."""

from collections.abc import Collection
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import Any, Literal, NamedTuple

NORMS = ("batch", "layer", "instance", "none")
POOLINGS = ("mean", "sum", "max")
# In the order of reports, which measure effects against the first.
STANDARD_RESIDUALS = ("plain", "res", "res+", "dense", "reversible")


class AggregatorSpec(NamedTuple):
    aggr: str  # the argument of GENConv
    scalars: str  # the parameters that it has, of t, p and y
    learned: bool


AGGREGATORS = {
    "sum": AggregatorSpec("sum", "", False),
    "mean": AggregatorSpec("mean", "", False),
    "max": AggregatorSpec("max", "", False),
    "softmax": AggregatorSpec("softmax", "t", False),
    "softmax_sg": AggregatorSpec("softmax_sg", "t", False),
    "softmax_learned": AggregatorSpec("softmax", "t", True),
    "softmax_sum": AggregatorSpec("softmax_sum", "ty", True),
    "power": AggregatorSpec("power", "p", False),
    "power_learned": AggregatorSpec("power", "p", True),
    "power_sum": AggregatorSpec("power_sum", "py", True),
}

type VariantKind = Literal["model", "residual", "remedy"]


class _VariantPackage(NamedTuple):
    name: str  # in `deepergcn.nn`
    standard_names: tuple[str, ...] = ()  # listed first
    support_modules: tuple[str, ...] = ("base",)  # not variants


_PACKAGES = {
    "model": _VariantPackage("conv", ("deepergcn", "gcn"), ("base", "custom", "gen")),
    "residual": _VariantPackage("residuals", STANDARD_RESIDUALS),
    "remedy": _VariantPackage("remedies"),
}


@cache
def list_variants(kind: VariantKind) -> tuple[str, ...]:
    """The valid names: one for each module of the kind's package, with `_plus` spelled `+`."""
    package = _PACKAGES[kind]
    modules = iter_modules([str(Path(__file__).parent / "nn" / package.name)])
    names = [each.name.replace("_plus", "+") for each in modules if each.name not in package.support_modules]
    return tuple(dict.fromkeys([*package.standard_names, *names]))


def check_choice(parameter: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(f"unknown {parameter} {value!r}; choose from {', '.join(choices)}")


def load_variant(kind: VariantKind, name: str) -> Any:
    """The class that the named module assigns to `VARIANT`. A name cannot import code from elsewhere."""
    check_choice(kind, name, list_variants(kind))
    return import_module(f"deepergcn.nn.{_PACKAGES[kind].name}.{name.replace('+', '_plus')}").VARIANT
