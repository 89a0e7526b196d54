"""One suite for every back end, against the float64 oracle."""

import functools
from unittest import mock

import pytest
import torch
from aggregation_oracle import (
    AGGREGATORS,
    EDGE_MODES,
    assert_close_at_scale,
    check_against_oracle,
    make_random_edges,
    oracle,
)
from hypothesis import given
from hypothesis import strategies as st

from deepergcn.ops import Graph, aggregate, backends
from deepergcn.ops.cpu import backend as cpu_backend

# Triton's interpreter runs on NumPy, which warns about lanes that the kernels mask out.
pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
each_aggregator = pytest.mark.parametrize("aggr", AGGREGATORS)


@each_aggregator
@pytest.mark.parametrize("edge_mode", EDGE_MODES)
def test_values_and_gradients(backend, device, aggr, edge_mode):
    check_against_oracle(
        backend, make_random_edges(9, 40), 9, 37, aggr, edge_mode, device=device, add_self=True
    )


@each_aggregator
def test_float64_stays_float64(backend, device, aggr):
    options = {"device": device, "dtype": torch.float64, "tolerance": 1e-11}
    check_against_oracle(backend, make_random_edges(6, 20), 6, 19, aggr, "linear", **options)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.bfloat16, 8e-3), (torch.float16, 1e-3)])
def test_half_precision(backend, device, dtype, tolerance):
    options = {"device": device, "dtype": dtype, "tolerance": tolerance}
    check_against_oracle(backend, make_random_edges(6, 20), 6, 8, "softmax", "linear", **options)


def test_half_precision_sums_do_not_overflow(backend, device):
    x = torch.full((1, 2), 100.0, dtype=torch.float16, device=device)
    out = aggregate(x, torch.zeros(2, 2000, dtype=torch.long, device=device), aggr="mean", backend=backend)
    assert out.tolist() == [[100, 100]]


@pytest.mark.parametrize("t", [-10.0, -0.1, 0.0, 1e-3, 10.0, 1e4])
def test_any_temperature(backend, device, t):
    check_against_oracle(backend, make_random_edges(6, 30), 6, 7, "softmax", "full", t, device=device)


@pytest.mark.parametrize("p", [-5.0, -1.0, -1e-3, 0.0, 1e-9, 1e-4, 0.02, 1.0, 3.0, 25.0, 100.0])
def test_any_power(backend, device, p):
    check_against_oracle(
        backend, make_random_edges(6, 30), 6, 7, "power", "full", p, device=device, tolerance=1e-4
    )


def test_power_mean_is_not_clamped(backend, device):
    x, edge_index = (
        torch.tensor([[8.0], [10.0]], device=device),
        torch.tensor([[0, 1], [0, 0]], device=device),
    )
    out = aggregate(x, edge_index, aggr="power", p=3.0, backend=backend)
    assert out.flatten().tolist() == pytest.approx([756 ** (1 / 3), 0])


@each_aggregator
def test_hub(backend, device, aggr):
    if backend == "triton" and device == "cpu":
        pytest.skip("the interpreter takes a minute for these edges; see test_hubs_on_both_ends")
    edge_index = make_random_edges(9, 84_000)
    edge_index[1, :100_000] = 0
    # The reference adds a hub's messages one after another in float32.
    tolerance = 2e-3 if backend == "reference" else 1e-4
    check_against_oracle(backend, edge_index, 9, 3, aggr, "full", device=device, tolerance=tolerance)


