"""Task inference, encoding of labels as training targets, and decoding of model outputs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Literal
from unicodedata import normalize

import numpy as np
import torch

from deepergcn.data.io.arrays import fit_scaling, is_constant, scale_values
from deepergcn.data.io.markers import MARKERS
from deepergcn.data.io.names import format_names
from deepergcn.data.transforms import measurements
from deepergcn.data.transforms.missing import mask_missing_labels, parse_numbers
from deepergcn.errors import UserError

if TYPE_CHECKING:
    from deepergcn.data.io.tables import Table

TaskOption = Literal["auto", "binary", "multiclass", "regression"]
METRICS = {"binary": "rocauc", "multiclass": "acc", "regression": "rmse"}
# Integers are classes if there are at most this many distinct ones, or they are consecutive from 0 or 1.
FEW_CLASSES = 10
ROWS_PER_CLASS = 10
MAX_CLASSES = 10_000


@dataclass
class Labels:
    """`y` is int64 [n] with -1, or float [n, targets] with NaN, where a label is missing."""

    y: np.ndarray
    task: str
    targets: list[str]
    classes: list[list[str]]  # per target; empty for regression
    inferred: bool
    notes: list[str] = field(default_factory=list)  # on the excluded labels
    summary: dict[str, int] = field(default_factory=dict)  # their counts

    def fit_targets(self, train: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """Training targets, scaled on the `train` rows if they are values, and the state to undo that."""
        state: dict[str, Any] = {"task": self.task, "targets": self.targets, "classes": self.classes}
        if self.task == "multiclass":
            return self.y, state
        if self.task == "regression":
            state["scaling"] = fit_scaling(self.y[train])
        return scale_values(self.y, state.get("scaling")), state

    def get_spec_fields(self) -> dict[str, Any]:
        outputs = len(self.classes[0] if self.task == "multiclass" else self.targets)
        return {"task": self.task, "metric": METRICS[self.task], "out_channels": outputs}

    def describe_task(self, level: str) -> str:
        subject = self.targets[0] if len(self.targets) == 1 else f"{len(self.targets)} targets"
        if len(self.classes) == 1:
            names = self.classes[0]
            subject += f" ({', '.join(names)})" if len(names) <= FEW_CLASSES else f" ({len(names)} classes)"
        task = self.task if self.task == "regression" else f"{self.task} classification"
        suffix = " Inferred from the labels; data.task overrides it." if self.inferred else ""
        return f"Task: {level}-level {task} of {subject}, scored by {METRICS[self.task]}.{suffix}"


def from_table(
    table: Table, targets: list[str], task: str, missing_values: Sequence[str] | None = None
) -> Labels:
    """Labels from the columns `targets`. Bounds on a regression target count as missing."""
    columns, censored_count, marker_count = {}, 0, 0
    relations = None
    for target, parsed in zip(targets, table.parse_columns(targets), strict=True):
        ignored = parsed.missing
        if missing_values:
            ignored = ignored | np.isin(table.get_text(target), missing_values)
        if not _holds_numbers(table, target, ignored, task):
            columns[target] = table.get_text(target)
            continue
        marker_count += int((ignored & ~table.match_cells(target, "")).sum())
        distinct = np.unique(parsed.values[~ignored & np.isfinite(parsed.values)])
        are_class_numbers = np.isin(distinct, np.arange(-1, FEW_CLASSES)).all()
        may_be_measured = task == "regression" or (task == "auto" and len(distinct) > 2)
        if may_be_measured and relations is None:
            relations = measurements.find_relation_columns(table)
        is_measured = may_be_measured and (
            task == "regression"
            or not are_class_numbers
            or measurements.has_own_relation_column(table, relations or {}, target)
        )
        if is_measured and relations is not None:
            bounds = table.match_cells(target, measurements.BOUND_PATTERN)
            for relation in measurements.select_relation_columns(table, list(relations), target):
                bounds = bounds | relations[relation]
            censored_count += int((bounds & ~ignored).sum())
            ignored = ignored | bounds
            measurements.check_single_unit(table, target, ~ignored)
        hint = "; list it in data.missing_values=[...] if it marks a missing label"
        hint += ", or set data.task=multiclass if it is a class" if task == "auto" else ""
        columns[target] = table.read_numbers(target, ignored=ignored, hint=hint)
    # Bounds show that the target is measured, however few exact values remain.
    encoded = from_columns(columns, "regression" if censored_count else task, missing_values, marker_count)
    encoded.inferred = task == "auto"
    if censored_count:
        encoded.summary["censored_labels"] = censored_count
        encoded.notes.append(f"{censored_count:,} labels are bounds (<, >) and not values, and are left out.")
    return encoded


def _holds_numbers(table: Table, target: str, ignored: np.ndarray, task: str) -> bool:
    """Whether the `target` is numeric, so that a cell of other text is an error and not a class."""
    parsed = table.parse_column(target)
    is_number = ~np.isnan(parsed.values) & ~ignored
    if task == "regression" or (is_number | ignored).all():
        return True
    if task != "auto" or not is_number.any():
        return False
    other_count = len(set(table.get_text(target)[~parsed.resembles_number & ~ignored]))
    return table.is_numeric(target) or len(np.unique(parsed.values[is_number])) > other_count


def from_array(name: str, y: np.ndarray, task: str, missing_values: Sequence[str] | None = None) -> Labels:
    """Labels [n] or [n, targets]: numbers with NaN, or strings with "", where missing."""
    y = y.reshape(len(y), -1)
    if y.dtype.kind in "US":
        y = _parse_strings(name, np.char.strip(y.astype(str)), task, missing_values or [])
    elif y.dtype.kind not in "biuf":
        raise UserError(f"{name} must hold real numbers or strings, not {y.dtype}.")
    if y.dtype != object:
        if np.isinf(y).any():
            raise UserError(f"{name} has an infinite label in row {np.argwhere(np.isinf(y))[0, 0]}.")
        y = y.astype(np.float64)
        if task == "multiclass" and is_one_hot(y):
            y = np.where(np.isnan(y).any(axis=1), np.nan, y.argmax(axis=1))[:, None]
    names = [name] if y.shape[1] == 1 else [f"{name}_{index}" for index in range(y.shape[1])]
    return from_columns(dict(zip(names, y.T, strict=True)), task, missing_values)


def is_one_hot(y: np.ndarray) -> bool:
    """Whether each labelled row of `y` [n, classes] has a single 1 among zeros."""
    if y.ndim != 2 or y.shape[1] < 2 or y.dtype.kind not in "biuf":
        return False
    rows = y[~np.isnan(y).any(axis=1)]
    return bool(len(rows) and ((rows == 0) | (rows == 1)).all() and (rows.sum(axis=1) == 1).all())


def _parse_strings(name: str, y: np.ndarray, task: str, missing_values: Sequence[str]) -> np.ndarray:
    """Measurements that became strings because a marker was among them, as floats; else str objects."""
    absent = np.isin(np.char.lower(y), list(MARKERS)) | np.isin(y, list(missing_values))
    numbers = {text: parse_numbers([text]) for text in np.unique(y[~absent]).tolist()}
    words = [text for text, parsed in numbers.items() if not parsed or not np.isfinite(parsed[0])]
    distinct = np.unique([parsed[0] for text, parsed in numbers.items() if parsed and np.isfinite(parsed[0])])
    is_measured = task == "regression" or (
        task == "auto"
        and len(distinct) > 2
        and _infer_task(name, distinct, int((~absent).sum())) == "regression"
    )
    if words and is_measured and len(words) < len(distinct):
        raise UserError(
            f"{name} has {format_names(words, 5)} among numbers. List what marks a missing label in "
            "data.missing_values=[...], or set data.task=multiclass."
        )
    if not words and (is_measured or (len(distinct) > 1 and (y[absent] != "").any())):
        return np.where(absent, "nan", y).astype(np.float64)
    return y.astype(object)


def from_columns(
    columns: dict[str, np.ndarray],
    task: str,
    missing_values: Sequence[str] | None = None,
    marker_count: int = 0,
) -> Labels:
    """Encode columns of floats or of str objects. `marker_count` markers have been masked already."""
    masked = mask_missing_labels(columns, task, missing_values)
    markers = np.concatenate([y[_is_present(y) & ~_is_present(masked[name])] for name, y in columns.items()])
    encoded = _encode_labels({name: _merge_equivalent_labels(y) for name, y in masked.items()}, task)
    if count := marker_count + len(markers):
        names = sorted({marker if isinstance(marker, str) else f"{marker:g}" for marker in set(markers)})
        encoded.summary["missing_labels"] = count
        encoded.notes.append(
            f"{count:,} labels marked as missing{f' ({format_names(names)})' if names else ''} are left out."
            + (" data.missing_values=[] keeps them." if names and missing_values is None else "")
        )
    return encoded


def _is_present(y: np.ndarray) -> np.ndarray:
    return y != "" if y.dtype == object else ~np.isnan(y)


def _merge_equivalent_labels(y: np.ndarray) -> np.ndarray:
    """0.3 and 0.1 + 0.2 are one class, and so are the composed and decomposed forms of an accent."""
    if y.dtype == object:
        texts = set(y)
        for text in texts:
            if (composed := normalize("NFC", text)) != text and composed in texts:
                y = np.where(y == text, composed, y)
        return y
    if len(distinct := np.unique(y[~np.isnan(y)])) > 2 * FEW_CLASSES:
        return y
    for pair in pairwise(distinct):
        if is_constant(np.array(pair)):
            y = np.where(np.isin(y, pair), min(pair, key=lambda value: len(str(value))), y)
    return y


def _encode_labels(columns: dict[str, np.ndarray], task: str) -> Labels:
    """Training targets and class names, inferring the task if it is "auto"."""
    present = {name: _is_present(y) for name, y in columns.items()}
    values = {name: np.unique(y[present[name]]) for name, y in columns.items()}
    for name, distinct in values.items():
        if len(distinct) < 2 and (len(columns) == 1 or not len(distinct)):
            raise UserError(f"{name!r} has {len(distinct)} distinct labels, so there is nothing to learn.")
    inferred = task == "auto"
    if inferred:
        tasks = {_infer_task(name, values[name], int(present[name].sum())) for name in columns}
        task = tasks.pop() if len(tasks) == 1 else "regression"
        if task == "multiclass" and len(columns) > 1:
            task = "regression"

    targets = list(columns)
    if task == "regression":
        for name, distinct in values.items():
            if distinct.dtype == object:
                raise UserError(
                    f"{name!r} holds text ({distinct[0]!r}). Regression needs numbers, and several targets "
                    "must be all numbers or all of two classes."
                )
        return Labels(np.stack(list(columns.values()), axis=1), task, targets, [], inferred)

    if task == "multiclass" and len(columns) > 1:
        raise UserError(f"A multiclass task takes one target, not {len(columns)}.")
    limit = 2 if task == "binary" else MAX_CLASSES
    codes, classes = np.full((len(present[targets[0]]), len(targets)), -1), []
    for index, (name, distinct) in enumerate(values.items()):
        if len(distinct) > limit:
            raise UserError(f"{name!r} has {len(distinct)} distinct labels; a {task} task allows {limit}.")
        if len(distinct) == 1:  # one of several targets, with all labels 0 or all 1
            if distinct[0] not in (0, 1):
                raise UserError(f"{name!r} is always {distinct[0]!r}; remove it from the targets.")
            distinct = np.array([0.0, 1.0])
        codes[present[name], index] = np.searchsorted(distinct, columns[name][present[name]])
        classes.append([value if isinstance(value, str) else f"{value:.15g}" for value in distinct])
    y = codes[:, 0] if task == "multiclass" else np.where(codes < 0, np.nan, codes)
    return Labels(y, task, targets, classes, inferred)


def _infer_task(name: str, distinct: np.ndarray, rows: int) -> str:
    if distinct.dtype == object:
        spellings: dict[str, str] = {}
        for label in distinct:
            key = re.sub(r"[\s\0]", "", normalize("NFKC", label)).casefold().rstrip(".")
            if (other := spellings.setdefault(key, label)) != label:
                raise UserError(
                    f"{name!r} has both {other!r} and {label!r}. Spell each class one way, or set "
                    "data.task=multiclass if they do differ."
                )
        if len(distinct) > max(FEW_CLASSES, rows // 2):
            raise UserError(
                f"{name!r} holds {len(distinct)} different texts in {rows} rows; is it the label?"
            )
    elif len(distinct) > 2:
        is_consecutive = distinct[0] in (0, 1) and (np.diff(distinct) == 1).all()
        many_classes = is_consecutive and len(distinct) * ROWS_PER_CLASS <= rows
        if (distinct % 1).any() or not (len(distinct) <= FEW_CLASSES or many_classes):
            return "regression"
    return "binary" if len(distinct) <= 2 else "multiclass"


def decode_outputs(state: dict[str, Any], outputs: torch.Tensor) -> dict[str, np.ndarray]:
    """Columns of classes with probabilities, or of values, from `outputs` [seeds, rows, out]."""
    outputs = outputs.detach().cpu().double()  # in float32, confident probabilities would tie at 1
    columns = {}

    def add_columns(name: str, values: torch.Tensor) -> None:
        columns[name] = values.mean(dim=0).numpy()
        if len(values) > 1:
            columns[f"{name}_std"] = values.numpy().std(axis=0, ddof=1)

    for index, target in enumerate(state["targets"]):
        if state["task"] == "regression":
            mean, std = (state["scaling"][key][index] for key in ("mean", "std"))
            add_columns(f"{target}_predicted", outputs[..., index] * std + mean)
            continue
        classes = state["classes"][index]
        binary = state["task"] == "binary"
        logits = torch.nn.functional.pad(outputs[..., index, None], (1, 0)) if binary else outputs
        probabilities = logits.softmax(dim=-1)
        columns[f"{target}_predicted"] = np.array(classes, object)[
            probabilities.mean(dim=0).argmax(dim=1).numpy()
        ]
        for code in range(binary, len(classes)):
            add_columns(f"{target}_probability_{classes[code]}", probabilities[..., code])
    return columns
