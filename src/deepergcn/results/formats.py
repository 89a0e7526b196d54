"""Tables for the terminal, Markdown, LaTeX and spreadsheets. Each escapes users' text for its format."""

import csv
import io
import re
from collections.abc import Callable

from deepergcn.files import escape_spreadsheet_cell
from deepergcn.results.effects import find_effects
from deepergcn.results.settings import format_value
from deepergcn.results.study import Study
from deepergcn.results.tables import (
    CORRECTION_NOTE,
    Table,
    build_effect_table,
    build_score_table,
    build_summary_rows,
    describe_confounded_axes,
    format_cause,
    format_score_caption,
    format_status_counts,
    list_findings,
)

# The page lists every failure; the terminal shows this many.
_TERMINAL_FAILURES = 10
# A float cannot break across pages, so longer tables are split.
_LATEX_ROWS = 45

_LATEX = str.maketrans(
    {
        **{c: "\\" + c for c in "&%$#_{}"},
        # Braced so that a row's first character is not read as an argument of the `\\` before it.
        **{c: "{" + c + "}" for c in "[]*`"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "–": "--",
    }
)


def format_terminal(study: Study) -> str:
    lines = []
    for ranking in study.rankings:
        table = build_score_table(ranking)
        header, *rows = ("  ".join(row).rstrip() for row in _pad_rows(table, [table.header, *table.rows]))
        lines += [
            f"{ranking.heading}, {format_status_counts(ranking.runs)}",
            format_score_caption(ranking),
            "",
        ]
        lines += [header, "-" * len(header), *rows, "", *list_findings(ranking)]
        failed = [run for run in ranking.runs if run.state == "failed"]
        lines += [f"Failed: {run.name}: {format_cause(run)}" for run in failed[:_TERMINAL_FAILURES]]
        if len(failed) > _TERMINAL_FAILURES:
            lines.append(f"The page lists {len(failed) - _TERMINAL_FAILURES} more failures.")
        if lines[-1]:
            lines.append("")
    lines += [f"Warning: {warning}" for warning in study.warnings]
    return "".join(line + "\n" for line in lines)


def format_markdown(study: Study) -> str:
    blocks = []
    for ranking in study.rankings:
        blocks += [
            f"### {_escape_markdown(ranking.heading)}",
            _escape_markdown(format_score_caption(ranking)),
        ]
        blocks += [
            _format_markdown_table(build_score_table(ranking)),
            *map(_escape_markdown, list_findings(ranking)),
        ]
        if effects := find_effects(ranking):
            blocks += [_format_markdown_table(build_effect_table(ranking, effects)), CORRECTION_NOTE]
        blocks += map(_escape_markdown, describe_confounded_axes(ranking, effects))
    blocks += [f"Warning: {_escape_markdown(warning)}" for warning in study.warnings]
    return "\n\n".join(blocks) + "\n"


def format_latex(study: Study) -> str:
    lines = [r"% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to the line."]
    lines += [f"% Warning: {warning}" for warning in study.warnings]
    for ranking in study.rankings:
        table = build_score_table(ranking)
        rows = _escape_rows(table, lambda text: text.translate(_LATEX), r"\textbf{%s}")
        caption = f"{ranking.heading}. {format_score_caption(ranking)}"
        caption += " Bold: best on validation." if ranking.best else ""
        header, *body = (" & ".join(row) + r" \\" for row in _pad_rows(table, rows))
        columns = "".join("r" if column in table.numeric else "l" for column in range(len(table.header)))
        for start in range(0, len(body), _LATEX_ROWS):
            lines += [
                r"\begin{table}",
                r"\centering\footnotesize\setlength{\tabcolsep}{4pt}\providecommand{\resizebox}[3]{#3}",
                rf"\caption{{{caption.translate(_LATEX)}{' (Continued.)' if start else ''}}}",
                r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
                rf"\begin{{tabular}}{{{columns}}}",
                *(r"\toprule", header, r"\midrule", *body[start : start + _LATEX_ROWS], r"\bottomrule"),
                r"\end{tabular}}",
                r"\end{table}",
            ]
    return "\n".join(lines) + "\n"


def format_csv(study: Study) -> str:
    text = io.StringIO()
    for row in build_summary_rows(study):
        cells = (
            escape_spreadsheet_cell(format_value(value)) if isinstance(value, str) else value for value in row
        )
        csv.writer(text, lineterminator="\n").writerow(cells)
    return text.getvalue()


def _format_markdown_table(table: Table) -> str:
    rows = _escape_rows(table, _escape_markdown, "**%s**")
    rows.insert(1, ["--:" if column in table.numeric else ":--" for column in range(len(table.header))])
    return "\n".join(f"| {' | '.join(row)} |" for row in _pad_rows(table, rows))


def _escape_rows(table: Table, escape: Callable[[str], str], bold: str) -> list[list[str]]:
    """The header and the rows, with the best cell's test score put into the `bold` template."""
    header, *rows = ([escape(text) for text in row] for row in [table.header, *table.rows])
    if table.best_row is not None:
        rows[table.best_row][table.numeric.start] = bold % rows[table.best_row][table.numeric.start]
    return [header, *rows]


def _pad_rows(table: Table, rows: list[list[str]]) -> list[list[str]]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        [(str.rjust if i in table.numeric else str.ljust)(text, widths[i]) for i, text in enumerate(row)]
        for row in rows
    ]


def _escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", text)
