import copy
import io

import pytest
import torch
from aggregation_oracle import assert_close_at_scale, make_random_edges
from torch import nn
from torch_geometric.nn import DeepGCNLayer
from torch_geometric.nn import GENConv as PyGConv

from deepergcn import accelerate
from deepergcn.nn import GENConv

pytestmark = pytest.mark.usefixtures("fused_at_any_size")

torch.manual_seed(0)
INPUTS = torch.randn(9, 8), make_random_edges(9, 30), torch.randn(36, 3)


class UserModel(nn.Module):
    def __init__(self, ckpt_grad=False, edge_dim=None, **options):
        super().__init__()
        self.edge_encoder = nn.Identity() if edge_dim else nn.Linear(3, 8)
        convs = [PyGConv(8, 8, edge_dim=edge_dim, **options) for _ in range(3)]
        self.layers = nn.ModuleList(
            DeepGCNLayer(conv, nn.LayerNorm(8), nn.ReLU(), dropout=0.1, ckpt_grad=ckpt_grad) for conv in convs
        )

    def forward(self, x, edge_index, edge_attr):
        edge_attr = self.edge_encoder(edge_attr)
        for layer in self.layers:
            x = layer(x, edge_index, edge_attr)
        return x


def run_step(model):
    torch.manual_seed(1)
    out = model(*INPUTS)
    out.square().mean().backward()
    return [out, *(each.grad for each in model.parameters() if each.requires_grad), *model.buffers()]


def assert_same_step(model, original, tolerance=1e-5):
    for fused, reference in zip(run_step(model), run_step(original), strict=True):
        assert_close_at_scale(fused, reference, tolerance)


@pytest.mark.parametrize(
    "options",
    [
        {"learn_t": True, "norm": "layer"},
        {"learn_t": True, "ckpt_grad": True},
        {"aggr": "softmax_sg", "t": 0.1, "edge_dim": 3, "bias": True},
        {"aggr": ["add", "mean", "max"], "msg_norm": True, "learn_msg_scale": True},
        {"aggr": "power", "edge_dim": 3},
    ],
    ids=str,
)
def test_same_parameters_outputs_and_gradients(options):
    model = UserModel(**options)
    original, parameters, random_state = copy.deepcopy(model), list(model.parameters()), torch.get_rng_state()
    assert accelerate(model) is model
    assert torch.equal(torch.get_rng_state(), random_state)
    assert all(type(layer.conv) is GENConv for layer in model.layers)
    assert list(map(id, model.parameters())) == list(map(id, parameters))
    assert list(model.state_dict()) == list(original.state_dict())
    assert_same_step(model, original)


def test_keeps_evaluation_mode_and_tied_layers():
    conv = PyGConv(8, 8)
    model = accelerate(nn.ModuleList([conv, conv]).eval())
    assert model[0] is model[1]
    assert not any(module.training for module in (model[0], model[0].mlp[1]))
    torch.testing.assert_close(model[0](*INPUTS[:2]), conv(*INPUTS[:2]))


def test_bare_layer_and_second_call(recwarn):
    layer = accelerate(PyGConv(8, 8))
    assert type(layer) is GENConv
    assert accelerate(layer) is layer
    assert not [each for each in recwarn if "accelerate" in str(each.message)]


def make_modified_layer(change):
    conv = PyGConv(8, 8)
    change(conv)
    return conv


@pytest.mark.parametrize(
    ("make_layer", "reason"),
    [
        (lambda: PyGConv(8, 8, aggr="power", p=2.0), "clamps"),
        (lambda: PyGConv(8, 8, aggr="median"), "no fused kernel"),
        (lambda: PyGConv(-1, 8), "lazy"),
        (lambda: PyGConv(8, 8, flow="target_to_source"), "flow"),
        (lambda: type("Mine", (PyGConv,), {"__module__": __name__})(8, 8), "subclass"),
        (lambda: make_modified_layer(lambda conv: conv.register_forward_hook(print)), "hooks"),
        (lambda: make_modified_layer(lambda conv: conv.register_message_forward_hook(print)), "hooks"),
        (lambda: make_modified_layer(lambda conv: conv.mlp[0].register_forward_pre_hook(print)), "hooks"),
        (lambda: make_modified_layer(lambda conv: setattr(conv, "message", print)), "replaced"),
        (
            lambda: make_modified_layer(lambda conv: conv.register_buffer("extra", torch.ones(1))),
            "of its own",
        ),
    ],
)
def test_skips_unsupported_layers(make_layer, reason):
    conv = make_layer()
    model = nn.ModuleDict({"odd": conv, "usual": PyGConv(8, 8)})
    with pytest.warns(UserWarning, match=f"skipped odd.*{reason}"):
        accelerate(model)
    assert model["odd"] is conv
    assert type(model["usual"]) is GENConv


def test_copies_and_checkpoints():
    original = UserModel(learn_t=True)
    stream = io.BytesIO()
    torch.save(copy.deepcopy(accelerate(UserModel(learn_t=True))).state_dict(), stream)
    original.load_state_dict(torch.load(io.BytesIO(stream.getvalue())))
    assert_same_step(copy.deepcopy(accelerate(copy.deepcopy(original))), original)


def test_autocast():
    original = UserModel(norm="layer", edge_dim=3)
    with torch.autocast("cpu", torch.bfloat16):
        assert_same_step(accelerate(copy.deepcopy(original)), original, tolerance=0.05)


@pytest.mark.parametrize("compiler", ["aot_eager", pytest.param("inductor", marks=pytest.mark.slow)])
def test_compiles_without_graph_breaks(compiler):
    original = UserModel(learn_t=True, edge_dim=3)
    for layer in original.layers:
        layer.dropout = 0.0
    model = torch.compile(accelerate(copy.deepcopy(original)), fullgraph=True, backend=compiler)
    for _ in range(2):
        assert_same_step(model, original)
