"""The style that all figures share."""

import io
import math
import textwrap
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

# Okabe and Ito's palette, which is colour-blind safe, without its yellow, and three more colours.
BLUE, VERMILION, GREEN, ORANGE, PINK = "#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7"
PALETTE = (BLUE, VERMILION, GREEN, ORANGE, PINK, "#56B4E9", "#000000", "#999999", "#7B3294", "#8C510A")
GREY = "#666666"

_STYLE = {
    "figure.constrained_layout.h_pad": 0.06,
    "figure.constrained_layout.w_pad": 0.06,
    "text.parse_math": False,  # Dollar signs in users' text are not formulas.
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.titley": 1.0,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#444444",
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e8e8e8",
    "grid.linewidth": 0.6,
    "xtick.labelsize": 8,
    "ytick.labelsize": 8,
    "legend.frameon": False,
    "legend.handletextpad": 0.4,
    "figure.titlesize": 12,  # Not bold: embedding a second font would add much to each PDF's time.
    "pdf.fonttype": 42,  # Publishers refuse Type 3 fonts.
}
_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_DPI = 170


@dataclass(frozen=True)
class RenderedFigure:
    name: str
    title: str
    caption: str
    inches: float  # the width
    png: bytes
    pdf: bytes


@dataclass(frozen=True)
class Legend:
    title: str
    entries: Sequence[tuple[str, Artist]]  # those without a label are left out


@contextmanager
def use_plot_style() -> Iterator[None]:
    """Our style in place of the user's matplotlibrc, which might send their text through TeX."""
    with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        yield


def create_figure(width: float, height: float, heading: str, footnote: str, legend: Legend) -> Figure:
    """A figure that grows from the given size to hold its legend.

    The footnote is drawn into the figure, so that the image file is self-contained.
    """
    title = wrap_text(legend.title, 26, 2)
    # The indent also keeps labels that start with an underscore, which matplotlib would hide.
    labels = [textwrap.indent(wrap_text(label, 26), " ") for label, _ in legend.entries if label]
    lines = "\n".join([title, *labels]).splitlines()
    if labels:
        width += 0.55 + 0.068 * max(map(len, lines))
    figure = Figure(figsize=(width, max(height, 0.8 + 0.2 * len(lines))), dpi=_DPI, layout="constrained")
    figure.suptitle(wrap_text(heading, int(width * 9), 2))
    figure.supxlabel(wrap_text(footnote, int(width * 17)), fontsize=7.5, color=GREY)
    if labels:
        handles = [handle for label, handle in legend.entries if label]
        figure.legend(handles, labels, title=title or None, loc="outside right center", alignment="left")
    return figure


def render_figure(figure: Figure, name: str, title: str, caption: str) -> RenderedFigure:
    # Layout costs more than drawing, so it is done once for both formats.
    if engine := figure.get_layout_engine():
        engine.execute(figure)
    figure.set_layout_engine(None)
    png, pdf = io.BytesIO(), io.BytesIO()
    figure.savefig(png, format="png", pil_kwargs={"compress_level": 3})
    figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return RenderedFigure(name, title, caption, figure.get_figwidth(), png.getvalue(), pdf.getvalue())


def wrap_text(text: str, width: int, lines: int = 3) -> str:
    """Long text is truncated, since it would shrink the panels; the table has it in full."""
    # Not textwrap's max_lines, which would drop a long word, such as a path, altogether.
    parts = textwrap.wrap(text, width, break_on_hyphens=False)
    return "\n".join(parts[:lines]) + "…" * (len(parts) > lines)


def spans_decades(values: Sequence[float] | np.ndarray, ratio: float) -> bool:
    """Whether the values suit a log scale: none negative, and the positive ones `ratio` times apart."""
    array = np.asarray(values, dtype=float)
    positive = array[np.isfinite(array) & (array > 0)]
    return bool(len(positive) and not (array < 0).any() and positive.max() >= ratio * positive.min())


def label_log_axis(axis: Axis) -> None:
    """Few ticks in plain text: matplotlib's own need mathtext, which is off."""
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 3) if high < 300 * low else (1,), numticks=6))
    axis.set_minor_locator(NullLocator())
    axis.set_major_formatter(FuncFormatter(lambda value, _: format_tick(value)))


def format_tick(value: float) -> str:
    if value > 0 and not 1e-3 <= value <= 1e4 and math.isclose(math.log10(value), round(math.log10(value))):
        return "10" + str(round(math.log10(value))).translate(_SUPERSCRIPTS)
    return f"{value:g}"
