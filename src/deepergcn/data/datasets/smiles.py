"""Users' tables of molecules."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from deepergcn.data import options
from deepergcn.data.datamodule import GraphData, log
from deepergcn.data.prediction import PredictionInputs, make_graph_loader
from deepergcn.data.spec import DataSpec
from deepergcn.data.store import Description, Store, Write, cache_user_files, collect_arrays, hash_json
from deepergcn.data.transforms import labels, splits
from deepergcn.data.transforms.columns import find_split_columns, read_group_keys, read_split
from deepergcn.data.transforms.groups import factorize_values, join_groups
from deepergcn.data.transforms.measurements import find_relation_columns
from deepergcn.data.transforms.molecules import ATOM_FEATURES, BOND_FEATURES, Molecules, parse_molecules
from deepergcn.errors import UserError

if TYPE_CHECKING:
    from deepergcn.data.io.tables import Table

MAX_LISTED_ERRORS = 200


class SmilesTable(GraphData):
    """Molecules with one `target` column or several. The split follows a `split` column, else scaffolds."""

    @options.validate_options
    def __init__(
        self,
        path: str | Path | None,
        *,
        target: str | Sequence[str] | None = None,
        smiles_column: str = "smiles",
        task: labels.TaskOption = "auto",
        split: Literal["auto", "scaffold", "random", "column"] = "auto",
        split_seed: options.NonNegativeInt = 0,
        group_column: str | Sequence[str] | None = None,
        missing_values: Sequence[str | float] | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.path = options.require_table_file(path)
        self.targets = options.parse_names(target)
        self.smiles_column = str(smiles_column)
        self.task = task
        self.split = split
        self.split_seed = split_seed
        self.group_columns = options.parse_optional_names(group_column)
        self.missing_values = options.parse_optional_names(missing_values)
        if split_seed and split != "random":
            raise UserError(f"data.split_seed={split_seed} applies only to data.split=random, not {split}.")

    def load(self) -> Store:
        columns = [self.targets, self.smiles_column, self.group_columns]
        settings = [self.path.name, columns, self.task, self.split, self.split_seed, self.missing_values]
        return cache_user_files(
            self._write_arrays, root=self.root, name="smiles", files=[self.path], options=settings
        )

    def _write_arrays(self, write: Write) -> Description:
        from deepergcn.data.io.tables import read_table

        table = read_table(self.path, [self.smiles_column, *self.targets])
        column = table.require_column(self.smiles_column, "smiles_column")
        targets = [table.require_column(name, "target") for name in self.targets]
        split_columns = find_split_columns(table, targets)
        keys = read_group_keys(table, self.group_columns, [column, *targets])
        targets = targets or [
            table.infer_target_column([column, *split_columns, *keys, *find_relation_columns(table)])
        ]
        encoded = labels.from_table(table, targets, self.task, self.missing_values)
        kind = self.split if self.split != "auto" else "column" if split_columns else "scaffold"
        given_codes = (
            read_split(table, split_columns or [table.require_column("split")]) if kind == "column" else None
        )

        log.info("Parsing %s molecules; this happens once.", f"{table.row_count:,}")
        smiles = table.cells[column].to_pylist()
        molecules = parse_molecules(smiles, scaffolds=kind == "scaffold", canonical=True)
        encoded = replace(encoded, y=encoded.y[molecules.rows])
        keys = {name: key[molecules.rows] for name, key in keys.items()}
        keys["identical molecules"] = factorize_values(molecules.canonical)
        groups = join_groups(keys)
        if given_codes is not None:
            codes = given_codes[molecules.rows]
        elif kind == "scaffold":
            joined = join_groups(keys | {"scaffolds": factorize_values(molecules.scaffolds)})
            codes = splits.make_scaffold_split(molecules.scaffolds if joined is None else joined.index)
        else:
            codes = splits.make_random_split(encoded, self.split_seed, groups=groups)
        arrays, reader, sizes = splits.apply_split(
            encoded, codes, groups=groups if given_codes is None else None
        )
        group_notes, summary = splits.describe_groups(groups, splits.parse_split(reader["split"]))
        molecules.write_arrays(write)
        write(**arrays)

        codes = np.full(table.row_count, splits.UNUSED)
        codes[molecules.rows] = splits.parse_split(reader["split"])
        reader |= {"kind": "smiles", "smiles_column": self.smiles_column, "split": splits.format_split(codes)}
        reader["identity"] = hash_json(smiles)
        spec = DataSpec(
            name="smiles",
            level="graph",
            node_encoder="atom",
            in_channels=ATOM_FEATURES,
            edge_input="bond",
            edge_channels=BOND_FEATURES,
            **encoded.get_spec_fields(),
        )
        notes = [encoded.describe_task("graph"), f"Split by {kind}: {sizes}.", *encoded.notes, *group_notes]
        if unparsed_count := table.row_count - len(molecules.rows):
            summary["unparsed_molecules"] = unparsed_count
        return Description(
            spec, reader, notes + _describe_parse_errors(table, molecules), summary=encoded.summary | summary
        )


def read_inputs(state: dict[str, Any], path: Path) -> PredictionInputs:
    import pandas as pd

    from deepergcn.data.io.tables import read_table

    table = read_table(path, [state["smiles_column"], "smiles"], keep_blank_cells=True)
    smiles = table.cells[
        table.find_column(state["smiles_column"]) or table.require_column("smiles")
    ].to_pylist()
    molecules = parse_molecules(smiles)
    for note in _describe_parse_errors(table, molecules):
        log.warning("%s", note)
    batches = make_graph_loader(collect_arrays(molecules.write_arrays), len(molecules.rows))
    rows = pd.DataFrame({column: table.get_text(column) for column in table.columns})
    is_training_data = hash_json(smiles) == state.get("identity")
    return PredictionInputs(
        batches, state, rows, is_training_data, molecules.rows, {"smiles_error": molecules.errors}
    )


def _describe_parse_errors(table: Table, molecules: Molecules) -> list[str]:
    rows = [row for row, error in enumerate(molecules.errors) if error]
    if not rows:
        return []
    lines = ", ".join(map(str, table.file.find_lines(rows[:MAX_LISTED_ERRORS])))
    suffix = " and more; `deepergcn predict` marks them all" if len(rows) > MAX_LISTED_ERRORS else ""
    return [
        f"{len(rows):,} of {table.row_count:,} molecules cannot be parsed and are left out: "
        f"{table.name}, lines {lines}{suffix}."
    ]
