"""Generated files in the forms that the readers of users' data take."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from deepergcn.data import PygDataset
from deepergcn.data.store import SPLITS


def write_npz(directory, **arrays):
    path = Path(tempfile.mkdtemp(dir=directory)) / "graphs.npz"
    np.savez(path, **{"adj": np.ones(arrays["x"].shape[1:2] * 2)} | arrays)
    return path


def write_graph_tables(directory, nodes, edges=None):
    """`nodes` and `edges` map column names to values. By default the ids count up and form a path."""
    path = Path(tempfile.mkdtemp(dir=directory))
    nodes = pd.DataFrame(nodes)
    if "id" not in nodes:
        nodes.insert(0, "id", range(len(nodes)))
    ids = nodes["id"].to_numpy()
    nodes.to_csv(path / "nodes.csv", index=False)
    edges = {"source": ids[:-1], "target": ids[1:]} if edges is None else edges
    pd.DataFrame(edges).to_csv(path / "edges.csv", index=False)
    return path


def write_table(directory, **columns):
    path = Path(tempfile.mkdtemp(dir=directory)) / "table.csv"
    pd.DataFrame(columns).to_csv(path, index=False)
    return path


def make_pyg_data(graphs, **options):
    data = PygDataset({"_target_": "builtins.list"}, **options)
    data._open_dataset = lambda: graphs
    return data


def make_rings(count):
    """SMILES of different molecules, two for each scaffold."""
    return [f"C1{'C' * (2 + index // 2)}1{'ON'[index % 2]}" for index in range(count)]


def get_split_of_rows(data, row_count):
    names = np.full(row_count, "", object)
    for split in SPLITS:
        names[data.store.arrays[split]] = split
    return names
