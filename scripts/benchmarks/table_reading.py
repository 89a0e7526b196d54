"""Time and memory of converting large generated tables, from the CSV files to a finished cache."""

import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

HEADER = ("Tables", "MB", "Seconds", "CPU seconds", "Peak MB above the imports", "Peak MB of the process")
NODES = 1_000_000
EDGE_LIST_BYTES = 300 * 10**6


def _write_wide_table(directory: Path, *, delimiter: str = ",", decimal: str = ".") -> None:
    import pandas as pd

    nodes = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 5_000)).round(4)).add_prefix("gene_")
    nodes = pd.concat([nodes, pd.Series(np.arange(60) % 2, name="label")], axis=1)
    nodes.to_csv(directory / "nodes.csv", index_label="id", sep=delimiter, decimal=decimal)
    pd.DataFrame({"source": range(59), "target": range(1, 60)}).to_csv(directory / "edges.csv", index=False)


def _write_edge_list(directory: Path, *, id_prefix: str = "", weighted: bool = False) -> None:
    import pyarrow as pa
    from pyarrow import csv

    rng = np.random.default_rng(0)
    ids = pa.array([f"{id_prefix}{node}" for node in range(NODES)])
    options = partial(csv.WriteOptions, quoting_style="none")
    nodes = {"id": ids, "feature": rng.normal(size=NODES).round(3), "label": rng.integers(2, size=NODES)}
    csv.write_csv(pa.table(nodes), directory / "nodes.csv", options())
    with (directory / "edges.csv").open("wb") as file:
        while (size := file.tell()) < EDGE_LIST_BYTES:
            edges = {end: ids.take(rng.integers(NODES, size=100_000)) for end in ("source", "target")}
            if weighted:
                edges["weight"] = rng.lognormal(size=100_000).round(3)
            csv.write_csv(pa.table(edges), file, options(include_header=not size))


CASES: dict[str, Callable[[Path], None]] = {
    "60 rows × 5,000 columns": _write_wide_table,
    "the same with semicolons and decimal commas": partial(_write_wide_table, delimiter=";", decimal=","),
    "edge list, 1M nodes, integer ids": _write_edge_list,
    "the same with weights": partial(_write_edge_list, weighted=True),
    "the same with text ids, no weights": partial(_write_edge_list, id_prefix="user_"),
}


def _get_peak_megabytes() -> float:
    """Linux only. Unlike `ru_maxrss`, this does not inherit the parent's peak."""
    status = Path("/proc/self/status").read_text(encoding="utf-8")
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6


def _measure_reading(directory: Path) -> tuple[float, float, float, float]:
    """Seconds, CPU seconds, and the peak memory after and before reading."""
    os.environ["DEEPERGCN_CACHE"] = str(directory / "cache")
    from deepergcn.data import EdgeTables

    baseline, start, cpu_start = _get_peak_megabytes(), time.perf_counter(), time.process_time()
    EdgeTables(directory).load()
    return time.perf_counter() - start, time.process_time() - cpu_start, _get_peak_megabytes(), baseline


def measure_rows() -> Iterator[list[str]]:
    """Each case runs in a fresh process. The time includes importing PyArrow, but not torch and Lightning."""
    for name, write_tables in CASES.items():
        with (
            tempfile.TemporaryDirectory() as temporary,
            ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process,
        ):
            directory = Path(temporary)
            write_tables(directory)
            size = sum(path.stat().st_size for path in directory.iterdir()) / 1e6
            seconds, cpu_seconds, peak, baseline = process.submit(_measure_reading, directory).result()
        memory = [
            f"{megabytes:,.0f}" + (f" ({megabytes / size:.1f} × size)" if size > 100 else "")
            for megabytes in (peak - baseline, peak)
        ]
        yield [name, f"{size:,.0f}", f"{seconds:.1f}", f"{cpu_seconds:.1f}", *memory]
