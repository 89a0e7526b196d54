"""Layers from outside deepergcn: their arguments, edge features and weights, and random numbers."""

import copy
import random
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from aggregation_oracle import make_random_edges
from torch import nn
from torch.testing import assert_close
from torch_geometric import nn as pyg

from deepergcn.errors import UserError
from deepergcn.models import DeeperGCN, Network, predict_in_chunks
from deepergcn.nn import GENConv, GraphConvolution

torch.manual_seed(0)
X, EDGES = torch.randn(12, 5).double(), make_random_edges(12, 40)
FEATURES, WEIGHTS = torch.randn(48, 3).double(), torch.rand(48).double()
WEIGHTED = {"edge_dim": 1, "edge_encoder": "weight"}


def build_single_layer(layer, **options):
    """A model of one layer, that layer, and its input."""
    model = Network(5, 8, 1, 2, layer=layer, residual="plain", norm="none", **options).double()
    return model, model.stack.layers[0].convolution, model.node_encoder(X)


def copy_weights(conv, reference):
    reference.double().load_state_dict(conv.state_dict())
    return reference


def make_gin_mlp():
    return nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Identity(), nn.Linear(8, 8))


FEATURE_LAYERS = {
    "gat": (pyg.GATConv, lambda: pyg.GATConv(8, 8, edge_dim=8)),
    "gat_heads": (partial(pyg.GATConv, heads=4), lambda: pyg.GATConv(8, 2, heads=4, edge_dim=8)),
    "gat_edge_dim": (partial(pyg.GATConv, edge_dim=3), lambda: pyg.GATConv(8, 8, edge_dim=3)),
    "gatv2_mean": (
        partial(pyg.GATv2Conv, heads=3, concat=False),
        lambda: pyg.GATv2Conv(8, 8, heads=3, concat=False, edge_dim=8),
    ),
    "transformer": (partial(pyg.TransformerConv, heads=2), lambda: pyg.TransformerConv(8, 4, 2, edge_dim=8)),
    "gine": (pyg.GINEConv, lambda: pyg.GINEConv(make_gin_mlp(), edge_dim=8)),
    "gated": (pyg.ResGatedGraphConv, lambda: pyg.ResGatedGraphConv(8, 8, edge_dim=8)),
    "general": (pyg.GeneralConv, lambda: pyg.GeneralConv(8, 8, in_edge_channels=8)),
    "cg": (pyg.CGConv, lambda: pyg.CGConv(8, dim=8)),
    "our_gen": (GENConv, lambda: pyg.GENConv(8, 8)),
}


@pytest.mark.parametrize("name", FEATURE_LAYERS)
@pytest.mark.parametrize("is_weighted", [False, True])
def test_edge_features_and_weights_reach_the_layer(name, is_weighted):
    layer, make_reference = FEATURE_LAYERS[name]
    model, convolution, h = build_single_layer(layer, **(WEIGHTED if is_weighted else {"edge_dim": 3}))
    raw = WEIGHTS[:, None] if is_weighted else FEATURES
    encoded = raw @ convolution.edge_map.weight + convolution.edge_map.bias
    expected = model.head(copy_weights(convolution.conv, make_reference())(h, EDGES, encoded).relu())
    assert_close(model(X, EDGES, edge_weight=WEIGHTS) if is_weighted else model(X, EDGES, FEATURES), expected)


@pytest.mark.parametrize("layer", [pyg.GCNConv, pyg.GraphConv, partial(pyg.ChebConv, K=2), GraphConvolution])
def test_edge_weights_reach_the_layer_unencoded(layer):
    model, convolution, h = build_single_layer(layer, **WEIGHTED)
    adjacency = (torch.rand(12, 12) * (torch.rand(12, 12) < 0.4)).double()
    edge_index, weights = adjacency.nonzero().t().flip(0), adjacency[adjacency != 0]
    expected = model.head(copy_weights(convolution.conv, layer(8, 8))(h, edge_index, weights).relu())
    assert_close(model(X, edge_index, edge_weight=weights), expected)
    assert_close(model(X[None], adjacency)[0], expected)
    assert_close(predict_in_chunks(model, X, edge_index, edge_weight=weights, chunk_edges=5), expected)


