"""Any PyTorch Geometric dataset of homogeneous graphs with node or graph labels."""

import inspect
import math
import pkgutil
import random
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from pytorch_lightning.utilities.seed import isolate_rng

from deepergcn.data import options
from deepergcn.data.datamodule import GraphData
from deepergcn.data.io.arrays import (
    check_finite,
    find_constant_columns,
    fit_scaling,
    fit_weight_scale,
    scale_values,
    scale_weights,
)
from deepergcn.data.io.cache import get_cache_directory, is_writable
from deepergcn.data.spec import DataSpec
from deepergcn.data.store import SPLITS, Description, Store, Write, in_memory
from deepergcn.data.transforms import labels, splits
from deepergcn.data.transforms.edge_lists import compute_degree_feature, write_edges
from deepergcn.data.transforms.groups import (
    Groups,
    factorize_values,
    find_duplicates,
    is_group_name,
    join_groups,
    select_group_keys,
)
from deepergcn.data.transforms.molecules import canonicalize_smiles
from deepergcn.errors import UserError
from deepergcn.locking import create_lock

# By default, a feature is standardised only if the RMS of its non-zero values is outside this range.
_USUAL_MAGNITUDES = (1e-3, 10.0)


class PygDataset(GraphData):
    """`dataset` holds the class's dotted path as `_target_`, and its arguments.

    `split` picks a column of the masks, or seeds a random split if the dataset has none.
    """

    @options.validate_options
    def __init__(
        self,
        dataset: Mapping[str, Any],
        *,
        task: labels.TaskOption = "auto",
        split: options.NonNegativeInt = 0,
        scale: bool | None = None,
        group_column: str | Sequence[str] | None = None,
        missing_values: Sequence[str | float] | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        if not isinstance(dataset, Mapping) or not dataset.get("_target_"):
            raise UserError("data.dataset._target_ is required, as in torch_geometric.datasets.KarateClub.")
        self.dataset = dict(dataset)
        self.task = task
        self.split = split
        self.scale = scale
        self.group_columns = options.parse_optional_names(group_column)
        self.missing_values = options.parse_optional_names(missing_values)

    def load(self) -> Store:
        return in_memory(self._write_arrays)

    def _write_arrays(self, write: Write) -> Description:
        # Random datasets and transforms must give every run the same data.
        with isolate_rng(include_cuda=False):
            random.seed(0)
            np.random.seed(0)
            torch.default_generator.manual_seed(0)
            dataset = self._open_dataset()
            graphs = list(dataset)
        if not graphs or any(
            getattr(graph, key, None) is None for graph in graphs for key in ("edge_index", "y")
        ):
            raise UserError("The dataset must yield homogeneous graphs that have edge_index and y.")
        sizes = np.array([[graph.num_nodes, graph.num_edges] for graph in graphs])
        if not sizes[:, 0].all():
            raise UserError(f"Graph {sizes[:, 0].argmin()} of the dataset has no nodes.")

        per_node = all(graph.y.shape[:1] == (graph.num_nodes,) for graph in graphs)
        level = "node" if per_node else "graph"
        if len({graph.y.numel() // (graph.num_nodes if per_node else 1) for graph in graphs}) > 1 or (
            len(graphs) == 1 and not per_node
        ):
            raise UserError("y must have one row per node, or the same size in each of several graphs.")
        y = np.concatenate(
            [graph.y.numpy().reshape(graph.num_nodes if per_node else 1, -1) for graph in graphs]
        )
        is_integer = y.dtype.kind == "i"
        if (
            is_integer
            and y.min() == -1
            and (y == 0).any()
            and self.task != "regression"
            and self.missing_values is None
        ):
            y = np.where(y < 0, np.nan, y)  # PyG's sentinel for an unlabelled node
        encoded = self._read_labels(y)

        rows = len(graphs) if len(graphs) > 1 else len(y)
        given_codes = self._read_given_split(dataset, graphs, rows)
        graph_index = np.arange(rows).repeat(sizes[:, 0]) if per_node and len(graphs) > 1 else None
        groups = self._find_groups(graphs, rows)
        codes = (
            splits.make_random_split(encoded, self.split, graph_index, groups)
            if given_codes is None
            else given_codes
        )
        arrays, reader, counts = splits.apply_split(
            encoded, codes, graph_index, groups if given_codes is None else None
        )
        codes = splits.parse_split(reader["split"])
        group_notes, group_summary = splits.describe_groups(groups, codes)
        is_training_node = (codes.repeat(sizes[:, 0]) if len(graphs) > 1 else codes) == splits.TRAIN
        input_fields, scaling_notes = _write_graphs(write, graphs, sizes, is_training_node, self.scale)
        write(**arrays)
        fields: dict[str, Any] = encoded.get_spec_fields() | input_fields | {"level": level}
        spec = DataSpec(name=type(dataset).__name__, **fields)
        notes = [
            encoded.describe_task(level),
            f"{'Random' if given_codes is None else 'Given'} split: {counts}.",
        ]
        notes += [*encoded.notes, *group_notes, *scaling_notes]
        return Description(spec, {"labels": reader["labels"]}, notes, summary=encoded.summary | group_summary)

    def _read_labels(self, y: np.ndarray) -> labels.Labels:
        """In PyG, one column of integers holds classes, however many."""
        encoded = labels.from_array("y", y, self.task, self.missing_values)
        if self.task == "auto" and encoded.task == "regression" and y.dtype.kind == "i" and y.shape[1] == 1:
            encoded = labels.from_array("y", y, "multiclass", self.missing_values)
            encoded.inferred = True
        return encoded

    def _find_groups(self, graphs: list[Any], rows: int) -> Groups | None:
        """From attributes with one value per graph, or per node of a single graph, and from duplicates."""
        names = self.group_columns
        candidates = {}
        for name in [name for name in graphs[0].keys() if is_group_name(name)] if names is None else names:  # noqa: SIM118
            values = [np.ravel(graph[name]) for graph in graphs if name in graph]
            if len(values) == len(graphs) and sum(map(len, values)) == rows:
                candidates[name] = np.concatenate(values).astype(str)
            elif names is not None:
                raise UserError(
                    f"data.group_column: the dataset has no attribute {name!r} with {rows} values."
                )
        keys = select_group_keys(candidates, names is not None)
        if len(graphs) > 1:
            inputs = ("x", "edge_index", "edge_attr", "edge_weight")
            keys |= find_duplicates(
                [
                    np.array(graph.num_nodes),
                    *(graph[key].to_dense().numpy() for key in inputs if key in graph),
                ]
                for graph in graphs
            )
            if all(isinstance(getattr(graph, "smiles", None), str) for graph in graphs):
                keys["identical molecules"] = factorize_values(
                    canonicalize_smiles([graph.smiles for graph in graphs])
                )
        return join_groups(keys)

    def _open_dataset(self) -> Any:
        config = dict(self.dataset)
        if "root" in inspect.signature(_resolve_target(config["_target_"])).parameters:
            download_root = self.root if is_writable(self.root) else get_cache_directory() / "downloads"
            config.setdefault("root", str(download_root / "pyg" / config["_target_"].rpartition(".")[2]))
        get_cache_directory().mkdir(parents=True, exist_ok=True)
        with create_lock(get_cache_directory() / "pyg.lock"):  # PyG downloads and processes without a lock
            return _instantiate_target(config)

    def _read_given_split(self, dataset: Any, graphs: list[Any], rows: int) -> np.ndarray | None:
        names = ["train_mask", "val_mask" if "val_mask" in graphs[0] else "valid_mask", "test_mask"]
        if hasattr(dataset, "get_idx_split"):
            indices = dataset.get_idx_split()
            split_indices = [indices[split] for split in SPLITS]
        elif len(graphs) == 1 and all(mask in graphs[0] for mask in names):
            masks = [graphs[0][mask].reshape(rows, -1).bool() for mask in names]
            options.validate_option(
                "split", self.split, Annotated[int, Field(ge=0, le=masks[0].shape[1] - 1)]
            )
            split_indices = [mask[:, self.split % mask.shape[1]] for mask in masks]
        else:
            return None
        codes = np.full(rows, splits.UNUSED)
        for code, members in enumerate(map(np.asarray, split_indices)):
            if (codes[members] != splits.UNUSED).any():
                raise UserError(f"The dataset's {SPLITS[code]} split overlaps an earlier one.")
            codes[members] = code
        return codes


def _write_graphs(
    write: Write,
    graphs: list[Any],
    sizes: np.ndarray,
    is_training_node: np.ndarray,
    scale_option: bool | None,
) -> tuple[dict[str, Any], list[str]]:
    """Write features and edges; return the spec's input fields and the notes on scaling."""
    notes = []

    def standardize_columns(key: str, values: np.ndarray, is_training_row: np.ndarray) -> np.ndarray:
        training_rows = values[is_training_row]
        columns = np.arange(values.shape[1] if scale_option else 0)
        if scale_option is None:
            counts = np.maximum(np.count_nonzero(training_rows, axis=0), 1)
            magnitudes = np.sqrt(
                np.einsum("ij,ij->j", training_rows, training_rows, dtype=np.float64) / counts
            )
            low, high = _USUAL_MAGNITUDES
            columns = np.flatnonzero((magnitudes > high) | ((magnitudes > 0) & (magnitudes < low)))
        if len(columns):
            training_rows, rows = training_rows[:, columns], values[:, columns]
            values[:, columns] = scale_values(
                rows, fit_scaling(training_rows), find_constant_columns(training_rows, rows)
            )
            notes.append(f"{len(columns):,} of {values.shape[1]:,} columns of {key} are standardised.")
        return values

    def concatenate_attribute(key: str) -> np.ndarray | None:
        if any(getattr(graph, key, None) is None for graph in graphs):
            return None
        rows = torch.cat([graph[key].to_dense() for graph in graphs]).numpy()
        return check_finite(key, rows).astype(np.float32).reshape(len(rows), math.prod(rows.shape[1:]))

    edges = np.concatenate([graph.edge_index.numpy().T for graph in graphs])
    nodes, counts = sizes.T
    if ((edges < 0) | (edges >= nodes.repeat(counts)[:, None])).any():
        raise UserError("edge_index refers to a node that its graph does not have.")
    offsets = (nodes.cumsum() - nodes).repeat(counts)
    is_training_edge = is_training_node[edges[:, 1] + offsets]
    x = concatenate_attribute("x")
    if x is None or not x.size:
        x = compute_degree_feature(edges + offsets[:, None], nodes.sum()).astype(np.float32)
    else:
        x = standardize_columns("x", x, is_training_node)
    write(x=x)
    fields: dict[str, Any] = {"in_channels": x.shape[1]}
    if (weights := concatenate_attribute("edge_weight")) is not None:
        weight_scale = 1.0 if scale_option is False else fit_weight_scale(weights[is_training_edge, 0])
        weights = scale_weights(weights[:, 0], weight_scale)
        if weight_scale != 1:
            notes.append(f"edge_weight is divided by its mean absolute value, {weight_scale:.4g}.")
    if (features := concatenate_attribute("edge_attr")) is not None:
        features = standardize_columns("edge_attr", features, is_training_edge)
        if weights is not None:
            features = np.column_stack([features, weights])
            notes.append("edge_weight is appended to edge_attr as its last column.")
        write_edges(write, edges, sizes, edge_attr=features)
        fields |= {"edge_input": "float", "edge_channels": features.shape[1]}
    elif weights is not None:
        write_edges(write, edges, sizes, edge_weight=weights)
        fields |= {"edge_input": "weight", "edge_channels": 1}
    else:
        write_edges(write, edges, sizes)
    return fields, notes


def _resolve_target(target: str) -> Any:
    try:
        return pkgutil.resolve_name(target)
    except (ImportError, AttributeError, ValueError) as error:
        raise UserError(f"Cannot import data.dataset's {target}: {error}.") from error


def _instantiate_target(config: Any) -> Any:
    """Build a `_target_` and those nested in it, such as transforms."""
    if isinstance(config, list):
        return [_instantiate_target(item) for item in config]
    if not isinstance(config, Mapping) or "_target_" not in config:
        return config
    target = _resolve_target(config["_target_"])
    arguments = {key: _instantiate_target(value) for key, value in config.items() if key != "_target_"}
    try:
        inspect.signature(target).bind(**arguments)
    except TypeError as error:
        raise UserError(
            f"{config['_target_']}: {error}. Set arguments with +data.dataset.NAME=VALUE."
        ) from error
    return target(**arguments)
