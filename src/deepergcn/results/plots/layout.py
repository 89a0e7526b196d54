"""Selection and grouping of the cells in a figure."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from deepergcn.results.settings import (
    format_settings,
    format_value,
    get_value_sort_key,
    get_values,
    group_by,
    is_choice,
    list_levels,
)
from deepergcn.results.study import Cell, Ranking


@dataclass(frozen=True)
class Groups:
    """Cells split by some axes."""

    keys: list[str]
    cells: list[list[Cell]]

    def format_label(self, cells: list[Cell]) -> str:
        return format_settings(cells[0].settings, self.keys) or ("defaults" if self.keys else "")

    def get_legend_text(self) -> tuple[str, list[str]]:
        """The title and entries of a legend; with one axis, its name is given only once."""
        if len(self.keys) == 1:
            return format_value(self.keys[0]), [
                format_value(cells[0].settings.get(self.keys[0])) for cells in self.cells
            ]
        return "", [self.format_label(cells) for cells in self.cells]


def choose_main_axis(ranking: Ranking) -> str:
    """Depth, or if other settings are swept instead, the one with the most levels."""
    if "depth" in ranking.axes or not ranking.axes:
        return "depth"
    grid = ranking.grid
    return max(ranking.axes, key=lambda axis: (len(list_levels(grid, axis)), not is_choice(grid, axis)))


def split_cells(ranking: Ranking, cells: list[Cell], keys: list[str], limit: int) -> Groups:
    """At most `limit` groups in table order, evenly spread from the best on validation to the worst."""
    groups = group_by(cells, lambda cell: get_values(cell.settings, keys))
    rank = {cell: position for position, cell in enumerate(ranking.ranked)}
    by_rank = sorted(groups, key=lambda values: min(rank.get(cell, math.inf) for cell in groups[values]))
    kept = sorted(
        _sample_evenly(by_rank, limit), key=lambda values: [get_value_sort_key(value) for value in values]
    )
    return Groups(keys, [groups[values] for values in kept])


def format_subset_note(shown: int, total: int) -> str:
    return f" Shows {shown} of {total} cells, spread from the best to the worst." if shown < total else ""


def _sample_evenly[T](items: Sequence[T], limit: int) -> Sequence[T]:
    if len(items) <= limit:
        return items
    return [items[round(i * (len(items) - 1) / (limit - 1))] for i in range(limit)]
