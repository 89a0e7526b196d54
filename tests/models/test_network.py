import copy

import pytest
import torch
import torch.nn.functional as F
from aggregation_oracle import assert_close_at_scale, make_random_edges
from torch.testing import assert_close
from torch_geometric import nn as pyg

from deepergcn.models import GCN, DeeperGCN, Network, predict_in_chunks
from deepergcn.nn import ATOM_SIZES, BOND_SIZES

pytestmark = pytest.mark.usefixtures("fused_at_any_size")

torch.manual_seed(0)
X, EDGES, RAW = torch.randn(12, 5), make_random_edges(12, 40), torch.randn(48, 3)
BATCH = torch.arange(12) // 4
RESIDUALS = ["plain", "res", "res+", "dense", "reversible"]


def compute_gradients(model, *inputs, **options):
    torch.manual_seed(1)
    model.zero_grad()
    model(*inputs, **options).square().mean().backward()
    return {name: each.grad for name, each in model.named_parameters() if each.requires_grad}


def convert_to_pyg(layer, in_channels):
    conv = pyg.GENConv(in_channels, 8, norm="layer", bias=True)
    conv.load_state_dict(layer.convolution.conv.state_dict())
    return conv


@pytest.mark.parametrize("residual", RESIDUALS[:4])
def test_blocks_match_pygs(residual):
    model = DeeperGCN(5, 8, 3, 2, residual=residual, edge_dim=3, edge_encoder="shared")
    h = model.node_encoder(X)
    for index, layer in enumerate(model.stack.layers):
        edge_map, conv = layer.convolution.edge_map, convert_to_pyg(layer, h.shape[1])
        edges = model.edge_encoder.shared(RAW) @ edge_map.weight + edge_map.bias
        if index == 0 and residual == "res+":
            h = conv(h, EDGES, edges)
        else:
            block = "plain" if index == 0 and residual == "res" else residual
            h = pyg.DeepGCNLayer(conv, layer.norm, torch.nn.ReLU(), block)(h, EDGES, edges)
    h = model.stack.norm(h).relu() if residual == "res+" else h
    assert_close(model(X, EDGES, RAW), model.head(h))


def test_molecule_model_follows_its_formula():
    options = {"node_encoder": "atom", "edge_encoder": "bond", "head": "graph", "final_relu": False}
    model = DeeperGCN(9, 8, 3, 2, edge_dim=3, virtual_node=True, **options)
    model.stack.initial_summary.data.normal_()
    atoms, bonds = (
        torch.stack([torch.randint(size, (n,)) for size in sizes], 1)
        for n, sizes in [(12, ATOM_SIZES), (48, BOND_SIZES)]
    )

    def embed(values, weight, sizes):
        return sum(table[column] for table, column in zip(weight.split(sizes), values.t(), strict=True))

    state = model.stack.initial_summary.expand(3, -1)
    h = embed(atoms, model.node_encoder.weight, ATOM_SIZES)
    for index, layer in enumerate(model.stack.layers):
        z, node = layer.norm(h).relu() if index else h, layer.virtual_node
        if index:
            state = node.first_norm(node.first(state + pyg.global_add_pool(z, BATCH))).relu()
            state = node.second_norm(node.second(state)).relu()
        edges = embed(bonds, layer.convolution.edge_map.weight, BOND_SIZES)
        h = convert_to_pyg(layer, 8)(z + state[BATCH], EDGES, edges) + (h if index else 0)
    expected = model.head(pyg.global_mean_pool(model.stack.norm(h), BATCH))
    assert_close(model(atoms, EDGES, bonds, BATCH), expected)

    atoms[0, 1] = ATOM_SIZES[1]
    with pytest.raises(RuntimeError, match="out of range"):
        model(atoms, EDGES, bonds, BATCH)


@pytest.mark.parametrize("pooling", ["mean", "sum", "max"])
def test_pooling_matches_pyg(pooling):
    model = GCN(5, 8, 2, 2, head="graph", pooling=pooling, final_relu=False)
    outputs = []
    with model.observe_layers(lambda _, h: outputs.append(h)):
        out = model(X, EDGES, None, BATCH, num_graphs=4)
    pool = getattr(pyg, f"global_{pooling.replace('sum', 'add')}_pool")
    assert_close(out, model.head(pool(model.stack.norm(outputs[-1]), BATCH, 4)))


