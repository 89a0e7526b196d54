"""Predictions for new inputs, from nothing but the directories of finished runs."""

import logging
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch.nn import Module

from deepergcn.data import read_inputs
from deepergcn.data.io.cache import hash_file
from deepergcn.errors import UserError
from deepergcn.files import escape_spreadsheet_cell, write_text
from deepergcn.models import build_model
from deepergcn.training.checkpoints import BEST, check_trusted_model_config, read_best_checkpoint
from deepergcn.training.inference import BatchTransfer, Predictor

if TYPE_CHECKING:
    from pandas import DataFrame

log = logging.getLogger("deepergcn")

Builder = Callable[[dict[str, Any]], Module]
_RUN_FILES = ("*.ckpt", "*.json", "*.yaml", "metrics.csv")
# The last column of every table that `predict_file` writes.
_PREDICTION_HEADER = re.compile(rb'_(predicted(_std)?"?|probability_[^,]*|probability_[^"]*")\r\n\Z')
_MAX_HEADER_BYTES = 16 << 20


def predict_file(
    run_dirs: Sequence[Path], input: Path, output: Path, *, build: Builder = build_model
) -> DataFrame:
    """Write one CSV row per row of `input`, and return the table.

    Several runs, which must differ only in their seed, give the mean and spread of their predictions.
    `build` makes a model from a checkpoint's model configuration; the default refuses to import users' code.
    """
    checkpoints = [_require_best_checkpoint(directory) for directory in run_dirs]
    _check_one_cell(run_dirs, checkpoints)
    output = output.resolve()  # `new/../nodes.csv` names nodes.csv even while `new` does not exist
    _check_output(output, input, run_dirs, checkpoints)
    inputs = read_inputs(checkpoints[0]["reader"], input)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    spec = checkpoints[0]["spec"]
    predictors = [
        Predictor(load_model(checkpoint, build).to(device), spec["level"], BatchTransfer(is_static=False))
        for checkpoint in checkpoints
    ]
    batches = [torch.stack([predictor(batch) for predictor in predictors]) for batch in inputs.batches]
    outputs = torch.cat(batches, dim=1) if batches else torch.empty(len(predictors), 0, spec["out_channels"])
    if not outputs.isfinite().all():
        raise UserError(
            f"The model's outputs for {input} are not finite. Check the input for extreme values."
        )
    table = inputs.build_table(outputs)

    escaped = table.copy()
    for name in table.select_dtypes(exclude="number"):
        escaped[name] = table[name].map(escape_spreadsheet_cell)
    try:
        output.parent.mkdir(parents=True, exist_ok=True)
        # With CRLF as the line end, a cell holding either character is quoted and cannot start a new row.
        write_text(
            output, escaped.rename(columns=escape_spreadsheet_cell).to_csv(index=False, lineterminator="\r\n")
        )
    except OSError as error:
        raise UserError(f"Cannot write {output}: {error.strerror}.") from error
    return table


def load_model(checkpoint: dict[str, Any], build: Builder = build_model) -> Module:
    """The checkpoint's model, in evaluation mode."""
    if build is build_model:
        check_trusted_model_config(checkpoint["blueprint"], remedy="pass --trust-code")
    model = build(checkpoint["blueprint"])
    model.load_state_dict(checkpoint["state_dict"])
    return model.eval()


def _require_best_checkpoint(directory: Path) -> dict[str, Any]:
    checkpoint = read_best_checkpoint(directory)
    if checkpoint is None:
        runs = sorted(path.parent for path in directory.glob(f"*/{BEST}"))
        hint = f"Name runs inside it, such as {runs[0]}." if runs else "Give the directory of a trained run."
        raise UserError(f"There is no {BEST} in {directory}. {hint}")
    if checkpoint["status"] != "done":
        state = "diverged" if checkpoint["status"] == "diverged" else "has not finished"
        log.warning(
            "The run in %s %s; using its best epoch so far, %d.", directory, state, checkpoint["epoch"]
        )
    return checkpoint


def _check_one_cell(run_dirs: Sequence[Path], checkpoints: Sequence[dict[str, Any]]) -> None:
    if not run_dirs:
        raise UserError("Give the directory of at least one run.")
    directory_of_seed: dict[int, Path] = {}
    for directory, checkpoint in zip(run_dirs, checkpoints, strict=True):
        if _get_cell_key(checkpoint) != _get_cell_key(checkpoints[0]):
            raise UserError(
                f"{run_dirs[0]} and {directory} differ in more than the seed, so they are not averaged."
            )
        if (seed := checkpoint["seed"]) in directory_of_seed:
            raise UserError(
                f"{directory_of_seed[seed]} and {directory} are both seed {seed}. Give each seed once."
            )
        directory_of_seed[seed] = directory


def _get_cell_key(checkpoint: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    # Seeds of one cell may come from differently saved files.
    return checkpoint["cell"], checkpoint["reader"] | {"source": None}


def _check_output(
    output: Path, input: Path, run_dirs: Sequence[Path], checkpoints: Sequence[dict[str, Any]]
) -> None:
    """The resolved `output` may be new, empty, or earlier predictions that are not an input themselves."""
    if not input.exists():
        raise UserError(f"There is no input at {input}.")
    in_run_directory = any(output.parent == directory.resolve() for directory in run_dirs)
    if in_run_directory and any(map(output.match, _RUN_FILES)):
        raise UserError(f"Writing to {output} would overwrite a run's own file. Choose another name.")
    if not output.exists():
        return
    if not output.is_file():
        raise UserError(f"{output} is a directory or a device. Name the CSV file to write.")
    inputs = [input, *(path for path in input.glob("*") if path.name.lower() in ("nodes.csv", "edges.csv"))]
    if any(output.samefile(path) for path in inputs):
        raise UserError(f"Writing to {output} would overwrite the input. Choose another name.")
    with output.open("rb") as file:
        header = file.readline(_MAX_HEADER_BYTES)
    if header and not _PREDICTION_HEADER.search(header):
        raise UserError(
            f"Writing to {output} would overwrite a file that `deepergcn predict` did not write. Choose "
            "another name, or remove the file."
        )
    content_hash = hash_file(output)
    if any(content_hash in each["reader"].get("source", {}).get("files", ()) for each in checkpoints):
        raise UserError(f"Writing to {output} would overwrite the run's training data. Choose another name.")
