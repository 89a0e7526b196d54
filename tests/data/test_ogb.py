import gzip
import math
import shutil
import subprocess
import sys
from fractions import Fraction

import numpy as np
import pytest
import torch
from data_tools import concatenate_labels, get_loaders, get_single_batch, sort_edges
from ogb_layouts import write_csv, write_dataset
from sklearn.linear_model import LogisticRegression
from torch_geometric.utils import add_self_loops, scatter, to_undirected

from deepergcn.data import OGBGraphs, OGBLinks, OGBNodes
from deepergcn.data.datasets import ogb_sets
from deepergcn.data.io import ogb_files
from deepergcn.data.io.ogb_adapter import import_offline
from deepergcn.data.transforms import edge_lists
from deepergcn.errors import UserError

graph_package, node_package, link_package = (
    import_offline(f"ogb.{level}proppred") for level in ("graph", "node", "link")
)


@pytest.fixture(autouse=True)
def tiny_blocks(request, monkeypatch, tmp_path):
    """Make generated files span many blocks, as the real ones do."""
    if "real_data" not in request.fixturenames:
        monkeypatch.setenv("DEEPERGCN_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(ogb_files, "CELLS_PER_READ", 5000)
        for module in (edge_lists, ogb_sets):
            monkeypatch.setattr(module, "CHUNK", 300)


def assert_same_graphs(data, reference):
    for split, loader in list(get_loaders(data).items())[1:]:
        batch, index = get_single_batch(loader), reference.get_idx_split()[split]
        graphs = [reference.graphs[i] for i in index]
        offsets = np.cumsum([0] + [graph["num_nodes"] for graph in graphs])
        edge_index = np.hstack([graph["edge_index"] + offsets[i] for i, graph in enumerate(graphs)])
        edge_attr = np.vstack([graph["edge_feat"] for graph in graphs])
        assert np.array_equal(
            sort_edges(batch.edge_index, batch.edge_attr), sort_edges(edge_index, edge_attr)
        )
        assert (batch.edge_index[1].diff() >= 0).all()
        if data.name == "ogbg-ppa":
            assert torch.allclose(batch.x, scatter(torch.tensor(edge_attr), torch.tensor(edge_index[1])))
        else:
            assert np.array_equal(batch.x, np.vstack([graph["node_feat"] for graph in graphs]))

        labels = reference.labels[index]
        outputs = torch.randn(len(index), data.spec.out_channels, generator=torch.manual_seed(0))
        predictions = outputs.argmax(1, keepdim=True).numpy() if data.name == "ogbg-ppa" else outputs.numpy()
        if data.spec.task == "regression":
            train = reference.labels[reference.get_idx_split()["train"]]
            predictions = predictions * train.std() + train.mean()
        expected = graph_package.Evaluator(data.name).eval({"y_true": labels, "y_pred": predictions})
        assert data.compute_score(outputs, batch.y) == pytest.approx(expected[data.spec.metric], rel=1e-5)


@pytest.mark.parametrize("name", ["ogbg-molhiv", "ogbg-molpcba", "ogbg-molesol", "ogbg-ppa"])
def test_graph_sets_equal_ogbs_reading(tmp_path, name):
    (write_dataset(tmp_path, name) / "processed").mkdir()
    data = OGBGraphs(name, root=tmp_path)
    assert_same_graphs(data, graph_package.GraphPropPredDataset(name, root=tmp_path))
    assert data.spec.generated and "generated" in data.notes[0]


@pytest.mark.parametrize("name", ["ogbg-molbace", "ogbg-molesol", "ogbg-moltox21"])
def test_real_molecules_equal_ogbs_reading(real_data, tmp_path, name):
    directory = tmp_path / name.replace("-", "_")
    (directory / "processed").mkdir(parents=True)
    for entry in (real_data / directory.name).iterdir():
        (directory / entry.name).symlink_to(entry)
    data = OGBGraphs(name, root=real_data, batch_size=100)
    assert_same_graphs(data, graph_package.GraphPropPredDataset(name, root=tmp_path))
    assert not data.spec.generated


def test_real_molhiv_has_the_published_sizes(real_data):
    data = OGBGraphs("ogbg-molhiv", root=real_data)
    splits = [list(loader) for loader in get_loaders(data).values()]
    assert [sum(batch.num_graphs for batch in split) for split in splits] == [32_901, 4_113, 4_113]
    assert sum(len(batch.x) for split in splits for batch in split) == 1_049_163
    assert sum(batch.edge_index.shape[1] for split in splits for batch in split) == 2_259_376


@pytest.mark.parametrize(
    ("name", "channels"),
    [("ogbn-arxiv", (128, 40)), ("ogbn-products", (100, 47)), ("ogbn-proteins", (16, 112))],
)
def test_node_sets_equal_ogbs_reading(tmp_path, name, channels):
    (write_dataset(tmp_path, name) / "processed").mkdir()
    reference = node_package.NodePropPredDataset(name, root=tmp_path)
    graph, data = reference.graph, OGBNodes(name, root=tmp_path)
    assert (data.spec.in_channels, data.spec.out_channels) == channels
    batches = {split: get_single_batch(loader) for split, loader in get_loaders(data).items()}
    for split, batch in batches.items():
        assert np.array_equal(batch.index, reference.get_idx_split()[split])
        assert np.array_equal(batch.y.reshape(len(batch.y), -1), reference.labels[batch.index])

    edge_index = torch.tensor(graph["edge_index"])
    if name == "ogbn-proteins":
        assert torch.allclose(batch.x[:, :8], scatter(torch.tensor(graph["edge_feat"]), edge_index[1]))
        assert np.array_equal(batch.x[:, 8:], graph["node_species"] == np.unique(graph["node_species"]))
    else:
        edge_index, _ = add_self_loops(to_undirected(edge_index), num_nodes=graph["num_nodes"])
        assert np.array_equal(batch.x, graph["node_feat"])
    assert np.array_equal(
        sort_edges(batch.edge_index, batch.edge_attr), sort_edges(edge_index, graph["edge_feat"])
    )
    assert (batch.edge_index[1].diff() >= 0).all()

    train = batches["train"]
    model = LogisticRegression(max_iter=500).fit(
        train.x[train.index], train.y.reshape(len(train.y), -1)[:, 0]
    )
    assert model.score(batch.x[batch.index], batch.y.reshape(len(batch.y), -1)[:, 0]) > 0.8
    perfect = batch.y if name == "ogbn-proteins" else torch.eye(channels[1])[batch.y]
    assert data.compute_score(perfect, batch.y) == 1


def test_proteins_species_file_may_have_its_name_from_the_archive(tmp_path):
    raw = write_dataset(tmp_path, "ogbn-proteins") / "raw"
    before = OGBNodes("ogbn-proteins", root=tmp_path).fingerprint
    (raw / "node_species.csv.gz").rename(raw / "species.csv.gz")
    assert OGBNodes("ogbn-proteins", root=tmp_path).fingerprint == before


@pytest.mark.parametrize("name", ["ogbl-collab", "ogbl-ddi"])
def test_link_sets_equal_ogbs_reading(tmp_path, name):
    (write_dataset(tmp_path, name) / "processed").mkdir()
    reference, data = link_package.LinkPropPredDataset(name, root=tmp_path), OGBLinks(name, root=tmp_path)
    with torch.serialization.safe_globals(
        [np.ndarray, np.dtype, np.dtypes.Int64DType, np.empty(0).__reduce__()[0]]
    ):
        split = reference.get_edge_split()["test"]
    batch = get_single_batch(data.test_dataloader())
    assert np.array_equal(sort_edges(batch.edge_index), sort_edges(reference.graph["edge_index"]))
    assert np.array_equal(batch.positives.T, split["edge"]) and np.array_equal(
        batch.negatives.T, split["edge_neg"]
    )
    assert np.array_equal(batch.x, np.arange(300) if name == "ogbl-ddi" else reference.graph["node_feat"])

    adjacency = torch.zeros(300, 300).index_put_(tuple(batch.edge_index), torch.tensor(1.0))
    positive, negative = (
        (adjacency @ adjacency)[tuple(pairs)] for pairs in (batch.positives, batch.negatives)
    )
    expected = link_package.Evaluator(name).eval({"y_pred_pos": positive, "y_pred_neg": negative})
    assert (
        data.compute_score(torch.cat([positive, negative]), batch.y.flatten())
        == expected[data.spec.metric]
        > 0.8
    )


def test_real_ddi_passes_no_message_along_a_held_out_edge(real_data):
    data = OGBLinks("ogbl-ddi", root=real_data, batch_size=65536)
    train, valid, test = (next(iter(loader)) for loader in get_loaders(data).values())
    assert train.edge_index is valid.edge_index is test.edge_index
    assert (train.edge_index.shape[1], len(valid.y), len(test.y)) == (
        2_135_822,
        133_489 + 101_882,
        133_489 + 95_599,
    )
    adjacency = torch.zeros(4267, 4267, dtype=torch.bool).index_put_(
        tuple(train.edge_index), torch.tensor(True)
    )
    assert not any(
        adjacency[tuple(pairs)].any() for pairs in (valid.positives, test.positives, train.negatives)
    )


def test_saturated_logits_are_scored_and_undefined_scores_are_nan(tmp_path):
    write_dataset(tmp_path, "ogbg-molhiv")
    data = OGBGraphs("ogbg-molhiv", root=tmp_path)
    y = concatenate_labels(data.val_dataloader())
    assert data.compute_score((50 + 10 * y).bfloat16(), y) == 1
    assert math.isnan(data.compute_score(y / 0, y))
    assert math.isnan(data.compute_score(y, torch.ones_like(y)))
    assert math.isnan(data.compute_score(y[:0], y[:0]))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path, rows: path.write_bytes(path.read_bytes()[:-30]), "ends early"),
        (lambda path, rows: path.write_bytes(path.read_bytes()[:-8] + bytes(8)), "CRC"),
        (lambda path, rows: write_csv(path, rows[:-1]), "ends early"),
        (lambda path, rows: write_csv(path, np.vstack([rows, rows[:1]])), "more rows"),
        (lambda path, rows: write_csv(path, rows + 1), "does not exist"),
    ],
)
def test_damaged_files_are_named(tmp_path, change, message):
    path = write_dataset(tmp_path, "ogbg-molhiv") / "raw/edge.csv.gz"
    change(path, np.loadtxt(path, delimiter=",", dtype=int))
    with pytest.raises(UserError, match=f"edge.csv.gz is damaged: .*{message}"):
        OGBGraphs("ogbg-molhiv", root=tmp_path).prepare_data()