def test_kipf_and_wellings_model():
    model = GCN(5, 8, 2, 3, residual="plain", norm="none", node_encoder="none", output_layer="conv")
    reference = pyg.GCN(5, 8, 2, 3)
    for conv, (weight, bias) in zip(reference.convs, model.get_layer_parameters(), strict=True):
        conv.load_state_dict({"lin.weight": weight.t(), "bias": bias})
    assert_close(model(X, EDGES), reference(X, EDGES))


@pytest.mark.parametrize(
    "make_model", [GCN, lambda *sizes, **options: DeeperGCN(*sizes, edge_dim=1, **options)]
)
@pytest.mark.parametrize("head", ["node", "graph"])
def test_dense_batches_equal_sparse_ones(make_model, head):
    model, adj = (
        make_model(5, 8, 3, 2, head=head),
        torch.rand(3, 4, 4) * (torch.rand(3, 4, 4) < 0.5) + torch.eye(4),
    )
    whole = torch.block_diag(*adj)
    edge_index = whole.nonzero().t().flip(0)
    expected = model(X, edge_index, None, BATCH, edge_weight=whole[whole != 0])
    assert_close(model(X.view(3, 4, 5), adj).flatten(0, -2), expected)


@pytest.mark.parametrize("residual", RESIDUALS[:4])
def test_checkpointing_preserves_gradients_and_state(residual):
    options = {"head": "graph", "virtual_node": residual != "dense", "edge_encoder": "shared"}
    model = DeeperGCN(5, 8, 3, 2, "softmax", True, residual, "batch", dropout=0.3, edge_dim=3, **options)
    checkpointed = copy.deepcopy(model)
    checkpointed.stack.checkpointing = True
    zero_tolerance = {"rtol": 0, "atol": 0}
    assert_close(
        compute_gradients(checkpointed, X, EDGES, RAW, BATCH),
        compute_gradients(model, X, EDGES, RAW, BATCH),
        **zero_tolerance,
    )
    assert_close(checkpointed.state_dict(), model.state_dict(), **zero_tolerance)


def run_with_stored_activations(layers, h, edges, dropout, observer):
    """RevGNN's equations as they stand, storing every activation."""
    from deepergcn.nn.dense import apply_norm_activation

    parts = list(h.double().chunk(len(layers[0].branches), 1))
    masks = [
        apply_norm_activation(torch.ones_like(part).float(), relu=False, dropout=dropout) for part in parts
    ]
    for layer in layers:
        previous = sum(parts[1:])
        for k, branch in enumerate(layer.branches):
            previous = parts[k] = parts[k] + branch(previous.float(), masks[k], edges)
    return torch.cat(parts, 1).float()


@pytest.mark.parametrize(("groups", "depth", "norm"), [(2, 3, "batch"), (3, 3, "layer"), (2, 200, "layer")])
def test_reversible_gradients_match_ordinary_autograd(monkeypatch, groups, depth, norm):
    options = {"groups": groups, "edge_encoder": "shared"}
    model = DeeperGCN(5, 24, depth, 2, "max", False, "reversible", norm, dropout=0.2, edge_dim=3, **options)
    reference = copy.deepcopy(model)
    actual = compute_gradients(model, X, EDGES, RAW)
    monkeypatch.setattr("deepergcn.models.stack.run_reversible", run_with_stored_activations)
    for name, expected in compute_gradients(reference, X, EDGES, RAW).items():
        assert_close_at_scale(actual[name], expected, 1e-5)
    assert_close(model.state_dict(), reference.state_dict())


def count_saved_elements(model):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        model(X, EDGES)
    return sum(sizes)


def test_reversible_activations_do_not_grow_with_depth():
    shallow, deep = (
        count_saved_elements(DeeperGCN(5, 8, depth, 2, residual="reversible")) for depth in (2, 20)
    )
    assert shallow == deep


@pytest.mark.parametrize("residual", RESIDUALS)
@pytest.mark.parametrize("model_type", [GCN, DeeperGCN])
@pytest.mark.parametrize("edge_dim", [None, 3])
def test_chunked_inference_is_exact_and_every_parameter_is_used(residual, model_type, edge_dim):
    model, raw = (
        model_type(5, 8, 3, 2, residual=residual, norm="batch", edge_dim=edge_dim, dropout=0.5),
        edge_dim and RAW,
    )
    assert all(grad is not None for grad in compute_gradients(model, X, EDGES, raw).values())
    chunked = predict_in_chunks(model, X, EDGES, raw, chunk_edges=9)
    assert model.training
    assert_close(chunked, model.eval()(X, EDGES, raw))


