"""The manual's `sh` and `python` blocks run, and its links resolve."""

import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from ogb_layouts import write_dataset

REPOSITORY_ROOT = Path(__file__).parents[2]
PAGES = [REPOSITORY_ROOT / "README.md", *sorted((REPOSITORY_ROOT / "docs").glob("*.md"))]
SHORT_RUN = ["width=8", "trainer.max_epochs=1", "+trainer.limit_train_batches=1", "trainer.accelerator=cpu"]

for_each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def find_code_blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def find_commands(page):
    script = "".join(find_code_blocks(page, "sh")).replace("\\\n", "")
    lines = (shlex.split(line, comments=True) for line in script.splitlines())
    return [arguments[1:] for arguments in lines if arguments[:1] == ["deepergcn"]]


@pytest.fixture
def example_files(real_data, monkeypatch):
    """Create the files and datasets that the examples use, in the working directory."""
    root, rng = Path("datasets").resolve(), np.random.default_rng(0)
    root.mkdir()
    for name in ("Cora", "minesweeper", "ogbg_molhiv"):
        (root / name).symlink_to(real_data / name)
    write_dataset(root, "ogbn-arxiv")
    shutil.make_archive("arxiv", "zip", root, "ogbn_arxiv")
    monkeypatch.setenv("DEEPERGCN_DATA", str(root))

    np.savez("eeg.npz", x=rng.normal(size=(60, 5, 3)), adj=np.ones((5, 5)), y=np.arange(60) % 2)
    shutil.copy(real_data / "csv" / "tox21.csv", ".")
    Path("new_molecules.csv").write_text("smiles\nCCO\nc1ccccc1\n")
    Path("my_graph").mkdir()
    Path("my_graph/nodes.csv").write_text(
        "id,age,churned\n" + "".join(f"{i},{i},{i % 2}\n" for i in range(60))
    )
    Path("my_graph/edges.csv").write_text("source,target\n" + "".join(f"{i},{i + 1}\n" for i in range(59)))


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if find_commands(page)], ids=lambda page: page.stem)
def test_commands_run(run_command, example_files, page):
    for arguments in find_commands(page):
        if "RUN_DIR" in arguments:
            arguments[arguments.index("RUN_DIR")] = next(Path("runs").glob("smiles-*"))
        output, error = run_command(*arguments, *(SHORT_RUN if arguments[0] == "train" else []))
        assert error is None and output, arguments


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [page for page in PAGES if find_code_blocks(page, "python")], ids=lambda page: page.stem
)
def test_python_examples_run(page):
    names = {}
    for block in find_code_blocks(page, "python"):
        exec(block, names)
    assert len(names) > 1


@for_each_page
def test_links_resolve_to_files_and_headings(page):
    for target, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]
