"""The SLURM preset, against mock `sbatch` and `sacct` commands."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from commands import TINY, read_records

import deepergcn
from deepergcn.errors import UserError

submitit = pytest.importorskip("submitit")

SWEEP = ["train", "-m", *TINY, "hydra/launcher=slurm"]

SBATCH = """#!/bin/sh
id=$((100 + $(ls "{root}/scripts" | wc -l)))
cp "$1" "{root}/scripts/$id"
echo "Submitted batch job $id"
"""


class MockSlurm:
    """Stores submitted scripts under ids from 100, and reports the states that a test sets."""

    def __init__(self, root):
        self.root = root
        (root / "scripts").mkdir(parents=True)
        self.write_command("sbatch", SBATCH.format(root=root))
        self.write_command("sacct", f'#!/bin/sh\ncat "{root}/states"\n')
        self.write_command("srun", "#!/bin/sh\nexit 1\n")

    def write_command(self, name, script):
        (self.root / name).write_text(script)
        (self.root / name).chmod(0o755)

    def set_states(self, states):
        rows = [f"{job_id}|{state}|node" for job_id, state in states.items()]
        (self.root / "states").write_text("\n".join(["JobID|State|NodeList", *rows]))
        submitit.SlurmJob.watcher.clear()

    def read_scripts(self):
        return [path.read_text() for path in sorted((self.root / "scripts").iterdir())]


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    mock = MockSlurm(tmp_path / "slurm")
    mock.set_states({})
    monkeypatch.setenv("PATH", f"{mock.root}{os.pathsep}{os.environ['PATH']}")
    return mock


@pytest.fixture
def on_wait(monkeypatch):
    """Register a callback that runs when the command waits for a job that has not ended."""

    def register_callback(callback):
        def wait_for_job(submission):
            if not submission.done():
                callback(submission)
                assert submission.done()

        monkeypatch.setattr(submitit.SlurmJob, "wait", wait_for_job)

    return register_callback


def get_option(script, name):
    match = re.search(rf"^#SBATCH --{name}=(.*)$", script, re.M)
    return match and match[1]


def test_each_run_requests_its_own_gpu_count(run_command, slurm):
    slurm.set_states({f"{job_id}_[0-2]": "CANCELLED" for job_id in range(100, 103)})
    grid = ["trainer=ddp", "trainer.devices=2,4", "model=gcn,deepergcn", "aggregator=sum,max"]
    assert "6 of 6 runs failed" in run_command(*SWEEP, *grid, "trainer.accelerator=gpu").error
    assert "3 of 3 runs failed" in run_command(*SWEEP, "seed=0,1,2").error  # TINY trains on the CPU
    options = ("gpus-per-node", "array", "ntasks-per-node")
    assert [[get_option(script, name) for name in options] for script in slurm.read_scripts()] == [
        ["2", "0-2%3", "1"],
        ["4", "0-2%3", "1"],
        [None, "0-2%3", "1"],
    ]


def test_lost_job_does_not_fail_pending_jobs(run_command, slurm, on_wait):
    states = {"100_0": "NODE_FAIL", "100_1": "PENDING", "100_2": "PENDING"}
    slurm.set_states(states)

    def complete_job(submission):
        deepergcn.run([*TINY, f"seed={submission.job_id[-1]}"])
        slurm.set_states(states | {submission.job_id: "FAILED"})  # as after a cleanup error

    on_wait(complete_job)
    output, error = run_command(*SWEEP, "seed=0,1,2")
    assert "2 done" in output and "1 of 3 runs failed" in error
    assert "seed=0: " in error and "100_0 ended in state NODE_FAIL" in error


def test_rerun_submits_only_jobs_that_left_the_queue(run_command, slurm, on_wait):
    states = {"100_0": "NODE_FAIL", "100_1": "RUNNING", "100_2": "PENDING", "101": "PENDING"}
    slurm.set_states(states)

    def interrupt_command(submission):
        raise KeyboardInterrupt

    on_wait(interrupt_command)
    assert run_command(*SWEEP, "seed=0,1,2").error == 130

    awaited = []

    def cancel_job(submission):
        awaited.append(submission.job_id)
        slurm.set_states(states | dict.fromkeys(awaited, "CANCELLED"))

    on_wait(cancel_job)
    assert "2 of these runs are already in SLURM's queue" in run_command(*SWEEP, "seed=0,1,2").output
    assert awaited == ["101", "100_1", "100_2"]
    assert [get_option(script, "array") for script in slurm.read_scripts()] == ["0-2%3", None]


def test_rejected_submission_fails_its_runs(run_command, slurm):
    slurm.write_command("sbatch", "#!/bin/sh\necho invalid partition >&2\nexit 1\n")
    error = run_command(*SWEEP, "seed=0,1").error
    assert "2 of 2 runs failed" in error and "invalid partition" in error


@pytest.mark.slow
def test_submitted_task_trains_its_run(run_command, slurm, on_wait):
    slurm.set_states({"100": "PENDING"})

    def execute_task(submission):
        task = [sys.executable, "-m", "submitit.core._submit", "runs/.submitit/%j"]
        environment = os.environ | {"SLURM_JOB_ID": submission.job_id, "SUBMITIT_EXECUTOR": "slurm"}
        subprocess.run(task, env=environment, check=True)

    on_wait(execute_task)
    assert run_command(*SWEEP, "trainer.accelerator=auto").error is None
    assert [record["status"] for record in read_records("runs").values()] == ["done"]


@pytest.mark.parametrize(
    "option", ["hydra/launcher=slurm", "hydra/launcher=submitit_local", "hydra.launcher.workers=2"]
)
def test_launcher_option_without_multirun_is_refused(run_command, option):
    assert f"{option} applies only to a sweep. Add -m" in run_command("train", *TINY, option).error
    with pytest.raises(UserError, match="-m"):
        deepergcn.run([*TINY, option])
    assert not Path("runs").exists()
