"""Tensors that a backward pass computes again from what another operator has saved anyway."""

from collections.abc import Callable
from typing import NamedTuple

from torch import Tensor


class Recipe(NamedTuple):
    """`function(*inputs)` gives the tensor's values, bit for bit."""

    function: Callable[..., Tensor]
    inputs: tuple[Tensor | None, ...]


def attach_recipe(tensor: Tensor, recipe: Recipe) -> None:
    tensor._recipe = recipe, tensor._version  # type: ignore[attr-defined]


def get_recipe(tensor: Tensor) -> Recipe | None:
    """The attached recipe, unless the tensor has been modified in place since."""
    recipe, version = getattr(tensor, "_recipe", (None, None))
    return recipe if recipe is not None and version == tensor._version else None