def test_link_splits_may_hold_only_arrays(tmp_path):
    torch.save({"edge": Fraction(1, 2)}, write_dataset(tmp_path, "ogbl-ddi") / "split/target/train.pt")
    with pytest.raises(UserError, match="other than arrays"):
        OGBLinks("ogbl-ddi", root=tmp_path).prepare_data()


def test_fingerprint_follows_the_content(tmp_path):
    directory = write_dataset(tmp_path / "first", "ogbg-molhiv")
    before = OGBGraphs("ogbg-molhiv", root=directory.parent).fingerprint
    copy = shutil.copytree(directory, tmp_path / "second" / directory.name)
    (copy / "RELEASE_v1.txt").unlink()  # ogb would ask whether to delete the directory
    labels = copy / "raw/graph-label.csv.gz"
    text = gzip.decompress(labels.read_bytes())
    labels.write_bytes(gzip.compress(text, compresslevel=1))
    assert OGBGraphs("ogbg-molhiv", root=copy.parent, seed=5).fingerprint == before
    labels.write_bytes(gzip.compress(text.replace(b"0", b"1", 1)))
    assert OGBGraphs("ogbg-molhiv", root=copy.parent).fingerprint != before


@pytest.mark.slow
def test_ogb_is_used_without_pyg_or_its_version_check(tmp_path):
    write_dataset(tmp_path, "ogbg-molhiv")
    OGBGraphs("ogbg-molhiv", root=tmp_path).prepare_data()
    script = f"""
import sys, types
# A stub, so that a broken block could not reach the network.
sys.modules["outdated"] = types.SimpleNamespace(check_outdated=print)
from deepergcn.data import OGBGraphs
from deepergcn.data.io import ogb_adapter
data = OGBGraphs("ogbg-molhiv", root={str(tmp_path)!r})
[batch] = data.val_dataloader()
assert not {{"ogb", "pandas", "sklearn"}} & set(sys.modules)
assert data.compute_score(batch.y, batch.y) == 1
assert ogb_adapter.import_offline("ogb.version").check_outdated is None
assert "torch_geometric" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
