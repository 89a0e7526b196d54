"""BatchNorm trains on one row with its running statistics, as PyG's does with `allow_single_element`."""

import copy
from functools import partial

import pytest
import torch
from torch.testing import assert_close
from torch_geometric import nn as pyg

from deepergcn.models import GCN, DeeperGCN, Network
from deepergcn.nn.dense import apply_norm_activation

pytestmark = pytest.mark.usefixtures("fused_at_any_size")


def test_one_row_matches_pyg():
    torch.manual_seed(0)
    reference = pyg.BatchNorm(4, allow_single_element=True)
    norm = copy.deepcopy(reference.module)
    for row_count in 5, 1, 3, 1:
        x = torch.randn(row_count, 4) + 2
        assert_close(apply_norm_activation(x, norm, relu=False), reference(x))
    assert_close(norm.state_dict(), reference.module.state_dict())


@pytest.mark.parametrize("make_model", [GCN, DeeperGCN, partial(Network, layer=pyg.GENConv)])
@pytest.mark.parametrize(
    "options",
    [
        {"residual": "plain"},
        {"residual": "dense"},
        {"residual": "reversible"},
        {"virtual_node": True, "checkpointing": True},
    ],
)
def test_one_node_trains_as_it_evaluates(make_model, options):
    torch.manual_seed(0)
    model = make_model(5, 8, 3, 2, norm="batch", head="graph", **options)
    model(torch.randn(6, 5), torch.tensor([[0, 3], [1, 4]]), None, torch.arange(6) // 3)
    reference, x, no_edges = copy.deepcopy(model).eval(), torch.randn(1, 5), torch.empty(2, 0).long()
    actual, expected = (
        (out := each(x, no_edges), torch.autograd.grad(out.sum(), list(each.parameters())), each.state_dict())
        for each in (model, reference)
    )
    assert_close(actual, expected)
    assert all(module.training for module in model.modules())


def test_virtual_node_trains_on_one_graph():
    torch.manual_seed(0)
    model = DeeperGCN(5, 8, 2, 2, norm="batch", head="graph", virtual_node=True)
    model(torch.randn(6, 5), torch.tensor([[0, 3], [1, 4]])).square().sum().backward()
    assert model.stack.layers[1].virtual_node.first.weight.grad.abs().max() > 0
