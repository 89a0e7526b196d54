"""Minesweeper and Tolokers (Platonov et al., 2023)."""

from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from deepergcn.data import options
from deepergcn.data.datamodule import GraphData
from deepergcn.data.datasets.published import compare_size
from deepergcn.data.io.arrays import read_npz
from deepergcn.data.io.download import ensure_published_files
from deepergcn.data.spec import DataSpec
from deepergcn.data.store import SPLITS, Description, Store, Write, cached
from deepergcn.data.transforms.edge_lists import make_simple_graph, write_graph

URL = "https://github.com/yandex-research/heterophilous-graphs/raw/main/data"
CHECKSUMS = {
    "minesweeper": "e664c8dacf1e8ac466c2c09ed4b237bd2c5541f47a6eae9c6092cb87f16412b3",
    "tolokers": "dacf3ac94cec53d03cd2adb5255c08b33dee1656c33ca8164a464bd9450a1667",
}
MASKS = ("train_masks", "val_masks", "test_masks")


class Heterophilous(GraphData):
    """Binary node classification on one of the ten published splits."""

    @options.validate_options
    def __init__(
        self,
        name: Literal["minesweeper", "tolokers"],
        *,
        split: Annotated[int, Field(ge=0, le=9)] = 0,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.name: str = name
        self.split = split

    def load(self) -> Store:
        files = ensure_published_files(
            self.root, f"{self.name}/raw", URL, {f"{self.name}.npz": CHECKSUMS[self.name]}
        )
        return cached(
            lambda write: self._write_arrays(write, files[0]),
            root=self.root,
            name=self.name,
            files=files,
            options=self.split,
        )

    def _write_arrays(self, write: Write, path: Path) -> Description:
        raw = read_npz(path, required=("node_features", "node_labels", "edges", *MASKS))
        x = raw["node_features"].astype(np.float32)
        write(x=x, y=raw["node_labels"].astype(np.float32)[:, None])
        write_graph(write, make_simple_graph(raw["edges"], len(x)), len(x))
        write(
            **{
                split: np.flatnonzero(raw[mask][self.split])
                for split, mask in zip(SPLITS, MASKS, strict=True)
            }
        )
        notes = compare_size(self.name, len(x))
        spec = DataSpec(
            name=self.name,
            level="node",
            task="binary",
            metric="rocauc",
            in_channels=x.shape[1],
            out_channels=1,
            generated=bool(notes),
        )
        return Description(spec, notes=notes)
