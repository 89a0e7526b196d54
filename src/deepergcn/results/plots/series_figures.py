"""Figures of the runs' measurements by epoch and by layer."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType

from deepergcn.results.plots import style
from deepergcn.results.plots.layout import choose_main_axis, format_subset_note, split_cells
from deepergcn.results.plots.style import PALETTE, Legend, RenderedFigure
from deepergcn.results.runs import Run, Series
from deepergcn.results.settings import is_choice
from deepergcn.results.study import Cell, Ranking

_MAX_COLUMNS = 4
_MAX_SEEDS = 10
_STEPS = [1, 2, 5, 10]
# Quantities that vanish or explode get a log scale once they span this ratio.
_LOG_RATIO = 30
_MAY_BE_LOG = ("train_loss", "dirichlet_energy", "neighbour_distance", "gradient_norm")


_DIAGNOSTICS = {
    "dirichlet_energy": "Dirichlet energy",
    "neighbour_distance": "Neighbour cosine distance",
    "effective_rank": "Effective rank",
    "gradient_norm": "Gradient norm",
}
_DIAGNOSTICS_CAPTION = (
    "Over-smoothing shows as energy and distance falling towards 0 and rank towards 1. Vanishing or "
    "exploding gradients show as norms that differ by decades between the first and the last layers."
)
_SCALARS = {"t": "Softmax t", "p": "Power p", "y": "Degree exponent y", "msg_scale": "Message scale"}


@dataclass(frozen=True)
class _Kind:
    name: str
    title: str
    quantities: dict[str, str]  # with their labels
    caption: str = ""
    by_epoch: bool = False  # otherwise by layer

    def read_series(self, run: Run) -> Series:
        return run.curves if self.by_epoch else run.layers


def plot_series(ranking: Ranking) -> list[RenderedFigure | None]:
    curves = {"valid": f"Validation {ranking.metric}", "train_loss": "Training loss"}
    kinds = [
        _Kind("curves", "Learning curves", curves, "Runs that ended early count as far as they got.", True),
        _Kind("layers", "Diagnostics by layer", _DIAGNOSTICS, _DIAGNOSTICS_CAPTION),
        # One figure each, since different cells learn different scalars.
        *(
            _Kind(f"learned_{name}", f"{label}, as learned", {name: label})
            for name, label in _SCALARS.items()
        ),
    ]
    return [_plot_series(ranking, kind) for kind in kinds]


def _plot_series(ranking: Ranking, kind: _Kind) -> RenderedFigure | None:
    """A row per quantity and a colour per level of the main axis; the other axes give the columns."""
    cells = [cell for cell in ranking.cells if _has_series(cell, kind)]
    axis = choose_main_axis(ranking)
    columns = split_cells(ranking, cells, [key for key in ranking.axes if key != axis], _MAX_COLUMNS)
    kept = [cell for column in columns.cells for cell in column]
    lines = split_cells(ranking, kept, [axis] if ranking.axes else [], len(PALETTE))
    colours: Sequence[ColorType] = PALETTE
    if len(lines.cells) > 1 and not is_choice(ranking.grid, axis):
        colours = [colormaps["viridis"](shade) for shade in np.linspace(0.8, 0, len(lines.cells))]
    colour_of = {cell: colour for line, colour in zip(lines.cells, colours, strict=False) for cell in line}
    bands = {name: {cell: _compute_band(cell, kind, name) for cell in colour_of} for name in kind.quantities}
    names = [name for name in kind.quantities if any(band.size for band in bands[name].values())]
    if not names:
        return None

    # With nothing to put in columns, the quantities go side by side.
    single = len(columns.cells) == 1
    shape = (len(names), len(columns.cells))
    if single:
        shape = (2, 2) if len(names) == 4 else (1, len(names))
    width, height = (3.6, 2.4) if single else (2.4, 1.85)
    title, labels = lines.get_legend_text()
    legend = Legend(
        title, [(label, Line2D([], [], color=c)) for label, c in zip(labels, colours, strict=False)]
    )
    footnote = _format_seed_note(kind, max(len(cell.runs) for cell in colour_of)) + format_subset_note(
        len(colour_of), len(cells)
    )
    figure = style.create_figure(
        0.5 + width * shape[1], 1.2 + height * shape[0], ranking.heading, footnote, legend
    )
    grid = figure.subplots(*shape, sharex=True, sharey=False if single else "row", squeeze=False)
    for panel in grid[-1]:
        panel.set_xlabel("Epoch" if kind.by_epoch else "Layer")
    for panel, column in zip(grid[0], columns.cells, strict=False):
        panel.set_title(style.wrap_text(columns.format_label(column), 32, 4))
    for name, panels in zip(names, grid.reshape(len(names), -1), strict=True):
        for panel, column in zip(panels, columns.cells, strict=True):
            for cell in column:
                if cell in colour_of and bands[name][cell].size:
                    _draw_band(panel, bands[name][cell], colour_of[cell])
        may_be_log = name in _MAY_BE_LOG or (name == "valid" and not ranking.higher_is_better)
        _scale_y(panels[0], np.hstack(list(bands[name].values())), may_be_log)
        panels[0].set_ylabel(style.wrap_text(kind.quantities[name], 20, 2))
    ends = [band[0, -1] for name in names for band in bands[name].values() if band.size]
    if not kind.by_epoch and style.spans_decades(ends, 8):
        grid[0, 0].set_xscale("log")
        style.label_log_axis(grid[0, 0].xaxis)
    else:
        grid[0, 0].xaxis.set_major_locator(MaxNLocator(6, steps=_STEPS, integer=True, min_n_ticks=1))
    return style.render_figure(figure, kind.name, kind.title, kind.caption)


def _format_seed_note(kind: _Kind, seeds: int) -> str:
    over = "seeds" if seeds <= _MAX_SEEDS else f"the first {_MAX_SEEDS} seeds"
    note = "One seed" if seeds == 1 else f"Median and range over {over}"
    return note + ("." if kind.by_epoch else ", at the best epoch.")


def _has_series(cell: Cell, kind: _Kind) -> bool:
    if kind.by_epoch:
        # Curves are long, so only those that get drawn are read.
        return any((run.directory / "metrics.csv").exists() for run in cell.runs)
    return any(name in kind.read_series(run) for run in cell.runs for name in kind.quantities)


def _compute_band(cell: Cell, kind: _Kind, name: str) -> np.ndarray:
    """Rows x, lowest, median and highest, over the seeds that have a finite value at each x."""
    seeds = [kind.read_series(run).get(name, {}) for run in cell.runs[:_MAX_SEEDS]]
    xs = sorted(set().union(*seeds))
    values = np.array([[seed.get(x, np.nan) for x in xs] for seed in seeds])
    values[~np.isfinite(values)] = np.nan
    if np.isnan(values).all():
        return np.empty((4, 0))
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # All-NaN columns stay as gaps.
        return np.array([xs, np.nanmin(values, 0), np.nanmedian(values, 0), np.nanmax(values, 0)])


def _draw_band(panel: Axes, band: np.ndarray, colour: ColorType) -> None:
    x, low, median, high = band
    if (high > low).any():
        panel.fill_between(x, low, high, color=colour, alpha=0.15, linewidth=0)
    # Shorter lines get a higher zorder, so that deep models do not hide shallow ones.
    marker = "o" if len(x) <= 8 else ""
    panel.plot(x, median, color=colour, linewidth=1.2, marker=marker, markersize=2.5, zorder=2 + 1 / len(x))


def _scale_y(panel: Axes, bands: np.ndarray, may_be_log: bool) -> None:
    if may_be_log and style.spans_decades(bands[1:].ravel(), _LOG_RATIO):
        panel.set_yscale("log")
        style.label_log_axis(panel.yaxis)
    else:
        panel.yaxis.set_major_locator(MaxNLocator(6, steps=_STEPS))