@pytest.mark.parametrize(
    ("aggr", "edge_mode", "aggregation_parameter"),
    [
        ("softmax", "linear", 0.7),
        ("softmax", "full", -1e4),
        ("softmax_sg", "none", 1e4),
        ("max", "table", 0.7),
        ("mean", "linear", 0.7),
        ("power", "none", -25.0),
    ],
)
def test_hubs_on_both_ends(short_segments, backend, device, aggr, edge_mode, aggregation_parameter):
    edge_index = torch.cat([make_random_edges(4, 60), make_random_edges(9, 20)], dim=1)
    edge_index[1, :16] = 0  # the first hub starts with a whole segment
    options = {"device": device, "raw_width": 18 if aggr == "mean" else 2, "tolerance": 1e-4}
    check_against_oracle(
        backend, edge_index, 9, 3, aggr, edge_mode, aggregation_parameter, add_self=True, **options
    )


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize(
    ("aggr", "aggregation_parameter"), [("softmax", 0.7), ("softmax", -30.0), ("power", 3.0)]
)
@pytest.mark.parametrize(("width", "edge_mode"), [(100, "linear"), (129, "none")])
def test_large_skewed_graph_on_a_gpu(aggr, aggregation_parameter, width, edge_mode):
    edge_index = (torch.rand(2, 100_000, generator=torch.Generator().manual_seed(0)) ** 3 * 300).long()
    options = {"device": "cuda", "raw_width": 8, "tolerance": 1e-4, "add_self": True}
    check_against_oracle("triton", edge_index, 300, width, aggr, edge_mode, aggregation_parameter, **options)


@each_aggregator
@pytest.mark.parametrize("edge_mode", ["full", "linear"])
def test_no_edges(backend, device, aggr, edge_mode):
    check_against_oracle(backend, make_random_edges(3, 0), 3, 4, aggr, edge_mode, device=device)


def test_no_nodes(backend, device):
    x = torch.empty(0, 4, device=device, requires_grad=True)
    aggregate(x, make_random_edges(1, 0).to(device), backend=backend).sum().backward()
    assert x.grad.shape == (0, 4)


@given(
    sources=st.integers(1, 8),
    targets=st.integers(1, 8),
    count=st.integers(0, 30),
    width=st.integers(1, 70),
    raw_width=st.integers(1, 13),
    aggr=st.sampled_from(AGGREGATORS),
    edge_mode=st.sampled_from(EDGE_MODES),
    in_order=st.booleans(),
    seed=st.integers(0, 1000),
)
def test_any_bipartite_graph(
    backend, device, sources, targets, count, width, raw_width, aggr, edge_mode, in_order, seed
):
    edge_index = make_random_edges(100, count, seed) % torch.tensor([[sources], [targets]])
    if in_order:
        edge_index = edge_index[:, edge_index[1].argsort()]
    options = {
        "device": device,
        "raw_width": raw_width,
        "num_targets": targets,
        "seed": seed,
        "tolerance": 1e-4,
    }
    check_against_oracle(backend, edge_index, sources, width, aggr, edge_mode, **options)


@each_aggregator
@pytest.mark.parametrize("position", [0, 1, 2])
def test_nan_propagates(backend, device, aggr, position):
    x = torch.ones(3, 2, device=device)
    x[position, 0] = torch.nan
    out = aggregate(x, torch.tensor([[0, 1, 2], [0, 0, 0]], device=device), aggr=aggr, backend=backend)
    assert out.isnan().tolist() == [[True, False], [False, False], [False, False]]


@pytest.mark.parametrize("edges", [[[3], [0]], [[0], [3]], [[-1], [0]], [[0], [-1]], [[2**32], [0]]])
def test_index_out_of_range(backend, device, edges):
    with pytest.raises(IndexError, match="there are 3 nodes"):
        aggregate(torch.ones(3, 2, device=device), torch.tensor(edges, device=device), backend=backend)


@pytest.mark.parametrize("code", [-1, 4])
def test_table_row_out_of_range(backend, device, code):
    x, table = torch.ones(3, 2, device=device), torch.ones(4, 2, device=device)
    edge_index, codes = torch.tensor([[0], [1]], device=device), torch.tensor([code], device=device)
    with pytest.raises(IndexError):
        aggregate(x, edge_index, codes, backend=backend, edge_encoder=table)


