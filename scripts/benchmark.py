"""Measure deepergcn against PyG, side by side, and print Markdown tables.

python scripts/benchmark.py                      # the headline steps
python scripts/benchmark.py variants large       # groups, or single cases
python scripts/benchmark.py commands bandwidth tables
python scripts/benchmark.py --device cuda           # every GPU figure, in about six minutes
"""

import argparse
from collections.abc import Iterable

from benchmarks import bandwidth, commands, gpu_steps, steps, table_reading
from benchmarks.cases import CASES, GPU_CASES, GROUPS, LARGE
from benchmarks.sides import describe_hardware
from benchmarks.tables import print_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    command_names = commands.COMMANDS | commands.CUDA_COMMANDS
    known = [*GROUPS, "commands", "bandwidth", "tables", *CASES, *command_names]
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(known))
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=3, help="measurements of each side (default: 3)")
    parser.add_argument("--eager-only", action="store_true", help="leave out PyG under torch.compile")
    options = parser.parse_args()
    if unknown := set(options.names) - set(known):
        parser.error(f"unknown {', '.join(sorted(unknown))}; choose from {', '.join(known)}")

    is_cpu = options.device == "cpu"
    available = commands.COMMANDS if is_cpu else commands.CUDA_COMMANDS
    if unavailable := set(options.names) & (command_names.keys() - available.keys()):
        parser.error(f"{', '.join(sorted(unavailable))} cannot be measured with --device {options.device}")
    if options.eager_only and not is_cpu:
        parser.error("--eager-only applies to --device cpu")

    print(describe_hardware(options.device))
    groups: dict[str, Iterable[str]] = {**GROUPS, "commands": available}
    requested = options.names or (["headline"] if is_cpu else [*GPU_CASES, "commands"])
    names = [case for name in requested for case in groups.get(name, [name])]
    compared = {name: CASES[name] for name in names if name in CASES and name not in LARGE}
    if compared and is_cpu:
        settings = options.rounds, not options.eager_only
        print_table(
            steps.COMPARISON, (steps.compare_step(name, case, *settings) for name, case in compared.items())
        )
    elif compared:
        print_table(gpu_steps.HEADER, gpu_steps.compare_cases(compared, options.rounds))
    if alone := [name for name in names if name in LARGE]:
        print_table(steps.ALONE, (steps.measure_alone(name, CASES[name], options.device) for name in alone))
    if "bandwidth" in names:
        print_table(bandwidth.HEADER, bandwidth.measure_rows())
    if "tables" in names:
        print_table(table_reading.HEADER, table_reading.measure_rows())
    if whole := [name for name in names if name in available]:
        commands.warm_up(options.device)
        rounds = options.rounds if is_cpu else 1  # a peer's round takes a minute
        print_table(
            commands.HEADER, (commands.compare_command(name, available[name], rounds) for name in whole)
        )


if __name__ == "__main__":
    main()
