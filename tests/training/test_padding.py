"""The padded edges of a replayed step, through the Triton kernels, with or without a GPU."""

import copy

import pytest
import torch
from toy_runs import make_random_batch

from deepergcn.data.batch import Batch
from deepergcn.models import build_model
from deepergcn.nn import dense
from deepergcn.ops import graph
from deepergcn.training.cuda_graphs import pad_edges
from deepergcn.training.inference import BatchTransfer, forward

pytest.importorskip("triton")
pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def use_recorded_kernels(monkeypatch):
    """As inside a CUDA graph."""
    monkeypatch.setattr(graph, "check_range", lambda *_: None)
    monkeypatch.setattr(graph, "_sort_edges", graph.sort_with_torch)
    monkeypatch.setattr(dense, "_is_eager_gpu_float", lambda x: True)
    for operator in "aggregation", "propagation":
        monkeypatch.setattr(f"deepergcn.ops.{operator}.choose_backend", lambda *_: "triton")


def run_step(model, batch):
    outputs = forward(model, batch)
    return outputs, *torch.autograd.grad(outputs.square().mean(), list(model.parameters())), *model.buffers()


@pytest.mark.parametrize(
    ("name", "edges"), [("deepergcn", "bond"), ("deepergcn", "shared"), ("gcn", "bond"), ("gcn", "weight")]
)
def test_padding_changes_no_output_or_gradient(monkeypatch, fused_at_any_size, name, edges):
    torch.manual_seed(0)
    batch = make_random_batch(5, 57, edges)
    options = {} if edges == "weight" else {"edge_dim": 3, "edge_encoder": edges}
    sizes = {"in_channels": 4, "hidden_channels": 8, "num_layers": 1, "out_channels": 2}
    model = build_model({"model": name, **sizes, **options})

    expected, padded = run_step(copy.deepcopy(model), batch), pad_edges(batch)
    assert padded.edge_index.shape == (2, 64)
    use_recorded_kernels(monkeypatch)
    actual = run_step(model.to(DEVICE), BatchTransfer()(padded, DEVICE))
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5, check_device=False)


def test_a_bad_edge_is_not_taken_for_padding():
    with pytest.raises(IndexError, match="source node 2, but there are 2 nodes"):
        pad_edges(Batch(x=torch.ones(2, 1), edge_index=torch.tensor([[2], [2]])))
