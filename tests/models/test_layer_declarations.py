"""What a convolution declares decides what a model accepts."""

import pytest
import torch
from aggregation_oracle import make_random_edges
from torch import nn
from torch.testing import assert_close
from torch_geometric import nn as pyg

from deepergcn.models import GCN, DeeperGCN, Network, build_model, predict_in_chunks
from deepergcn.nn.conv.base import GraphLayer, LayerSpec
from deepergcn.nn.residuals.base import ResidualLayer
from deepergcn.ops import Graph, aggregate

X, EDGES = torch.randn(12, 5), make_random_edges(12, 40)


class InitialFeaturesConv(GraphLayer):
    needs_initial_features = True

    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.linear = nn.Linear(in_channels, out_channels)

    @staticmethod
    def prepare_graph(edges, context):
        return edges._replace(structure=Graph.of(edges.structure, context.node_count))

    def forward(self, x, edges, edge_encoder):
        return self.linear(aggregate(x, edges.structure, aggr="mean") + edges.initial_features)


def build_network(**options):
    return Network(5, 8, 2, 2, layer=LayerSpec(InitialFeaturesConv, {}), **options)


def test_every_layer_receives_the_initial_features():
    model = build_network(residual="plain", norm="none")
    h = initial = model.node_encoder(X)
    for layer in model.stack.layers:
        h = layer.convolution.conv.linear(aggregate(h, EDGES, aggr="mean") + initial).relu()
    assert_close(model(X, EDGES), model.head(h))
    assert_close(predict_in_chunks(model, X, EDGES, chunk_edges=9), model.head(h))


@pytest.mark.parametrize(
    ("options", "message"),
    [({"edge_dim": 3}, "cannot use the data's edge features"), ({"residual": "reversible"}, "not support")],
)
def test_unsupported_combination_is_refused(options, message):
    with pytest.raises(ValueError, match=f"InitialFeaturesConv.*{message}"):
        build_network(**options)


def test_cuda_graph_support_must_be_declared():
    models = GCN(5, 8, 2, 2), DeeperGCN(5, 8, 2, 2), build_network(), Network(5, 8, 2, 2, layer=pyg.SAGEConv)
    assert [model.supports_cuda_graph for model in models] == [True, True, False, False]
    assert [model.supports_dense_adjacency for model in models] == [True, False, False, False]


@pytest.mark.parametrize("name", ["base", "custom", "..dense"])
def test_model_name_must_be_a_variant(name):
    with pytest.raises(ValueError, match="choose from deepergcn, gcn"):
        build_model({"model": name})


def test_residual_without_a_formula_does_not_run_as_plain(monkeypatch):
    monkeypatch.setattr("deepergcn.models.stack.load_variant", lambda kind, name: ResidualLayer)
    with pytest.raises(NotImplementedError, match="compute_output"):
        GCN(5, 8, 2, 2, residual="new")(X, EDGES)
