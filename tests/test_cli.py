"""The command as a process of its own."""

import logging
import os
import platform
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest
from commands import COMMAND, TINY, read_records

from deepergcn import cli

REPOSITORY_ROOT = Path(__file__).parents[1]
PYPROJECT = tomllib.loads((REPOSITORY_ROOT / "pyproject.toml").read_text())


def run_process(arguments, cwd, **options):
    return subprocess.run(arguments, cwd=cwd, capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    ("arguments", "code", "expected"),
    [
        (["--help"], 0, "predict"),
        (["--version"], 0, f"deepergcn {PYPROJECT['project']['version']}\n"),
        (["train", "--help"], 0, "softmax_learned"),
        (["train", "data=cora", "--cfg", "job"], 0, "Planetoid"),
        (["train", "depth=0"], 1, "depth=0 is not valid"),
        (["train", "-m", "residual=res,rez"], 1, "residual=rez is not valid"),
        (["report", "nowhere"], 1, "nowhere"),
    ],
)
def test_help_and_errors_need_no_torch_and_leave_no_files(tmp_path, arguments, code, expected):
    process = run_process(
        [*COMMAND, *arguments], tmp_path, env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"}
    )
    imported = {line.rpartition("|")[2].strip() for line in process.stderr.splitlines()}
    assert "deepergcn.cli" in imported and "torch" not in imported
    assert not imported & {"filelock", "rich"} or arguments[0] == "report"
    assert process.returncode == code
    assert expected in process.stdout + process.stderr and "Traceback" not in process.stderr
    assert not list(tmp_path.iterdir())


def test_wheel_includes_every_package():
    source = REPOSITORY_ROOT / "src"
    packages = {".".join(path.parent.relative_to(source).parts) for path in source.rglob("*.py")}
    assert packages | {"deepergcn.conf"} == set(PYPROJECT["tool"]["setuptools"]["packages"])


def test_memory_error_without_message_names_the_cause(monkeypatch):
    monkeypatch.setattr(logging.getLogger("deepergcn"), "handlers", [])
    monkeypatch.setattr("deepergcn.results.report.write_report", lambda *_, **__: bytearray(2**60))
    with pytest.raises(SystemExit, match="out of memory"):
        cli.main(["report"])


@pytest.mark.skipif(sys.platform != "linux", reason="the start method is set only on Linux")
def test_locks_of_libraries_are_not_named_semaphores(tmp_path):
    script = """
import os, numba, tqdm
from deepergcn.experiment.launcher.allocator import tune_process

tune_process()
numba.get_num_threads(), tqdm.tqdm.get_lock()
print("started", flush=True)
os._exit(1)
"""
    process = run_process([sys.executable, "-c", script], tmp_path)
    assert (process.stdout, process.stderr) == ("started\n", "")


@pytest.mark.slow
@pytest.mark.parametrize("flags", [[], ["-m"]])
def test_run_with_a_pyg_layer_prints_no_warning(tmp_path, flags):
    layer = ["~model.name", "+model._target_=torch_geometric.nn.SAGEConv"]
    process = run_process([*COMMAND, "train", *flags, *TINY, *layer], tmp_path)
    assert process.returncode == 0 and "Warning" not in process.stdout + process.stderr


@pytest.mark.slow
def test_sweep_reports_compilation_once_and_only_with_an_empty_cache(tmp_path):
    environment = {**os.environ, "NUMBA_CACHE_DIR": str(tmp_path / "numba"), "PYTHONWARNINGS": "default"}
    sweep = [*COMMAND, "train", "-m", *TINY, "aggregator=sum", "seed=0,1", "hydra.launcher.workers=2"]
    cold, warm = (
        run_process([*sweep, f"out={output_directory}"], tmp_path, env=environment)
        for output_directory in ("cold", "warm")
    )
    assert cold.returncode == warm.returncode == 0
    assert cold.stderr.startswith("Compiling CPU kernels") and len(cold.stderr.splitlines()) == 1
    assert warm.stderr == ""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc only")
def test_only_the_command_tunes_the_allocator(tmp_path):
    script = """
import resource
import deepergcn.cli, deepergcn.experiment.hydra.app
from deepergcn.experiment.launcher.allocator import tune_process

def count_page_faults():
    bytearray(2**25)
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    bytearray(2**25)
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

print(count_page_faults())
tune_process()
print(count_page_faults())
"""
    environment = {key: value for key, value in os.environ.items() if not key.startswith("MALLOC_")}
    imported, tuned = map(
        int, run_process([sys.executable, "-c", script], tmp_path, env=environment).stdout.split()
    )
    assert tuned * 4 < imported


@pytest.mark.slow
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_an_installed_copy_runs_a_sweep_outside_the_checkout(tmp_path, origin):
    source, target, working_directory = tmp_path / "source", tmp_path / "site", tmp_path / "study"
    for name in ("src", "conf"):
        shutil.copytree(
            REPOSITORY_ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__", "*.egg-info")
        )
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY_ROOT / name, source)
    pip = [sys.executable, "-m", "pip"]
    offline = ["--no-deps", "--no-build-isolation", "--no-index", "--disable-pip-version-check"]
    if origin == "wheel":
        run_process([*pip, "wheel", *offline, "."], source, check=True)
        (package,) = source.glob("*.whl")
    else:
        author = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        for step in (["init"], ["add", "."], [*author, "commit", "-m", "Test"]):
            run_process(["git", *step], source, check=True)
        package = f"git+{source.as_uri()}"
    run_process([*pip, "install", *offline, "--target", target, package], tmp_path, check=True)
    shutil.rmtree(source)

    working_directory.mkdir()
    environment = {**os.environ, "PYTHONPATH": str(target)}
    print_location = "import deepergcn.conf as c; print(c.__file__)"
    assert run_process(
        [sys.executable, "-c", print_location], working_directory, env=environment
    ).stdout.startswith(str(target))
    for arguments in (["train", "-m", *TINY, "model=gcn", "depth=2,3"], ["report"]):
        process = run_process([target / "bin" / "deepergcn", *arguments], working_directory, env=environment)
        assert process.returncode == 0, process.stderr
    assert [record["status"] for record in read_records(working_directory / "runs").values()] == [
        "done",
        "done",
    ]
    assert (working_directory / "runs" / "report" / "index.html").exists()
