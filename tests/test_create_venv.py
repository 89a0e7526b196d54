"""How `make setup` chooses its interpreter, with mock interpreters on PATH."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[1] / "scripts" / "create_venv.sh"

# Prints its version, and "creates" an environment by copying itself there.
MOCK_PYTHON = """#!/bin/sh
case "$*" in
    -c*) echo {version} ;;
    "-m venv --clear .venv") rm -rf .venv; mkdir -p .venv/bin
        cp "$0" .venv/bin/python; cp "$0" .venv/bin/pip ;;
esac
"""


def write_executable(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)


def write_python(path, version):
    write_executable(path, MOCK_PYTHON.format(version=version))


@pytest.fixture
def run_script(tmp_path):
    (tmp_path / ".python-version").write_text("3.14\n")
    write_python(tmp_path / "bin" / "python3", "3.15")
    for name in ("cat", "cp", "mkdir", "rm", "sh"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    options = {"cwd": tmp_path, "env": {"PATH": str(tmp_path / "bin")}, "capture_output": True, "text": True}
    return lambda *arguments: subprocess.run(["sh", SCRIPT, *arguments], **options)


def read_venv_version(directory):
    return subprocess.check_output([directory / ".venv/bin/python", "-c", ""], text=True).strip()


def test_stale_environment_is_rebuilt_and_a_current_one_is_kept(tmp_path, run_script):
    write_python(tmp_path / "bin" / "python3.14", "3.14")
    write_python(tmp_path / ".venv/bin/python", "3.15")
    assert "Rebuilding" in run_script().stdout and read_venv_version(tmp_path) == "3.14"
    (tmp_path / ".venv" / "package").touch()
    assert run_script().stdout == "" and (tmp_path / ".venv" / "package").exists()


def test_uv_provides_a_missing_version(tmp_path, run_script):
    write_python(tmp_path / "downloaded", "3.14")
    write_executable(tmp_path / "bin" / "uv", "#!/bin/sh\n./downloaded -m venv --clear .venv\n")
    assert run_script().returncode == 0 and read_venv_version(tmp_path) == "3.14"


def test_errors_name_the_version(tmp_path, run_script):
    write_executable(tmp_path / "bin" / "uv", "#!/bin/sh\nexit 1\n")
    for process in (run_script(), run_script("python3")):
        assert process.returncode == 1 and "Python 3.14" in process.stderr
    assert not (tmp_path / ".venv").exists()
