"""Finding the two endpoint columns of an edge table, and resolving their ids to node indices."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from deepergcn.data.io.names import format_names, normalize_name, split_words
from deepergcn.data.io.tables import Table
from deepergcn.errors import UserError

SOURCE_NAMES = ("source", "src", "from", "source_id", "from_id")
TARGET_NAMES = ("target", "dst", "to", "target_id", "to_id", "dest", "destination")
_SOURCE_WORDS = {"source", "src", "from", "start", "origin", "sender", "head", "u"}
_TARGET_WORDS = {"target", "tgt", "dst", "dest", "destination", "to", "end", "receiver", "tail", "v"}
_NODE_WORDS = {"node", "vertex", "id", "idx", "index", "name"}
_OTHER_NAMES = {"id", "edge", "edge_id", "index", "idx", "row", "key", "graph_id", "weight", "label", "type"}
_SAMPLE_ROWS = 10_000
# Integer ids go through a lookup table if it has at most this many entries per node.
_MAX_TABLE_FACTOR = 16


def find_endpoints(table: Table, ids: pa.ChunkedArray, state: dict[str, Any] | None) -> list[str]:
    """The source and target columns: by name, else the two that hold node `ids`.

    With the reader `state` of a trained run, they are those that it was trained on, if the table has them.
    """
    trained_columns = [table.find_column(name) for name in (state or {}).get("source", {}).get("ends", ())]
    if trained_columns and all(trained_columns):
        return list(filter(None, trained_columns))
    named = [name for name in (table.find_column(*SOURCE_NAMES), table.find_column(*TARGET_NAMES)) if name]
    if len(named) == 2 and len(table.named_columns) == 2:
        return named
    if len(table.named_columns) < 2 or (
        len(named) < 2 and pc.all(pc.is_in(pa.array(table.named_columns[:2]), ids)).as_py()
    ):
        raise UserError(f"{table.name} needs a header row with the columns source and target.")
    if state is not None and "source" not in state:  # format 1 chose by position; its predictions must stay
        return named if len(named) == 2 else table.named_columns[:2]
    columns = [name for name in table.named_columns if normalize_name(name) not in _OTHER_NAMES]
    columns = columns if len(columns) >= 2 else table.named_columns
    node_counts = _count_nodes(table, columns, ids)
    if len(named) == 2 and all(name in node_counts for name in named):
        return named

    if len(node_counts) < 2:  # `resolve_endpoints` then names the first unknown id
        return named if len(named) == 2 else _match_names(columns) or columns[:2]
    candidates = list(node_counts)
    if endpoints := _match_names(candidates):
        return endpoints
    if len(named) == 2 and not node_counts.keys().isdisjoint(named):
        return named
    # A count or a type code can be a valid id in every row, but it names few different nodes.
    ranked = sorted(candidates, key=lambda name: -node_counts[name])
    if len(ranked) > 2 and node_counts[ranked[1]] < 2 * node_counts[ranked[2]]:
        raise UserError(
            f"{table.name}: the columns {format_names(candidates)} all hold node ids. "
            "Rename the endpoint columns to source and target."
        )
    endpoints = [name for name in candidates if name in ranked[:2]]
    first_words, second_words = map(split_words, endpoints)
    is_reversed = _TARGET_WORDS.intersection(first_words) or _SOURCE_WORDS.intersection(second_words)
    return endpoints[::-1] if is_reversed else endpoints


def resolve_endpoints(table: Table, endpoints: list[str], nodes: Table, id_column: str) -> np.ndarray:
    """The edges as int32 [rows, 2] of node indices."""
    ids = nodes.cells[id_column]
    edges = np.empty((table.row_count, 2), np.int32)
    pa.default_memory_pool().release_unused()  # other threads cannot reuse the parser's memory
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda end, indices: _look_up_ids(table.cells[end], ids, indices), endpoints, edges.T))
    for indices, end in zip(edges.T, endpoints, strict=True):
        if (unknown := indices < 0).any():
            sample = pa.chunked_array([_sample_cells(table, name) for name in endpoints])
            keys = [
                name
                for name in nodes.named_columns
                if name != id_column and pc.all(pc.is_in(sample, nodes.cells[name])).as_py()
            ]
            hint = f"; column {keys[0]!r} has these ids, so try data.id_column={keys[0]}" if keys else ""
            table.reject_rows(unknown, end, f"is not in column {id_column!r} of {nodes.name}{hint}")
    return edges


def _match_names(columns: list[str]) -> list[str] | None:
    """The one pair named like `source_node` and `target_node`, or like `gene1` and `gene2`."""
    by_words = {tuple(split_words(name)): name for name in columns}
    for first, second in ((_SOURCE_WORDS, _TARGET_WORDS), ({"1", "a"}, {"2", "b"}), ({"0"}, {"1"})):
        pairs = [
            [name, by_words[other]]
            for words, name in by_words.items()
            for index, word in enumerate(words)
            if word in first
            for replacement in second
            if (other := (*words[:index], replacement, *words[index + 1 :])) in by_words
        ]
        if len(pairs) > 1:  # such as source_node and source_port
            pairs = [pair for pair in pairs if set(split_words(pair[0])) <= first | _NODE_WORDS]
        if len(pairs) == 1:
            return pairs[0]
    return None


def _sample_cells(table: Table, column: str) -> pa.Array:
    step = table.row_count // _SAMPLE_ROWS + 1
    # Chunk by chunk, because `take` would first concatenate the whole column.
    return pa.concat_arrays([chunk[::step] for chunk in table.cells[column].chunks])


def _count_nodes(table: Table, columns: list[str], ids: pa.ChunkedArray) -> dict[str, int]:
    """For each column in which most sampled cells are ids: how many different nodes they name."""
    samples = pa.chunked_array([_sample_cells(table, name) for name in columns])
    indices = pc.index_in(samples, ids).fill_null(-1).to_numpy().reshape(len(columns), -1)
    return {
        name: len(np.unique(sample))
        for name, sample in zip(columns, indices, strict=True)
        if (sample >= 0).mean() >= 0.9
    }


def _look_up_ids(cells: pa.ChunkedArray, ids: pa.ChunkedArray, indices: np.ndarray) -> None:
    """Fill `indices` with each cell's index in `ids`, or -1."""
    with suppress(pa.ArrowInvalid):
        ids[:100].cast(pa.int64())  # a failing cast is slow on a long column
        integers = ids.cast(pa.int64())
        values = integers.to_numpy()
        low, high = int(values.min()), int(values.max())
        # Hashing strings is several times slower. Ids such as 007 are text.
        if integers.cast(pa.string()).equals(ids) and high - low < _MAX_TABLE_FACTOR * len(ids):
            lookup = np.full(high - low + 3, -1, np.int32)
            lookup[values - low + 1] = np.arange(len(ids))
            start = 0
            for chunk in cells.chunks:
                offsets = chunk.cast(pa.int64()).to_numpy() - low + 1
                indices[start : start + len(chunk)] = lookup.take(offsets, mode="clip")
                start += len(chunk)
            return
    indices[:] = pc.index_in(cells, ids).fill_null(-1).to_numpy()
