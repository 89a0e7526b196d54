import pytest
import torch
from aggregation_oracle import make_random_edges
from torch.testing import assert_close
from torch_geometric.nn import GCNConv

from deepergcn.models import GCN, predict_in_chunks
from deepergcn.nn import GraphConvolution
from deepergcn.nn.conv.base import Edges, GraphContext
from deepergcn.nn.conv.gcn import EdgeGraphConvolution

pytestmark = pytest.mark.usefixtures("fused_at_any_size")


def compute_expected(layer, x, adj):
    root = torch.diag_embed(adj.double().abs().sum(-1) ** -0.5)
    return (root @ adj.double() @ root @ x.double() @ layer.weight.double() + layer.bias.double()).float()


def make_biased_layer(inputs, outputs):
    layer = GraphConvolution(inputs, outputs)
    layer.bias.data.normal_()
    return layer


def test_sixteen_path_graphs():
    path = torch.ones(8, 8).triu(-1).tril(1)
    layer, x = make_biased_layer(32, 64), torch.randn(16, 8, 32)
    assert layer.weight.shape == (32, 64)
    for adj in path.expand(16, 8, 8), path, path.long(), path.bool():
        assert_close(layer(x, adj), compute_expected(layer, x, path))


@pytest.mark.parametrize(("inputs", "outputs"), [(3, 5), (5, 3)])
def test_weighted_and_directed_dense_equals_sparse(inputs, outputs):
    layer, x = make_biased_layer(inputs, outputs), torch.randn(2, 6, inputs)
    adj = torch.rand(2, 6, 6) * (torch.rand(2, 6, 6) < 0.5) + torch.eye(6) / 2
    assert_close(layer(x, adj), compute_expected(layer, x, adj))
    target, source = adj[0].nonzero(as_tuple=True)
    assert_close(layer(x[0], torch.stack([source, target]), adj[0, target, source]), layer(x, adj)[0])


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("row_sum", [1e-4, 0.0, -2.0])
def test_signed_weights_have_degrees_from_absolute_weights(seed, row_sum):
    torch.manual_seed(seed)
    adj, x = torch.randn(7, 7), torch.randn(7, 3)
    adj[:, 0] += row_sum - adj.sum(1)
    edge_index, weights = adj.nonzero().t().flip(0), adj[adj != 0]
    model = GCN(3, 8, 1, 4, norm="none", node_encoder="none", output_layer="conv")
    layer = model.last_convolution.conv
    expected = compute_expected(layer, x, adj)
    assert_close(layer(x, adj), expected)
    assert_close(layer(x, edge_index, weights), expected)
    assert_close(model(x, adj), expected)
    assert_close(model(x, edge_index, edge_weight=weights), expected)
    assert_close(predict_in_chunks(model, x, edge_index, edge_weight=weights, chunk_edges=9), expected)


def test_learned_adjacency_has_the_gradient_of_row_sums_at_zero():
    layer, x = make_biased_layer(3, 2), torch.randn(4, 3)
    adj = (torch.eye(4) + torch.ones(4, 4).triu()).requires_grad_()
    scale = adj.sum(1).rsqrt()
    expected = (scale[:, None] * adj * scale) @ x @ layer.weight
    assert_close(torch.autograd.grad(layer(x, adj).sum(), adj), torch.autograd.grad(expected.sum(), adj))


def test_zero_degree_node_gets_zero_and_finite_gradients():
    adj = torch.tensor([[1.0, 1, 0], [1, 1, 0], [0, 0, 0]], requires_grad=True)
    out = GraphConvolution(2, 2, bias=False)(torch.ones(1, 3, 2), adj)
    out.sum().backward()
    assert out[0, 2].tolist() == [0, 0]
    assert adj.grad.isfinite().all()


def test_keeps_the_inputs_dtype():
    out = GraphConvolution(2, 2).double()(torch.ones(1, 3, 2).double(), torch.eye(3))
    assert out.dtype == torch.float64


def test_sparse_matches_pyg():
    fused, reference = make_biased_layer(5, 4), GCNConv(5, 4)
    reference.load_state_dict({"lin.weight": fused.weight.t(), "bias": fused.bias})
    x, edge_index = torch.randn(9, 5), make_random_edges(9, 30)
    assert_close(fused(x, edge_index), reference(x, edge_index))


def test_wrong_adjacency_shape_is_refused():
    with pytest.raises(ValueError, match="square adjacency of size 3"):
        GraphConvolution(2, 2)(torch.ones(1, 3, 2), torch.eye(4))


def test_edge_aware_layer_follows_its_formula():
    layer, (source, target) = EdgeGraphConvolution(3, 4), make_random_edges(6, 15)
    x, raw, encoder = torch.randn(6, 3), torch.randn(18, 2), torch.randn(3, 4)
    scale = (target.bincount(minlength=6) + 1.0).rsqrt()
    h = layer.lin(x)
    messages = (scale[source] * scale[target])[:, None] * (h[source] + raw @ encoder[:2] + encoder[2]).relu()
    expected = ((h + layer.root).relu() * scale[:, None] ** 2).index_add(0, target, messages)
    context = GraphContext(6, None, torch.float32, is_training=True, revision=2)
    edges = layer.prepare_graph(Edges(torch.stack([source, target]), raw), context)
    assert_close(layer(x, edges, encoder), expected)


def test_edge_weight_may_be_a_column():
    layer, model = make_biased_layer(5, 4), GCN(5, 8, 2, 2)
    x, edge_index, weight = torch.randn(9, 5), make_random_edges(9, 30), torch.rand(36)
    assert torch.equal(layer(x, edge_index, weight[:, None]), layer(x, edge_index, weight))
    assert torch.equal(*(model(x, edge_index, edge_weight=each) for each in (weight[:, None], weight)))
    with pytest.raises(ValueError, match=r"\[36\] or \[36, 1\], not \[36, 2\]"):
        layer(x, edge_index, torch.rand(36, 2))
