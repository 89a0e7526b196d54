"""A wandb workspace for a depth study, over the keys that `loggers` sends."""

import re
from typing import Any

from deepergcn.errors import UserError
from deepergcn.training.wandb_runs import CURVES, is_logged_in

# The runs that a line plot reads. wandb silently leaves out the rest.
MAX_RUNS = 1000

PER_LAYER = {
    "dirichlet_energy": "Dirichlet energy",
    "neighbour_distance": "Cosine distance to neighbours",
    "effective_rank": "Effective rank",
    "gradient_norm": "Gradient norm",
    "t": "Learned t",
    "p": "Learned p",
    "y": "Learned y",
    "msg_scale": "Learned message scale",
}


def build_workspace(entity: str, project: str = "deepergcn", study: str | None = None) -> Any:
    """The workspace, not yet saved. With `study`, it shows only the runs of that study."""
    try:
        import wandb_workspaces.reports.v2 as panels
        import wandb_workspaces.workspaces as workspaces
    except ImportError as error:
        raise UserError("The dashboard needs an extra: pip install 'deepergcn[dashboard]'") from error

    def make_line_plot(title: str, x: str, y: str, by: Any = "Group", **options: Any) -> Any:
        """Mean and deviation within each group; a run's own group is its cell."""
        band: dict[str, Any] = {"groupby_aggfunc": "mean", "groupby_rangefunc": "stddev"}
        plot = panels.LinePlot(title=title, x=x, y=[y], groupby=by, **band, **options)
        # Grouped plots have a limit of their own, for which LinePlot has no field.
        spec = plot._to_model().model_dump(by_alias=True, exclude_none=True)
        spec["config"]["groupRunsLimit"] = MAX_RUNS
        return panels.interface.UnknownPanel(**spec)

    def make_scatter_plot(title: str, field: str) -> Any:
        return panels.ScatterPlot(
            title=title, x=panels.Config("depth"), y=panels.SummaryMetric(field), log_x=True
        )

    sections = {
        "Score against depth": [
            *(
                make_line_plot(
                    f"{split.title()} score by {key}",
                    "depth",
                    f"by_depth/{split}",
                    panels.Config(key),
                    log_x=True,
                )
                for key in ("residual", "aggregator")
                for split in ("test", "valid")
            ),
            make_scatter_plot("Test score of every run", "test"),
        ],
        "Learning curves": [
            make_line_plot("Training loss", "epoch", CURVES["train_loss"], log_y=True),
            make_line_plot("Validation score", "epoch", CURVES["valid"]),
            make_line_plot("Training score", "epoch", CURVES["train"]),
            make_line_plot("Validation loss", "epoch", CURVES["valid_loss"], log_y=True),
            make_line_plot("Learning rate", "epoch", CURVES["lr"]),
        ],
        "Layers at the best epoch": [
            make_line_plot(
                title, "layer", f"layers/{name}", log_y=name in ("dirichlet_energy", "gradient_norm")
            )
            for name, title in PER_LAYER.items()
        ],
        "Time and memory": [
            make_scatter_plot("Training seconds per epoch", "train_seconds_per_epoch"),
            make_scatter_plot("Peak memory (MB)", "peak_memory_mb"),
            make_scatter_plot("Parameters", "params"),
        ],
    }
    return workspaces.Workspace(
        entity=entity,
        project=project,
        name=re.sub(r"[^\w.-]+", " ", f"Depth study {study or ''}").strip(),  # wandb refuses symbols
        sections=[
            workspaces.Section(name=name, panels=plots, is_open=True) for name, plots in sections.items()
        ],
        settings=workspaces.WorkspaceSettings(x_axis="epoch", max_runs=MAX_RUNS),
        runset_settings=workspaces.RunsetSettings(
            filters="" if study is None else f"Config('study') == {_escape_filter_string(study)}",
            pinned_columns=["summary:status", "summary:valid", "summary:test", "summary:best_epoch"],
        ),
    )


def _escape_filter_string(text: str) -> str:
    """A filter is Python source that wandb-workspaces rewrites without regard to quotes, so escape it all."""
    return "'" + "".join(f"\\U{ord(character):08x}" for character in text) + "'"


def publish_dashboard(entity: str, project: str = "deepergcn", study: str | None = None) -> str:
    """Save the workspace as a new view of the project, and return its address."""
    workspace = build_workspace(entity, project, study)
    if not is_logged_in():
        raise UserError("Saving a dashboard needs wandb online. Run `wandb login`, and unset WANDB_MODE.")
    try:
        return workspace.save().url
    except Exception as error:  # wandb and its transport share no base class
        raise UserError(f"wandb did not save the dashboard to {entity}/{project}: {error}") from error
