"""Markdown tables that appear row by row."""

import statistics
from collections.abc import Iterable, Sequence


def format_number(value: float, like: float | None = None) -> str:
    size = value if like is None else like
    return f"{value:,.{0 if size >= 100 else 1 if size >= 10 else 2}f}"


def format_spread(values: Sequence[float]) -> str:
    """The median ± half the range."""
    median, half_range = statistics.median(values), (max(values) - min(values)) / 2
    return format_number(median) + (f" ± {format_number(half_range, like=median)}" if len(values) > 1 else "")


def print_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)
