"""The figure of test score against depth."""

import itertools
import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from deepergcn.choices import STANDARD_RESIDUALS
from deepergcn.results.plots import style
from deepergcn.results.plots.layout import Groups, choose_main_axis, format_subset_note, split_cells
from deepergcn.results.plots.style import GREY, PALETTE, Legend, RenderedFigure
from deepergcn.results.settings import Value, format_value, get_values, list_levels
from deepergcn.results.study import Cell, Ranking

_MARKERS = "osD^vPp<>h"
# A standard residual has the same style in every report: an index into the palette and the markers.
_RESIDUAL_STYLE_INDICES: dict[Value, int] = dict(zip(STANDARD_RESIDUALS, (1, 3, 0, 2, 4), strict=False))
# Markers at the bottom of a panel, for cells with runs in these states.
_MISSING_RUN_MARKERS = {
    "diverged": ("x", ("diverged",)),
    "runs missing": ("2", ("unscored", "failed", "unfinished", "unreadable")),
}
_LINES_IN_ONE_PANEL = 5
_MAX_PANELS = 12
_MAX_TICKS = 12

Points = list[tuple[float, Cell]]


def plot_scores(ranking: Ranking) -> RenderedFigure | None:
    """Test score against depth or, where depth is fixed, against the main axis."""
    if not ranking.ranked:
        return None
    axis = choose_main_axis(ranking)
    series, panels = _group_series_and_panels(ranking, axis)
    shown = [cell for cells in panels.cells for cell in cells]
    xs = list_levels([cell.settings for cell in shown], axis)
    numeric = all(isinstance(x, int | float) for x in xs)
    positions: dict[Value, Any] = {x: x if numeric else i for i, x in enumerate(xs)}
    # Cells are joined by a line only if they differ in nothing else.
    joined = numeric and len(series.keys + panels.keys) + 1 >= len(ranking.axes)
    styles = _choose_styles(series)
    legend = _build_legend(series, styles, shown)

    count = len(panels.cells)
    columns = count if count <= 3 else 2 if count == 4 else 3 if count in (5, 6, 9) else 4
    rows = math.ceil(count / columns)
    width, height = (5.6, 4.1) if count == 1 else (0.5 + 2.6 * columns, 1 + 2.2 * rows)
    footnote = _format_seed_note(shown) + format_subset_note(len(shown), len(ranking.cells))
    figure = style.create_figure(width, height, ranking.heading, footnote, legend)
    grid = figure.subplots(rows, columns, sharex=True, sharey=True, squeeze=False).ravel()
    for index, (panel, cells) in enumerate(zip(grid, panels.cells, strict=False)):
        members = set(cells)
        for number, (line, line_style) in enumerate(zip(series.cells, styles, strict=True)):
            # Side by side where the axis is a set of names, so that error bars do not hide each other.
            shift = 0 if numeric else (number - (len(styles) - 1) / 2) * min(0.18, 0.7 / len(styles))
            points = [(positions[cell.settings.get(axis)] + shift, cell) for cell in line if cell in members]
            _draw_series(panel, sorted(points, key=lambda point: point[0]), line_style, joined=joined)
            _mark_missing_runs(panel, points, line_style["color"], 0.025 + 0.06 * number / len(styles))
        panel.set_title(style.wrap_text(panels.format_label(cells), 36))
        if index % columns == 0:
            panel.set_ylabel(style.wrap_text(f"Test {ranking.metric}", 30, 2))
        if index + columns >= count:
            panel.set_xlabel(
                "Depth (layers)" if axis == "depth" else style.wrap_text(format_value(axis), 36, 1)
            )
            panel.tick_params(labelbottom=True)
    for unused in grid[count:]:
        unused.remove()
    _label_x_axis(list(grid[:count]), positions, numeric)
    if any(len(cell.done) < len(cell.runs) for cell in shown):
        low, high = grid[0].get_ylim()
        grid[0].set_ylim(low - 0.08 * (high - low), high)
    name = "depth" if axis == "depth" else "scores"
    return style.render_figure(figure, name, f"Score against {format_value(axis)}", "")


def _group_series_and_panels(ranking: Ranking, axis: str) -> tuple[Groups, Groups]:
    """Colours encode the residual, else all axes if there are few lines, else the first. Panels: the rest."""
    others = [other for other in ranking.axes if other != axis]
    lines = len({get_values(settings, others) for settings in ranking.grid})
    has_few_lines = lines <= _LINES_IN_ONE_PANEL
    if not has_few_lines and 1.5 * lines > len(
        ranking.cells
    ):  # Not a grid, as in a random search: one scatter plot.
        return Groups([], [ranking.cells]), Groups([], [ranking.cells])
    colour_keys = ["residual"] if "residual" in others else others if has_few_lines else others[:1]
    series = split_cells(ranking, ranking.cells, colour_keys, len(PALETTE))
    coloured = [cell for cells in series.cells for cell in cells]
    return series, split_cells(
        ranking, coloured, [key for key in others if key not in colour_keys], _MAX_PANELS
    )


