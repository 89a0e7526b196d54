"""One function call in a new process, forked from a server that has imported torch and Lightning."""

import logging
import multiprocessing
import os
import pkgutil
import signal
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from deepergcn.errors import UserError
from deepergcn.experiment.job import Record, make_failure_record
from deepergcn.experiment.launcher.allocator import exit_on_sigterm, tune_process

logger = logging.getLogger("deepergcn")

_CONTEXT = multiprocessing.get_context("forkserver")
_SHUTDOWN_TIMEOUT_SECONDS = 5
_COMPILATION_LOGGER = "deepergcn.compilation"


class Worker:
    """Calls `function`, given as "module:name" so that the caller need not import it.

    `arguments` are its keyword arguments. With `on_epoch`, it also gets a callable of that name, whose calls
    are forwarded to `on_epoch`. With `log_path`, its output goes to that file, and only warnings and
    compilation messages are forwarded.
    """

    def __init__(
        self,
        function: str,
        arguments: Mapping[str, Any],
        *,
        environment: Mapping[str, str] = {},
        log_path: Path | None = None,
        on_epoch: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        self.has_ended = False
        self.value: Any = None
        self.failure: Record | None = None
        self._has_value = False
        self._on_epoch = on_epoch
        self.connection, child_connection = _CONTEXT.Pipe(duplex=False)
        options = {
            "function": function,
            "arguments": arguments,
            "connection": child_connection,
            "environment": {**os.environ, **environment},
            "log_path": log_path,
            "reports_epochs": on_epoch is not None,
        }
        self.process = _CONTEXT.Process(target=_run_function, kwargs=options)
        with child_connection:
            self.process.start()

    def receive_message(self) -> None:
        """Wait for the next message. After the last, `has_ended` is true and `value` or `failure` is set."""
        try:
            kind, content = self.connection.recv()
        except EOFError, OSError:
            self.process.join()
            self.has_ended = True
            if not self._has_value and not self.failure:
                self.failure = make_failure_record(_describe_exit_code(self.process.exitcode or 0))
            return
        if kind == "value":
            self.value, self._has_value = content, True
        elif kind == "failure":
            self.failure = content
        elif kind == "log":
            level, message = content
            logger.log(level, "%s", message)
        elif kind == "compilation":
            _log_once(content)
        elif self._on_epoch:
            self._on_epoch(content)


def set_preload_modules(modules: Iterable[str]) -> None:
    """Make the fork server import `modules` too. This has no effect once it has started."""
    _CONTEXT.set_forkserver_preload([*modules, "deepergcn.experiment.launcher.preload"])


def call_in_worker(function: str, arguments: Mapping[str, Any]) -> Any:
    """Return the value of `function`, or raise its error as a `UserError`."""
    worker = Worker(function, arguments)
    try:
        while not worker.has_ended:
            worker.receive_message()
    finally:
        stop_workers([worker])
    if worker.failure:
        error = worker.failure["error"]
        is_user_error = f"\n{UserError.__module__}." in error["traceback"]
        raise UserError(error["cause"] if is_user_error else error["traceback"] + error["cause"])
    return worker.value


def stop_workers(workers: Iterable[Worker]) -> None:
    """Send SIGTERM, which lets workers close their files and wandb runs, and SIGKILL after a timeout."""
    workers = list(workers)
    try:
        for worker in workers:
            worker.process.terminate()
        deadline = time.monotonic() + _SHUTDOWN_TIMEOUT_SECONDS
        for worker in workers:
            worker.process.join(max(0, deadline - time.monotonic()))
    finally:
        for worker in workers:
            worker.process.kill()
            worker.process.join()
            worker.connection.close()


class _ForwardingHandler(logging.Handler):
    def __init__(self, connection: Connection, prefix: str) -> None:
        super().__init__()
        self._connection, self._prefix = connection, prefix

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == _COMPILATION_LOGGER:
            self._connection.send(("compilation", record.getMessage()))
        elif record.levelno >= (logging.WARNING if self._prefix else logging.INFO):
            self._connection.send(("log", (record.levelno, self._prefix + record.getMessage())))


@cache
def _log_once(message: str) -> None:
    logger.info("%s", message)


def _run_function(
    *,
    function: str,
    arguments: Mapping[str, Any],
    connection: Connection,
    environment: dict[str, str],
    log_path: Path | None,
    reports_epochs: bool,
) -> None:
    # Ctrl-C reaches the whole process group; only the parent handles it.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    exit_on_sigterm()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    os.environ.update(environment)
    tune_process()
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(_ForwardingHandler(connection, f"{log_path.parent.name}: " if log_path else ""))
    try:
        if log_path:
            with log_path.open("ab") as file:
                os.dup2(file.fileno(), 1)
                os.dup2(file.fileno(), 2)
        target = pkgutil.resolve_name(function)
        if reports_epochs:
            target = partial(target, on_epoch=lambda progress: connection.send(("epoch", progress)))
        connection.send(("value", target(**arguments)))
    except Exception as error:
        connection.send(("failure", make_failure_record(error)))


def _exit_with_parent() -> None:
    """A killed parent no longer holds the run's lock, so its worker must stop writing."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _describe_exit_code(exit_code: int) -> str:
    if exit_code >= 0:
        return f"The process exited with code {exit_code} before the run ended."
    hint = ", which the kernel also sends when it runs out of memory" if exit_code == -signal.SIGKILL else ""
    return f"The process was killed by {signal.Signals(-exit_code).name}{hint}."
