"""Open Graph Benchmark datasets (Hu et al., 2020), with the official splits and evaluators."""

import logging
from pathlib import Path
from typing import Any, Literal

import numpy as np

from deepergcn.data import options
from deepergcn.data.datamodule import GraphData
from deepergcn.data.datasets.published import SIZES, compare_size
from deepergcn.data.io import ogb_adapter
from deepergcn.data.io.arrays import fit_scaling, scale_values
from deepergcn.data.io.download import download_file, ensure_raw_files, extract_archive
from deepergcn.data.io.ogb_files import (
    check_range,
    make_corruption_error,
    read_blocks,
    read_integers,
    read_pairs,
    read_rows,
)
from deepergcn.data.spec import DataSpec
from deepergcn.data.store import SPLITS, Description, Store, Write, cached
from deepergcn.data.transforms.edge_lists import (
    CHUNK,
    make_simple_graph,
    sum_at_nodes,
    write_edges,
    write_graph,
)

log = logging.getLogger("deepergcn.data")
TASKS = {"multiclass classification": "multiclass", "regression": "regression"}
PROTEIN_SPECIES = 8
Files = dict[str, Path]


class OGBData(GraphData):
    """Base class of the OGB datasets. `archive` is a local copy of OGB's zip file, to avoid a download."""

    prefix: str
    level: str

    def __init__(self, name: str, *, archive: str | Path | None = None, **common: Any) -> None:
        super().__init__(**common)
        choices: Any = tuple(choice for choice in SIZES if choice.startswith(self.prefix))
        options.validate_option("name", name, Literal[choices])
        self.name: str = name
        self.archive = archive
        self.metadata = ogb_adapter.read_metadata(name)
        self.task = TASKS.get(self.metadata["task type"], "binary")

    def load(self) -> Store:
        raw = ["num-node-list", *self._list_raw_files()]
        suffix = "pt" if self.level == "link" else "csv.gz"
        names = {stem: f"raw/{stem}.csv.gz" for stem in raw}
        names |= {split: f"split/{self.metadata['split']}/{split}.{suffix}" for split in SPLITS}
        url = self.metadata["url"].replace("http://snap.stanford.edu", "https://snap.stanford.edu")

        def fetch_archive(staging: Path) -> None:
            if self.archive is not None:
                return extract_archive(options.require_file(self.archive, "archive"), staging)
            archive = staging / url.rpartition("/")[2]
            download_file(url, archive)
            extract_archive(archive, staging)
            archive.unlink()

        hint = f"Try again, or fetch {url} yourself and pass it as data.archive=FILE."
        directory = ensure_raw_files(
            self.root, self.name.replace("-", "_"), list(names.values()), fetch_archive, hint
        )
        files = {stem: directory / name for stem, name in names.items()}
        if self.name == "ogbn-proteins":  # OGB renames this file when it first reads the archive's copy
            files["species"] = next(
                (directory / "raw").glob("*species.csv.gz"), directory / "raw/species.csv.gz"
            )
            if not files["species"].is_file():
                raise make_corruption_error(directory, "it lacks raw/node_species.csv.gz")

        def build(write: Write) -> Description:
            log.info("Converting %s; this happens once.", self.name)
            return self._write_arrays(write, files, read_integers(files["num-node-list"]))

        return cached(build, root=self.root, name=self.name, files=files.values())

    def evaluate(self, predictions: np.ndarray, labels: np.ndarray) -> float:
        if self.level == "link":
            inputs = {"y_pred_pos": predictions[labels == 1], "y_pred_neg": predictions[labels == 0]}
        else:
            inputs = {"y_pred": predictions, "y_true": labels}
        return float(ogb_adapter.load_evaluator(self.name).eval(inputs)[self.spec.metric])

    def _list_raw_files(self) -> list[str]:
        stems = ["edge", "num-edge-list", f"{self.level}-label"] if self.level != "link" else []
        return stems + [
            f"{kind}-feat" for kind in ("node", "edge") if self.metadata[f"has_{kind}_attr"] == "True"
        ]

    def _write_arrays(self, write: Write, files: Files, node_counts: np.ndarray) -> Description:
        raise NotImplementedError

    def _write_labels(self, write: Write, files: Files, count: int) -> dict[str, Any]:
        """Write the labels and splits of `count` graphs or nodes; return their `labels` state."""
        splits = {split: check_range(files[split], read_integers(files[split]), count) for split in SPLITS}
        y = read_rows(files[f"{self.level}-label"], np.float32, count)
        targets = ["label"] if y.shape[1] == 1 else [f"task_{task}" for task in range(y.shape[1])]
        state: dict[str, Any] = {"task": self.task, "targets": targets}
        if self.task == "multiclass":
            y = y[:, 0].astype(np.int64)
        elif self.task == "regression":
            state["scaling"] = fit_scaling(y[splits["train"]])
            y = scale_values(y, state["scaling"])
        else:
            state["classes"] = [["0", "1"] for _ in targets]
        write(y=y, **splits)
        return state

    def _make_description(self, size: int, reader: dict[str, Any], **inputs: Any) -> Description:
        notes = compare_size(self.name, size)
        outputs = self.metadata.get("num classes" if self.task == "multiclass" else "num tasks", "1")
        kinds: dict[str, Any] = {
            "level": self.level,
            "task": self.task,
            "metric": self.metadata["eval metric"],
        }
        spec = DataSpec(name=self.name, out_channels=int(outputs), generated=bool(notes), **kinds, **inputs)
        return Description(spec, reader, notes)