def _choose_styles(series: Groups) -> list[dict[str, Any]]:
    """Series without a fixed style take the unused ones in order."""
    fixed = _RESIDUAL_STYLE_INDICES if series.keys == ["residual"] else {}
    indices = [fixed.get(cells[0].settings.get("residual")) for cells in series.cells]
    unused = (index for index in itertools.count() if index not in indices)
    assigned = [next(unused) if index is None else index for index in indices]
    shared = {"linewidth": 1.8, "markersize": 6, "markeredgecolor": "white", "markeredgewidth": 0.6}
    return [
        {"color": PALETTE[index % len(PALETTE)], "marker": _MARKERS[index % len(_MARKERS)], **shared}
        for index in assigned
    ]


def _build_legend(series: Groups, styles: list[dict[str, Any]], shown: list[Cell]) -> Legend:
    title, labels = series.get_legend_text()
    entries = [
        (label, Line2D([], [], **line_style)) for label, line_style in zip(labels, styles, strict=True)
    ]
    for label, (marker, states) in _MISSING_RUN_MARKERS.items():
        if any(run.state in states for cell in shown for run in cell.runs):
            entries.append((label, Line2D([], [], color=GREY, marker=marker, linestyle="")))
    return Legend(title, entries)


def _format_seed_note(cells: list[Cell]) -> str:
    counts = [len(cell.done) for cell in cells if cell.done]
    if max(counts) == 1:
        return "Score at best validation; one seed."
    seeds = max(counts) if min(counts) == max(counts) else f"{min(counts)} to {max(counts)}"
    return f"Score at best validation; mean ± standard deviation over {seeds} seeds."


def _draw_series(panel: Axes, points: Points, line_style: dict[str, Any], *, joined: bool) -> None:
    if not points:
        return
    summaries = [cell.get_summary("test") for _, cell in points]
    x = np.array([at for at, _ in points])
    mean = np.array([summary.mean if summary else None for summary in summaries], dtype=float)
    deviation = np.array([summary.deviation if summary else None for summary in summaries], dtype=float)
    low, high, bars = mean - deviation, mean + deviation, np.isfinite(deviation)
    if joined:
        panel.fill_between(x, low, high, color=line_style["color"], alpha=0.18, linewidth=0)
        # A band needs two neighbouring points, so an isolated point gets an error bar.
        neighbours = np.pad(bars, 1)
        bars &= ~(neighbours[:-2] | neighbours[2:])
    if bars.any():
        panel.vlines(x[bars], low[bars], high[bars], line_style["color"], linewidth=1.2)
    panel.plot(x, mean, linestyle="-" if joined else "", **line_style)


def _mark_missing_runs(panel: Axes, points: Points, colour: str, height: float) -> None:
    for marker, states in _MISSING_RUN_MARKERS.values():
        if xs := [x for x, cell in points if any(run.state in states for run in cell.runs)]:
            panel.plot(xs, [height] * len(xs), marker, color=colour, transform=panel.get_xaxis_transform())


def _label_x_axis(panels: list[Axes], positions: dict[Value, Any], numeric: bool) -> None:
    first, xs = panels[0], list(positions.values())
    logarithmic = numeric and xs[0] > 0 and style.spans_decades(xs, 8)
    if logarithmic:
        first.set_xscale("log")
        first.xaxis.set_minor_locator(NullLocator())
    if not numeric:
        first.set_xlim(-0.5, len(xs) - 0.5)
        step = math.ceil(len(xs) / (2 * _MAX_TICKS))
        names = [style.wrap_text(format_value(x), 24, 1) for x in positions][::step]
        first.set_xticks(xs[::step], names)
        if max(map(len, names)) * len(names) > (60 if len(panels) == 1 else 28):
            for panel in panels:
                for tick in panel.get_xticklabels():
                    tick.set(rotation=35, horizontalalignment="right", rotation_mode="anchor")
    elif _is_well_spaced(
        np.log(xs) if logarithmic else np.array(xs), _MAX_TICKS * (2 if len(panels) == 1 else 1)
    ):
        first.set_xticks(xs, [style.format_tick(x) for x in xs])
    elif logarithmic:
        style.label_log_axis(first.xaxis)


def _is_well_spaced(xs: np.ndarray, slots: int) -> bool:
    return len(xs) <= _MAX_TICKS and bool((np.diff(xs) * slots >= np.ptp(xs)).all())