@pytest.mark.parametrize("residual", RESIDUALS)
@pytest.mark.parametrize("model_type", [GCN, DeeperGCN])
def test_mixed_precision_stays_close(residual, model_type):
    torch.manual_seed(0)
    model = model_type(
        5, 16, 3, 2, residual=residual, edge_dim=3 if model_type is DeeperGCN else None, checkpointing=True
    )
    inputs = X, EDGES, RAW if model_type is DeeperGCN else None
    expected = torch.cat([grad.flatten() for grad in compute_gradients(model, *inputs).values()])
    model.forward = torch.autocast("cpu", torch.bfloat16)(model.forward)
    actual = torch.cat([grad.flatten() for grad in compute_gradients(model, *inputs).values()])
    assert F.cosine_similarity(actual, expected, dim=0) > 0.98


@pytest.mark.parametrize("model_type", [GCN, DeeperGCN])
def test_compiles_as_one_graph(model_type):
    model = model_type(5, 8, 2, 2, checkpointing=True)
    compiled = torch.compile(copy.deepcopy(model), fullgraph=True, backend="aot_eager")
    assert_close(
        list(compute_gradients(compiled, X, EDGES).values()),
        list(compute_gradients(model, X, EDGES).values()),
    )


def test_custom_layer_and_aggregator():
    model = Network(5, 8, 1, 2, layer=pyg.SAGEConv, residual="plain", norm="none")
    conv = model.stack.layers[0].convolution.conv
    assert_close(model(X, EDGES), model.head(conv(model.node_encoder(X), EDGES).relu()))
    assert_close(predict_in_chunks(model, X, EDGES, chunk_edges=5), model(X, EDGES))

    reference, fused = (
        DeeperGCN(5, 8, 2, 2, pyg.SoftmaxAggregation(learn=True)),
        DeeperGCN(5, 8, 2, 2, learn_t=True),
    )
    fused.load_state_dict(reference.state_dict())
    assert_close(compute_gradients(fused, X, EDGES), compute_gradients(reference, X, EDGES))


def test_link_head_is_symmetric():
    model = GCN(12, 8, 2, 1, head="link", node_encoder="embedding", output_layer="conv")
    h = model(torch.arange(12), EDGES)
    assert_close(model.head(h, EDGES), model.head(h, EDGES.flip(0)))
    assert model.head(h, EDGES).shape == (48,)


def test_learned_scalars():
    model = DeeperGCN(5, 8, 2, 2, "power_sum", p=2.0, learn_p=True, learn_y=True, msg_norm=True)
    assert model.get_learned_scalars() == {"p": [2, 2], "y": [0, 0]}
    for index, layer in enumerate(model.stack.layers):
        layer.convolution.conv.aggr_module.p.data.fill_(3 + index)
        layer.convolution.conv.aggr_module.y.data.fill_(-1 - index)
    assert model.get_learned_scalars() == {"p": [3, 4], "y": [-1, -2]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"residual": "res++"}, "choose from plain"),
        ({"residual": "reversible", "groups": 3}, "divide the width"),
        ({"virtual_node": True}, "head='graph'"),
        ({"edge_dim": 3}, "needs edge_attr"),
    ],
)
def test_invalid_options_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        DeeperGCN(5, 8, 2, 2, **options)(X, EDGES)


def test_edge_features_are_not_ignored():
    with pytest.raises(ValueError, match="without edge_dim"):
        DeeperGCN(5, 8, 2, 2)(X, EDGES, RAW)


@pytest.mark.parametrize("model_type", [GCN, DeeperGCN])
def test_sparse_features_give_the_dense_result(model_type):
    torch.manual_seed(0)
    x, edge_index = torch.randn(40, 300) * (torch.rand(40, 300) < 0.02), torch.randint(40, (2, 150))
    x[3] = 0
    model = model_type(300, 12, 2, 3).double()

    def compute_outputs_and_gradients(features):
        out = model(features, edge_index)
        return out, torch.autograd.grad(out.square().sum(), list(model.parameters()))

    torch.testing.assert_close(
        compute_outputs_and_gradients(x.double().to_sparse()), compute_outputs_and_gradients(x.double())
    )
