"""The default launcher, in processes of its own."""

import json
from pathlib import Path

import pytest
import torch
from commands import TINY, read_curves, read_records
from ogb_layouts import write_dataset

import deepergcn
from deepergcn.errors import UserError
from deepergcn.experiment.hydra.compose import compose_cell
from deepergcn.experiment.launcher import slots
from deepergcn.experiment.launcher.slots import DevicePool, Limits

SWEEP = ["train", "-m", *TINY]


def test_equal_cells_run_once_and_a_wider_grid_runs_only_new_cells(run_command):
    grid = [*SWEEP, "model=gcn,deepergcn", "aggregator=max,softmax", "aggregator.t=1,1.0"]
    output, error = run_command(*grid)
    assert error is None and "3 runs (8 cells, but equal ones run once): 3 to train" in output
    before = read_records("runs")
    cells = {(record["config"]["model"], record["config"]["aggregator"]) for record in before.values()}
    assert cells == {("gcn", None), ("deepergcn", "max"), ("deepergcn", "softmax")}

    listing = run_command(*grid, "aggregator.t=1,2", "dry_run=true").output
    rows = [line.split() for line in listing.splitlines()[2:]]
    assert sorted(row[0] for row in rows) == ["done", "done", "done", "new"]
    assert {row[-1]: int(row[1]) for row in rows}.items() > {
        n: r["params"] for n, r in before.items()
    }.items()
    assert "1 to train" in run_command(*grid, "aggregator.t=1,2").output
    assert len(read_records("runs")) == 4 and all(
        read_records("runs")[name] == before[name] for name in before
    )
    assert [path.name for path in Path().iterdir()] == ["runs"] and len(list(Path("runs").iterdir())) == 4
    assert "softmax" in run_command("report").output


def test_one_invalid_cell_stops_the_sweep_before_any_run(run_command):
    assert "width=0" in run_command(*SWEEP, "width=8,0").error
    assert "data.hops" in run_command(*SWEEP, "data.hops=2,0").error
    assert "one preset" in run_command(*SWEEP, "sweep=depth,power").error
    assert not Path("runs").exists()


def test_preset_starts_a_sweep_without_the_multirun_flag(run_command, user_config):
    recipe = "hydra: {mode: MULTIRUN, sweeper: {params: {seed: '0,1'}}}"
    user_config.write_file("experiment/grid.yaml", f"# @package _global_\n{recipe}")
    assert run_command("train", "sweep=power", "seed=0,1", "dry_run=true").output.startswith("14 runs")
    assert run_command(
        "train", user_config.config_dir_flag, "experiment=grid", "dry_run=true"
    ).output.startswith("2 runs")
    assert "name: power" in run_command("train", "sweep=power", "--cfg", "job").output


def test_option_that_no_cell_uses_logs_a_warning(run_command):
    output = run_command(*SWEEP, "model=gcn", "aggregator=sum,max", "pooling=sum", "dry_run=true").output
    assert "aggregator has no effect" in output and "pooling has no effect" in output
    assert "depth has no effect" not in output


def test_failures_are_isolated_listed_and_resumed(run_command, user_config):
    sweep = [*SWEEP, "dropout=0.3", *user_config.get_fault_overrides("raise,kill,exit,memory,diverge,none")]
    error = run_command(*sweep).error
    by_kind = {record["config"]["callbacks.fault.kind"]: record for record in read_records("runs").values()}
    assert (by_kind["none"]["status"], by_kind["diverge"]["status"]) == ("done", "diverged")
    causes = {"raise": "the fault was raised", "kill": "SIGKILL", "exit": "code 0", "memory": "checkpointing"}
    assert "4 of 6 runs failed" in error
    for kind, cause in causes.items():
        assert by_kind[kind]["status"] == "failed" and cause in by_kind[kind]["error"]["cause"]
        assert f"callbacks.fault.kind={kind}: " in error

    user_config.disable_fault()
    started_count = len(user_config.read_epochs())
    output, error = run_command(*sweep)
    assert error is None and "5 done, 1 diverged" in output
    assert sorted(epoch for _, epoch, _ in user_config.read_epochs()[started_count:]) == [1] * 4 + [2] * 4
    finished = [
        read_curves("runs")[name]
        for name, record in read_records("runs").items()
        if record["status"] == "done"
    ]
    assert all(curve == finished[0] for curve in finished)


def test_a_sweeps_run_equals_the_same_run_alone(run_command):
    run_command(*SWEEP, "dropout=0.3", f"hydra.launcher.threads={torch.get_num_threads()}", "out=swept")
    deepergcn.run([*TINY, "dropout=0.3", "out=alone"])
    assert read_curves("swept") == read_curves("alone") != {}


