import csv
import html
import io
import re
import shutil
import subprocess

import pandas as pd
import pytest
from generated_studies import SPECIAL_TEXTS, add_run, make_grid
from markdown_it import MarkdownIt

from deepergcn.results import formats
from deepergcn.results.study import load_study


@pytest.fixture
def special_text_study(tmp_path):
    for settings in make_grid(data=[SPECIAL_TEXTS[0]], layer=SPECIAL_TEXTS, seed=[0, 1]):
        add_run(tmp_path, settings)
    return load_study(tmp_path)


def test_summary_matches_pandas(tmp_path):
    for settings in make_grid(depth=[3, 14], residual=["plain", "res+"], seed=range(3)):
        add_run(tmp_path, settings)
    records = pd.json_normalize(
        [pd.read_json(p, typ="series").to_dict() for p in tmp_path.glob("*/result.json")]
    )
    expected = records.groupby(["config.depth", "config.residual"])[["test", "valid"]].agg(["mean", "std"])
    actual = pd.read_csv(io.StringIO(formats.format_csv(load_study(tmp_path))))
    assert actual[["test_mean", "test_std", "valid_mean", "valid_std"]].values == pytest.approx(
        expected.values
    )
    assert actual["best"].argmax() == expected["valid", "mean"].argmax()
    assert actual["seeds"].tolist() == [3] * 4


@pytest.mark.parametrize("write", [formats.format_terminal, formats.format_markdown, formats.format_latex])
def test_every_table_shows_scores_and_caveats(tmp_path, write):
    add_run(tmp_path, {"depth": 3, "seed": 0}, test=0.7, best_epoch=29)
    add_run(tmp_path, {"depth": 3, "seed": 1}, test=0.9)
    add_run(tmp_path, {"depth": 7}, status="diverged")
    add_run(tmp_path, {"depth": 14}, status="failed")
    (add_run(tmp_path, {"depth": 28}) / "result.json").write_text('{"format": 99}')
    text = write(load_study(tmp_path))
    assert re.search(r"0\.8000 \S+ 0\.1414", text)
    for expected in ("generated data", "best epoch was last (1/2)", "1 diverged", "1 failed", "format 99"):
        assert expected in text


def test_a_tie_is_not_called_a_lead(tmp_path):
    for settings in make_grid(depth=[3, 7]):
        add_run(tmp_path, settings, valid=1.0)
    assert "depth=3. It ties with depth=7." in formats.format_terminal(load_study(tmp_path))


def test_tiny_errors_are_not_rounded_to_zero(tmp_path):
    add_run(tmp_path, test=3.21e-7, metric="rmse", higher_is_better=False, generated_data=False)
    text = formats.format_terminal(load_study(tmp_path))
    assert "3.210e-07" in text
    assert "lower is better" in text
    assert "generated" not in text


def test_markdown_renders_users_text_as_typed(special_text_study):
    page = (
        MarkdownIt("commonmark")
        .enable(["table", "strikethrough"])
        .render(formats.format_markdown(special_text_study))
    )
    cells = [html.unescape(text) for text in re.findall(r"<td[^>]*>([^<]*)</td>", page)]
    assert set(SPECIAL_TEXTS) <= set(cells)
    assert set(re.findall(r"<(\w+)", page)) == {
        "h3",
        "p",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
        "strong",
    }


def test_spreadsheet_holds_no_formula_but_keeps_negative_numbers(tmp_path):
    for settings in make_grid(
        layer=["=1+1", "+a", "-a", "@a", " =a", "\t=a", 'a,"b"'], aggregator__p=[-1, 2]
    ):
        add_run(tmp_path, settings)
    rows = list(csv.DictReader(io.StringIO(formats.format_csv(load_study(tmp_path)))))
    assert {row["layer"] for row in rows} == {"'=1+1", "'+a", "'-a", "'@a", "' =a", r"\t=a", 'a,"b"'}
    assert {row["aggregator.p"] for row in rows} == {"-1", "2"}


def test_latex_escapes_commands_in_users_text(special_text_study):
    text = formats.format_latex(special_text_study)
    assert r"\textbackslash{}input\{x\}" in text
    assert r"\input" not in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("packages", ["booktabs", "booktabs,graphicx"])
def test_latex_compiles(special_text_study, tmp_path, packages):
    document = rf"\documentclass{{article}}\usepackage{{{packages}}}\begin{{document}}" + "\n"
    (tmp_path / "paper.tex").write_text(
        document + formats.format_latex(special_text_study) + r"\end{document}"
    )
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert result.returncode == 0, result.stdout
