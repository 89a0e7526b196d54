import errno
import random
import resource
import signal
from functools import partial

import pytest
import torch
from torch.optim import lr_scheduler
from toy_runs import StopError, make_stop_callback, read_metrics, read_outcome, train_toy_run

from deepergcn.errors import UserError
from deepergcn.training.checkpoints import DamagedCheckpointError, read_checkpoint

JOB = {
    "data": "regression",
    "epochs": 60,
    "lr": 0.1,
    "patience": 3,
    "scheduler": partial(lr_scheduler.ReduceLROnPlateau, patience=1, factor=0.9),
    "checkpoint_seconds": 0,
}


@pytest.fixture(scope="module")
def uninterrupted(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("run")
    expected = read_outcome(run_directory, train_toy_run(run_directory, **JOB)[0])
    # Otherwise the tests below would not notice early stopping or the schedule losing its state.
    assert expected["result"]["epochs"] < JOB["epochs"] and expected["curve"][-1]["lr"] < JOB["lr"]
    return expected


def interrupt_run(run_directory, epoch):
    with pytest.raises(StopError):
        train_toy_run(run_directory, **JOB, on_epoch=make_stop_callback(epoch))


def resume_run(run_directory):
    """The outcome, and the first epoch that had to be trained."""
    observed = []
    result, _ = train_toy_run(run_directory, **JOB, on_epoch=observed.append)
    return read_outcome(run_directory, result), observed[0]["epoch"] if observed else None


def test_stopping_after_every_epoch_changes_nothing(tmp_path, uninterrupted):
    last = uninterrupted["result"]["epochs"] - 1
    for epoch in range(last):
        interrupt_run(tmp_path, epoch)
        assert len(read_metrics(tmp_path)) == epoch + 1
    assert resume_run(tmp_path) == (uninterrupted, last)
    assert resume_run(tmp_path) == (uninterrupted, None)


@pytest.mark.parametrize("kept_fraction", [0, 0.5, 0.999])
def test_truncated_checkpoint_costs_only_its_own_epochs(tmp_path, uninterrupted, caplog, kept_fraction):
    interrupt_run(tmp_path, 3)
    data = (tmp_path / "last.ckpt").read_bytes()
    (tmp_path / "last.ckpt").write_bytes(data[: int(len(data) * kept_fraction)])
    assert resume_run(tmp_path) == (uninterrupted, 3)
    assert "last.ckpt is damaged" in caplog.text


def test_run_starts_again_if_no_checkpoint_is_intact(tmp_path, uninterrupted):
    interrupt_run(tmp_path, 3)
    for path in tmp_path.glob("*.ckpt"):
        path.write_bytes(b"PK")
    assert resume_run(tmp_path) == (uninterrupted, 0)


def test_copies_are_rebuilt_from_the_last_checkpoint(tmp_path, uninterrupted):
    train_toy_run(tmp_path, **JOB)
    (tmp_path / "best.ckpt").write_bytes(b"")
    (tmp_path / "metrics.csv").unlink()
    assert resume_run(tmp_path) == (uninterrupted, None)


def test_failed_write_is_explained_and_loses_nothing(tmp_path, uninterrupted):
    interrupt_run(tmp_path, 2)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (9000, limits[1]))  # fails part-way, as a full disk does
    try:
        with pytest.raises(OSError, match=r"Cannot write to .* same command continues") as raised:
            train_toy_run(tmp_path, **JOB)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert raised.value.errno == errno.EFBIG
    assert resume_run(tmp_path) == (uninterrupted, 3)


def test_flipped_bit_is_detected(tmp_path):
    torch.save({"format": 1, "weights": torch.zeros(9999)}, tmp_path / "a.ckpt")
    data = bytearray((tmp_path / "a.ckpt").read_bytes())
    data[len(data) // 2] ^= 1
    (tmp_path / "a.ckpt").write_bytes(data)
    with pytest.raises(DamagedCheckpointError):
        read_checkpoint(tmp_path / "a.ckpt")


def test_pickled_code_is_not_run(tmp_path):
    class Touch:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    torch.save({"format": 1, "payload": Touch()}, tmp_path / "a.ckpt")
    with pytest.raises(DamagedCheckpointError):
        read_checkpoint(tmp_path / "a.ckpt")
    assert not (tmp_path / "ran").exists()


def test_other_runs_and_later_formats_are_not_modified(tmp_path):
    train_toy_run(tmp_path)
    before = (tmp_path / "last.ckpt").read_bytes()
    for other in ({"cell": "other"}, {"seed": 1}):
        with pytest.raises(UserError, match="other settings"):
            train_toy_run(tmp_path, **other)
    assert (tmp_path / "last.ckpt").read_bytes() == before
    torch.save({"format": 2}, tmp_path / "last.ckpt")
    with pytest.raises(UserError, match="later release"):
        train_toy_run(tmp_path)


def test_checkpoints_hold_only_tensors_and_builtins(tmp_path):
    def collect_types(value):
        inner = (
            [*value, *value.values()]
            if type(value) is dict
            else value
            if type(value) in (list, tuple)
            else []
        )
        return {type(value)}.union(*map(collect_types, inner))

    train_toy_run(tmp_path, **JOB)
    for name in ("best.ckpt", "last.ckpt"):
        actual = collect_types(torch.load(tmp_path / name, weights_only=True))
        assert actual <= {dict, list, tuple, str, int, float, bool, type(None), torch.Tensor}


def test_short_run_writes_only_at_its_end(tmp_path):
    listings = []
    train_toy_run(tmp_path, checkpoint_seconds=3600, on_epoch=lambda _: listings.extend(tmp_path.iterdir()))
    assert not listings


@pytest.mark.parametrize(
    ("data", "data_options", "ranks"),
    [
        ("graph", {}, 1),
        pytest.param("node", {"parts": 3}, 1, marks=pytest.mark.slow),
        pytest.param("link", {}, 1, marks=pytest.mark.slow),
        pytest.param("graph", {}, 2, marks=pytest.mark.slow),
    ],
)
def test_sigkill_at_random_moments(tmp_path, forked, data, data_options, ranks):
    job = {"data": data, "data_options": data_options, "ranks": ranks, "epochs": 30, "checkpoint_seconds": 0}
    whole, killed = tmp_path / "whole", tmp_path / "killed"
    expected = read_outcome(whole, forked(whole, **job)[0]["result"])
    delays = random.Random(0)
    codes = [
        forked(killed, **job, kill=[signal.SIGKILL, delays.uniform(0, 0.04)])[0]["code"] for _ in range(5)
    ]
    assert -signal.SIGKILL in codes
    assert read_outcome(killed, forked(killed, **job)[0]["result"]) == expected


def test_signals_keep_their_default_actions(tmp_path, forked):
    (terminated,) = forked(tmp_path, data="node", epochs=10**6, kill=[signal.SIGTERM, 0])
    (interrupted,) = forked(tmp_path, data="node", epochs=10**6, kill=[signal.SIGINT, 0])
    assert terminated["code"] == -signal.SIGTERM
    assert interrupted["printed"].strip().endswith("KeyboardInterrupt")
