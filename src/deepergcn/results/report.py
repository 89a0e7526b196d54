"""`deepergcn report`: from a study's directory to its tables, figures and page."""

import base64
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import jinja2

from deepergcn.errors import UserError
from deepergcn.files import atomic_write, write_text
from deepergcn.results import formats, tables
from deepergcn.results.effects import Effect, find_effects
from deepergcn.results.plots.effect_figure import plot_effects
from deepergcn.results.plots.score_figure import plot_scores
from deepergcn.results.plots.series_figures import plot_series
from deepergcn.results.plots.style import RenderedFigure, use_plot_style
from deepergcn.results.settings import format_value, get_name_sort_key, list_levels, to_hashable
from deepergcn.results.study import Ranking, Study, load_study

# Lists the files of the last report, so that stale figures are deleted and the user's files are kept.
_MANIFEST = ".files"
_TABLE_NAMES = {"index.html", "summary.csv", "table.md", "table.tex"}


@dataclass(frozen=True)
class _Section:
    ranking: Ranking
    suffix: str
    effects: list[Effect]
    figures: list[RenderedFigure]


def write_report(study: Path) -> str:
    """Write `study/report/` and return the text for the terminal."""
    report_directory = Path(study) / "report"
    loaded_study = load_study(report_directory.parent)
    sections = [
        _build_section(*pair)
        for pair in zip(loaded_study.rankings, _make_suffixes(loaded_study.rankings), strict=True)
    ]
    texts = {
        "index.html": _render_page(loaded_study, sections),
        "summary.csv": formats.format_csv(loaded_study),
        "table.md": formats.format_markdown(loaded_study),
        "table.tex": formats.format_latex(loaded_study),
    }
    files = {name: text.encode() for name, text in texts.items()}
    for section in sections:
        for figure in section.figures:
            files[f"{figure.name}{section.suffix}.png"] = figure.png
            files[f"{figure.name}{section.suffix}.pdf"] = figure.pdf
    try:
        _replace_files(report_directory, files)
    except OSError as error:
        raise UserError(
            f"Cannot write {report_directory} ({error.strerror}). If the study is read-only, link to it from "
            "a new directory and report on that."
        ) from error
    page_path = format_value(report_directory / "index.html")
    return f"{formats.format_terminal(loaded_study)}Tables and figures: {page_path}"


def _build_section(ranking: Ranking, suffix: str) -> _Section:
    effects = find_effects(ranking)
    with use_plot_style():
        figures = [plot_scores(ranking), plot_effects(ranking, effects), *plot_series(ranking)]
    return _Section(ranking, suffix, effects, [figure for figure in figures if figure])


def _make_suffixes(rankings: list[Ranking]) -> list[str]:
    """Each ranking's file name suffix: empty for the only ranking, or the only one with scores."""
    scored = [ranking for ranking in rankings if ranking.ranked]
    main = [ranking for ranking in scored if not ranking.missing_fixes] or scored or rankings
    slugs = ["-".join(re.findall("[a-z0-9]+", ranking.title.lower()))[:60] for ranking in rankings]
    unique = [slug if slugs.count(slug) == 1 else f"{slug}_{i}" for i, slug in enumerate(slugs, 1)]
    return ["" if main == [ranking] else f"-{slug}" for ranking, slug in zip(rankings, unique, strict=True)]


def _format_other_settings(ranking: Ranking) -> dict[str, str]:
    """The settings that are not axes. Those with several values follow from the axes."""
    grid = ranking.grid
    keys = sorted(set().union(*grid) - set(ranking.axes), key=get_name_sort_key)
    return {format_value(key): " / ".join(map(format_value, list_levels(grid, key))) for key in keys}


def _count_provenance(ranking: Ranking, field: str) -> Counter[str]:
    def format_field(value: object) -> str:
        if isinstance(value, dict):
            return ", ".join(f"{key}: {to_hashable(item)}" for key, item in value.items() if item is not None)
        return " ".join(map(str, value)) if isinstance(value, list) else str(value)

    return Counter(
        format_value(format_field(run.record[field])) for run in ranking.runs if run.record.get(field)
    )


def _render_page(study: Study, sections: list[_Section]) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("deepergcn.results", ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["base64"] = lambda data: base64.b64encode(data).decode()
    environment.filters["format_value"] = format_value
    return environment.get_template("page.html.jinja").render(
        study=study,
        sections=sections,
        runs=[run for ranking in study.rankings for run in ranking.runs],
        tables=tables,
        format_other_settings=_format_other_settings,
        count_provenance=_count_provenance,
    )


def _read_manifest(path: Path) -> set[str]:
    """The files of the last report, with the manifest itself. Empty if `path` is not our manifest."""
    names = set(path.read_text(encoding="ascii", errors="replace").split()) if path.is_file() else set()
    is_ours = names >= _TABLE_NAMES and all(name.endswith((".png", ".pdf")) for name in names - _TABLE_NAMES)
    return names | {_MANIFEST} if is_ours else set()


def _replace_files(report_directory: Path, files: dict[str, bytes]) -> None:
    report_directory.mkdir(exist_ok=True)
    manifest = report_directory / _MANIFEST
    previous = _read_manifest(manifest)
    foreign = [
        name
        for name in (*files, _MANIFEST)
        if name not in previous and (report_directory / name).exists(follow_symlinks=False)
    ]
    if foreign:
        raise UserError(
            f"{report_directory} holds {', '.join(foreign)}, which `deepergcn report` did not write "
            "and would replace. Move them, or link to the runs from a new directory and report on that."
        )
    for path in report_directory.iterdir():
        if path.name in previous and path.name not in (*files, _MANIFEST):
            path.unlink(missing_ok=True)
    write_text(manifest, "\n".join(files))
    for name, content in files.items():
        with atomic_write(report_directory / name) as file:
            file.write(content)
