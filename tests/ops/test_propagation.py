import pytest
import torch
from aggregation_oracle import assert_close_at_scale, make_random_edges
from torch_geometric.nn.conv.gcn_conv import gcn_norm

from deepergcn.ops import Graph, NormalizedGraph, propagate


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(("nodes", "count", "width"), [(9, 40, 37), (4, 0, 3), (5, 200, 2)])
def test_matches_pyg_in_float64(short_segments, backend, device, weighted, nodes, count, width):
    torch.manual_seed(0)
    edge_index = make_random_edges(nodes, count)
    # Repeated self-loops get one weight, as PyG keeps an arbitrary one of them.
    weight = torch.rand(nodes, nodes)[tuple(edge_index)] if weighted else None
    x, grad = torch.randn(nodes, width).to(device).requires_grad_(), torch.randn(nodes, width)

    entries, values = gcn_norm(edge_index, weight.double() if weighted else None, nodes, dtype=torch.float64)
    matrix = torch.zeros(nodes, nodes).double().index_put_(tuple(entries.flip(0)), values, accumulate=True)
    graph = Graph.of(edge_index.to(device), nodes)
    out = propagate(x, NormalizedGraph.of(graph, weight.to(device) if weighted else None, x.dtype), backend)
    out.backward(grad.to(device))
    assert_close_at_scale(out.detach(), matrix @ x.detach().cpu().double(), 2e-5)
    assert_close_at_scale(x.grad, matrix.t() @ grad.double(), 2e-5)


def test_edge_weights_get_gradients():
    graph = Graph.of(make_random_edges(5, 10), 5)
    inputs = torch.randn(5, 3).double().requires_grad_(), (torch.rand(12).double() + 0.1).requires_grad_()
    assert torch.autograd.gradcheck(lambda x, w: propagate(x, NormalizedGraph.of(graph, w, x.dtype)), inputs)


def test_registration():
    graph, _, loops, scale = NormalizedGraph.of(Graph.of(make_random_edges(5, 10), 5), None, torch.float32)
    x = torch.randn(5, 3, requires_grad=True)
    args = x, graph.rowptr, graph.source, graph.order, None, loops, scale, False, "numba"
    assert set(torch.library.opcheck(torch.ops.deepergcn.propagate.default, args).values()) == {"SUCCESS"}
