import logging
import os
import sys
from typing import NamedTuple
from unittest import mock

import pytest
from commands import UserConfig

from deepergcn import cli
from deepergcn.experiment.hydra import app


class Outcome(NamedTuple):
    output: str
    error: str | None  # None if the command succeeded


@pytest.fixture(autouse=True)
def empty_directory(tmp_path, monkeypatch):
    (tmp_path / "cwd").mkdir()
    monkeypatch.chdir(tmp_path / "cwd")
    monkeypatch.setattr(sys, "path", list(sys.path))


@pytest.fixture
def user_config(tmp_path):
    return UserConfig(tmp_path / "conf")


@pytest.fixture
def run_command(monkeypatch, capsys):
    """The command inside this process, so that all tests share one fork server."""
    for name in ("tune_process", "exit_on_sigterm", "kill_descendants"):
        monkeypatch.setattr(app, name, lambda: None)
    monkeypatch.setattr(sys, "argv", ["deepergcn"])
    monkeypatch.setattr(logging.getLogger("deepergcn"), "handlers", [])

    def call_main(*arguments):
        error = None
        try:
            with mock.patch.dict(os.environ):
                cli.main([str(argument) for argument in arguments])
        except SystemExit as exit:
            error = exit.code or None
        return Outcome("".join(capsys.readouterr()), error)

    return call_main