@pytest.mark.parametrize("choice", ["hydra/launcher=basic", "hydra/sweeper=basic"])
def test_hydras_own_launcher_and_sweeper_still_isolate_jobs(run_command, user_config, choice):
    assert "SIGKILL" in run_command(*SWEEP, *user_config.get_fault_overrides("kill,none"), choice).error
    assert sorted(record["status"] for record in read_records("runs").values()) == ["done", "failed"]


def test_ddp_jobs_share_no_process_and_a_failing_rank_ends_only_its_job(run_command, user_config):
    sweep = [
        *SWEEP,
        "trainer=ddp",
        "data.batch_size=5",
        "dropout=0.3",
        *user_config.get_fault_overrides("raise,none"),
    ]
    assert "the fault was raised" in run_command(*sweep).error
    user_config.disable_fault()
    assert run_command(*sweep).error is None
    resumed, uninterrupted = read_curves("runs").values()
    assert resumed == uninterrupted and len(resumed) == 3
    jobs_of_process = {}
    for name, _, pid in user_config.read_epochs():
        jobs_of_process.setdefault(pid, set()).add(name)
    assert len(jobs_of_process) == 6 and all(len(names) == 1 for names in jobs_of_process.values())


def test_ddp_runs_alone_and_refuses_a_whole_graph(tmp_path):
    write_dataset(tmp_path, "ogbn-arxiv")
    overrides = ["data=ogbn-arxiv", f"data.root={tmp_path}", "trainer=ddp", *TINY[1:]]
    with pytest.raises(UserError, match=r"Leave out trainer=ddp.*data\.parts"):
        deepergcn.run(overrides)
    record = deepergcn.run([*overrides, "data.parts=3", "residual=reversible"])
    assert (record["status"], record["config"]["trainer.devices"]) == ("done", 2)


@pytest.mark.slow
def test_each_job_has_its_own_wandb_run(run_command):
    assert run_command(*SWEEP, "logger=wandb", "logger.mode=offline", "seed=0,1").error is None
    files = [
        file
        for run_directory in Path("runs").iterdir()
        for file in run_directory.glob("wandb/offline-*/*.wandb")
    ]
    assert len({file.name for file in files}) == 2 and not Path("wandb").exists()
    assert "wandb" not in json.dumps([record["config"] for record in read_records("runs").values()])


@pytest.fixture(scope="module")
def cell():
    return compose_cell([])


@pytest.fixture
def sixteen_cores(monkeypatch):
    monkeypatch.setattr(slots, "count_usable_cores", lambda: 16)


def acquire_all_devices(pool, count=1):
    return list(iter(lambda: pool.acquire_devices(count), None))


@pytest.mark.parametrize(
    ("runs", "limits", "workers", "threads"),
    [
        (100, Limits(), 16, 1),
        (3, Limits(), 16, 5),
        (100, Limits(workers=4), 4, 4),
        (9, Limits(threads=8), 2, 8),
    ],
)
def test_cpu_workers_share_the_cores(cell, sixteen_cores, runs, limits, workers, threads):
    pool = DevicePool([cell] * runs, limits, gpu_count=0, max_threads=16)
    assert (len(acquire_all_devices(pool)), pool.thread_count) == (workers, threads)
    assert min(workers, runs) * threads <= 16


def test_jobs_queue_for_the_visible_gpus(cell, sixteen_cores, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "5,GPU-ab")
    pool = DevicePool([cell] * 9, Limits(jobs_per_gpu=2), gpu_count=2, max_threads=16)
    assert acquire_all_devices(pool) == [["5"], ["GPU-ab"], ["5"], ["GPU-ab"]]
    pool.release_devices(["5", "5"])
    assert pool.acquire_devices(2) is None  # two ranks never share a GPU
    pool.release_devices(["GPU-ab"])
    assert pool.acquire_devices(2) == ["5", "GPU-ab"]
    with pytest.raises(UserError, match="needs 2 GPU"):
        DevicePool([compose_cell(["trainer=ddp"])], Limits(), gpu_count=1, max_threads=16)


def test_each_mig_slice_is_a_device(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-a, MIG-b,MIG-c")
    slots = DevicePool([compose_cell([])] * 9, Limits(), gpu_count=1, max_threads=1)  # CUDA shows one slice
    assert list(iter(lambda: slots.acquire_devices(1), None)) == [["MIG-a"], ["MIG-b"], ["MIG-c"]]
    with pytest.raises(UserError, match="NCCL cannot join MIG slices"):
        DevicePool([compose_cell(["trainer=ddp"])], Limits(), gpu_count=1, max_threads=1)
