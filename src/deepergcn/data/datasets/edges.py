"""Users' single graphs: a directory with nodes.csv and edges.csv."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from deepergcn.data import options
from deepergcn.data.datamodule import GraphData, log
from deepergcn.data.io.arrays import (
    compute_checksum,
    find_constant_columns,
    fit_scaling,
    fit_weight_scale,
    scale_values,
    scale_weights,
)
from deepergcn.data.io.names import format_names
from deepergcn.data.prediction import PredictionInputs, warn_of_weight_unit
from deepergcn.data.samplers import make_full_batch
from deepergcn.data.spec import DataSpec
from deepergcn.data.store import Description, Store, Write, cache_user_files, collect_arrays, hash_json
from deepergcn.data.transforms import labels, splits
from deepergcn.data.transforms.columns import choose_features, find_split_columns, read_group_keys, read_split
from deepergcn.data.transforms.edge_lists import compute_degree_feature, find_one_way_edges, write_graph
from deepergcn.data.transforms.groups import join_groups
from deepergcn.errors import UserError

if TYPE_CHECKING:
    from deepergcn.data.io.tables import Table

ID_NAMES = ("id", "node", "node_id", "name")
LABEL_NAMES = ("label", "target", "class")
_FLAG_VALUES = ("true", "false", "0", "1", "yes", "no", "t", "f", "y", "n")
_DIRECTION_NAMES = ("type", "edge_type", "direction", "directed", "is_directed")


class EdgeTables(GraphData):
    """Labelled nodes of one graph. `features` and `edge_features` default to the numeric columns."""

    @options.validate_options
    def __init__(
        self,
        path: str | Path | None,
        *,
        target: str | Sequence[str] | None = None,
        id_column: str | None = None,
        features: Sequence[str] | None = None,
        edge_features: Sequence[str] | None = None,
        directed: bool = False,
        task: labels.TaskOption = "auto",
        scale: bool = True,
        split_seed: options.NonNegativeInt = 0,
        group_column: str | Sequence[str] | None = None,
        missing_values: Sequence[str | float] | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.files = _require_files(path)
        self.targets, self.id_names = options.parse_names(target), options.parse_names(id_column)
        self.features = options.parse_optional_names(features)
        self.edge_features = options.parse_optional_names(edge_features)
        self.directed = directed
        self.task = task
        self.scale = scale
        self.split_seed = split_seed
        self.group_columns = options.parse_optional_names(group_column)
        self.missing_values = options.parse_optional_names(missing_values)

    def load(self) -> Store:
        columns = [self.targets, self.id_names, self.features, self.edge_features, self.group_columns]
        settings = [columns, self.directed, self.task, self.scale, self.split_seed, self.missing_values]
        return cache_user_files(
            self._write_arrays, root=self.root, name="edges", files=self.files, options=settings
        )

    def _write_arrays(self, write: Write) -> Description:
        nodes, id_column = _read_nodes(self.files[0], self.id_names, [*self.targets, *LABEL_NAMES])
        targets = [nodes.require_column(name, "target") for name in self.targets]
        split_columns = find_split_columns(nodes, targets)
        targets = targets or [_infer_target(nodes, [id_column, *split_columns])]
        if leaked := set(targets) & {nodes.find_column(name) for name in self.features or []}:
            raise UserError(f"{leaked.pop()!r} cannot be both a target and one of data.features.")
        encoded = labels.from_table(nodes, targets, self.task, self.missing_values)
        keys = read_group_keys(nodes, self.group_columns, [id_column, *targets])
        groups = join_groups(keys)
        if split_columns:
            codes = read_split(nodes, split_columns)
        else:
            codes = splits.make_random_split(encoded, self.split_seed, groups=groups)
        arrays, reader, sizes = splits.apply_split(encoded, codes, groups=None if split_columns else groups)
        group_notes, group_summary = splits.describe_groups(groups, splits.parse_split(reader["split"]))

        # A column named like a label is no feature by default, even when another one is the target.
        reserved = {id_column, *split_columns, *keys, *targets, *map(nodes.find_column, LABEL_NAMES)}
        features, node_note = choose_features(nodes, self.features, reserved, encoded, id_column)
        graph = _EdgeList(self.files[1], nodes, id_column)
        edge_features, edge_note = choose_features(
            graph.table, self.edge_features, [*graph.endpoints, graph.direction_column]
        )
        reader |= {"kind": "edges", "id_column": id_column, "identity": graph.identity}
        reader |= {"features": features, "edge_features": edge_features}
        reader |= {"weighted": edge_features == [graph.table.find_column("weight")]}
        reader |= {"directed": self.directed, "scaling": None, "edge_scaling": None}
        if not self.directed:
            reader |= graph.infer_direction()
        x, values = graph.read_inputs(reader, trained=False)
        source: dict[str, Any] = {
            "ends": graph.endpoints,
            "checksum": compute_checksum(graph.edges, x, values),
        }
        if self.scale:
            _fit_scalings(graph, x, values, arrays["train"], reader, source)
        graph.write_arrays(write, x, values, reader | {"source": source})
        write(**arrays)

        spec = DataSpec(
            name="edges",
            level="node",
            in_channels=x.shape[1],
            edge_input="weight" if reader["weighted"] else "float" if edge_features else "none",
            edge_channels=len(edge_features),
            **encoded.get_spec_fields(),
        )
        direction = "" if reader["directed"] else " and back"
        if "direction_column" in reader:
            direction += f", unless {graph.direction_column!r} marks them as directed"
        if "weight_scale" in reader:
            edge_note += f", divided by its mean absolute value {reader['weight_scale']:.4g}"
        unused_keys = [name for name in keys if name not in features]
        origin = f" ({format_names(split_columns)})" if split_columns else ""
        notes = [
            encoded.describe_task("node"),
            f"{'Given' if split_columns else 'Random'} split of nodes{origin}: {sizes}.",
            f"Nodes are named by {id_column!r}. Their features: {node_note or 'none'}."
            + ("" if features else " The degree is their input.")
            + (f" Group columns are not used: {format_names(unused_keys)}." if unused_keys else ""),
            f"Edges join {graph.endpoints[0]!r} to {graph.endpoints[1]!r}{direction}. "
            f"Their features: {edge_note or 'none'}.",
            *encoded.notes,
            *group_notes,
        ]
        return Description(spec, reader, notes, source, encoded.summary | group_summary)


def read_inputs(state: dict[str, Any], path: Path) -> PredictionInputs:
    import pandas as pd

    node_file, edge_file = _require_files(path)
    nodes, id_column = _read_nodes(node_file, [state["id_column"]], [])
    graph = _EdgeList(edge_file, nodes, id_column, state)
    if graph.infer_direction() and not state["directed"] and "direction_column" not in state:
        log.warning("%s marks edges as directed; they are mirrored, as in training.", edge_file.name)
    x, values = graph.read_inputs(state, trained=True)
    if state["weighted"]:
        warn_of_weight_unit(fit_weight_scale(values), state)
    batch = make_full_batch(collect_arrays(lambda write: graph.write_arrays(write, x, values, state)))
    is_training_data = graph.identity == state["identity"]
    if is_training_data and "source" in state:
        is_training_data = compute_checksum(graph.edges, x, values) == state["source"]["checksum"]
    elif is_training_data and state["scaling"]:  # format 1 has no checksum, but its means identify the graph
        means = fit_scaling(x[splits.parse_split(state["split"]) == splits.TRAIN])["mean"]
        is_training_data = np.allclose(means, state["scaling"]["mean"], rtol=1e-9, atol=0)
    return PredictionInputs(
        [batch], state, pd.DataFrame({id_column: nodes.get_text(id_column)}), is_training_data
    )


class _EdgeList:
    """The edge table, with ids resolved to node indices."""

    def __init__(self, path: Path, nodes: Table, id_column: str, state: dict[str, Any] | None = None) -> None:
        from deepergcn.data.datasets import edge_ends
        from deepergcn.data.io.tables import read_table

        self.nodes = nodes
        self.identity = hash_json(nodes.cells[id_column].to_pylist())
        self.table = table = read_table(path, [*edge_ends.SOURCE_NAMES, *edge_ends.TARGET_NAMES])
        self.endpoints = edge_ends.find_endpoints(table, nodes.cells[id_column], state)
        self.edges = edge_ends.resolve_endpoints(table, self.endpoints, nodes, id_column)
        last_id = nodes.cells[id_column][-1].as_py().lower()
        if (
            last_id in ("total", "totals", "sum", "mean", "average")
            and self.edges.max() < nodes.row_count - 1
        ):
            raise nodes.make_cell_error(
                nodes.row_count - 1, id_column, "has no edges; remove the row of totals"
            )
        candidates = [
            name for name in map(table.find_column, _DIRECTION_NAMES) if name and name not in self.endpoints
        ]
        self.direction_column = next(filter(self._states_direction, candidates), None)
        self.mirrored = np.zeros(table.row_count, bool)

    def infer_direction(self) -> dict[str, Any]:
        """The reader state that the direction column implies."""
        if (
            self.direction_column is None
            or not (directed := self._find_directed(self.direction_column)).any()
        ):
            return {}
        return {"directed": True} if directed.all() else {"direction_column": self.direction_column}

    def read_inputs(self, state: dict[str, Any], *, trained: bool) -> tuple[np.ndarray, np.ndarray]:
        """Mirror the edges and free their table. Returns the unscaled features of nodes and of its rows."""
        hint = "" if trained else ", or choose the columns with data.{}=[...]"
        values = self.table.read_features(state["edge_features"], hint.format("edge_features"))
        undirected = None
        if "direction_column" in state:
            undirected = ~self._find_directed(self.table.require_column(state["direction_column"]))
        self.table.release_cells()
        if not state["directed"]:
            # Tables list an undirected edge once or in both directions; either way it must count once.
            self.mirrored = find_one_way_edges(self.edges)
            if undirected is not None:
                self.mirrored &= undirected
            self.edges = np.concatenate([self.edges, self.edges.compress(self.mirrored, axis=0)[:, ::-1]])
        if not state["features"]:
            return compute_degree_feature(self.edges, self.nodes.row_count), values
        return self.nodes.read_features(state["features"], hint.format("features")), values

    def expand_rows(self, values: np.ndarray) -> np.ndarray:
        """From one row of `values` per row of the table to one per directed edge."""
        return np.concatenate([values, values.compress(self.mirrored, axis=0)])

    def write_arrays(self, write: Write, x: np.ndarray, values: np.ndarray, state: dict[str, Any]) -> None:
        source = state.get("source", {})
        write(x=scale_values(x, state["scaling"], source.get("constant_features", ())))
        edge_arrays = {}
        if state["weighted"]:
            edge_arrays["edge_weight"] = self.expand_rows(
                scale_weights(values[:, 0], state.get("weight_scale", 1))
            )
        elif values.size:
            constant = source.get("constant_edge_features", ())
            edge_arrays["edge_attr"] = self.expand_rows(scale_values(values, state["edge_scaling"], constant))
        write_graph(write, self.edges, len(x), mirror=False, **edge_arrays)

    def _states_direction(self, column: str) -> bool:
        values = self.table.get_distinct(column, 10)
        flags = _FLAG_VALUES if "directed" in column.lower() else ()
        return bool(values) and values <= {"directed", "undirected", "mutual", *flags}

    def _find_directed(self, column: str) -> np.ndarray:
        return self.table.match_cells(column, "directed|true|1|yes|t|y")


def _fit_scalings(
    graph: _EdgeList,
    x: np.ndarray,
    values: np.ndarray,
    train: np.ndarray,
    reader: dict[str, Any],
    source: dict[str, Any],
) -> None:
    """Add the statistics of the `train` nodes, and of the edges into them, to `reader` and `source`."""
    reader["scaling"] = fit_scaling(x[train])
    source["constant_features"] = find_constant_columns(x[train], x)
    training_values = values[:0]
    if values.size:
        is_training_node = np.zeros(len(x), bool)
        is_training_node[train] = True
        listed, reverse = np.split(is_training_node[graph.edges[:, 1]], [len(values)])
        mirrored = graph.mirrored.copy()
        mirrored[graph.mirrored] = reverse
        training_values = np.concatenate([values.compress(rows, axis=0) for rows in (listed, mirrored)])
    if not reader["weighted"]:
        reader["edge_scaling"] = fit_scaling(training_values)
        source["constant_edge_features"] = find_constant_columns(training_values, values)
        return
    weight_scale = fit_weight_scale(training_values if training_values.any() else values)
    source["mean_weight"] = weight_scale
    if weight_scale != 1:
        reader["weight_scale"] = weight_scale


def _read_nodes(path: Path, id_names: list[str], other_names: list[str]) -> tuple[Table, str]:
    """The table of nodes and its id column."""
    from deepergcn.data.io.tables import read_table

    nodes = read_table(path, [*(id_names or ID_NAMES), *other_names])
    id_column = (
        nodes.require_column(id_names[0], "id_column")
        if id_names
        else nodes.find_column(*ID_NAMES) or nodes.columns[0]
    )
    nodes.reject_rows(nodes.match_cells(id_column, ""), id_column, "is empty; every node needs an id")
    nodes.reject_rows(nodes.find_repeated(id_column), id_column, "is the id of an earlier node too")
    return nodes, id_column


def _infer_target(nodes: Table, reserved: list[str]) -> str:
    if column := nodes.find_column(*LABEL_NAMES):
        return column
    x, y = nodes.find_column("x"), nodes.find_column("y")
    if y is None:
        return nodes.infer_target_column(reserved)
    others = [name for name in nodes.named_columns if name not in (*reserved, x, y)]
    if x and others and nodes.is_numeric(y) and not nodes.get_distinct(y, 2):
        raise UserError(
            f"{nodes.name} has the columns {x!r} and {y!r}, so {y!r} may be a coordinate and not the label. "
            f"Set data.target={y}, or name one of {format_names(others)}."
        )
    return y


def _require_files(path: str | Path | None) -> list[Path]:
    if path is None or not Path(str(path)).expanduser().is_dir():
        raise UserError(f"data.path must be a directory with nodes.csv and edges.csv, not {path}.")
    return [options.require_table_file(Path(str(path)) / name) for name in ("nodes.csv", "edges.csv")]
