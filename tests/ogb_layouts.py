"""Small datasets in OGB's raw layout, with the real feature and class counts and a learnable signal."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from deepergcn.data.io.ogb_adapter import read_metadata

SPLITS = ("train", "valid", "test")
ATOM_SIZES = (119, 4, 12, 12, 10, 6, 6, 2, 2)
BOND_SIZES = (5, 6, 2)
SPECIES = (3702, 4932, 6239, 7227, 7955, 9606, 10090, 511145)
FEATURES = {"ogbn-arxiv": 128, "ogbn-products": 100, "ogbl-collab": 128}


def write_dataset(root, name):
    """Write generated files for the OGB dataset `name` below `root`, and return its directory."""
    info = read_metadata(name)
    directory = Path(root) / name.replace("-", "_")
    split_directory = directory / "split" / info["split"]
    split_directory.mkdir(parents=True)
    (directory / "raw").mkdir()
    (directory / f"RELEASE_v{info['version']}.txt").write_text("Generated for tests.\n")
    rng = np.random.default_rng(0)
    if name.startswith("ogbl"):
        raw, splits = _make_links(name, rng)
        for split, content in splits.items():
            torch.save(content, split_directory / f"{split}.pt")
    else:
        raw = (
            _make_nodes if name.startswith("ogbn") else _make_ppa if name == "ogbg-ppa" else _make_molecules
        )(name, info, rng)
        count = len(raw["node-label" if name.startswith("ogbn") else "graph-label"])
        parts = np.split(rng.permutation(count), [count * 6 // 10, count * 8 // 10])
        for split, index in zip(SPLITS, parts, strict=True):
            write_csv(split_directory / f"{split}.csv.gz", index)
    for stem, rows in raw.items():
        write_csv(directory / "raw" / f"{stem}.csv.gz", rows)
    return directory


def write_csv(path, rows):
    pd.DataFrame(rows).to_csv(path, header=False, index=False, float_format="%.6f")


def _make_trees(count, rng):
    nodes = rng.integers(4, 12, count)
    edges = np.concatenate([np.stack([rng.integers(np.arange(1, n)), np.arange(1, n)], 1) for n in nodes])
    return {"edge": edges, "num-node-list": nodes, "num-edge-list": nodes - 1}


def _make_molecules(name, info, rng):
    """Each task's label depends on the fraction of atoms of one element."""
    raw = _make_trees(200, rng)
    nodes, tasks = raw["num-node-list"], int(info["num tasks"])
    atoms = rng.integers(ATOM_SIZES, size=(nodes.sum(), 9)) * (rng.random((nodes.sum(), 9)) < 0.1)
    atoms[:, 0] = 5 + (rng.random(nodes.sum()) < rng.choice([0.1, 0.9], len(nodes)).repeat(nodes))
    fraction = (
        np.add.reduceat(atoms[:, :1] == 5 + np.arange(tasks) % 2, nodes.cumsum() - nodes) / nodes[:, None]
    )
    labels = 10 * fraction - 3 if info["task type"] == "regression" else (fraction > 0.5).astype(int)
    if tasks > 1:
        labels = np.where(rng.random(labels.shape) < 0.2, np.nan, labels)
    bonds = rng.integers(BOND_SIZES, size=(len(raw["edge"]), 3))
    return raw | {"node-feat": atoms, "edge-feat": bonds, "graph-label": labels}


def _make_ppa(name, info, rng):
    """Edge features are the class's bits, with noise."""
    labels = np.arange(370) % int(info["num classes"])
    raw = _make_trees(len(labels), rng)
    bits = (labels[:, None] >> np.arange(7) & 1).repeat(raw["num-edge-list"], axis=0)
    return raw | {"edge-feat": 0.8 * bits + 0.2 * rng.random(bits.shape), "graph-label": labels}


def _make_communities(groups, size, rng):
    """Each node's group, and distinct undirected edges that mostly stay within a group."""
    group = rng.permutation(np.arange(groups * size) % groups)
    probability = np.where(group[:, None] == group, 0.6, 0.3 / len(group))
    return group, rng.permutation(np.argwhere(np.triu(rng.random(probability.shape) < probability, 1)))


def _make_features(name, group, rng):
    return rng.normal(size=(group.max() + 1, FEATURES[name]))[group] + rng.normal(
        size=(len(group), FEATURES[name])
    )


def _make_nodes(name, info, rng):
    proteins = name == "ogbn-proteins"
    group, edges = (
        _make_communities(8, 40, rng) if proteins else _make_communities(int(info["num classes"]), 10, rng)
    )
    raw = {"edge": edges, "num-node-list": [len(group)], "num-edge-list": [len(edges)]}
    if proteins:
        return raw | {
            "edge-feat": 0.8 * np.eye(8)[group[edges[:, 0]]] + 0.2 * rng.random((len(edges), 8)),
            "node_species": rng.choice(SPECIES, len(group)),
            "node-label": rng.permuted(np.tile(np.arange(8) % 2, (112, 1)), axis=1).T[group],
        }
    if name == "ogbn-arxiv":
        raw["node_year"] = rng.integers(2010, 2021, len(group))
    return raw | {"node-feat": _make_features(name, group, rng), "node-label": group}


def _make_links(name, rng):
    group, edges = _make_communities(15, 20, rng)
    parts = np.split(edges, [len(edges) * 8 // 10, len(edges) * 9 // 10])
    splits = {split: {"edge": pairs} for split, pairs in zip(SPLITS, parts, strict=True)}
    linked = set(map(tuple, edges))
    unlinked = [pair for pair in np.argwhere(np.triu(group[:, None] != group)) if tuple(pair) not in linked]
    splits["valid"]["edge_neg"], splits["test"]["edge_neg"] = np.split(rng.permutation(unlinked)[:2000], 2)
    raw = {"edge": parts[0], "num-node-list": [len(group)], "num-edge-list": [len(parts[0])]}
    if name == "ogbl-collab":
        for year, content in enumerate(splits.values(), start=2017):
            content |= {
                "weight": np.ones(len(content["edge"]), int),
                "year": np.full(len(content["edge"]), year),
            }
        train = splits["train"]
        raw |= {
            "node-feat": _make_features(name, group, rng),
            "edge_weight": train["weight"],
            "edge_year": train["year"],
        }
    return raw, splits
