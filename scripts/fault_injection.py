"""Kill a sweep with SIGKILL repeatedly, and check that its results equal those of an uninterrupted one.

python scripts/fault_injection.py    # 24 runs, 20 kills
"""

import argparse
import csv
import json
import os
import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

# Dropout, BatchNorm, shuffling and a schedule: all the state that a resumed run could lose.
SWEEP = [
    "data=synthetic",
    "data.graphs=160",
    "width=16",
    "dropout=0.2",
    "depth=2,5",
    "residual=plain,res+",
    "aggregator=softmax_learned",
    "scheduler=cosine",
    "trainer.max_epochs=20",
    "trainer.accelerator=cpu",
    "callbacks.checkpoint_seconds=0",
]


def start_sweep(output_directory: Path, seed_count: int) -> subprocess.Popen[str]:
    """Start the sweep, and return once it has planned its runs."""
    command = [
        sys.executable,
        "-m",
        "deepergcn",
        "train",
        "-m",
        *SWEEP,
        f"seed=range({seed_count})",
        f"out='{output_directory}'",
    ]
    sweep = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)
    assert sweep.stdout is not None
    sweep.stdout.readline()
    return sweep


def wait_for_sweep(sweep: subprocess.Popen[str]) -> None:
    output, _ = sweep.communicate()
    if sweep.returncode:
        sys.exit(f"The sweep failed:\n{output}")


def read_outcomes(output_directory: Path) -> dict[str, Any]:
    """Each run's scores, and its loss and validation score at every epoch."""
    runs = {}
    for path in output_directory.glob("*/result.json"):
        record = json.loads(path.read_text(encoding="utf-8"))
        with path.with_name("metrics.csv").open(encoding="utf-8") as file:
            curve = [(row["epoch"], row["train_loss"], row["valid"]) for row in csv.DictReader(file)]
        runs[path.parent.name] = [*(record[key] for key in ("status", "valid", "test", "best_epoch")), curve]
    return runs


def find_partial_runs(output_directory: Path) -> list[Path]:
    return [
        path.parent
        for path in output_directory.glob("*/last.ckpt")
        if not path.with_name("result.json").exists()
    ]


def kill_repeatedly(
    output_directory: Path, seed_count: int, kill_count: int, baseline_seconds: float, rng: random.Random
) -> None:
    """`baseline_seconds` is how long the uninterrupted sweep trained."""
    for kill in range(1, kill_count + 1):
        sweep = start_sweep(output_directory, seed_count)
        # Wait for a fraction of the remaining work, so that the sweep is still running at every kill.
        remaining_fraction = 1 - len(read_outcomes(output_directory)) / (4 * seed_count)
        time.sleep(rng.uniform(0.2, 1.8) * baseline_seconds * remaining_fraction / (kill_count - kill + 4))
        if sweep.poll() is not None:
            sys.exit(f"The sweep ended before kill {kill}. Use more seeds or fewer kills.")
        whole_group = rng.random() < 0.5
        (os.killpg if whole_group else os.kill)(sweep.pid, signal.SIGKILL)
        sweep.communicate()
        target = "every process" if whole_group else "the parent"
        finished, partial = read_outcomes(output_directory), find_partial_runs(output_directory)
        print(f"Kill {kill}, {target}: {len(finished)} runs finished, {len(partial)} partial.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=6, help="the sweep has 4 runs for each (default: 6)")
    parser.add_argument("--kills", type=int, default=20, help="default: 20")
    parser.add_argument("--timing-seed", type=int, default=0, help="the random seed of the kill times")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary_directory:
        baseline, interrupted = Path(temporary_directory, "baseline"), Path(temporary_directory, "killed")
        sweep, start_time = start_sweep(baseline, options.seeds), time.monotonic()
        wait_for_sweep(sweep)
        baseline_seconds = time.monotonic() - start_time
        kill_repeatedly(
            interrupted, options.seeds, options.kills, baseline_seconds, random.Random(options.timing_seed)
        )
        wait_for_sweep(start_sweep(interrupted, options.seeds))
        expected, actual = read_outcomes(baseline), read_outcomes(interrupted)

    if actual != expected or len(actual) != 4 * options.seeds:
        names = sorted(name for name in expected | actual if expected.get(name) != actual.get(name))
        sys.exit(f"These runs differ from the uninterrupted sweep: {', '.join(names)}")
    print(f"After {options.kills} kills, all {len(actual)} runs have exactly the same scores and curves.")


if __name__ == "__main__":
    main()
