"""Running the command in tests, and reading its output files."""

import csv
import json
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

COMMAND = [sys.executable, "-m", "deepergcn"]
TINY = ["data.graphs=40", "depth=2", "width=8", "trainer.max_epochs=3", "trainer.accelerator=cpu"]

# A user's own code: a layer, an aggregator, and a callback that injects a fault.
USER_CODE = '''
import os, signal, time
from pathlib import Path

import torch
from pytorch_lightning import Callback


class Layer(torch.nn.Module):
    def __init__(self, in_width, out_width, bias):
        super().__init__()
        self.linear = torch.nn.Linear(in_width, out_width, bias=bias)

    def forward(self, x, edge_index):
        return self.linear(x.index_add(0, edge_index[1], x[edge_index[0]]))


class ScaledSum(torch.nn.Module):
    def __init__(self, scale):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.tensor(scale))

    def forward(self, x, index, ptr=None, dim_size=None, dim=0):
        return self.scale * x.new_zeros(dim_size, x.shape[1]).index_add(0, index, x)


class Fault(Callback):
    """Logs each epoch. At epoch 1 it injects the fault on the last rank, while the file `armed` exists."""

    def __init__(self, kind):
        self.kind, self.here = kind, Path(__file__).parent

    def on_train_epoch_start(self, trainer, task):
        with (self.here / "epochs").open("a") as file:
            print(Path(trainer.default_root_dir).name, trainer.current_epoch, os.getpid(), file=file)
        if trainer.current_epoch != 1 or trainer.global_rank != trainer.world_size - 1:
            return
        while self.kind == "hang" and (self.here / "armed").exists():
            time.sleep(0.05)
        if (self.here / "armed").exists():
            if self.kind == "raise":
                raise RuntimeError("the fault was raised")
            if self.kind == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            if self.kind == "exit":
                os._exit(0)
            if self.kind == "memory":
                torch.empty(2**50)
            if self.kind == "diverge":
                for parameter in task.parameters():
                    parameter.data.fill_(float("nan"))
'''


class UserConfig:
    """A config directory with `USER_CODE`, as `model=mine`, `aggregator=mine` and `callbacks=fault`."""

    def __init__(self, path):
        self.path = path
        # Each test has its own module name, because a process imports a name only once.
        self.module = f"own_{abs(hash(str(path)))}"
        self.write_file(f"{self.module}.py", USER_CODE)
        self.write_file("model/mine.yaml", f"_target_: {self.module}.Layer\nbias: false")
        self.write_file("aggregator/mine.yaml", f"_target_: {self.module}.ScaledSum\nscale: 0.5")
        self.write_file(
            "callbacks/fault.yaml",
            f"defaults: [default, _self_]\ncheckpoint_seconds: 0\nfault:\n  _target_: {self.module}.Fault\n"
            "  kind: none",
        )
        self.write_file("armed", "")
        self.config_dir_flag = f"--config-dir={path}"

    def write_file(self, name, text):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(text)

    def get_fault_overrides(self, kinds):
        return [self.config_dir_flag, "callbacks=fault", f"callbacks.fault.kind={kinds}"]

    def disable_fault(self):
        (self.path / "armed").unlink()

    def read_epochs(self):
        """(run directory name, epoch, process id) for every started epoch."""
        path = self.path / "epochs"
        rows = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
        return [(name, int(epoch), int(pid)) for name, epoch, pid in rows]


def read_records(output_directory):
    return {
        path.parent.name: json.loads(path.read_text())
        for path in sorted(Path(output_directory).glob("*/result.json"))
    }


def read_curves(output_directory):
    """Each run's losses and validation scores, as unrounded strings."""
    return {
        path.parent.name: [
            (row["train_loss"], row["valid"]) for row in csv.DictReader(path.read_text().split())
        ]
        for path in Path(output_directory).glob("*/metrics.csv")
    }


def wait_until(condition, timeout=180):
    deadline = time.monotonic() + timeout
    while not condition():
        assert time.monotonic() < deadline, f"the condition is still false after {timeout} s"
        time.sleep(0.05)


def get_running_processes(processes):
    running = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            if process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                running.append(process)
    return running


@contextmanager
def run_in_background(command, **options):
    """A process in a session of its own, which is killed with its descendants if it outlives the block."""
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options}
    with psutil.Popen(command, start_new_session=True, **options) as process:
        try:
            yield process
        finally:
            if process.poll() is None:
                for member in [process, *process.children(recursive=True)]:
                    with suppress(psutil.NoSuchProcess):
                        member.kill()
