"""Scores of a whole split, defined as OGB defines them, without its import cost."""

import numpy as np


def is_higher_better(metric: str) -> bool:
    return metric != "rmse"


def is_labelled(y: np.ndarray) -> np.ndarray:
    """The mask of the rows of `y` that have a class, or a value for at least one task."""
    return y >= 0 if y.ndim == 1 else ~np.isnan(y).all(axis=1)


def find_scorable_tasks(metric: str, y: np.ndarray) -> np.ndarray:
    """Which columns of `y` [n, tasks] have the labels that the metric needs."""
    if metric in ("rmse", "acc"):
        return ~np.isnan(y).all(axis=0)
    return (y == 0).any(axis=0) & (y == 1).any(axis=0)


def compute_mean_score(metric: str, predictions: np.ndarray, y: np.ndarray) -> float:
    scores = []
    for task in np.flatnonzero(find_scorable_tasks(metric, y)):
        labelled = ~np.isnan(y[:, task])
        scores.append(_METRICS[metric](predictions[labelled, task], y[labelled, task]))
    return float(np.mean(scores))


def _compute_roc_auc(scores: np.ndarray, y: np.ndarray) -> float:
    """The fraction of correctly ordered positive-negative pairs; ties count half."""
    negatives, positives = np.sort(scores[y == 0]), np.sort(scores[y == 1])
    below = np.searchsorted(negatives, positives, "left") + np.searchsorted(negatives, positives, "right")
    return below.mean() / (2 * len(negatives))


_METRICS = {
    "rocauc": _compute_roc_auc,
    "acc": lambda classes, y: np.mean(classes == y),
    "rmse": lambda values, y: np.sqrt(np.mean((values - y) ** 2)),
}