@pytest.mark.parametrize(
    ("layer", "make_reference"),
    [
        (partial(pyg.GATConv, heads=4), lambda: pyg.GATConv(8, 2, heads=4)),
        (pyg.GINConv, lambda: pyg.GINConv(make_gin_mlp())),
        (partial(pyg.GatedGraphConv, num_layers=2), lambda: pyg.GatedGraphConv(8, 2)),
        (partial(pyg.APPNP, K=2, alpha=0.1), lambda: pyg.APPNP(2, 0.1)),
        (partial(pyg.MixHopConv, powers=[0, 1]), lambda: pyg.MixHopConv(8, 4, [0, 1])),
    ],
)
def test_widths_are_matched_by_signature(layer, make_reference):
    model, convolution, h = build_single_layer(layer)
    reference = copy_weights(convolution.conv, make_reference())
    assert_close(model(X, EDGES), model.head(reference(h, EDGES).relu()))


@pytest.mark.parametrize("layer", [pyg.GCNConv, partial(pyg.GCNConv, cached=True), pyg.TAGConv, pyg.SGConv])
def test_layer_with_signed_degrees_refuses_negative_weights(layer):
    with pytest.raises(UserError, match="Conv needs non-negative edge weights"):
        build_single_layer(layer, **WEIGHTED)[0](X, EDGES, edge_weight=WEIGHTS - 0.2)


def test_layer_without_degrees_takes_negative_weights():
    model, convolution, h = build_single_layer(pyg.GraphConv, **WEIGHTED)
    expected = model.head(convolution.conv(h, EDGES, -WEIGHTS).relu())
    assert_close(model(X, EDGES, edge_weight=-WEIGHTS), expected)


def test_output_layer_averages_its_heads_as_pygs_gat_does():
    options = {"residual": "plain", "norm": "none", "node_encoder": "none", "output_layer": "conv"}
    model = Network(5, 8, 2, 3, layer=partial(pyg.GATConv, heads=4), **options).double()
    reference = pyg.GAT(5, 8, 2, 3, heads=4).double()
    copy_weights(model.stack.layers[0].convolution.conv, reference.convs[0])
    copy_weights(model.last_convolution.conv, reference.convs[1])
    assert_close(model(X, EDGES), reference(X, EDGES))


