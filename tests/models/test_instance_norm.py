"""norm="instance" has statistics per graph, as PyG's InstanceNorm has."""

import copy

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import nn as pyg

from deepergcn.models import GCN, DeeperGCN, predict_in_chunks

pytestmark = pytest.mark.usefixtures("fused_at_any_size")

RESIDUALS = ["plain", "res", "res+", "dense", "reversible"]


def make_graphs(sizes=(5, 1, 7, 4)):
    """Node features, edges inside the graphs, edge features and the graph of each node."""
    torch.manual_seed(0)
    adjacency = torch.block_diag(*(torch.rand(size, size) < 0.5 for size in sizes))
    batch, edge_index = torch.repeat_interleave(torch.tensor(sizes)), adjacency.nonzero().t()
    x = torch.randn(len(batch), 5).double() + batch[:, None]
    return x, edge_index, torch.randn(edge_index.shape[1], 3).double(), batch


def run_pyg_convolution(convolution, x, edge_index, edge_attr, batch):
    """PyG's GENConv with our weights, and PyG's InstanceNorm in its MLP."""
    width = convolution.conv.out_channels
    conv = pyg.GENConv(x.shape[1], width, norm="instance", bias=True).double()
    conv.mlp[1].forward = lambda h: pyg.InstanceNorm(2 * width)(h, batch)
    encoded = edge_attr @ convolution.edge_map.weight + convolution.edge_map.bias
    parameters = dict(convolution.conv.named_parameters())
    return torch.func.functional_call(conv, parameters, (x, edge_index, encoded), strict=True)


def run_pyg_model(model, x, edge_index, edge_attr, batch):
    def apply_norm_activation(h):
        return pyg.InstanceNorm(h.shape[1])(h, batch).relu()

    def convolve(layer, h):
        return run_pyg_convolution(layer.convolution, h, edge_index, edge_attr, batch)

    h, residual = model.node_encoder(x), model.stack.residual
    for index, layer in enumerate(model.stack.layers):
        if residual == "reversible":
            first, second = h.chunk(2, dim=1)
            first = first + convolve(layer.branches[0], apply_norm_activation(second))
            h = torch.cat([first, second + convolve(layer.branches[1], apply_norm_activation(first))], dim=1)
        elif residual == "res+":
            h = h + convolve(layer, apply_norm_activation(h)) if index else convolve(layer, h)
        elif residual == "dense":
            h = torch.cat([h, apply_norm_activation(convolve(layer, h))], dim=1)
        else:
            h = apply_norm_activation(convolve(layer, h)) + (h if index and residual == "res" else 0)
    return model.head(apply_norm_activation(h) if residual in ("res+", "reversible") else h)


@pytest.mark.parametrize("residual", RESIDUALS)
@pytest.mark.parametrize("is_batched", [True, False])
def test_instance_norm_matches_pyg_in_the_stack_and_the_mlp(residual, is_batched):
    *graph, batch = make_graphs()
    inputs = *graph, batch if is_batched else None
    model = DeeperGCN(5, 8, 3, 2, residual=residual, norm="instance", edge_dim=3, checkpointing=True).double()
    actual, expected = (
        (out, torch.autograd.grad(out.square().sum(), list(model.parameters())))
        for out in (model(*inputs), run_pyg_model(model, *inputs))
    )
    assert_close(actual, expected, rtol=1e-6, atol=1e-6)
    assert_close(model.eval()(*inputs), expected[0])
    assert_close(predict_in_chunks(model, *inputs, chunk_edges=6), expected[0])
    assert_close(
        copy.deepcopy(model).float()(graph[0].float(), *inputs[1:]).double(), expected[0], rtol=0, atol=1e-3
    )


@pytest.mark.parametrize("model_type", [GCN, DeeperGCN])
@pytest.mark.parametrize("head", ["node", "graph"])
def test_dense_batch_has_statistics_per_graph(model_type, head):
    torch.manual_seed(0)
    model = model_type(5, 8, 3, 2, norm="instance", head=head).double()
    x, adjacency = torch.randn(3, 6, 5).double(), (torch.rand(3, 6, 6) < 0.5).double().maximum(torch.eye(6))
    expected = [model(each, edges.nonzero().t().flip(0)) for each, edges in zip(x, adjacency, strict=True)]
    assert_close(model(x, adjacency).flatten(0, -2), torch.cat(expected))


def test_virtual_node_keeps_its_state_and_graphs_stay_independent():
    x, edge_index, edge_attr, batch = make_graphs()
    model = DeeperGCN(5, 8, 3, 2, norm="instance", edge_dim=3, head="graph", virtual_node=True).double()
    out, is_first_graph = model(x, edge_index, edge_attr, batch), edge_index[0] < 5
    assert_close(out[:1], model(x[:5], edge_index[:, is_first_graph], edge_attr[is_first_graph]))
    (gradient,) = torch.autograd.grad(out.square().sum(), model.stack.layers[1].virtual_node.first.weight)
    assert gradient.abs().max() > 1e-4


@pytest.mark.parametrize("residual", RESIDUALS)
@pytest.mark.parametrize("pooling", ["mean", "sum"])
def test_pooling_without_final_relu_still_depends_on_the_last_layer(residual, pooling):
    x, edge_index, _, batch = make_graphs()
    options = {"head": "graph", "final_relu": False, "residual": residual, "pooling": pooling}
    model = GCN(5, 8, 2, 1, norm="instance", **options).double()
    gradients = torch.autograd.grad(model(x, edge_index, None, batch).sum(), model.get_layer_parameters()[-1])
    assert max(each.abs().max() for each in gradients) > 1e-4
