import pickle

import numpy as np
import pytest
import torch
from data_tools import attach_trainer, get_loaders, get_single_batch, sort_edges
from hypothesis import given
from hypothesis import strategies as st
from ogb_layouts import write_dataset
from torch_geometric.data import Batch, Data
from torch_geometric.utils import subgraph

from deepergcn.data import OGBGraphs, OGBLinks, OGBNodes, samplers
from deepergcn.data.store import collect_arrays
from deepergcn.data.transforms import edge_lists
from deepergcn.errors import UserError


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    root = tmp_path_factory.mktemp("ogb")
    for name in ("ogbg-molhiv", "ogbn-proteins", "ogbl-ddi"):
        write_dataset(root, name)
    return root


@given(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 9)), min_size=1, max_size=8), st.integers(0, 99))
def test_collation_equals_pygs(sizes, seed):
    rng = np.random.default_rng(seed)
    graphs = [
        Data(torch.tensor(rng.random((n, 2))), torch.tensor(rng.integers(n, size=(2, e))), torch.rand(e, 3))
        for n, e in sizes
    ]

    def write_arrays(write):
        edges = np.concatenate([graph.edge_index.T for graph in graphs])
        features = np.concatenate([graph.edge_attr for graph in graphs])
        edge_lists.write_edges(write, edges, np.array(sizes), edge_attr=features)
        write(x=np.concatenate([graph.x for graph in graphs]))

    indices = rng.integers(len(graphs), size=5)
    actual = samplers.GraphSampler(collect_arrays(write_arrays), "graph", 5).collate(indices)
    expected = Batch.from_data_list([graphs[i] for i in indices])
    assert torch.equal(actual.x, expected.x.float()) and torch.equal(actual.graph_of_node, expected.batch)
    assert np.array_equal(*(sort_edges(batch.edge_index, batch.edge_attr) for batch in (actual, expected)))
    assert (actual.edge_index[1].diff() >= 0).all() and actual.edge_index.is_contiguous()


@given(st.integers(8, 70), st.integers(2, 9), st.integers(1, 4))
def test_ranks_take_equal_steps_and_see_each_graph_once(graphs, batch_size, world_size):
    arrays = {"x": np.arange(graphs)[:, None, None], "adj": np.eye(1), "train": np.arange(graphs)}
    sampler = samplers.GraphSampler(arrays, "graph", batch_size)
    shards = [
        list(sampler.iterate_train_batches(np.random.default_rng(0), r, world_size))
        for r in range(world_size)
    ]
    assert {len(shard) for shard in shards} == {sampler.count_train_steps(world_size)}
    batches = [batch.x.flatten().tolist() for shard in shards for batch in shard]
    assert sorted(graph for batch in batches for graph in batch) == list(range(graphs))
    assert all(2 <= len(batch) <= batch_size + 2 for batch in batches)


@pytest.mark.parametrize(
    "make_data",
    [
        lambda root: OGBGraphs("ogbg-molhiv", root=root, batch_size=2),
        lambda root: OGBNodes("ogbn-proteins", root=root, parts=4, eval_parts=5),
        lambda root: OGBNodes("ogbn-proteins", root=root, parts=4),
    ],
)
@pytest.mark.parametrize("world_size", [2, 7])
def test_evaluation_batches_are_the_same_on_any_number_of_ranks(root, make_data, world_size):
    shards = [
        attach_trainer(make_data(root), rank=r, world_size=world_size).val_dataloader()
        for r in range(world_size)
    ]
    assert [len(list(shard)) for shard in shards] == [len(shard) for shard in shards]
    single_rank = list(make_data(root).val_dataloader())
    assert all(list(shard) == [None] for shard in shards[len(single_rank) :])
    assert sorted(b.x.tolist() for shard in shards[: len(single_rank)] for b in shard) == sorted(
        b.x.tolist() for b in single_rank
    )
    assert sum(len(batch.y) for batch in single_rank) == len(make_data(root).store.arrays["valid"])


