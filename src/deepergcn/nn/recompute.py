"""Running a module a second time, in the backward pass, without side effects."""

import random
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.utils.checkpoint
from torch import Tensor, nn


class RandomState(NamedTuple):
    """The global generators of Python, NumPy and torch, on the host and on one device."""

    device: torch.device
    python: Any
    numpy: Any
    host: Tensor
    accelerator: Tensor | None

    @staticmethod
    def capture(device: torch.device) -> RandomState:
        accelerator = None
        if device.type not in ("cpu", "meta"):
            accelerator = torch.get_device_module(device).get_rng_state(device)
        numpy_state = np.random.get_state(legacy=False)
        return RandomState(device, random.getstate(), numpy_state, torch.get_rng_state(), accelerator)

    def restore(self) -> None:
        random.setstate(self.python)
        np.random.set_state(self.numpy)
        torch.set_rng_state(self.host)
        if self.accelerator is not None:
            torch.get_device_module(self.device).set_rng_state(self.accelerator, self.device)

    @contextmanager
    def replay(self) -> Iterator[None]:
        """Draw from this state inside the block, and leave the generators as they were before it."""
        current = RandomState.capture(self.device)
        self.restore()
        try:
            yield
        finally:
            current.restore()


def has_external_modules(module: nn.Module) -> bool:
    """Whether it runs code from outside deepergcn and torch, which may draw random numbers or keep state."""
    return not all(type(each).__module__.startswith(("deepergcn.", "torch.nn.")) for each in module.modules())


@contextmanager
def use_buffer_copies(module: nn.Module) -> Iterator[None]:
    """Let the module update copies of its buffers, so that BatchNorm counts each batch once."""
    originals = [
        (each, name, buffer)
        for each in module.modules()
        for name, buffer in each.named_buffers(recurse=False)
    ]
    for each, name, buffer in originals:
        setattr(each, name, buffer.clone())
    try:
        yield
    finally:
        for each, name, buffer in originals:
            setattr(each, name, buffer)


@contextmanager
def recompute_module(module: nn.Module, random_state: RandomState | None) -> Iterator[None]:
    """The context of a second call, which repeats the random numbers of the first and updates no buffer."""
    with use_buffer_copies(module), nullcontext() if random_state is None else random_state.replay():
        yield


def checkpoint(module: nn.Module, x: Tensor, *args: Any, is_external: bool = False) -> Any:
    """`module(x, *args)`, keeping only the arguments for the backward pass.

    torch replays its own generators. With `is_external`, those of Python and NumPy are replayed too.
    """
    if torch.compiler.is_compiling():  # The compiler updates buffers once by itself.
        return torch.utils.checkpoint.checkpoint(module, x, *args, use_reentrant=False)
    state = RandomState.capture(x.device) if is_external else None
    return torch.utils.checkpoint.checkpoint(
        module,
        x,
        *args,
        use_reentrant=False,
        context_fn=lambda: (nullcontext(), recompute_module(module, state)),
    )
