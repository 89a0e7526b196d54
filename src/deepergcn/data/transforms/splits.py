"""Assigning users' rows to training, validation and test. A split is one code per row."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from deepergcn.data.io.markers import MARKERS
from deepergcn.data.io.names import format_names, normalize_name
from deepergcn.data.metrics import find_scorable_tasks, is_labelled
from deepergcn.data.store import SPLITS, Arrays
from deepergcn.data.transforms.groups import Groups
from deepergcn.data.transforms.labels import FEW_CLASSES, METRICS, Labels
from deepergcn.errors import UserError

TRAIN, VALID, TEST, UNUSED = range(4)
SPLIT_CODES = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["valid", "val", "validation", "dev"], VALID),
    **dict.fromkeys(["test", "testing"], TEST),
}
HELD_OUT_FRACTION = 0.1
_MASK_NAME = re.compile(rf"((?:is|in|mask)_)?({'|'.join(SPLIT_CODES)})(_?masks?|_set)?(_\d+)?")


def parse_split_names(
    names: Sequence[Any] | np.ndarray, make_error: Callable[[int, str], UserError]
) -> np.ndarray:
    """Split codes from split names. `make_error(row, problem)` builds the error for an invalid name."""
    code_by_name = SPLIT_CODES | dict.fromkeys(MARKERS, UNUSED)
    codes = np.array([code_by_name.get(str(name).strip().lower(), -1) for name in names])
    if (codes < 0).any():
        raise make_error(int(codes.argmin()), "is not train, valid, test or empty")
    return codes


def are_split_names(values: set[str]) -> bool:
    """Whether the distinct lower-case `values` are two or more split names, besides missing markers."""
    names = values - MARKERS
    return len(names) > 1 and names <= SPLIT_CODES.keys()


def check_single_split(names: Sequence[str]) -> None:
    if len(names) > 1:
        raise UserError(f"{format_names(names)} all hold a split. Rename the one to use to 'split'.")


def find_masks(names: Iterable[str], is_boolean: Callable[[str], bool]) -> dict[str, int]:
    """The split code of each name like `train_mask` or `is_test`. A bare `test` needs a `train` beside it."""
    masks = {}
    for name in names:
        match = _MASK_NAME.fullmatch(normalize_name(name))
        if match and ("mask" in match[0] or (not match[4] and is_boolean(name))):
            masks[name] = SPLIT_CODES[match[2]]
    # Alone, `train`, `is_valid` and `is_test` are plausible features.
    is_split = any(
        "mask" in name.lower() or (code == TRAIN and (len(masks) > 1 or "_" in normalize_name(name)))
        for name, code in masks.items()
    )
    return masks if is_split else {}


def combine_masks(
    masks: Mapping[str, np.ndarray], make_error: Callable[[int, str, str], UserError]
) -> np.ndarray:
    """The split from masks named as in `find_masks`; `make_error(row, name, problem)` reports an overlap."""
    code_of_mask = find_masks(masks, lambda _: True)
    if sorted(code_of_mask.values()) != [TRAIN, VALID, TEST]:
        raise UserError(
            f"The split masks are {format_names(list(masks))}. Give exactly one each of train_mask, "
            "val_mask and test_mask, or remove them all for a split by default."
        )
    codes = np.full(len(next(iter(masks.values()))), UNUSED)
    for name, mask in masks.items():
        if (overlap := mask & (codes != UNUSED)).any():
            row = int(overlap.argmax())
            raise make_error(row, name, f"marks a row that is also in the {SPLITS[codes[row]]} split")
        codes[mask] = code_of_mask[name]
    return codes


def make_random_split(
    labels: Labels, seed: int, graph_index: np.ndarray | None = None, groups: Groups | None = None
) -> np.ndarray:
    """80/10/10 over the rows that have a label, stratified by class if a row has one class."""
    labelled = _find_labelled_rows(labels, graph_index)
    rows = np.flatnonzero(labelled)
    rng = np.random.default_rng(seed)
    stratified = labels.task != "regression" and labels.y.size == len(labelled)
    classes = labels.y.ravel() if stratified else np.zeros(len(labelled))
    codes = np.full(len(labelled), UNUSED)
    if groups is not None and len(np.unique(groups.index[rows])) < len(rows):
        codes[rows] = _split_groups(groups.index[rows], classes[rows], rng)
        return codes
    order = rng.permutation(rows)
    order = order[np.argsort(classes[order], kind="stable")]
    codes[order] = np.resize([TRAIN, VALID, TEST, *[TRAIN] * 7], len(order))
    return codes


def _split_groups(group_of_row: np.ndarray, classes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Hold out whole groups, stratified by the rarest class that each contains."""
    _, group_of_row, sizes = np.unique(group_of_row, return_inverse=True, return_counts=True)
    _, class_of_row, class_sizes = np.unique(classes, return_inverse=True, return_counts=True)
    rarity = np.argsort(np.argsort(class_sizes, kind="stable"))
    strata = np.full(len(sizes), len(class_sizes))
    np.minimum.at(strata, group_of_row, rarity[class_of_row])
    order = rng.permutation(len(sizes))
    order = order[np.argsort(strata[order], kind="stable")]
    members_by_stratum = np.split(order, np.flatnonzero(np.diff(strata[order])) + 1)

    codes = np.full(len(sizes), TRAIN)
    deficits = {VALID: 0.0, TEST: 0.0}  # in rows, carried from one stratum to the next
    for members in members_by_stratum:
        # With few classes, each is in every split if it has the groups for it.
        required = len(members) >= 3 and len(members_by_stratum) <= FEW_CLASSES
        for code in deficits:
            deficits[code] += HELD_OUT_FRACTION * sizes[members].sum()
            candidates = members[codes[members] == TRAIN]
            reserved_count = 2 if required and code == VALID else 1
            chosen: list[int] = []
            for group in candidates:
                if deficits[code] < 0.5 or len(candidates) - len(chosen) <= reserved_count:
                    break
                if sizes[group] <= 2 * deficits[code]:
                    chosen.append(group)
                    deficits[code] -= sizes[group]
            if required and not chosen:
                chosen.append(candidates[sizes[candidates].argmin()])
                deficits[code] -= sizes[chosen[0]]
            codes[chosen] = code
    for code in deficits:
        candidates = order[codes[order] == TRAIN]
        if code not in codes and len(candidates) > 1:
            codes[candidates[sizes[candidates].argmin()]] = code
    return codes[group_of_row]