def test_raw_features_get_gradients():
    x, raw, encoder = (torch.randn(shape).double().requires_grad_() for shape in [(5, 3), (12, 2), (3, 3)])
    edge_index = make_random_edges(5, 10)
    assert torch.autograd.gradcheck(
        lambda x, raw, encoder: aggregate(x, edge_index, raw, edge_encoder=encoder), (x, raw, encoder)
    )


@pytest.mark.parametrize("edge_mode", EDGE_MODES)
@pytest.mark.parametrize("width", [20, 100])
def test_two_threads_run_two_tasks(two_threads, edge_mode, width):
    with mock.patch.object(cpu_backend, "launch_kernel", wraps=cpu_backend.launch_kernel) as spy:
        check_against_oracle(
            "numba", make_random_edges(60, 3000), 60, width, "softmax", edge_mode, add_self=True
        )
    assert [call.args[1] for call in spy.call_args_list] == [2, 2]  # the task counts of both passes
    assert torch.get_num_threads() == 2


def test_results_are_deterministic(two_threads):
    x, edge_index = torch.randn(500, 24, requires_grad=True), make_random_edges(500, 20_000)
    runs = [torch.autograd.grad(aggregate(x, edge_index).square().sum(), x)[0] for _ in range(3)]
    assert all(torch.equal(runs[0], other) for other in runs[1:])


def test_nothing_per_edge_and_channel_is_saved():
    x, encoder, raw = torch.randn(20, 16, requires_grad=True), torch.randn(4, 16), torch.randn(600, 3)
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: sizes.append(t.numel()) or t, lambda t: t):
        aggregate(x, make_random_edges(20, 500), raw, edge_encoder=encoder)
    assert max(sizes) == raw.numel()


def test_large_graph_without_hubs(short_segments, backend, device):
    ring = torch.stack([torch.arange(9), torch.arange(9).roll(1)])
    check_against_oracle(
        backend, torch.cat([ring, ring.flip(0)], 1), 9, 3, "softmax", "linear", device=device
    )


def test_constant_temperature_equals_a_tensor(backend, device):
    x, edge_index = torch.randn(6, 4, device=device, requires_grad=True), make_random_edges(6, 20).to(device)
    outputs = [aggregate(x, edge_index, t=t, backend=backend) for t in (-0.3, torch.tensor(-0.3))]
    torch.testing.assert_close(*[(out, *torch.autograd.grad(out.square().sum(), x)) for out in outputs])


@each_aggregator
def test_vmap_and_per_sample_gradients(aggr):
    x, edge_index = torch.randn(3, 6, 4).double(), make_random_edges(6, 20)

    def compute_loss(sample):
        return aggregate(sample, edge_index, aggr=aggr).square().sum()

    exact = x.clone().requires_grad_()
    expected = torch.stack([oracle(each, edge_index, None, aggr, torch.tensor(1.0), 6) for each in exact])
    torch.testing.assert_close(torch.vmap(lambda each: aggregate(each, edge_index, aggr=aggr))(x), expected)
    (gradient,) = torch.autograd.grad(expected.square().sum(), exact)
    torch.testing.assert_close(torch.vmap(torch.func.grad(compute_loss))(x), gradient)
    with pytest.raises(RuntimeError, match=r"backend 'numba' cannot run under torch\.vmap"):
        torch.vmap(lambda each: aggregate(each, edge_index, backend="numba"))(x)


def test_auto_falls_back_without_a_c_compiler(monkeypatch, caplog):
    triton = pytest.importorskip("triton")
    driver = mock.Mock(**{"active.get_current_target.side_effect": RuntimeError("Failed to find C compiler")})
    monkeypatch.setattr(triton.runtime, "driver", driver)
    monkeypatch.setattr(
        backends, "can_launch_triton", functools.cache(backends.can_launch_triton.__wrapped__)
    )
    on_gpu = mock.Mock(is_cpu=False, is_cuda=True)
    assert [backends.choose_backend("auto", on_gpu) for _ in range(2)] == ["reference"] * 2
    (message,) = caplog.messages
    assert "Failed to find C compiler" in message and "python3-dev" in message


