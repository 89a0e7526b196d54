import json
import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cosine
from scipy.stats import entropy
from torch.nn import functional as F
from toy_runs import make_toy_data, read_outcome, train_toy_run

from deepergcn.training.diagnostics import Smoothness


def oracle(x, edge_index):
    x, edges = x.detach().double().numpy(), edge_index.T.tolist()
    distances = {}
    for source, target in edges:
        if source != target:
            distances.setdefault(target, []).append(cosine(x[source], x[target]))
    return {
        "dirichlet_energy": sum(((x[j] - x[i]) ** 2).sum() for j, i in edges) / (x**2).sum(),
        "neighbour_distance": np.mean([np.mean(values) for values in distances.values()]),
        "effective_rank": math.exp(entropy(np.linalg.svd(x, compute_uv=False))),
    }


@given(nodes=st.integers(2, 40), width=st.integers(1, 50), scale=st.sampled_from([1e-25, 1.0, 1e25]))
def test_small_graphs_are_measured_exactly(nodes, width, scale):
    torch.manual_seed(nodes)
    x = torch.randn(nodes, width) * scale
    edge_index = torch.cat([torch.randint(nodes, (2, 2 * nodes)), torch.tensor([[0], [1]])], dim=1)
    assert Smoothness(edge_index, nodes)(x) == pytest.approx(oracle(x, edge_index), rel=1e-6)


def test_sample_of_a_large_graph_is_close_and_preserves_the_generator_state():
    torch.manual_seed(0)
    x = torch.randn(6000, 3) @ torch.randn(3, 16) + 0.1 * torch.randn(6000, 16) + 1
    edge_index = torch.stack([torch.randint(6000, (20_000,)), (torch.rand(20_000) ** 2 * 6000).long()])
    state = torch.get_rng_state()
    assert Smoothness(edge_index, 6000)(x) == pytest.approx(oracle(x, edge_index), rel=0.06)
    assert torch.equal(state, torch.get_rng_state())


def test_collapse_and_undefined_values():
    edge_index = torch.tensor([[0, 1], [1, 2]])
    collapsed = {"dirichlet_energy": 0, "neighbour_distance": 0, "effective_rank": 1}
    assert Smoothness(edge_index, 3)(torch.ones(3, 2)) == pytest.approx(collapsed, abs=1e-6)
    assert Smoothness(edge_index, 3)(torch.zeros(3, 2))["neighbour_distance"] == 0
    assert all(map(math.isnan, Smoothness(edge_index, 3)(torch.full((3, 2), math.nan)).values()))
    assert math.isnan(Smoothness(edge_index[:, :0], 3)(torch.ones(3, 2))["neighbour_distance"])


@pytest.mark.parametrize("options", [{}, {"checkpointing": True}, {"residual": "reversible"}])
def test_file_describes_the_best_checkpoint(tmp_path, options):
    options = {"num_layers": 3, "dropout": 0.0, "learn_t": True, **options}
    result, model = train_toy_run(tmp_path, epochs=6, model=options, trainer={"gradient_clip_val": 0.01})
    saved = json.loads((tmp_path / "diagnostics.json").read_text())
    assert saved["epoch"] == result["best_epoch"]
    assert saved["layers"]["t"] == model.get_learned_scalars()["t"] != [1.0] * 3

    (batch,) = make_toy_data("node").train_dataloader()
    expected = []
    with model.observe_layers(lambda _, h: expected.append(oracle(h, batch.edge_index))), torch.no_grad():
        model.eval()(batch.x, batch.edge_index)
    for name in expected[0]:
        assert saved["layers"][name] == pytest.approx([layer[name] for layer in expected], rel=1e-5)

    model.train().zero_grad()
    F.cross_entropy(model(batch.x, batch.edge_index)[batch.index], batch.y).backward()
    norms = [
        torch.cat([p.grad.flatten() for p in layer]).norm().item() for layer in model.get_layer_parameters()
    ]
    assert saved["layers"]["gradient_norm"] == pytest.approx(norms, rel=1e-4)


def test_dense_and_sparse_graphs_measure_the_same(tmp_path):
    layers = []
    for dense in (True, False):
        train_toy_run(
            tmp_path / str(dense),
            make_toy_data("dense", dense=dense),
            epochs=1,
            lr=0.0,
            model={"dropout": 0.0},
        )
        layers.append(json.loads((tmp_path / str(dense) / "diagnostics.json").read_text())["layers"])
    for name, values in layers[0].items():
        assert values == pytest.approx(layers[1][name], rel=1e-3)


def test_result_does_not_change(tmp_path):
    runs = []
    for enabled in (True, False):
        run_directory = tmp_path / str(enabled)
        result, model = train_toy_run(run_directory, "graph", diagnostics=enabled)
        assert (run_directory / "diagnostics.json").exists() == enabled
        (run_directory / "diagnostics.json").write_text("")
        runs.append(
            (read_outcome(run_directory, result), [tensor.tolist() for tensor in model.state_dict().values()])
        )
    assert runs[0] == runs[1]
