"""Toy runs in processes of their own, forked from a server so that torch is imported only once."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
import traceback
from pathlib import Path

TIMEOUT_SECONDS = 300


class Server:
    def __init__(self):
        environment = os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}
        self.process = subprocess.Popen(
            [sys.executable, __file__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=environment,
        )

    def run(self, run_directory, *, ranks=1, **job):
        """Per rank: the exit `code`, what it `printed`, and the `result` and `weights` if it got that far.

        `job` holds arguments of `toy_runs.train`, and may hold `data_options`, an `environment`, and
        `kill`: a signal, and how many seconds after the first finished epoch it is sent.
        """
        print(
            json.dumps({"run_directory": str(run_directory), "ranks": ranks, **job}),
            file=self.process.stdin,
            flush=True,
        )
        return json.loads(self.process.stdout.readline())

    def close(self):
        self.process.communicate()


def _run_rank(temporary_directory, rank, run_directory, data, data_options=None, kill=None, seed=0, **job):
    import threading

    import toy_runs

    def send_signal():
        time.sleep(kill[1])
        os.kill(os.getpid(), kill[0])

    killer = threading.Thread(target=send_signal, daemon=True)
    data = toy_runs.make_toy_data(data, seed=seed, **data_options or {})
    on_epoch = (lambda _: killer.ident or killer.start()) if kill else None
    result, model = toy_runs.train_toy_run(Path(run_directory), data, seed=seed, on_epoch=on_epoch, **job)
    weights = {name: tensor.tolist() for name, tensor in model.state_dict().items()}
    (temporary_directory / f"{rank}.json").write_text(json.dumps({"result": result, "weights": weights}))


def _run_job(temporary_directory, ranks, environment=None, **job):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    children = []
    for rank in range(ranks):
        if pid := os.fork():
            children.append(pid)
            continue
        code = 0
        try:
            signal.alarm(TIMEOUT_SECONDS)  # so that a hang fails the test
            with (temporary_directory / f"{rank}.log").open("w") as log:
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
            if ranks > 1:
                os.environ.update(address, RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(ranks))
            os.environ.update(environment or {})
            _run_rank(temporary_directory, rank, **job)
        except BaseException:
            traceback.print_exc()
            code = 1
        sys.stdout.flush()
        os._exit(code)
    for rank, pid in enumerate(children):
        code = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        left = json.loads((temporary_directory / f"{rank}.json").read_text()) if code == 0 else {}
        yield {"code": code, "printed": (temporary_directory / f"{rank}.log").read_text(), **left}


if __name__ == "__main__":
    import tempfile

    import toy_runs  # noqa: F401

    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell ignores it in background jobs
    for line in sys.stdin:
        with tempfile.TemporaryDirectory() as temporary_directory:
            print(json.dumps(list(_run_job(Path(temporary_directory), **json.loads(line)))), flush=True)
