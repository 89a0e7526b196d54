"""Comparing and printing the names of users' columns and arrays."""

import re
from collections.abc import Sequence


def split_words(name: str) -> list[str]:
    """The lower-case words and numbers of a name in snake_case, camelCase or prose."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z]{2})(?=[A-Z])", " ", name).casefold())


def normalize_name(name: str) -> str:
    """`Subject ID`, `subjectId` and `subject_id` all become `subject_id`."""
    return "_".join(split_words(name))


def format_names(names: Sequence[object], limit: int = 20) -> str:
    text = ", ".join(repr(name)[:80] for name in names[:limit])
    return text + (f" and {len(names) - limit} more" if len(names) > limit else "")