def make_scaffold_split(scaffolds: Sequence[Any] | np.ndarray) -> np.ndarray:
    """OGB's 80/10/10: whole scaffolds, largest first, so that the rare ones are held out."""
    groups = defaultdict(list)
    for row, scaffold in enumerate(scaffolds):
        groups[scaffold].append(row)
    codes = np.full(len(scaffolds), TEST)
    train = valid = 0
    for rows in sorted(groups.values(), key=lambda rows: (len(rows), rows[0]), reverse=True):
        if train + len(rows) <= 0.8 * len(codes):
            codes[rows], train = TRAIN, train + len(rows)
        elif train + valid + len(rows) <= 0.9 * len(codes):
            codes[rows], valid = VALID, valid + len(rows)
    return codes


def describe_groups(groups: Groups | None, codes: np.ndarray) -> tuple[list[str], dict[str, int]]:
    """The notes and the record's counts on how the split `codes` treats related rows."""
    if groups is None:
        return [], {}
    counts = np.zeros((groups.index.max() + 1, UNUSED + 1), np.int64)
    np.add.at(counts, (groups.index, codes), 1)
    counts = counts[:, :UNUSED]
    summary = {
        "groups": int((counts.sum(axis=1) > 1).sum()),
        "straddling_groups": int(((counts > 0).sum(axis=1) > 1).sum()),
        "leaked_rows": int(counts[counts[:, TRAIN] > 0, VALID:].sum()),
    }
    note = f"{summary['groups']:,} groups of related rows (by {', '.join(groups.sources)})"
    if not summary["straddling_groups"]:
        return [f"{note} each stay within one split."], summary
    return [
        f"Warning: {summary['straddling_groups']:,} of {note} straddle the given split. "
        f"{summary['leaked_rows']:,} valid and test rows have a related row in train, so scores may be "
        "too high."
    ], summary


def apply_split(
    labels: Labels, codes: np.ndarray, graph_index: np.ndarray | None = None, groups: Groups | None = None
) -> tuple[Arrays, dict[str, Any], str]:
    """The arrays `y`, `train`, `valid` and `test`; their reader state; and the sizes as text.

    `graph_index` gives each label's row of `codes`, where graphs are split but nodes are labelled.
    `groups` are those that the split was made to keep whole.
    """
    codes = np.where(_find_labelled_rows(labels, graph_index), codes, UNUSED)
    code_of_label = codes if graph_index is None else codes[graph_index]
    arrays = {split: np.flatnonzero(codes == code) for code, split in enumerate(SPLITS)}
    hint = "Give more rows, or another split."
    if groups is not None:
        hint = (
            f"The rows form {len(np.unique(groups.index[codes != UNUSED])):,} groups (by "
            f"{', '.join(groups.sources)}), which a split must keep whole. Give more groups or your own "
            "split, or name the grouping with data.group_column ([] for none)."
        )
    for code, split in enumerate(SPLITS):
        y = labels.y[code_of_label == code]
        if not len(y):
            raise UserError(f"No labelled row is in the {split} split. {hint}")
        if labels.task == "binary" and not find_scorable_tasks(METRICS["binary"], y).any():
            raise UserError(f"The {split} split has one class only. {hint}")
    arrays["y"], state = labels.fit_targets(code_of_label == TRAIN)
    sizes = ", ".join(f"{len(arrays[split]):,} {split}" for split in SPLITS)
    if unused := (codes == UNUSED).sum():
        sizes += f"; {unused:,} without a label or a split"
    # One digit per row keeps checkpoints small and quick to load.
    return arrays, {"labels": state, "split": format_split(codes)}, sizes


def format_split(codes: np.ndarray) -> str:
    return (codes + ord("0")).astype(np.uint8).tobytes().decode()


def parse_split(digits: str) -> np.ndarray:
    return np.frombuffer(digits.encode(), np.uint8) - ord("0")


def get_split_names(digits: str) -> list[str]:
    return [(*SPLITS, "")[int(digit)] for digit in digits]


def _find_labelled_rows(labels: Labels, graph_index: np.ndarray | None) -> np.ndarray:
    labelled = is_labelled(labels.y)
    return labelled if graph_index is None else np.bincount(graph_index, labelled) > 0
