"""Related rows: those of one subject, with one id, or with the same content. A split must not divide them."""

import hashlib
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from deepergcn.data.io.markers import MARKERS
from deepergcn.data.io.names import normalize_name

MIN_INFERRED_GROUPS = 10
_PERSONS = ("subject", "subj", "patient", "participant")
_OTHER_UNITS = ("recording", "donor", "animal")
_RARER_UNITS = ("usubj", "person", "individual", "speaker", "user", "mouse", "rat", "group")
# Not for recordings, sessions and trials: their numbers restart for each subject, and would join all groups.
_ID_SUFFIXES = ("id", "_id", "_ids", "_idx", "_index", "_no", "_nr", "_num", "_number", "_code", "_name")
# The number of distinct values from which each name is taken for a grouping. With fewer, `patient` may be
# a flag, and `group` a category such as treated and control. Later entries override earlier ones.
_MIN_GROUPS_BY_NAME = {
    **{unit + suffix: 3 for unit in (*_PERSONS, "donor", "animal") for suffix in _ID_SUFFIXES},
    **{unit + suffix: MIN_INFERRED_GROUPS for unit in _RARER_UNITS for suffix in _ID_SUFFIXES},
    "groups": 1,
    **dict.fromkeys(["group_id", "group_ids", "id", "ids"], 2),
    **{f"{unit}{suffix}": 2 for unit in _PERSONS + _OTHER_UNITS for suffix in ("id", "_id", "_ids")},
    **{f"{unit}_id": 2 for unit in ("mol", "molecule", "compound", "molecule_chembl")},
    **{f"{unit}{suffix}": 3 for unit in _PERSONS for suffix in ("", "s")},
    **dict.fromkeys(
        [*_OTHER_UNITS, "group", "graph", "graph_id", "session", "session_id", "speaker", "sub", "sub_id"],
        MIN_INFERRED_GROUPS,
    ),
}
# Array names are read in lower case, which loses the word boundaries of camelCase.
_MIN_GROUPS_BY_NAME |= {name.replace("_", ""): count for name, count in _MIN_GROUPS_BY_NAME.items()}


@dataclass
class Groups:
    """`index` is each row's group index; `sources` names the keys that define the groups."""

    index: np.ndarray
    sources: list[str]


def is_group_name(name: str) -> bool:
    return normalize_name(name) in _MIN_GROUPS_BY_NAME


def select_group_keys(candidates: Mapping[str, np.ndarray], explicit: bool) -> dict[str, np.ndarray]:
    """Factorize each candidate column. Unless `explicit`, drop those that are no grouping."""
    keys = {}
    for name, values in candidates.items():
        key = _factorize_group_names(values)
        if explicit or key.max() + 1 >= _MIN_GROUPS_BY_NAME[normalize_name(name)]:
            keys[name] = key
    return keys


def factorize_values(values: Iterable[Hashable]) -> np.ndarray:
    """Integer codes, in order of first appearance."""
    codes: dict[Hashable, int] = {}
    return np.array([codes.setdefault(value, len(codes)) for value in values], np.int64)


def _factorize_group_names(values: np.ndarray) -> np.ndarray:
    """As `factorize_values`, with -1 for an empty cell or NaN."""
    names = [name.strip() for name in (values if values.dtype == object else values.astype(str).tolist())]
    # NA and ND are also subjects' initials, and joining unrelated rows is the harmless error.
    present = np.array([name.lower() not in MARKERS or (len(name) == 2 and name.isalpha()) for name in names])
    key = np.full(len(names), -1)
    key[present] = factorize_values(compress(names, present))
    return key


def find_duplicates(rows: Iterable[Sequence[np.ndarray]]) -> dict[str, np.ndarray]:
    """The key that joins graphs with identical arrays, unless there are too few different ones to split."""
    key = factorize_values(
        tuple((array.shape, hashlib.sha256(array.tobytes()).digest()) for array in arrays) for arrays in rows
    )
    return {"identical graphs": key} if key.max() + 1 >= MIN_INFERRED_GROUPS else {}


def join_groups(keys: Mapping[str, np.ndarray]) -> Groups | None:
    """The connected components of rows that share any key; None if no two rows do."""
    sources, links = [], []
    for name, key in keys.items():
        rows = np.flatnonzero(key >= 0)
        _, first, inverse = np.unique(key[rows], return_index=True, return_inverse=True)
        if len(first) < len(rows):
            sources.append(name)
            links.append(np.stack([rows, rows[first][inverse]]))
    if not links:
        return None
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    endpoints: Any = tuple(np.hstack(links))
    graph = coo_array((np.ones(len(endpoints[0]), bool), endpoints), shape=(len(key), len(key)))
    return Groups(connected_components(graph, directed=False)[1], sources)