@pytest.mark.parametrize(
    ("make_data", "field"),
    [
        (lambda **common: OGBGraphs("ogbg-molhiv", **common), "x"),
        (lambda **common: OGBNodes("ogbn-proteins", parts=3, **common), "x"),
        (lambda **common: OGBLinks("ogbl-ddi", batch_size=500, **common), "negatives"),
    ],
)
def test_an_epoch_is_a_function_of_seed_and_epoch(root, make_data, field):
    def drawn(loader):
        return [getattr(batch, field).tolist() for batch in loader]

    state = torch.get_rng_state()
    data = attach_trainer(make_data(root=root, seed=0))
    loader = data.train_dataloader()
    first = drawn(loader)
    started_early = iter(loader)
    data.trainer.current_epoch = 1
    assert (
        drawn(started_early)
        == drawn(attach_trainer(make_data(root=root, seed=0), epoch=1).train_dataloader())
        != first
    )
    assert drawn(make_data(root=root, seed=1).train_dataloader()) not in (first, drawn(loader))
    assert torch.equal(state, torch.get_rng_state())


def test_parts_are_induced_subgraphs_that_cover_the_graph(root, monkeypatch):
    monkeypatch.setattr(samplers, "CHUNK", 1000)
    whole = get_single_batch(OGBNodes("ogbn-proteins", root=root).train_dataloader())
    number = {tuple(row): node for node, row in enumerate(whole.x.tolist())}
    label = dict(zip(whole.index.tolist(), whole.y.tolist(), strict=True))
    observed = []
    for part in OGBNodes("ogbn-proteins", root=root, parts=3).train_dataloader():
        nodes = torch.tensor([number[tuple(row)] for row in part.x.tolist()])
        edge_index, edge_attr = subgraph(nodes, whole.edge_index, whole.edge_attr, relabel_nodes=True)
        assert torch.equal(part.edge_index, edge_index) and torch.equal(part.edge_attr, edge_attr)
        assert part.y.tolist() == [label.pop(node) for node in nodes[part.index].tolist()]
        observed += nodes.tolist()
    assert sorted(observed) == list(range(len(whole.x))) and not label


def test_every_rank_gets_a_part_with_labels_in_every_step(root):
    for rank in range(2):
        data = attach_trainer(OGBNodes("ogbn-proteins", root=root, parts=151), rank=rank, world_size=2)
        assert [len(batch.y) > 0 for batch in data.train_dataloader()] == [True] * 76
    with pytest.raises(UserError, match="at most 160"):
        OGBNodes("ogbn-proteins", root=root, parts=161).train_dataloader()


def test_whole_graph_batches_share_their_tensors(root):
    data = OGBNodes("ogbn-proteins", root=root)
    batches = [get_single_batch(loader) for loader in [*get_loaders(data).values(), data.train_dataloader()]]
    assert len({(id(batch.x), id(batch.edge_index), id(batch.edge_attr)) for batch in batches}) == 1
    assert (data.spec.full_batch, data.evaluation) == (True, "exact")
    parted = OGBNodes("ogbn-proteins", root=root, parts=2, eval_parts=2)
    assert (parted.spec.full_batch, parted.evaluation) == (False, "partitioned")


def test_link_training_visits_each_edge_once_with_unlinked_negatives(root):
    data = OGBLinks("ogbl-ddi", root=root, batch_size=500)
    batches = list(data.train_dataloader())
    positives = torch.cat([batch.positives for batch in batches], dim=1)
    assert np.array_equal(sort_edges(positives), sort_edges(data.store.arrays["train"].T))
    linked = set(map(tuple, batches[0].edge_index.T.tolist()))
    for batch in batches:
        assert batch.negatives.shape == batch.positives.shape
        assert linked.isdisjoint(map(tuple, batch.negatives.T.tolist()))


def test_a_pickled_module_excludes_its_arrays(root):
    data = OGBNodes("ogbn-proteins", root=root)
    x = get_single_batch(data.train_dataloader()).x
    assert len(pickle.dumps(data)) < 5000
    assert torch.equal(get_single_batch(pickle.loads(pickle.dumps(data)).train_dataloader()).x, x)
