"""The figure of each axis's effect with its confidence interval."""

from matplotlib.lines import Line2D

from deepergcn.results.effects import Effect
from deepergcn.results.plots import style
from deepergcn.results.plots.style import BLUE, GREY, ORANGE, VERMILION, Legend, RenderedFigure
from deepergcn.results.statistics import CONFIDENCE
from deepergcn.results.study import Ranking
from deepergcn.results.tables import CORRECTION_NOTE
from deepergcn.results.verdicts import BETTER, INCOMPLETE, MIXED, NOISE, ONE_SEED, OUTDATED, WORSE

_MAX_EFFECTS = 40
_PAIR = "one pair of cells"
_STYLES: dict[str, dict] = {
    BETTER: {"color": BLUE, "marker": "o"},
    WORSE: {"color": VERMILION, "marker": "s"},
    MIXED: {"color": ORANGE, "marker": "D"},
    NOISE: {"color": GREY, "marker": "o"},
    ONE_SEED: {"color": GREY, "marker": "o", "markerfacecolor": "white"},
    INCOMPLETE: {"color": GREY, "marker": "x"},
    OUTDATED: {"color": GREY, "marker": "s", "markerfacecolor": "white"},
    _PAIR: {"color": "#b4b4b4", "marker": "|"},
}
_CAPTION = (
    "Each level against its axis's first, as the mean difference over pairs of cells that agree on all "
    f"other axes. {CORRECTION_NOTE}"
)


def plot_effects(ranking: Ranking, effects: list[Effect]) -> RenderedFigure | None:
    if not effects:
        return None
    largest = sorted(effects, key=lambda effect: -abs(effect.overall.estimate))[:_MAX_EFFECTS]
    shown = [effect for effect in effects if effect in largest]
    used = {effect.verdict for effect in shown} | {_PAIR for effect in shown if len(effect.by_pair) > 1}
    entries = [
        (name, Line2D([], [], linestyle="", **marker_style))
        for name, marker_style in _STYLES.items()
        if name in used
    ]
    names = [style.wrap_text(effect.label, 48, 1) + " *" * bool(effect.omitted_states) for effect in shown]
    footnote = f"Mean difference between matching cells, with its {CONFIDENCE:.0%} interval over seeds."
    footnote += f" Shows the {len(shown)} largest of {len(effects)}." * (len(shown) < len(effects))
    footnote += " * Runs without a score left out." * any(effect.omitted_states for effect in shown)
    footnote += " Verdicts allow for the number of comparisons."
    width, height = 4.4 + 0.062 * max(map(len, names)), 1.5 + 0.25 * len(shown)
    figure = style.create_figure(width, height, ranking.heading, footnote, Legend("", entries))
    panel = figure.subplots()
    panel.axvline(0, color="black", linewidth=0.8)
    for row, effect in enumerate(shown):
        estimate, margin, marker_style = (
            effect.overall.estimate,
            effect.overall.margin,
            _STYLES[effect.verdict],
        )
        if len(effect.by_pair) > 1:
            pairs = [pair.estimate for pair in effect.by_pair.values()]
            panel.plot(pairs, [row] * len(pairs), linestyle="", markersize=8, **_STYLES[_PAIR])
        if margin is not None:
            panel.plot(
                [estimate - margin, estimate + margin], [row, row], color=marker_style["color"], linewidth=2
            )
        panel.plot(estimate, row, markersize=5, **marker_style)
        if row and effect.axis != shown[row - 1].axis:
            panel.axhline(row - 0.5, color="#cccccc", linewidth=0.6)
    panel.set_yticks(range(len(shown)), names)
    panel.set_ylim(len(shown) - 0.4, -0.6)
    panel.grid(visible=False, axis="y")
    panel.locator_params(axis="x", nbins=6)
    panel.set_xlabel(style.wrap_text(f"Change in test {ranking.metric}", 60, 1))
    return style.render_figure(figure, "effects", "Effect of each axis", _CAPTION)