class PositionalEdges(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.linear = nn.Linear(inputs, outputs)

    def forward(self, h, edges, bonds):
        return self.linear(h).index_add(0, edges[1], bonds)


class VariadicEdges(PositionalEdges):
    def forward(self, *inputs):
        return super().forward(*inputs)


class IgnoredEdges(PositionalEdges):
    def forward(self, x, edge_index, edge_attr=None):
        return self.linear(x)


class GraphMean(PositionalEdges):
    def forward(self, x, edge_index, batch=None):
        return self.linear(x) + pyg.global_mean_pool(x, batch)[batch]


class FixedNodeCount(PositionalEdges):
    def forward(self, x, edge_index):
        return self.linear(x.view(-1, 12, 8)).flatten(0, 1)


@pytest.mark.parametrize("layer", [PositionalEdges, VariadicEdges])
def test_third_parameter_of_any_name_gets_the_edge_features(layer):
    model, convolution, h = build_single_layer(layer, edge_dim=3)
    encoded = FEATURES @ convolution.edge_map.weight + convolution.edge_map.bias
    assert_close(model(X, EDGES, FEATURES), model.head(convolution.conv(h, EDGES, encoded).relu()))


def test_batch_parameter_gets_the_graph_of_each_node():
    model, convolution, h = build_single_layer(GraphMean)
    batch = torch.arange(12) // 4
    assert_close(model(X, EDGES, None, batch), model.head(convolution.conv(h, EDGES, batch).relu()))


def test_layer_that_runs_only_on_the_users_graphs_is_accepted():
    model, convolution, h = build_single_layer(FixedNodeCount)
    assert_close(model(X, EDGES), model.head(convolution.conv(h, EDGES).relu()))


def test_edge_features_are_discarded_on_request():
    model, convolution, h = build_single_layer(pyg.SAGEConv, ignore_edge_features=True)
    assert_close(model(X, EDGES, FEATURES), model.head(convolution.conv(h, EDGES).relu()))


@pytest.mark.parametrize(
    ("layer", "options", "message"),
    [
        (pyg.SAGEConv, {"edge_dim": 3}, "SAGEConv cannot use the data's edge features.*ignore_edge_features"),
        (pyg.SAGEConv, WEIGHTED, "SAGEConv cannot use the data's edge weights"),
        (pyg.GCNConv, {"edge_dim": 3}, "no edge_attr parameter"),
        (IgnoredEdges, {"edge_dim": 3}, "does not depend on them"),
        (lambda inputs, outputs: pyg.GATConv(inputs, outputs), {"edge_dim": 3}, "does not depend on them"),
        (PositionalEdges, {}, r"takes \(h, edges, bonds\)"),
        (pyg.GINEConv, {}, "GINEConv fails on 8 input channels"),
        (partial(pyg.GATConv, heads=3), {}, "3 heads, which do not divide its 8"),
        (partial(pyg.GATConv, out_channels=4), {}, "sets GATConv's out_channels"),
        (pyg.ChebConv, {}, "cannot build ChebConv.*argument: 'K'"),
        (partial(pyg.GCN2Conv, alpha=0.1), {}, "x_0"),
        (pyg.LGConv, {"node_encoder": "none"}, "returns 5 channels from 5; the model needs 8"),
    ],
)
def test_layer_that_does_not_fit_is_refused_at_construction(layer, options, message):
    with pytest.raises(ValueError, match=message):
        Network(5, 8, 2, 2, layer=layer, **options)


def test_checking_a_layer_leaves_a_seeds_weights_unchanged():
    def build_weights(revision):
        torch.manual_seed(0)
        return Network(5, 8, 3, 2, layer=pyg.SAGEConv, revision=revision).state_dict()

    assert_close(build_weights(2), build_weights(1), rtol=0, atol=0)


class HostNoise(pyg.SAGEConv):
    """Draws from NumPy and Python, and has a parameter that it does not use."""

    def __init__(self, inputs, outputs):
        super().__init__(inputs, outputs)
        self.unused = nn.Parameter(torch.ones(1))

    def forward(self, x, edge_index):
        kept = torch.from_numpy(np.random.rand(edge_index.shape[1]) < 0.5)
        return super().forward(x, edge_index[:, kept]) * random.uniform(0.5, 1.5)


class DropoutSum(nn.Module):
    def forward(self, messages, index, dim_size):
        return pyg.SumAggregation()(F.dropout(messages, 0.5), index, dim_size=dim_size)


def store_activations(layers, h, edges, dropout, observer):
    """RevGNN's equations under ordinary autograd."""
    first, second = h.chunk(2, dim=1)
    for layer in layers:
        first = first + layer.branches[0](second, None, edges)
        second = second + layer.branches[1](first, None, edges)
    return torch.cat([first, second], dim=1)


def compute_gradients(model):
    """Of two forward passes before one backward pass, with the next number of each generator."""
    for seed in torch.manual_seed, np.random.seed, random.seed:
        seed(1)
    loss = (model(X, EDGES) * model(X, EDGES)).sum()
    gradients = torch.autograd.grad(loss, list(model.parameters()), materialize_grads=True)
    return gradients, torch.rand(1), np.random.rand(), random.random()


@pytest.mark.parametrize(
    "make_model",
    [
        partial(Network, layer=partial(pyg.GATConv, heads=2, dropout=0.5)),
        partial(Network, layer=HostNoise),
        partial(DeeperGCN, aggr=DropoutSum()),
    ],
)
def test_stochastic_layer_has_the_stored_activation_gradients(monkeypatch, make_model):
    model = make_model(5, 8, 3, 2, residual="reversible").double()
    actual = compute_gradients(model)
    monkeypatch.setattr("deepergcn.models.stack.run_reversible", store_activations)
    assert_close(actual, compute_gradients(model))

    model = make_model(5, 8, 3, 2).double()
    checkpointed = copy.deepcopy(model)
    checkpointed.stack.checkpointing = True
    assert_close(compute_gradients(checkpointed), compute_gradients(model))
