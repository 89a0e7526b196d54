"""Hydra's local submitit and Ray launchers, without mocks, on this machine."""

import os
import secrets
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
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

SWEEP = ["train", "-m", *TINY, "dropout=0.3"]


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def test_submitit_lists_failures_and_resubmits_only_them(user_config):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher")
    sweep = [*COMMAND, *SWEEP, *user_config.get_fault_overrides("kill,none"), "hydra/launcher=submitit_local"]
    first = subprocess.run(sweep, capture_output=True, text=True)
    assert first.returncode == 1 and "1 of 2 runs failed" in first.stderr and "SIGKILL" in first.stderr

    user_config.disable_fault()
    started_count = len(user_config.read_epochs())
    second = subprocess.run(sweep, capture_output=True, text=True)
    assert second.returncode == 0 and "1 to train" in second.stdout, second.stderr
    assert [epoch for _, epoch, _ in user_config.read_epochs()[started_count:]] == [1, 2]
    resumed, uninterrupted = read_curves("runs").values()
    assert resumed == uninterrupted
    assert [path.name for path in Path().iterdir()] == ["runs"]


@pytest.fixture
def ray_cluster(tmp_path):
    """The environment that reaches a new cluster on loopback."""
    pytest.importorskip("hydra_plugins.hydra_ray_launcher")
    # Without this file Ray asks the cloud providers' metadata services, even with usage statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider:\n  type: local\n")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environment = {
        **os.environ,
        "HOME": str(tmp_path),
        "RAY_AUTH_TOKEN": secrets.token_hex(),
        "RAY_USAGE_STATS_ENABLED": "0",
        # On any system, this keeps Ray from finding its own address by way of a public DNS server.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }
    options = "--head --block --node-ip-address=127.0.0.1 --include-dashboard=false --disable-usage-stats"
    resources = f"--port={port} --num-cpus=2 --num-gpus=0 --object-store-memory=100000000"
    # Ray's socket paths must be short.
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as temporary_directory:
        start = [sys.executable, "-m", "ray.scripts.scripts", "start", *f"{options} {resources}".split()]
        with run_in_background(
            [*start, f"--temp-dir={temporary_directory}"], env=environment | {"PYTHONUNBUFFERED": "1"}
        ) as head:
            log = ""
            while "Ray runtime started" not in log:
                line = head.stdout.readline()
                assert line, log
                log += line
            yield environment | {"RAY_ADDRESS": f"127.0.0.1:{port}"}


def test_ray_resumes_the_run_of_a_killed_worker(user_config, ray_cluster):
    sweep = [*COMMAND, *SWEEP, *user_config.get_fault_overrides("hang,none"), "hydra/launcher=ray_cluster"]
    with run_in_background(sweep, env=ray_cluster) as driver:
        wait_until(
            lambda: (
                driver.poll() is not None or (read_records("runs") and len(user_config.read_epochs()) == 5)
            )
        )
        assert driver.poll() is None, driver.communicate()[0]
        (training_process,) = {
            psutil.Process(pid)
            for name, _, pid in user_config.read_epochs()
            if name not in read_records("runs")
        }
        fork_server, ray_worker = training_process.parents()[:2]
        assert ray_worker.name().startswith("ray::")
        ray_worker.kill()
        wait_until(lambda: not get_running_processes([training_process, fork_server]))
        user_config.disable_fault()
        output, _ = driver.communicate()
    assert driver.returncode == 0 and "2 done" in output, output
    assert [epoch for _, epoch, _ in user_config.read_epochs()[5:]] == [1, 2]
    resumed, uninterrupted = read_curves("runs").values()
    assert resumed == uninterrupted
    assert "0 to train" in subprocess.run(sweep, env=ray_cluster, capture_output=True, text=True).stdout


def test_lost_ray_job_does_not_fail_queued_jobs(user_config, ray_cluster):
    # Each job takes the whole cluster, so two are queued when the first is lost.
    remote = ["hydra.launcher.ray.remote.num_cpus=2", "hydra.launcher.ray.remote.max_retries=0"]
    sweep = [
        *COMMAND,
        *SWEEP,
        *user_config.get_fault_overrides("hang"),
        "seed=0,1,2",
        "hydra/launcher=ray_cluster",
        *remote,
    ]
    with run_in_background(sweep, env=ray_cluster) as driver:
        wait_until(lambda: driver.poll() is not None or len(user_config.read_epochs()) == 2)
        assert driver.poll() is None, driver.communicate()[0]
        training_process = psutil.Process(user_config.read_epochs()[-1][2])
        training_process.parents()[1].kill()
        wait_until(lambda: not get_running_processes([training_process]))
        user_config.disable_fault()
        output, _ = driver.communicate()
    assert driver.returncode == 1 and "1 of 3 runs failed" in output, output
    assert "WorkerCrashedError" in output
    assert [record["status"] for record in read_records("runs").values()] == ["done", "done"]
