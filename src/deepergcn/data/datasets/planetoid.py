"""Cora, CiteSeer and PubMed with the public split (Yang, Cohen and Salakhutdinov, 2016)."""

import pickle
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal

import numpy as np

from deepergcn.data import options
from deepergcn.data.datamodule import GraphData
from deepergcn.data.datasets.published import compare_size
from deepergcn.data.io.download import ensure_published_files
from deepergcn.data.spec import DataSpec
from deepergcn.data.store import Description, Store, Write, cached
from deepergcn.data.transforms.edge_lists import make_simple_graph, write_graph
from deepergcn.errors import UserError

URL = "https://github.com/kimiyoung/planetoid/raw/master/data"
DIRECTORY_NAMES = {"cora": "Cora", "citeseer": "CiteSeer", "pubmed": "PubMed"}
# `x` is never read, but PyG needs it to share the directory.
PARTS = ("x", "y", "allx", "ally", "tx", "ty", "graph", "test.index")
VALIDATION_NODES = 500
CHECKSUMS = {
    "ind.cora.allx": "9419ba2f26f5c35243db64aba110e0f35a04851609e0dc5433450676ca6b8543",
    "ind.cora.ally": "2b998f5cc7fedc86e7f97ca2498f47a1ffc1462c29e2d578b23bf3f62b6e7d71",
    "ind.cora.graph": "58f13302f39dde8852dad6fe6d15b89b077b6d7f837626bce671ef80344b383d",
    "ind.cora.test.index": "297ce89af2b51a6a194181c7dbe1796c6a1cf9cd9349a88383b1b1e227867875",
    "ind.cora.tx": "b9afbaa4a400df991f6f02ef677e1e44da55ffc04801fd02f9e673987829226a",
    "ind.cora.ty": "41f5ac76596a1699cc33f53084a2419e92961c42bb75f36fc38e616d348532ad",
    "ind.cora.x": "23cfa55d91c6f624233f5eb7b6e3f141f1bd2b2ae39608a63cf5d084bb27baab",
    "ind.cora.y": "94465c14eb53e04ca262198dcbb2521ee8af60fb3f3d546cd6ca24a511b0e7d1",
}


class Planetoid(GraphData):
    """A citation graph. `normalize_features` makes each row of word counts sum to 1."""

    @options.validate_options
    def __init__(
        self, name: Literal["cora", "citeseer", "pubmed"], *, normalize_features: bool = False, **common: Any
    ) -> None:
        super().__init__(**common)
        self.name: str = name
        self.normalize_features = normalize_features

    def load(self) -> Store:
        names = [f"ind.{self.name}.{part}" for part in PARTS]
        files = ensure_published_files(
            self.root, f"{DIRECTORY_NAMES[self.name]}/raw", URL, {n: CHECKSUMS.get(n) for n in names}
        )
        return cached(
            lambda write: self._write_arrays(write, dict(zip(PARTS, files, strict=True))),
            root=self.root,
            name=self.name,
            files=files,
            options=self.normalize_features,
        )

    def _write_arrays(self, write: Write, files: dict[str, Path]) -> Description:
        raw = {part: _read_part(path) for part, path in files.items()}
        allx_count, test = len(raw["allx"]), raw["test.index"]
        # CiteSeer's test indices have gaps: isolated nodes that get neither features nor a split.
        node_count = int(test.max()) + 1
        x, y = np.zeros((node_count, raw["allx"].shape[1]), np.float32), np.full(node_count, -1)
        x[:allx_count], x[test] = raw["allx"], raw["tx"]
        y[:allx_count], y[test] = raw["ally"].argmax(axis=1), raw["ty"].argmax(axis=1)
        if self.normalize_features:
            sums = x.sum(axis=1, keepdims=True)
            x /= np.where(sums == 0, 1, sums)
        edges = np.array([(node, other) for node, others in raw["graph"].items() for other in others])
        write_graph(write, make_simple_graph(edges, node_count), node_count)
        train = np.arange(len(raw["y"]))
        write(x=x, y=y, train=train, valid=len(train) + np.arange(VALIDATION_NODES), test=np.sort(test))
        notes = compare_size(self.name, node_count)
        spec = DataSpec(
            name=self.name,
            level="node",
            task="multiclass",
            metric="acc",
            in_channels=x.shape[1],
            out_channels=raw["ally"].shape[1],
            generated=bool(notes),
        )
        return Description(spec, notes=notes)


class _SparseRows:
    """Receives the attributes of a pickled SciPy CSR matrix."""

    def to_dense(self) -> np.ndarray:
        state = vars(self)
        matrix = np.zeros(state["_shape"], np.float32)
        matrix[np.arange(len(matrix)).repeat(np.diff(state["indptr"])), state["indices"]] = state["data"]
        return matrix


class _ArrayUnpickler(pickle.Unpickler):
    """Builds arrays, lists and dicts, and rejects every other global."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            ("numpy", "ndarray"): np.ndarray,
            ("numpy", "dtype"): np.dtype,
            ("numpy.core.multiarray", "_reconstruct"): np.empty(0).__reduce__()[0],
            ("scipy.sparse.csr", "csr_matrix"): _SparseRows,
            ("collections", "defaultdict"): defaultdict,
            ("__builtin__", "list"): list,
        }
        if (module, name) not in allowed:
            raise pickle.UnpicklingError(f"it references {module}.{name}")
        return allowed[module, name]


def _read_part(path: Path) -> Any:
    try:
        if path.suffix == ".index":
            return np.loadtxt(path, dtype=np.int64)
        with path.open("rb") as file:
            value = _ArrayUnpickler(file, encoding="latin1").load()  # written by Python 2
    except (pickle.UnpicklingError, EOFError, ValueError) as error:
        raise UserError(
            f"{path} is not a Planetoid file: {error}. Move {path.parent} away to fetch a fresh copy."
        ) from error
    return value.to_dense() if isinstance(value, _SparseRows) else value
