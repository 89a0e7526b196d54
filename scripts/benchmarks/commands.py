"""Whole commands on the real datasets, as a user waits for them."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from benchmarks.cases import get_data_root
from benchmarks.tables import format_spread

HEADER = ("Work", "Ours, s", "Peer, s", "Speed-up")

_OURS = ("-m", "deepergcn")
_PEER_ENVIRONMENT = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(2**40),
    "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path]),
}
_CORA_GRID = ("-m", "depth=2,4,8", "width=16,64", "residual=plain,res+", "seed=0,1,2")
_CORA_EPOCHS = 100
_MINESWEEPER = ("data=minesweeper", "trainer=gpu", "callbacks=none", "residual=plain,res+")
_SPLIT_COUNT = 10
_LOAD_MOLHIV = """
import sys, time
from deepergcn.data import OGBGraphs
start = time.perf_counter()
next(iter(OGBGraphs(name="ogbg-molhiv", root=sys.argv[1]).train_dataloader()))
print(time.perf_counter() - start)
"""


def _run_python(
    *arguments: object, peer: bool = False, fails: bool = False
) -> tuple[float, str, list[dict[str, float]]]:
    """The seconds, output and run records of a Python command in an empty directory."""
    environment = os.environ | {"DEEPERGCN_DATA": str(get_data_root())} | (_PEER_ENVIRONMENT if peer else {})
    with tempfile.TemporaryDirectory() as directory:
        start = time.perf_counter()
        command = [sys.executable, *map(str, arguments)]
        done = subprocess.run(command, cwd=directory, env=environment, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if bool(done.returncode) != fails:
            sys.exit(f"{' '.join(command)} ended with status {done.returncode}:\n{done.stderr}")
        return (
            seconds,
            done.stdout,
            [json.loads(path.read_bytes()) for path in Path(directory).rglob("result.json")],
        )


def _make_molhiv_timers(
    epochs: int, device: str = "cpu", peer_epochs: int | None = None
) -> list[Callable[[], float]]:
    """Each side's median epoch. The first one prepares code for every batch size."""
    settings = "experiment=molhiv", f"trainer.accelerator={device}", f"trainer.max_epochs={epochs}"
    return [
        lambda: _run_python(*_OURS, "train", *settings)[2][0]["train_seconds_per_epoch"],
        lambda: float(
            _run_python(
                "-m", "benchmarks.stock_molhiv", get_data_root(), peer_epochs or epochs, device, peer=True
            )[1]
        ),
    ]


def _time_our_sweep() -> float:
    settings = "data=cora", "model=gcn", "trainer=cpu", "callbacks=none", f"trainer.max_epochs={_CORA_EPOCHS}"
    return _run_python(*_OURS, "train", *_CORA_GRID, *settings)[0]


def _time_stock_sweep() -> float:
    settings = f"raw='{get_data_root() / 'Cora' / 'raw'}'", f"epochs={_CORA_EPOCHS}"
    return _run_python(Path(__file__).with_name("stock_cora.py"), *_CORA_GRID, *settings, peer=True)[0]


def _time_our_gpu_sweep() -> float:
    """From the start of the command to the finished report."""
    with tempfile.TemporaryDirectory() as output_directory:
        grid = "depth=3,14,56", f"data.split=range({_SPLIT_COUNT})", f"out={output_directory}"
        return (
            _run_python(*_OURS, "train", "-m", *_MINESWEEPER, *grid)[0]
            + _run_python(*_OURS, "report", output_directory)[0]
        )


def _estimate_stock_gpu_sweep() -> float:
    """One split's runs times the number of splits, all of which take the same steps, plus the start-up."""
    seconds, output, _ = _run_python("-m", "benchmarks.stock_minesweeper", get_data_root(), "cuda", peer=True)
    return seconds + (_SPLIT_COUNT - 1) * float(output)


# Ours, then the peer if there is one.
COMMANDS: dict[str, list[Callable[[], float]]] = {
    "help": [lambda: _run_python(*_OURS, "--help")[0]],
    "config-error": [lambda: _run_python(*_OURS, "train", "depht=3", fails=True)[0]],
    "molhiv-load": [lambda: float(_run_python("-c", _LOAD_MOLHIV, get_data_root())[1])],
    "molhiv-first-epoch": _make_molhiv_timers(epochs=1),
    "molhiv-epoch": _make_molhiv_timers(epochs=3),
    "cora-sweep": [_time_our_sweep, _time_stock_sweep],
}
CUDA_COMMANDS = {
    "molhiv-epoch": _make_molhiv_timers(epochs=3, device="cuda", peer_epochs=2),
    "minesweeper-sweep": [_time_our_gpu_sweep, _estimate_stock_gpu_sweep],
}


def warm_up(device: str) -> None:
    """Download and cache the datasets and compile the kernels, which happens once per machine."""
    if device == "cuda":  # molhiv's median epoch leaves its compilation out
        _run_python(*_OURS, "train", "-m", *_MINESWEEPER, "depth=2", "trainer.max_epochs=2")
        return
    overrides = "trainer=cpu", "trainer.max_epochs=1", "+trainer.limit_train_batches=1", "width=8", "depth=2"
    _run_python(*_OURS, "train", "-m", "data=cora,ogbg-molhiv", "model=gcn,deepergcn", *overrides)


def compare_command(name: str, sides: list[Callable[[], float]], rounds: int) -> list[str]:
    ours, *peers = zip(*([measure() for measure in sides] for _ in range(rounds)), strict=True)
    if not peers:
        return [name, format_spread(ours), "", ""]
    return [
        name,
        format_spread(ours),
        format_spread(peers[0]),
        f"{statistics.median(peers[0]) / statistics.median(ours):.1f}×",
    ]
