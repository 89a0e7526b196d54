"""Starting and resuming wandb runs. Imports no torch, so that the dashboard starts quickly."""

import logging
import os
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from deepergcn.files import write_text

log = logging.getLogger("deepergcn")

# How long an unreachable server may delay the start of a run, and its end.
START_TIMEOUT_SECONDS = 20.0
FINISH_TIMEOUT_SECONDS = 60.0

# Keys in wandb, by column of metrics.csv.
CURVES = {name: f"curve/{name}" for name in ("train_loss", "valid", "lr", "seconds", "train", "valid_loss")}


def is_logged_in() -> bool:
    """Whether wandb has credentials. Never prompts."""
    import wandb

    wandb.setup(wandb.Settings(silent=True))
    return wandb.run is not None or wandb.login(prompt=False, verify=False)


def start_wandb_run(run_directory: Path, options: dict[str, Any], mode: str) -> Any:
    """Call `wandb.init` with `options` and the stored run id, offline if the server cannot be used."""
    import wandb

    mode = os.environ.get("WANDB_MODE", mode) if mode == "online" else mode
    settings = wandb.Settings(
        silent=True, console="off", init_timeout=START_TIMEOUT_SECONDS, finish_timeout=FINISH_TIMEOUT_SECONDS
    )
    init: Any = wandb.init
    options = {**options, "reinit": "create_new", "settings": settings}
    id_path = run_directory / "wandb" / "run-id.txt"
    # Stored, not derived from the settings: a run whose directory was deleted starts as a new wandb run.
    stored_id = id_path.read_text().strip() if id_path.exists() else None
    # The server rejects the id of a run that was deleted there, in `init` and in `wandb sync`.
    may_be_deleted = stored_id is not None and _was_uploaded(run_directory, stored_id)

    def start_run(run_id: str | None, **arguments: str) -> Any:
        run_id = run_id or uuid.uuid4().hex[:16]
        try:
            run = init(**options, **arguments, id=run_id)
        except Exception:
            stop_wandb_service()  # it holds on to the id of a run that failed to start
            raise
        id_path.parent.mkdir(parents=True, exist_ok=True)
        write_text(id_path, run_id)
        return run

    if mode == "online":
        try:
            if not is_logged_in():
                raise wandb.Error("not logged in; run `wandb login`")
            if may_be_deleted:
                # Some servers answer a deleted id with an error, and others let the client time out.
                with suppress(Exception):
                    return start_run(stored_id, mode=mode, resume="allow")
            return start_run(None if may_be_deleted else stored_id, mode=mode, resume="allow")
        except Exception as error:
            log.warning("wandb is recording offline (%s). Upload later with `wandb sync`.", error)
            mode = "offline"
    return start_run(None if may_be_deleted else stored_id, mode=mode)


def _was_uploaded(directory: Path, run_id: str) -> bool:
    """Whether an earlier attempt ran online under `run_id`, or was synced."""
    patterns = (f"wandb/run-*-{run_id}", f"wandb/offline-run-*-{run_id}/*.synced")
    return any(any(directory.glob(pattern)) for pattern in patterns)


def stop_wandb_service() -> None:
    """End wandb's helper process, unless the caller has a run of its own."""
    import wandb

    if wandb.run is None:
        wandb.teardown()
