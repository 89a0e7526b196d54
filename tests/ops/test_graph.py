import gc
import weakref

import pytest
import torch
from aggregation_oracle import make_random_edges
from hypothesis import given
from hypothesis import strategies as st

from deepergcn.ops import Graph, aggregate
from deepergcn.ops.graph import sort_with_torch


@given(nodes=st.integers(1, 9), count=st.integers(0, 40), seed=st.integers(0, 99))
def test_holds_the_same_edges(nodes, count, seed):
    edge_index = make_random_edges(nodes, count, seed)
    graph = Graph.of(edge_index, nodes)
    on_other_devices = Graph(*sort_with_torch(*edge_index, nodes), nodes)
    for each, edges in [
        (graph, edge_index),
        (on_other_devices, edge_index),
        (graph.reversed(), edge_index.flip(0)),
    ]:
        assert torch.equal(
            torch.stack([each.source, each.compute_targets()]), each.sort_edge_values(edges.t()).t()
        )


def test_is_built_once_and_freed_with_its_edges():
    edge_index = make_random_edges(5, 10)
    rowptr = weakref.ref(Graph.of(edge_index, 5).rowptr)
    assert Graph.of(edge_index, 5).rowptr is rowptr()
    del edge_index
    gc.collect()
    assert rowptr() is None


@pytest.mark.parametrize("view", [lambda edges: edges, lambda edges: edges.data, lambda edges: edges.numpy()])
def test_is_never_stale(view):
    x, edge_index = torch.randn(5, 3), make_random_edges(5, 10)
    before = aggregate(x, edge_index)
    view(edge_index)[1, 0] = 4
    assert torch.equal(aggregate(x, edge_index), aggregate(x, edge_index.clone()))
    assert not torch.equal(aggregate(x, edge_index), before)


def test_owns_its_cache_without_reference_cycles():
    edge_index = make_random_edges(5, 10)
    graph = Graph.of(edge_index, 5)
    assert graph is Graph.of(edge_index, 5)
    assert graph.presorted().reversed() is graph.presorted().reversed() is not graph.reversed()
    transpose = weakref.ref(graph.presorted().reversed())
    del graph, edge_index
    assert transpose() is None


def test_compiled_operators_keep_edge_orders_apart():
    graph = Graph.of(make_random_edges(5, 10), 5)
    for each in graph, graph.presorted(), graph:
        first, second = (
            Graph.from_operator_inputs(each.rowptr, each.source, each.order, 5) for _ in range(2)
        )
        assert first is second
        assert torch.equal(first.reversed().order, each.reversed().order)


def test_nothing_is_cached_under_a_transform():
    graph = Graph.of(make_random_edges(5, 10), 5)
    torch.func.grad(lambda x: graph.get_cached("key", lambda: x * 2).sum())(torch.ones(2))
    assert graph.get_cached("key", lambda: "built later") == "built later"


def test_is_checked_again_for_fewer_nodes():
    edge_index = torch.tensor([[4], [0]])
    aggregate(torch.ones(5, 3), edge_index)
    with pytest.raises(IndexError):
        aggregate(torch.ones(4, 3), edge_index)


def test_built_in_inference_mode_is_usable_in_training():
    x, edge_index = torch.ones(2, 1, requires_grad=True), torch.tensor([[0], [1]])
    with torch.inference_mode():
        aggregate(x, edge_index)
    aggregate(x, edge_index).sum().backward()
    assert x.grad.tolist() == [[1], [0]]


@pytest.mark.parametrize("edge_index", [torch.zeros(2, 3), torch.zeros(3, 2).long(), torch.zeros(2).long()])
def test_refuses_other_shapes(edge_index):
    with pytest.raises(ValueError, match=r"shape \[2, E\]"):
        Graph.of(edge_index, 3)


def test_is_an_input_of_compiled_code():
    x, graph = torch.randn(5, 3, requires_grad=True), Graph.of(make_random_edges(5, 10), 5)
    outputs = [
        function(x, graph)
        for function in (torch.compile(aggregate, fullgraph=True, backend="aot_eager"), aggregate)
    ]
    torch.testing.assert_close(*[(out, *torch.autograd.grad(out.sum(), x)) for out in outputs])
