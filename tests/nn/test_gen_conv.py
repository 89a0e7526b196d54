import inspect

import pytest
import torch
import torch_geometric
from aggregation_oracle import make_random_edges, oracle
from torch.testing import assert_close
from torch_geometric.nn import GENConv as PyGConv

from deepergcn.nn import GENConv

pytestmark = pytest.mark.usefixtures("fused_at_any_size")

EDGES = make_random_edges(7, 25)


def make_layer_pair(*args, **options):
    torch.manual_seed(0)
    reference, fused = PyGConv(*args, **options).double(), GENConv(*args, **options).double()
    assert list(fused.state_dict()) == list(reference.state_dict())
    fused.load_state_dict(reference.state_dict())
    return fused, reference


def assert_same(fused, reference, *inputs):
    out, expected = fused(*inputs), reference(*inputs)
    assert_close(out, expected)
    grad = torch.randn_like(out)
    out.backward(grad)
    expected.backward(grad)
    assert_close(
        *({name: each.grad for name, each in conv.named_parameters()} for conv in (fused, reference))
    )


def make_features(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def test_has_pygs_arguments_and_defaults():
    reference = [each for each in inspect.signature(PyGConv).parameters.values() if each.name != "kwargs"]
    fused = list(inspect.signature(GENConv).parameters.values())[: len(reference)]
    assert [(each.name, each.default) for each in fused] == [(each.name, each.default) for each in reference]


@pytest.mark.filterwarnings("ignore:input's size at dim=0")
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"aggr": "add", "norm": None, "bias": True},
        {"aggr": "mean", "norm": "instance", "num_layers": 3, "expansion": 3},
        {"aggr": "max", "norm": "layer", "eps": 0.1},
        {"aggr": "softmax_sg", "t": 0.1, "num_layers": 1},
        {"t": -2.0, "learn_t": True, "msg_norm": True, "learn_msg_scale": True},
        {"msg_norm": True},
        {"aggr": ["add", "mean", "max", "softmax", "std"]},
        {"aggr": ["max", "softmax"], "aggr_kwargs": {"aggrs_kwargs": [{}, {"t": 2.0, "learn": True}]}},
        {"aggr": ["max", "mean"], "aggr_kwargs": {"mode": "sum"}},
        {"aggr_kwargs": {"learn": True, "channels": 6}},
        {"aggr": "min"},
        {"flow": "target_to_source"},
    ],
    ids=str,
)
@pytest.mark.parametrize(("in_channels", "edge_dim"), [(6, None), (6, 6), (4, 3)])
def test_matches_pyg(options, in_channels, edge_dim):
    edge_attr = edge_dim and make_features(30, edge_dim)
    assert_same(
        *make_layer_pair(in_channels, 6, edge_dim=edge_dim, **options),
        make_features(7, in_channels),
        EDGES,
        edge_attr,
    )


def test_power_matches_pyg_between_its_clamps():
    x = torch.rand(6, 4, dtype=torch.float64) + 0.5
    assert_same(*make_layer_pair(4, 4, "power", p=2.0, learn_p=True), x, EDGES)


@pytest.mark.parametrize("has_targets", [True, False])
def test_bipartite(has_targets):
    x = make_features(7, 4), make_features(9, 5) if has_targets else None
    assert_same(*make_layer_pair((4, 5), 6, edge_dim=2), x, EDGES, make_features(30, 2), (7, 9))


@pytest.mark.parametrize("edge_shape", [(30, 3), (2, 30, 3)])
def test_batched_features_on_one_graph(edge_shape):
    assert_same(
        *make_layer_pair(6, 6, norm="layer", edge_dim=3),
        make_features(2, 7, 6),
        EDGES,
        make_features(*edge_shape),
    )


@pytest.mark.filterwarnings("ignore:Sparse")
@pytest.mark.parametrize("kind", ["coo", "csr", "features", "EdgeIndex"])
def test_other_graph_formats(kind):
    values = make_features(30, 3) if kind == "features" else torch.ones(30)
    adjacency = torch.sparse_coo_tensor(EDGES.flip(0), values, (7, 7, *values.shape[1:])).coalesce()
    if kind == "csr":
        adjacency = adjacency.to_sparse_csr()
    elif kind == "EdgeIndex":
        adjacency = torch_geometric.EdgeIndex(EDGES, sparse_size=(7, 7))
    assert_same(
        *make_layer_pair(6, 6, edge_dim=3 if kind == "features" else None), make_features(7, 6), adjacency
    )


def test_lazy_input_width():
    fused, reference, x = GENConv(-1, 6).double(), PyGConv(-1, 6).double(), make_features(7, 4)
    assert fused(x, EDGES).shape == reference(x, EDGES).shape == (7, 6)
    fused.load_state_dict(reference.state_dict())
    assert_same(fused, reference, x, EDGES)


@pytest.mark.parametrize("aggr", ["softmax", "add", ["add", "mean"], torch_geometric.nn.MaxAggregation()])
@pytest.mark.parametrize("in_channels", [4, (-1, -1)])
def test_repr_matches_pyg(in_channels, aggr):
    assert repr(GENConv(in_channels, 8, aggr)) == repr(PyGConv(in_channels, 8, aggr))


@pytest.mark.parametrize("reduction", ["softmax", "power"])
def test_degree_scaling(reduction):
    conv, x = GENConv(4, 4, f"{reduction}_sum", y=0.5, learn_y=True, norm=None).double(), make_features(7, 4)
    y = torch.tensor(0.5).double().requires_grad_()
    scale = EDGES[1].bincount(minlength=7)[:, None] ** y.sigmoid()
    expected = conv.mlp(x + scale * oracle(x, EDGES, None, reduction, torch.tensor(1.0), 7))
    assert_close(conv(x, EDGES), expected)
    (grad,) = torch.autograd.grad(conv(x, EDGES).sum(), conv.aggr_module.y)
    assert_close(grad[0], torch.autograd.grad(expected.sum(), y)[0])


def test_reset_parameters():
    conv = GENConv(4, 4, t=2.0, learn_t=True, msg_norm=True)
    for parameter in conv.parameters():
        parameter.data.fill_(9)
    conv.reset_parameters()
    assert conv.aggr_module.t == 2
    assert all((parameter != 9).all() for parameter in conv.parameters())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aggr": "max", "t": 2.0}, "do not apply"),
        ({"learn_p": True}, "do not apply"),
        ({"aggr": "softmax_sg", "learn_t": True}, "cannot be learned"),
        ({"learn_msg_scale": True}, "needs msg_norm"),
        ({"aggr": "sofmax"}, "choose from"),
        ({"norm": "group"}, "choose from"),
    ],
)
def test_options_that_cannot_apply_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        GENConv(4, 4, **options)
