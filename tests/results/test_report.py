import base64
import html
import re
import subprocess
import sys

import matplotlib
import pytest
from generated_studies import SPECIAL_TEXTS, add_run, make_grid

from deepergcn.errors import UserError
from deepergcn.results.report import write_report

pytestmark = pytest.mark.filterwarnings("error")

TABLES = {"index.html", "summary.csv", "table.md", "table.tex"}


def list_report_files(study):
    return {path.name for path in (study / "report").glob("[!.]*")}


def get_figure_filenames(*names):
    return {f"{name}.{kind}" for name in names for kind in ("png", "pdf")}


def test_report_is_complete_and_the_page_self_contained(tmp_path):
    for settings in make_grid(depth=[3, 28], aggregator=["softmax_learned"], seed=[0, 1]):
        add_run(tmp_path, settings, series=True)
    assert write_report(tmp_path).endswith(str(tmp_path / "report" / "index.html"))
    assert list_report_files(tmp_path) == TABLES | get_figure_filenames(
        "depth", "effects", "curves", "layers", "learned_t"
    )
    page = (tmp_path / "report" / "index.html").read_text(encoding="utf-8")
    links = re.findall(r'(?:src|href)="([^"]*)"', page)
    embedded = {base64.b64decode(link.removeprefix("data:image/png;base64,")) for link in links}
    assert embedded == {path.read_bytes() for path in tmp_path.glob("report/*.png")}
    assert b"/Type3" not in (tmp_path / "report" / "depth.pdf").read_bytes()


def test_one_run_is_reported_without_torch(tmp_path):
    add_run(tmp_path, series=True)
    code = (
        "import sys; from deepergcn.results.report import write_report; write_report(sys.argv[1]);"
        "assert not {'torch', 'pandas', 'matplotlib.pyplot'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, tmp_path], check=True)
    assert list_report_files(tmp_path) == TABLES | get_figure_filenames("depth", "curves", "layers")


def test_page_keeps_users_text_as_text(tmp_path):
    tag = "<script>alert(1)</script>"
    for settings in make_grid(data=[f"../{tag}"], layer=SPECIAL_TEXTS[:3], **{tag: [tag]}):
        add_run(tmp_path, settings, metric=tag, command=tag, hardware={tag: tag})
    error = {"cause": "\x1b[2Jboom", "traceback": f"{tag}\nline 2"}
    add_run(tmp_path, {"data": f"../{tag}"}, status="failed", error=error).rename(tmp_path / "<img src=x>")
    with matplotlib.rc_context({"text.usetex": True}):
        text = write_report(tmp_path)
    page = (tmp_path / "report" / "index.html").read_text(encoding="utf-8")
    assert "<script" not in page
    assert "<img src=x" not in page
    assert f"{tag}\nline 2" in html.unescape(page)
    assert r"\x1b[2Jboom" in text


def test_everything_unreadable_is_named(tmp_path):
    damage = [
        ("result.json", "{"),
        ("result.json", '{"format": 2}'),
        ("metrics.csv", "epoch,train_loss,valid\n0,soup,1\n"),
        ("diagnostics.json", '{"layers": [1]}'),
    ]
    directories = [add_run(tmp_path, {"seed": seed}) for seed in range(len(damage))]
    for directory, (name, content) in zip(directories, damage, strict=True):
        (directory / name).write_text(content)
    directories.append(add_run(tmp_path, {"seed": 9}, status="unfinished"))
    (directories[-1] / "config.yaml").write_text("{[")
    warnings = [line for line in write_report(tmp_path).splitlines() if line.startswith("Warning")]
    page = html.unescape((tmp_path / "report" / "index.html").read_text(encoding="utf-8"))
    assert [sum(directory.name in line for line in warnings) for directory in directories] == [1] * 5
    assert all(line.removeprefix("Warning: ") in page for line in warnings)


@pytest.mark.parametrize("status", ["unfinished", "failed", "diverged"])
def test_a_study_with_no_score_yet(tmp_path, status):
    for settings in make_grid(depth=[3, 7]):
        add_run(tmp_path, settings, status=status, valid=None, test=None)
    assert f"2 runs: 2 {status}" in write_report(tmp_path)
    assert list_report_files(tmp_path) == TABLES


def test_a_study_of_one_damaged_record(tmp_path):
    (tmp_path / "result.json").write_text("")
    assert "is damaged" in write_report(tmp_path)


def test_stale_figures_are_deleted_and_users_files_are_kept(tmp_path):
    add_run(tmp_path, {"data": "a b"})
    write_report(tmp_path)
    (tmp_path / "report" / "depth-mine.png").touch()
    add_run(tmp_path, {"data": "A/B"})
    write_report(tmp_path)
    assert list_report_files(tmp_path) == TABLES | get_figure_filenames("depth-a-b_1", "depth-a-b_2") | {
        "depth-mine.png"
    }


@pytest.mark.parametrize(
    "name", ["index.html", "table.tex", "summary.csv", "table.md", "depth.png", ".files"]
)
def test_files_that_the_report_did_not_write_are_never_replaced(tmp_path, name):
    add_run(tmp_path, status="done" if name == "depth.png" else "unfinished")
    (tmp_path / "report").mkdir()
    (tmp_path / "report" / name).write_text("notes.txt")
    (tmp_path / "report" / "notes.txt").write_text("notes.txt")
    with pytest.raises(UserError, match=f"holds {name}, which"):
        write_report(tmp_path)
    contents = {path.name: path.read_text() for path in (tmp_path / "report").iterdir()}
    assert contents == {name: "notes.txt", "notes.txt": "notes.txt"}


def test_report_of_the_first_release_is_replaced_but_not_a_file_added_to_it(tmp_path):
    add_run(tmp_path, status="unfinished")
    names = ["index.html", "summary.csv", "table.md", "table.tex", "curves.png", "curves.pdf"]
    (tmp_path / "report").mkdir()
    for name in [*names, "depth.png"]:
        (tmp_path / "report" / name).write_text("old")
    (tmp_path / "report" / ".files").write_text("\n".join(names))
    write_report(tmp_path)
    assert list_report_files(tmp_path) == TABLES | {"depth.png"}
    assert "<html" in (tmp_path / "report" / "index.html").read_text()
    add_run(tmp_path, {"seed": 1})
    with pytest.raises(UserError, match=r"holds depth\.png, which"):
        write_report(tmp_path)
    assert (tmp_path / "report" / "depth.png").read_text() == "old"


def test_outdated_runs_get_their_own_section_and_no_verdict(tmp_path):
    for settings in make_grid(depth=[3, 28], norm=["instance"], residual=["plain"], seed=range(2)):
        add_run(tmp_path, settings)
    add_run(tmp_path, {"norm": "instance"}, numerics_revision=2, traits=[])
    text = write_report(tmp_path)
    assert "predate a fix that affects them (norm=instance)" in text
    assert "cannot be judged from outdated runs" in text
    assert list_report_files(tmp_path) >= get_figure_filenames("depth", "depth-toy-outdated-runs")


def test_a_report_that_cannot_be_written(tmp_path):
    add_run(tmp_path, status="unfinished")
    (tmp_path / "report").touch()
    with pytest.raises(UserError, match="Cannot write"):
        write_report(tmp_path)
