"""Users' batched graphs in one .npz file: x [B, N, F], adj [N, N] or [B, N, N], y [B] or [B, N]."""

import hashlib
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from deepergcn.data import options
from deepergcn.data.datamodule import GraphData, log
from deepergcn.data.io.arrays import (
    check_finite,
    compute_checksum,
    find_constant_columns,
    fit_scaling,
    fit_weight_scale,
    read_npz,
    scale_values,
    scale_weights,
)
from deepergcn.data.prediction import PredictionInputs, make_graph_loader, warn_of_weight_unit
from deepergcn.data.spec import DataSpec
from deepergcn.data.store import Arrays, Description, Store, Write, cache_user_files
from deepergcn.data.transforms import labels, splits
from deepergcn.data.transforms.groups import find_duplicates, is_group_name, join_groups, select_group_keys
from deepergcn.errors import UserError


class NpzGraphs(GraphData):
    """Graphs on the same N nodes, such as sensors. Optional arrays: `split`, `groups` and `ids`, each [B]."""

    @options.validate_options
    def __init__(
        self,
        path: str | Path | None,
        *,
        task: labels.TaskOption = "auto",
        level: Literal["auto", "graph", "node"] = "auto",
        self_loops: bool = True,
        scale: bool = True,
        split_seed: options.NonNegativeInt = 0,
        group_column: str | Sequence[str] | None = None,
        missing_values: Sequence[str | float] | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.path = options.require_file(path)
        self.task = task
        self.level = level
        self.self_loops = self_loops
        self.scale = scale
        self.split_seed = split_seed
        self.group_columns = options.parse_optional_names(group_column)
        self.missing_values = options.parse_optional_names(missing_values)

    def load(self) -> Store:
        settings: list[Any] = [self.task, self.level, self.self_loops, self.scale, self.split_seed]
        settings += [self.group_columns, self.missing_values]
        return cache_user_files(
            self._write_arrays, root=self.root, name="npz", files=[self.path], options=settings
        )

    def _write_arrays(self, write: Write) -> Description:
        raw = read_npz(self.path, required=("x", "adj", "y"))
        x, adj = _validate_graphs(raw)
        graph_count, node_count, feature_count = x.shape
        level = self._infer_level(raw["y"], x.shape)
        graph_index = np.arange(graph_count).repeat(node_count if level == "node" else 1)
        encoded = labels.from_array(
            "y", raw["y"].reshape(len(graph_index), -1), self.task, self.missing_values
        )
        keys = self._read_group_keys(raw)
        groups = join_groups(keys | find_duplicates(zip(x, adj, strict=True) if adj.ndim == 3 else zip(x)))
        given_codes, split_arrays = _read_split(raw)
        codes = (
            splits.make_random_split(encoded, self.split_seed, graph_index, groups)
            if given_codes is None
            else given_codes
        )
        arrays, reader, sizes = splits.apply_split(
            encoded, codes, graph_index, groups if given_codes is None else None
        )
        group_notes, group_summary = splits.describe_groups(groups, splits.parse_split(reader["split"]))

        source: dict[str, Any] = {"checksum": compute_checksum(adj.astype(np.float32, copy=False))}
        scaling, weight_scale = None, 1.0
        if self.scale:
            training_rows = x[arrays["train"]].reshape(-1, feature_count)
            scaling = fit_scaling(training_rows)
            source["constant_features"] = find_constant_columns(training_rows, x.reshape(-1, feature_count))
            del training_rows
            weight_scale = _fit_adjacency_scale(adj[arrays["train"]] if adj.ndim == 3 else adj)
            source["mean_weight"] = weight_scale
        adj = _scale_adjacency(adj, weight_scale, self.self_loops)
        write(x=scale_values(x, scaling, source.get("constant_features", ())), adj=adj, **arrays)

        weighted = _is_weighted(adj)
        reader |= {"kind": "npz", "identity": _hash_features(x), "level": level, "features": feature_count}
        reader |= {"scaling": scaling, "self_loops": self.self_loops, "weighted": weighted}
        if weighted and weight_scale != 1:
            reader["weight_scale"] = weight_scale
        spec = DataSpec(
            name="npz",
            level="node" if level == "node" else "graph",
            in_channels=feature_count,
            edge_input="weight" if weighted else "none",
            edge_channels=int(weighted),
            **encoded.get_spec_fields(),
        )
        notes = [
            encoded.describe_task(level),
            f"{'Random' if given_codes is None else 'Given'} split of graphs: {sizes}.",
            *encoded.notes,
            *group_notes,
        ]
        if weight_scale != 1:
            notes.append(f"adj is divided by its mean absolute weight, {weight_scale:.4g}.")
        if ignored := [name for name in raw if name not in ("x", "adj", "y", "ids", *split_arrays, *keys)]:
            notes.append(f"Arrays not used: {', '.join(ignored)}.")
        return Description(spec, reader, notes, source, encoded.summary | group_summary)

    def _infer_level(self, y: np.ndarray, x_shape: tuple[int, ...]) -> str:
        graph_count, node_count, _ = x_shape
        per_node = y.shape[:2] == (graph_count, node_count) and y.ndim <= 3
        level = self.level if self.level != "auto" else "node" if per_node else "graph"
        if not y.size or not (per_node if level == "node" else y.shape[:1] == (graph_count,) and y.ndim <= 2):
            raise UserError(
                f"y has shape {list(y.shape)}. Beside x of shape {list(x_shape)} it must be "
                f"[{graph_count}] or [{graph_count}, targets] for graph labels, "
                f"[{graph_count}, {node_count}] for node labels."
            )
        if self.level == "auto" and per_node and y.ndim == 2 and node_count > 1 and y.dtype.kind in "biuf":
            rows = y[~np.isnan(y).any(axis=1)]
            if len(rows) and (rows >= 0).all() and np.allclose(rows.sum(axis=1), 1):
                raise UserError(
                    f"y has shape {list(y.shape)} and each row sums to 1, so it is either a one-hot class "
                    f"per graph or a label for each of the {node_count} nodes. Set data.level=graph "
                    "data.task=multiclass for classes, or data.level=node."
                )
        return level

    def _read_group_keys(self, raw: Arrays) -> Arrays:
        if self.group_columns is None:
            # An array of another length, such as the ids of the nodes, describes something else.
            per_graph = [name for name in raw if name in ("groups", "ids") or raw[name].size == len(raw["x"])]
            names = [name for name in per_graph if is_group_name(name)]
        else:
            names = [name.lower() for name in self.group_columns]
            if absent := [name for name in names if name not in raw]:
                raise UserError(f"data.group_column: there is no array {absent[0]!r}, only {', '.join(raw)}.")
        return select_group_keys(
            {name: _get_graph_array(raw, name) for name in names}, self.group_columns is not None
        )


def read_inputs(state: dict[str, Any], path: Path) -> PredictionInputs:
    import pandas as pd

    raw = read_npz(options.require_file(path), required=("x", "adj"))
    x, adj = _validate_graphs(raw)
    graph_count, node_count, feature_count = x.shape
    if feature_count != state["features"]:
        raise UserError(
            f"x has {feature_count} features per node; the run was trained on {state['features']}."
        )
    # The identity starts with the shape of the training x.
    if node_count != (training_nodes := int(re.findall(r"\d+", state["identity"])[1])):
        log.warning("x has %d nodes per graph, but the run was trained on %d.", node_count, training_nodes)
    source = state.get("source", {})
    checksum = compute_checksum(adj.astype(np.float32, copy=False))
    is_training_data = _hash_features(x) == state["identity"] and checksum == source.get("checksum", checksum)
    weight_scale = _fit_adjacency_scale(adj)  # equal weights of any size are an unweighted graph
    if state["weighted"]:
        warn_of_weight_unit(weight_scale, state)
        weight_scale = state.get("weight_scale", 1.0)
    adj = _scale_adjacency(adj, weight_scale, state["self_loops"])
    if _is_weighted(adj) and not state["weighted"]:
        raise UserError("adj has weights, but the run was trained on an unweighted adjacency.")
    ids = _get_graph_array(raw, "ids").astype(str) if "ids" in raw else np.arange(graph_count)
    rows = pd.DataFrame({"id": ids})
    if state["level"] == "node":
        rows = pd.DataFrame(
            {"id": ids.repeat(node_count), "node": np.tile(np.arange(node_count), graph_count)}
        )
    x = scale_values(x, state["scaling"], source.get("constant_features", ()))
    return PredictionInputs(
        make_graph_loader({"x": x, "adj": adj}, graph_count), state, rows, is_training_data
    )


def _validate_graphs(raw: Arrays) -> tuple[np.ndarray, np.ndarray]:
    x, adj = check_finite("x", raw["x"]), check_finite("adj", raw["adj"])
    if x.ndim != 3 or not x.size:
        raise UserError(
            f"x has shape {list(x.shape)}; it must be [graphs, nodes, features]. "
            "For one feature per node, save x[..., None]."
        )
    graph_count, node_count, _ = x.shape
    if adj.shape not in ((node_count, node_count), (graph_count, node_count, node_count)):
        raise UserError(
            f"adj has shape {list(adj.shape)}. Beside x of shape {list(x.shape)}, read as [graphs, nodes, "
            f"features], it must be [{node_count}, {node_count}] or "
            f"[{graph_count}, {node_count}, {node_count}]."
        )
    return x, adj


def _fit_adjacency_scale(adj: np.ndarray) -> float:
    """The diagonal is used only if all other entries are 0, because users add self-loops in any unit."""
    between_nodes = adj[..., ~np.eye(adj.shape[-1], dtype=bool)]
    return fit_weight_scale(between_nodes if between_nodes.any() else adj)


def _scale_adjacency(adj: np.ndarray, weight_scale: float, self_loops: bool) -> np.ndarray:
    adj = scale_weights(adj, weight_scale)
    if self_loops:
        diagonal = np.einsum("...ii->...i", adj)  # a writable view
        diagonal[diagonal == 0] = 1
    return adj


def _read_split(raw: Arrays) -> tuple[np.ndarray | None, list[str]]:
    """The split that the file gives, if any, and the names of its arrays."""
    graph_count = len(raw["x"])
    texts = [
        name for name in raw if raw[name].dtype.kind in "US" and raw[name].size == graph_count and name != "y"
    ]
    candidates = (
        ["split"]
        if "split" in raw
        else [
            name
            for name in texts
            if splits.are_split_names({text.strip().lower() for text in raw[name].astype(str).flat})
        ]
    )
    if candidates:
        splits.check_single_split(candidates)
        [key] = candidates
        names = _get_graph_array(raw, key).astype(str).tolist()
        codes = splits.parse_split_names(
            names, lambda row, problem: UserError(f"{key}[{row}]: {names[row]!r} {problem}.")
        )
        return codes, candidates
    masks, masks_from_indices = {}, []
    for name in splits.find_masks(raw, lambda name: raw[name].dtype == bool):
        masks[name] = _get_graph_array(raw, name)
        if not np.isin(masks[name], [0, 1]).all():
            raise UserError(f"{name} must hold only true and false, or 1 and 0.")
    for name in raw:
        match = re.fullmatch("(?:idx_)?(train|val|valid|test)(_idx|_index|_indices|_ids)?", name)
        # A bare `train` or `test` of another dtype holds data, not indices.
        if not match or name in masks or (name == match[1] and raw[name].dtype.kind not in "iu"):
            continue
        keys, expected = np.arange(graph_count), f"graph indices from 0 to {graph_count - 1}"
        if match[2] == "_ids" and "ids" in raw:
            keys, expected = _get_graph_array(raw, "ids"), "values of ids"
        if not np.isin(raw[name], keys).all():
            raise UserError(f"{name} must hold {expected}.")
        is_mask = raw[name].dtype == bool
        masks[f"{match[1]}_mask"] = _get_graph_array(raw, name) if is_mask else np.isin(keys, raw[name])
        masks_from_indices.append(name)
    if not masks:
        return None, []
    selected = {name: mask.astype(bool) for name, mask in masks.items()}
    codes = splits.combine_masks(selected, lambda row, name, problem: UserError(f"{name}[{row}] {problem}."))
    return codes, [*masks, *masks_from_indices]


def _get_graph_array(raw: Arrays, name: str) -> np.ndarray:
    graph_count = len(raw["x"])
    if raw[name].shape not in ((graph_count,), (graph_count, 1), (1, graph_count)):
        raise UserError(
            f"{name} has shape {list(raw[name].shape)}; it must be [{graph_count}], one per graph."
        )
    return raw[name].ravel()


def _is_weighted(adj: np.ndarray) -> bool:
    return bool(((adj != 0) & (adj != 1)).any())


def _hash_features(x: np.ndarray) -> str:
    return f"{x.shape}:{hashlib.sha256(np.ascontiguousarray(x, np.float32).data).hexdigest()[:16]}"
