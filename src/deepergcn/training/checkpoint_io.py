"""Lets Lightning read the checkpoints in a run's directory."""

from pathlib import Path
from typing import Any

import pytorch_lightning
from pytorch_lightning.plugins.io import TorchCheckpointIO

from deepergcn.models.network import add_stored_revision
from deepergcn.training.checkpoints import read_checkpoint


class RunCheckpointIO(TorchCheckpointIO):
    """Converts a run's checkpoint to Lightning's layout on loading; Lightning's own pass unchanged."""

    def load_checkpoint(self, path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        checkpoint = super().load_checkpoint(path, *args, **kwargs)
        if "format" not in checkpoint or "pytorch-lightning_version" in checkpoint:
            return checkpoint
        run = read_checkpoint(Path(path))  # verifies the checksums and the format
        converted: dict[str, Any] = {
            "pytorch-lightning_version": pytorch_lightning.__version__,
            "hyper_parameters": {"model": add_stored_revision(run["blueprint"]), "data": run["spec"]},
            "state_dict": {f"model.{name}": value for name, value in run["state_dict"].items()},
        }
        if "optimizer" in run:  # last.ckpt
            converted |= {
                "completed_epochs": len(run["history"]),
                "optimizer_states": [run["optimizer"]],
                "lr_schedulers": [] if run["scheduler"] is None else [run["scheduler"]],
            }
        return converted
