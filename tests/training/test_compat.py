import signal
import socket
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from pytorch_lightning import Trainer
from pytorch_lightning.callbacks import LambdaCallback
from pytorch_lightning.plugins.environments import TorchElasticEnvironment
from pytorch_lightning.utilities import rank_zero_only
from toy_runs import StopError, make_stop_callback, train_toy_run

from deepergcn.training.compat import ExternalDDPStrategy


def test_overridden_private_methods_exist():
    trainer = Trainer(accelerator="cpu", logger=False)
    assert callable(trainer._signal_connector.register_signal_handlers)
    assert callable(trainer.fit_loop.epoch_loop._broadcast_sigterm_tensor)


def test_resumed_run_continues_epochs_and_steps_and_keeps_the_sigterm_handler(tmp_path):
    states, handler = [], signal.getsignal(signal.SIGTERM)

    def record_state(trainer, task):
        logger_step = trainer.fit_loop.epoch_loop._batches_that_stepped
        states.append((trainer.current_epoch, trainer.global_step, logger_step))
        assert signal.getsignal(signal.SIGTERM) == handler

    options = {"callbacks": [LambdaCallback(on_train_epoch_start=record_state)], "checkpoint_seconds": 0}
    with pytest.raises(StopError):
        train_toy_run(tmp_path, "graph", on_epoch=make_stop_callback(1), **options)
    train_toy_run(tmp_path, "graph", **options)
    assert states == [(epoch, 4 * epoch, 4 * epoch) for epoch in range(4)]


def test_logger_writes_whatever_rank_slurm_gave(tmp_path, monkeypatch):
    monkeypatch.setattr(rank_zero_only, "rank", 2)
    train_toy_run(tmp_path, epochs=1, callbacks=[LambdaCallback()])
    assert "valid_loss" in (tmp_path / "lightning_logs/version_0/metrics.csv").read_text()


def test_collective_timeout_allows_hours_of_evaluation_on_rank_zero(monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(probe.getsockname()[1])}
    ranks = {"WORLD_SIZE": "1", "RANK": "0", "LOCAL_RANK": "0"}
    for name, value in {**address, **ranks, "GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1]}.items():
        monkeypatch.setenv(name, value)
    strategy = ExternalDDPStrategy(cluster_environment=TorchElasticEnvironment())
    Trainer(strategy=strategy, accelerator="cpu", devices=1, logger=False)
    strategy.setup_distributed()
    assert strategy.launcher is None
    try:
        backend = dist.group.WORLD._get_backend(torch.device("cpu"))
        store = dist.distributed_c10d._get_default_store()
        assert backend.options._timeout == store.timeout == timedelta(days=1)
    finally:
        dist.destroy_process_group()
