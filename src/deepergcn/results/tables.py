"""A report's content as plain text. `formats` and the page template add only the markup."""

from collections import Counter
from dataclasses import dataclass

from deepergcn.results.effects import Effect, find_lead
from deepergcn.results.runs import STATES, Run
from deepergcn.results.settings import Value, find_varying_keys, format_value, get_values
from deepergcn.results.statistics import CONFIDENCE, Difference, Summary
from deepergcn.results.study import Cell, Ranking, Study
from deepergcn.results.verdicts import BETTER, NOISE

# With more pairs than this, the effect table gives only their mean.
_LISTED_PAIRS = 6
CORRECTION_NOTE = (
    "Each interval stands alone. Verdicts are corrected for the number of comparisons in the report, "
    "so an interval that excludes zero may still be within seed noise."
)


@dataclass(frozen=True)
class Table:
    header: list[str]
    rows: list[list[str]]
    numeric: range  # the columns to align on the right
    best_row: int | None = None


def build_score_table(ranking: Ranking) -> Table:
    measures = [f"test {ranking.metric}", "validation", "seeds", "params", "s/epoch", "peak MB"]
    rows = []
    for cell in ranking.cells:
        seconds = cell.get_summary("train_seconds_per_epoch")
        rows.append(
            [
                *map(format_value, get_values(cell.settings, ranking.axes)),
                _format_score(cell.get_summary("test")),
                _format_score(cell.get_summary("valid")),
                str(len(cell.done)),
                _format_number(cell.params, ","),
                _format_number(seconds.mean, ".3g" if seconds.mean < 100 else ",.0f")
                if seconds
                else format_value(None),
                _format_number(cell.peak_memory_mb, ",.0f"),
                "; ".join(["best"] * (cell is ranking.best) + _list_flags(cell)),
            ]
        )
    return Table(
        [*map(format_value, ranking.axes), *measures, "notes"],
        rows,
        range(len(ranking.axes), len(ranking.axes) + len(measures)),
        ranking.cells.index(ranking.best) if ranking.best else None,
    )


def format_score_caption(ranking: Ranking) -> str:
    direction = "higher" if ranking.higher_is_better else "lower"
    if not ranking.ranked:
        return "No run has finished with a score."
    return f"Test {ranking.metric} at best validation ({direction} is better), mean ± deviation over seeds."


def list_findings(ranking: Ranking) -> list[str]:
    """The sentences below the table."""
    lines = []
    if ranking.missing_fixes:
        subjects = "; ".join(fix.subject for fix in ranking.missing_fixes)
        lines.append(
            f"These runs predate a fix that affects them ({subjects}), so they are not pooled or compared "
            "with others. Their commands train them again."
        )
    if ranking.best:
        lines.append(f"Best on validation: {ranking.format_label(ranking.best)}.{_describe_lead(ranking)}")
    summaries = (run.record.get("data_summary") or {} for run in ranking.runs)
    if leak := next((summary for summary in summaries if summary.get("straddling_groups")), None):
        lines.append(
            f"The data's own split divides {format_value(leak['straddling_groups'])} groups of related "
            "rows, so these scores may be too optimistic."
        )
    if any(cell.best_at_end for cell in ranking.cells):
        lines.append("Where the best epoch was the last, longer training may change the ranking.")
    if any(run.record.get("evaluation") == "partitioned" for run in ranking.runs):
        exact = any(run.record.get("evaluation") == "exact" for run in ranking.runs)
        lines.append(f"{'Some runs' if exact else 'Runs'} were scored on partitions, not on the whole graph.")
    return lines


def _describe_lead(ranking: Ranking) -> str:
    if leaders := ranking.biased_leaders:
        cell = leaders[0]
        return (
            f" {ranking.format_label(cell)} has the leading mean, but only {len(cell.done)} of its "
            f"{len(cell.runs)} runs have a score, so the two cannot be judged."
        )
    if (lead := find_lead(ranking)) is None:
        return ""
    second = ranking.format_label(ranking.ranked[1])
    verdict = {BETTER: "exceeds seed noise", NOISE: f"is {NOISE}"}.get(lead.verdict, lead.verdict)
    return f" Its lead over {second} {verdict}." if lead.difference.estimate else f" It ties with {second}."


