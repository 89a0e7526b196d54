"""The `deepergcn` command. Each subcommand imports lazily, so that help and errors are fast."""

import argparse
import logging
import sys
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from deepergcn.errors import UserError, ignore_pyg_warnings

_EXAMPLES = """examples:
  deepergcn train data=ogbg-molhiv depth=7 aggregator=softmax_learned
  deepergcn train -m data=minesweeper depth=3,14,56 residual=plain,res+ out=runs/depth
  deepergcn report runs/depth

`deepergcn train --help` lists the settings."""


def main(arguments: Sequence[str] | None = None) -> None:
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    logger = logging.getLogger("deepergcn")
    logger.setLevel(logging.INFO)
    logger.handlers = [_StderrHandler()]
    ignore_pyg_warnings()
    try:
        if arguments[:1] == ["train"]:
            from deepergcn.experiment.hydra.app import train

            train(arguments[1:])
        else:
            options = _create_parser().parse_args(arguments)
            options.handler(options)
    except (UserError, OSError) as error:
        sys.exit(f"Error: {error}")
    except MemoryError as error:
        sys.exit(f"Error: {str(error) or 'The process ran out of memory.'}")
    except KeyboardInterrupt:
        print("Interrupted. The same command resumes the unfinished work.", file=sys.stderr)
        sys.exit(130)


class _StderrHandler(logging.Handler):
    """Writes to the current `sys.stderr`, which a live progress view replaces while it is drawn."""

    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="deepergcn",
        description="Depth ablations of GCN and DeeperGCN, from grid to table and plot.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"deepergcn {version('deepergcn')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    commands.add_parser("train", help="train one run, or a sweep with -m")

    report = commands.add_parser("report", help="write a study's tables and plots to DIR/report/")
    report.add_argument("study", metavar="DIR", type=Path, nargs="?", default="runs", help="default: runs")
    report.set_defaults(handler=_run_report)

    predict = commands.add_parser("predict", help="apply a trained run to new inputs")
    predict.add_argument("runs", metavar="RUN_DIR", type=Path, nargs="+", help="one run, or several seeds")
    predict.add_argument("input", metavar="INPUT", type=Path, help="in the format that the run trained on")
    predict.add_argument("-o", "--output", metavar="OUT.csv", type=Path, required=True)
    predict.add_argument(
        "--trust-code", action="store_true", help="import the custom layer or aggregator that the run names"
    )
    predict.add_argument("--config-dir", type=Path, help="the directory that contains that code")
    predict.set_defaults(handler=_run_predict)

    prepare = commands.add_parser("prepare", help="download, verify and cache datasets")
    prepare.add_argument("overrides", metavar="KEY=VALUE", nargs="+", help="such as data=ogbn-arxiv")
    prepare.add_argument("--config-dir", type=Path, help="a directory of your own configuration files")
    prepare.set_defaults(handler=_run_prepare)

    dashboard = commands.add_parser("dashboard", help="build a wandb workspace for runs with logger=wandb")
    dashboard.add_argument("--entity", required=True, help="the wandb user or team")
    dashboard.add_argument("--project", default="deepergcn", help="default: deepergcn")
    dashboard.add_argument("--study", help="show only the runs whose out= directory has this name")
    dashboard.set_defaults(handler=_run_dashboard)
    return parser


def _run_report(options: argparse.Namespace) -> None:
    from deepergcn.results.report import write_report

    print(write_report(options.study))


def _run_predict(options: argparse.Namespace) -> None:
    from deepergcn.experiment import builders
    from deepergcn.models import build_model
    from deepergcn.training.prediction import predict_file

    if options.trust_code and options.config_dir:
        builders.extend_import_path([str(options.config_dir.resolve())])
    build = builders.build_model if options.trust_code else build_model
    table = predict_file(options.runs, options.input, options.output, build=build)
    print(f"Wrote {len(table):,} rows to {options.output}.")


def _run_prepare(options: argparse.Namespace) -> None:
    from deepergcn.experiment.hydra.app import prepare

    prepare(options.overrides, options.config_dir)


def _run_dashboard(options: argparse.Namespace) -> None:
    from deepergcn.training.dashboard import publish_dashboard

    print(publish_dashboard(options.entity, options.project, options.study))