def test_registration():
    x, raw, encoder, t = torch.randn(5, 3), torch.randn(12, 2), torch.randn(3, 3), torch.ones(1)
    tensors = x.requires_grad_(), raw, encoder.requires_grad_(), t.requires_grad_()
    graph = Graph.of(make_random_edges(5, 10), 5)
    args = *tensors, graph.rowptr, graph.source, graph.order, "softmax", 1e-7, True, "numba"
    assert set(torch.library.opcheck(torch.ops.deepergcn.aggregate.default, args).values()) == {"SUCCESS"}


def test_second_derivative_is_refused(backend, device):
    if backend == "reference":
        pytest.skip("the reference has a second derivative")
    x = torch.randn(5, 3, device=device, requires_grad=True)
    out = aggregate(x, make_random_edges(5, 10).to(device), backend=backend)
    (grad,) = torch.autograd.grad(out.sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="backend='reference'"):
        grad.sum().backward()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aggr": "median"}, "choose from sum, mean"),
        ({"backend": "cuda"}, "choose from auto"),
        ({"edge_attr": torch.ones(11, 3)}, r"shape \[12, 3\]"),
        ({"edge_attr": torch.ones(12, 3), "edge_encoder": torch.ones(3, 3)}, r"shape \[12, 2\]"),
        ({"t": torch.ones(3)}, r"must be scalars, not of shape \[3\]"),
        ({"num_targets": 6, "add_self": True}, "as many targets"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(ValueError, match=message):
        aggregate(torch.ones(5, 3), make_random_edges(5, 10), **options)


def test_unavailable_backend_raises(monkeypatch):
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(RuntimeError, match="triton"):
        aggregate(torch.ones(5, 3), make_random_edges(5, 10), backend="triton")


@pytest.mark.parametrize("aggr", ["softmax", "softmax_sg"])
@pytest.mark.parametrize(
    ("t", "learned", "uses_node_state"),
    [(t, False, t < 30) for t in (-6.0, 0.0, 0.7, 6.0, 30.0)] + [(0.7, True, False)],
)
@pytest.mark.parametrize(
    ("targets", "dtype"), [(None, torch.float32), (90, torch.float32), (None, torch.float64)]
)
def test_softmax_backward_by_node(two_threads, aggr, t, learned, uses_node_state, targets, dtype):
    edge_index = make_random_edges(90, 3000)
    edge_index[0, :1500] = 7  # a hub of the reversed graph; nodes from 90 on are isolated
    options = {"num_targets": targets, "add_self": targets is None, "dtype": dtype, "learned": learned}
    with mock.patch.object(cpu_backend, "softmax_backward", wraps=cpu_backend.softmax_backward) as spy:
        tolerance = 2e-5 if dtype == torch.float32 else 1e-11
        check_against_oracle("numba", edge_index, 100, 37, aggr, "none", t, tolerance=tolerance, **options)
    assert spy.called == (uses_node_state or (learned and aggr == "softmax_sg"))  # which gives t no gradient


@pytest.mark.parametrize("presorted_first", [True, False])
def test_presorted_and_original_edge_features_alternate(backend, device, presorted_first):
    """As a model's training and evaluation do on one graph."""
    x, edge_index, features = torch.randn(6, 4), make_random_edges(6, 20), torch.randn(24, 4)
    expected = oracle(x.double(), edge_index, features.double(), "softmax", 1.0, 6)
    x, features, graph = x.to(device), features.to(device), Graph.of(edge_index.to(device), 6)
    forms = [(graph.presorted(), graph.sort_edge_values(features)), (graph, features)]
    for form in forms if presorted_first else reversed(forms):
        assert_close_at_scale(aggregate(x, *form, backend=backend), expected, 1e-5)