class OGBGraphs(OGBData):
    """ogbg-mol* and ogbg-ppa, whose nodes start from the sum of their edges' features."""

    prefix, level = "ogbg", "graph"

    def _write_arrays(self, write: Write, files: Files, node_counts: np.ndarray) -> Description:
        molecules = "node-feat" in files
        edge_counts = read_rows(files["num-edge-list"], np.int64, len(node_counts))[:, 0]
        boundaries = np.flatnonzero(np.diff(edge_counts.cumsum() // CHUNK)) + 1
        blocks = np.split(np.stack([node_counts, edge_counts], axis=1), boundaries)
        block_nodes, block_edges = np.array([sizes.sum(axis=0) for sizes in blocks]).T.tolist()
        for sizes, edges, features in zip(
            blocks,
            read_blocks(files["edge"], np.int32, block_edges),
            read_blocks(files["edge-feat"], np.int16 if molecules else np.float32, block_edges),
            strict=True,
        ):
            graph_nodes, counts = sizes.T
            check_range(files["edge"], edges, graph_nodes.repeat(counts)[:, None])
            write_edges(write, edges, sizes, mirror=True, edge_attr=features)
            if not molecules:
                offsets = (graph_nodes.cumsum() - graph_nodes).repeat(counts)[:, None]
                write(x=sum_at_nodes(edges + offsets, features, graph_nodes.sum()))
        labels = self._write_labels(write, files, len(node_counts))
        width = features.shape[1]
        if not molecules:
            return self._make_description(
                len(node_counts), {}, in_channels=width, edge_input="float", edge_channels=width
            )
        for atoms in read_blocks(files["node-feat"], np.int16, block_nodes):
            write(x=atoms)
        reader = {"kind": "smiles", "smiles_column": "smiles", "labels": labels}
        inputs = {"node_encoder": "atom", "edge_input": "bond", "edge_channels": width}
        return self._make_description(len(node_counts), reader, in_channels=atoms.shape[1], **inputs)


class OGBNodes(OGBData):
    """ogbn-arxiv and ogbn-products, symmetrised and with self-loops, and ogbn-proteins."""

    prefix, level = "ogbn", "node"

    def _write_arrays(self, write: Write, files: Files, node_counts: np.ndarray) -> Description:
        node_count, count = int(node_counts[0]), int(read_integers(files["num-edge-list"])[0])
        self._write_labels(write, files, node_count)
        edges = check_range(files["edge"], read_rows(files["edge"], np.int32, count), node_count)
        if "node-feat" in files:
            edges = make_simple_graph(edges, node_count, self_loops=True)  # comes sorted by target
            write(edges=edges, sizes=np.array([[node_count, len(edges)]]))
            del edges
            x = read_rows(files["node-feat"], np.float32, node_count)
            write(x=x)
            return self._make_description(node_count, {}, in_channels=x.shape[1])

        features = read_rows(files["edge-feat"], np.float32, count)
        _, species = np.unique(read_rows(files["species"], np.int64, node_count)[:, 0], return_inverse=True)
        one_hot = np.eye(PROTEIN_SPECIES, dtype=np.float32)[
            check_range(files["species"], species, PROTEIN_SPECIES)
        ]
        x = np.hstack([sum_at_nodes(edges, features, node_count), one_hot])
        write(x=x)
        write_graph(write, edges, node_count, mirror=True, edge_attr=features)
        inputs = {"node_encoder": "proteins", "edge_input": "float", "edge_channels": features.shape[1]}
        return self._make_description(node_count, {}, in_channels=x.shape[1], **inputs)


class OGBLinks(OGBData):
    """ogbl-collab and ogbl-ddi. Messages pass along the training split's edges and no others."""

    prefix, level = "ogbl", "link"

    def _write_arrays(self, write: Write, files: Files, node_counts: np.ndarray) -> Description:
        node_count = int(node_counts[0])
        for split in SPLITS:
            pairs = read_pairs(files[split], ["edge"] if split == "train" else ["edge", "edge_neg"])
            for key, rows in pairs.items():
                write(
                    **{
                        split if key == "edge" else f"{split}_negatives": check_range(
                            files[split], rows, node_count
                        )
                    }
                )
            if split == "train":
                write_graph(write, pairs["edge"], node_count, mirror=True)
        if "node-feat" not in files:
            write(x=np.arange(node_count))
            return self._make_description(node_count, {}, node_encoder="embedding", in_channels=node_count)
        x = read_rows(files["node-feat"], np.float32, node_count)
        write(x=x)
        return self._make_description(node_count, {}, in_channels=x.shape[1])
