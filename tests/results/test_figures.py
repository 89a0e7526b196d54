import json

import numpy as np
import pytest
from generated_studies import SPECIAL_TEXTS, add_run, make_grid

from deepergcn.results.effects import find_effects
from deepergcn.results.plots import style
from deepergcn.results.plots.effect_figure import plot_effects
from deepergcn.results.plots.score_figure import plot_scores
from deepergcn.results.plots.series_figures import plot_series
from deepergcn.results.study import load_study

# Also catches matplotlib's warning that labels left no room for the panels.
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def plot_study(monkeypatch):
    """Lays out a study's figures and returns them by name, without the cost of writing files."""

    def apply_layout(figure, name, *_):
        figure.get_layout_engine().execute(figure)
        return name, figure

    def plot_figures(directory):
        (ranking,) = load_study(directory).rankings
        with style.use_plot_style():
            scores = [plot_scores(ranking), plot_effects(ranking, find_effects(ranking))]
            return dict(filter(None, scores + plot_series(ranking)))

    monkeypatch.setattr(style, "render_figure", apply_layout)
    return plot_figures


def get_legend_labels(figure):
    return [text.get_text().strip() for text in figure.legends[0].get_texts()]


def test_depth_figure_draws_means_bands_and_a_gap_for_divergence(tmp_path, plot_study):
    for settings in make_grid(depth=[3, 7, 14, 56], seed=[0, 1]):
        status = "diverged" if settings["depth"] == 14 else "done"
        add_run(tmp_path, settings, status=status, test=settings["depth"] + 2.0 * settings["seed"])
    figure = plot_study(tmp_path)["depth"]
    (panel,) = figure.axes
    line, cross = panel.lines
    band, bar = panel.collections
    np.testing.assert_equal(line.get_xydata(), [[3, 4], [7, 8], [14, np.nan], [56, 57]])
    assert band.get_paths()[0].vertices[:, 1].max() == pytest.approx(8 + 2**0.5)
    assert bar.get_segments()[0][:, 1] == pytest.approx([57 - 2**0.5, 57 + 2**0.5])
    assert (list(cross.get_xdata()), get_legend_labels(figure)) == ([14], ["diverged"])
    assert [tick.get_text() for tick in panel.get_xticklabels()] == ["3", "7", "14", "56"]
    assert "generated data" in figure.get_suptitle()


def test_layers_show_the_median_with_zeros_and_nulls(tmp_path, plot_study):
    for seed, energy in enumerate([[1, 1e-3, 0, None], [2, 2e-3, 0, None], [9, None, 0, None]]):
        layers = {"dirichlet_energy": energy, "gradient_norm": [0, 0, 0, 0], "t": [-0.1, 0.5, 1, 1]}
        (add_run(tmp_path, {"seed": seed}) / "diagnostics.json").write_text(json.dumps({"layers": layers}))
    figures = plot_study(tmp_path)
    energy, gradient = figures["layers"].axes
    np.testing.assert_allclose(energy.lines[0].get_xydata(), [[1, 2], [2, 1.5e-3], [3, 0], [4, np.nan]])
    assert (energy.get_yscale(), gradient.get_yscale()) == ("log", "linear")
    assert figures["learned_t"].axes[0].lines[0].get_ydata()[0] == -0.1


def test_a_large_grid_shows_a_subset_and_states_its_size(tmp_path, plot_study):
    for settings in make_grid(depth=[3, 7], residual=["plain", "res+"], width=range(1, 46)):
        add_run(tmp_path, settings, series=True, length=3, valid=settings["width"] / 100)
    figures = plot_study(tmp_path)
    titles = [panel.get_title() for panel in figures["depth"].axes]
    assert (len(titles), titles[0], titles[-1]) == (12, "width=1", "width=45")
    assert "48 of 180 cells" in figures["depth"].get_supxlabel()
    assert "8 of 180 cells" in figures["curves"].get_supxlabel()
    assert "40 largest of 46" in figures["effects"].get_supxlabel()


def test_a_random_search_is_one_scatter_plot(tmp_path, plot_study):
    for number in range(30):
        add_run(tmp_path, {"depth": 2 + number % 7, "optimizer.lr": 0.9**number})
    (panel,) = plot_study(tmp_path)["depth"].axes
    assert (len(panel.lines[0].get_xdata()), panel.lines[0].get_linestyle()) == (30, "None")


def test_the_main_axis_replaces_a_fixed_depth(tmp_path, plot_study):
    for settings in make_grid(aggregator=["max", "sum", "mean"], msg_norm=["none", "fixed"]):
        add_run(tmp_path, settings)
    figure = plot_study(tmp_path)["scores"]
    assert [tick.get_text() for tick in figure.axes[0].get_xticklabels()] == ["sum", "mean", "max"]
    assert get_legend_labels(figure) == ["none", "fixed"]


def test_users_text_is_drawn_verbatim_and_long_text_is_truncated(tmp_path, plot_study):
    for settings in make_grid(depth=[3, 7], layer=[*SPECIAL_TEXTS, "中文", "long" * 500]):
        add_run(tmp_path, settings, series=True, length=3)
    assert set(SPECIAL_TEXTS) < set(get_legend_labels(plot_study(tmp_path)["depth"]))
    assert style.wrap_text("abcdefgh", 3, 2) == "abc\ndef…"


def test_other_residuals_take_unused_styles_and_standard_ones_keep_theirs(tmp_path, plot_study):
    colours = {}
    for residuals in (["plain", "res+"], ["plain", "res+", "gated", "highway", "initial"]):
        for settings in make_grid(depth=[3, 7], residual=residuals):
            add_run(tmp_path / str(len(residuals)), settings)
        figure = plot_study(tmp_path / str(len(residuals)))["depth"]
        assert get_legend_labels(figure) == residuals
        colours[len(residuals)] = [line.get_color() for line in figure.axes[0].lines]
    assert colours[5][:2] == colours[2] and len(set(colours[5])) == 5
