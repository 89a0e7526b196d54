"""Optimizers and learning-rate schedules."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from torch.optim import Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau


@dataclass(frozen=True)
class Optimization:
    """How to make a model's optimizer and scheduler; both factories are usually `partial`s."""

    optimizer: Callable[..., Optimizer]
    scheduler: Callable[..., LRScheduler] | None = None
    decay_first_layer_only: bool = False

    def make_optimizer(self, model: Any) -> Optimizer:
        groups: list[dict[str, Any]] = [{"params": list(model.parameters())}]
        if self.decay_first_layer_only:
            first = model.get_layer_parameters()[0]
            decayed = set(first)
            rest = [parameter for parameter in model.parameters() if parameter not in decayed]
            groups = [{"params": first}, {"params": rest, "weight_decay": 0.0}]
        factory = partial(self.optimizer)
        if factory.func in (Adam, AdamW) and not {"fused", "foreach"} & factory.keywords.keys():
            return factory(groups, fused=True)
        return factory(groups)

    def make_scheduler(self, optimizer: Optimizer, higher_is_better: bool) -> LRScheduler | None:
        if self.scheduler is None:
            return None
        if partial(self.scheduler).func is ReduceLROnPlateau:
            return self.scheduler(optimizer, mode="max" if higher_is_better else "min")
        return self.scheduler(optimizer)


def step_scheduler(scheduler: LRScheduler | None, valid: float | None) -> None:
    """Call after every epoch, with the validation score if there is one."""
    if isinstance(scheduler, ReduceLROnPlateau):
        if valid is not None:
            scheduler.step(valid)
    elif scheduler is not None:
        scheduler.step()