def build_effect_table(ranking: Ranking, effects: list[Effect]) -> Table:
    spec = "+" + _choose_score_format(ranking.ranked[0].done[0].record["test"])

    def format_difference(change: Difference) -> list[str]:
        mean, margin = change.estimate, change.margin
        interval = None if margin is None else f"{mean - margin:{spec}} to {mean + margin:{spec}}"
        return [format(mean, spec), format_value(interval)]

    rows = []
    for effect in effects:
        count = len(effect.by_pair)
        where = f"mean of {count} pairs" if count > 1 else next(iter(effect.by_pair))
        omitted = " and ".join(effect.omitted_states)
        verdict = f"{effect.verdict}; {omitted} runs left out" if omitted else effect.verdict
        rows.append([effect.label, where, *format_difference(effect.overall), verdict])
        if 1 < count <= _LISTED_PAIRS:
            rows += [
                ["", name, *format_difference(pair), effect.pair_verdicts[name]]
                for name, pair in effect.by_pair.items()
            ]
    header = ["change", "where", f"test {ranking.metric}", f"{CONFIDENCE:.0%} interval", "verdict"]
    return Table(header, rows, range(2, 4))


def describe_confounded_axes(ranking: Ranking, effects: list[Effect]) -> list[str]:
    return [
        f"The effect of {format_value(axis)} cannot be judged: no two scored cells differ in it alone."
        for axis in ranking.axes
        if ranking.ranked and not any(effect.axis == axis for effect in effects)
    ]


def format_status_counts(runs: list[Run]) -> str:
    states = Counter(run.state for run in runs)
    counts = ", ".join(f"{states[state]:,} {state}" for state in STATES if states[state])
    return f"{len(runs):,} run{'s' * (len(runs) != 1)}" + (f": {counts}" if runs else "")


def format_cause(run: Run) -> str:
    """One line with the reason why a run has no score."""
    error = run.record.get("error")
    if stated := error.get("cause") if isinstance(error, dict) else error:
        return format_value(stated)
    return {
        "unscored": "it ended without a validation or test score",
        "diverged": "its loss or outputs stopped being finite",
        "failed": "no cause was recorded",
        "unfinished": "still running, or interrupted",
        "unreadable": "its result.json cannot be used",
    }[run.state]


def build_summary_rows(study: Study) -> list[list[Value]]:
    """The header and one row per cell, unrounded, with every setting that varies in the study."""
    grid = [settings for ranking in study.rankings for settings in ranking.grid]
    keys = ["data", *(key for key in find_varying_keys(grid) if key != "data")]
    rows: list[list[Value]] = []
    for ranking in study.rankings:
        for cell in ranking.cells:
            measures = _collect_measures(ranking, cell)
            rows = rows or [[*keys, *measures]]
            rows.append([*get_values(cell.settings, keys), *measures.values()])
    return rows


def _collect_measures(ranking: Ranking, cell: Cell) -> dict[str, Value]:
    measures: dict[str, Value] = {"metric": ranking.dataset.metric}
    for split in ("test", "valid"):
        summary = cell.get_summary(split)
        measures[f"{split}_mean"] = summary.mean if summary else None
        measures[f"{split}_std"] = summary.deviation if summary else None
    seconds = cell.get_summary("train_seconds_per_epoch")
    return measures | {
        "seeds": len(cell.done),
        "best": cell is ranking.best,
        "params": cell.params,
        "train_seconds_per_epoch": seconds.mean if seconds else None,
        "peak_memory_mb": cell.peak_memory_mb,
        "best_epoch_was_last": cell.best_at_end,
        **{state: cell.states[state] for state in STATES[1:]},
        "evaluation": cell.done[0].record["evaluation"] if cell.done else None,
        "generated_data": ranking.generated,
        "data_fingerprint": ranking.dataset.fingerprint,
        "outdated": bool(ranking.missing_fixes),
    }


def _list_flags(cell: Cell) -> list[str]:
    flags = [f"{cell.states[state]} {state}" for state in STATES[1:] if cell.states[state]]
    if cell.best_at_end:
        flags.append(f"best epoch was last ({cell.best_at_end}/{len(cell.done)})")
    return flags


def _format_number(value: float | None, spec: str) -> str:
    return format_value(None) if value is None else format(value, spec)


def _choose_score_format(score: float) -> str:
    """Errors of a regression come in the user's units, which may be tiny or huge."""
    return ".4f" if score == 0 or 1e-2 <= abs(score) < 1e4 else ".3e"


def _format_score(summary: Summary | None) -> str:
    if summary is None:
        return format_value(None)
    spec = _choose_score_format(summary.mean)
    return " ± ".join(format(x, spec) for x in (summary.mean, summary.deviation) if x is not None)
