"""Signals, concurrent sweeps and disk errors, against the real command."""

import os
import resource
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from commands import (
    COMMAND,
    TINY,
    get_running_processes,
    read_curves,
    read_records,
    run_in_background,
    wait_until,
)

pytestmark = pytest.mark.slow

SWEEP = [
    "train",
    "-m",
    *TINY,
    "dropout=0.3",
    "seed=0,1,2",
    "hydra.launcher.workers=2",
    "hydra.launcher.threads=1",
]


def make_hang_condition(user_config, count):
    return lambda: sum(epoch == 1 for _, epoch, _ in user_config.read_epochs()) >= count


@pytest.mark.parametrize(
    ("send", "number", "code"),
    [(os.killpg, signal.SIGINT, 130), (os.kill, signal.SIGTERM, 143), (os.kill, signal.SIGKILL, -9)],
    ids=["ctrl-c", "sigterm", "sigkill"],
)
def test_a_signal_leaves_no_process_and_the_sweep_resumes(run_command, user_config, send, number, code):
    sweep = [*SWEEP, *user_config.get_fault_overrides("hang")]
    # A shell's background jobs, such as a CI run, inherit an ignored SIGINT.
    with run_in_background(
        [*COMMAND, *sweep], preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as parent:
        wait_until(make_hang_condition(user_config, 2))
        descendants = parent.children(recursive=True)
        send(parent.pid, number)
        output, _ = parent.communicate()
    assert parent.returncode == code and "Traceback" not in output and "leaked" not in output
    wait_until(lambda: not get_running_processes(descendants), timeout=30)
    assert not read_records("runs")
    assert run_command(*sweep, "dry_run=true").output.count("partial") == 2

    user_config.disable_fault()
    assert run_command(*sweep).error is None
    run_command(*sweep, "out=uninterrupted")
    assert read_curves("runs") == read_curves("uninterrupted")


def test_two_sweeps_share_an_output_directory_without_repeating_a_run(user_config):
    sweep = [*COMMAND, *SWEEP, *user_config.get_fault_overrides("hang")]
    with run_in_background(sweep) as first, run_in_background(sweep) as second:
        wait_until(make_hang_condition(user_config, 3))  # more than one sweep's workers
        user_config.disable_fault()
        outputs = [process.communicate()[0] for process in (first, second)]
    assert (first.returncode, second.returncode) == (0, 0) and all("3 done" in text for text in outputs)
    started_epochs = [(name, epoch) for name, epoch, _ in user_config.read_epochs()]
    assert len(started_epochs) == len(set(started_epochs)) == 9


def test_a_full_disk_and_a_truncated_checkpoint_lose_no_result(run_command, user_config):
    sweep = [*SWEEP, *user_config.get_fault_overrides("kill")]
    run_command(*sweep)
    user_config.disable_fault()
    run_command(*sweep, "out=uninterrupted")
    checkpoints = {path: path.read_bytes() for path in Path("runs").glob("*/last.ckpt")}

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1500, 1500))  # too small even for a failure's record

    full = subprocess.run([*COMMAND, *sweep], preexec_fn=limit_file_size, capture_output=True, text=True)
    assert full.returncode == 1 and "3 of 3 runs failed" in full.stderr and "Cannot write" in full.stderr
    assert len(checkpoints) == 3 and all(path.read_bytes() == old for path, old in checkpoints.items())

    path, content = checkpoints.popitem()
    path.write_bytes(content[: len(content) // 2])
    output, error = run_command(*sweep)
    assert error is None and "is damaged" in output
    assert read_curves("runs") == read_curves("uninterrupted")


def test_fault_injection_script_passes_on_a_small_sweep():
    script = Path(__file__).parents[2] / "scripts" / "fault_injection.py"
    process = subprocess.run(
        [sys.executable, script, "--seeds=2", "--kills=3"], capture_output=True, text=True
    )
    assert process.returncode == 0 and "all 8 runs have exactly the same" in process.stdout, process.stderr
