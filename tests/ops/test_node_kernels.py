"""The node-wise Triton kernels against torch's own operators in float64, on a GPU or in the interpreter."""

import pytest
import torch
import torch.nn.functional as F
from aggregation_oracle import assert_close_at_scale, make_random_edges

from deepergcn.ops import aggregate

activation = pytest.importorskip("deepergcn.ops.gpu.activation")

pytestmark = pytest.mark.filterwarnings("ignore:.* encountered in:RuntimeWarning")
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
LARGE = [(70_001, 100)] if DEVICE == "cuda" else []


def make_leaves(*shapes):
    """Equal random tensors: ours in float32, and the oracle's in float64."""
    torch.manual_seed(0)
    values = [torch.randn(shape, device=DEVICE) for shape in shapes]
    return [each.clone().requires_grad_() for each in values], [
        each.double().requires_grad_() for each in values
    ]


def assert_same_gradients(actual, expected, inputs, exact_inputs, tolerance=2e-5):
    grad = torch.randn_like(actual)
    ours = torch.autograd.grad(actual, inputs, grad, materialize_grads=True)
    exact = torch.autograd.grad(expected, exact_inputs, grad.double(), materialize_grads=True)
    for each, other in zip((actual, *ours), (expected, *exact), strict=True):
        assert_close_at_scale(each.detach(), other.detach().cpu(), tolerance)


def make_running_statistics(width, dtype):
    mean = torch.full((width,), 0.5, dtype=dtype, device=DEVICE)
    return mean, mean + 1.5, torch.tensor(3, device=DEVICE)


@pytest.mark.parametrize("norm", ["none", "layer", "batch", "running"])
@pytest.mark.parametrize(("row_count", "width"), [(150, 37), *LARGE])
@pytest.mark.parametrize("form", ["skip", "residual"])
def test_activation_values_gradients_and_statistics(norm, row_count, width, form):
    ours, exact = make_leaves((row_count, width), (row_count, width), width, width)
    running, exact_running = (
        make_running_statistics(width, dtype) for dtype in (torch.float32, torch.float64)
    )
    settings = {
        "none": (None, None, None, None, None),
        "layer": (*ours[2:], None, None, 1e-5),
        "batch": (*ours[2:], running, 0.1, 1e-5),
        "running": (*ours[2:], running, None, 1e-5),
    }[norm]
    options = {
        "returns_input": form == "residual",
    }
    skip = ours[1] if form == "skip" else None
    out, residual = activation.apply_activation(ours[0], skip, *settings, relu=True, dropout=0.25, **options)

    expected = exact[0]
    if norm == "layer":
        expected = F.layer_norm(expected, (width,), *exact[2:])
    elif norm != "none":
        expected = F.batch_norm(expected, *exact_running[:2], *exact[2:], training=norm == "batch")
    is_at_kink = expected.abs() < 1e-5
    expected = expected.relu() + (exact[1] if form == "skip" else 0)
    is_kept = out != 0
    assert is_kept[expected != 0].float().mean().item() == pytest.approx(0.75, abs=0.03)
    actual, expected = out * ~is_at_kink, expected * (is_kept & ~is_at_kink) / 0.75
    if form == "residual":
        actual, expected = actual + residual, expected + exact[0]
    assert_same_gradients(actual, expected, ours, exact)
    torch.testing.assert_close(running[:2], exact_running[:2], check_dtype=False)
    assert running[2].item() == 3 + (norm == "batch")


def test_batch_statistics_survive_a_large_mean_and_an_outlier():
    x = torch.randn(500, 3, device=DEVICE) + 300
    x[0] = 0
    running = make_running_statistics(3, torch.float32)
    out, _ = activation.apply_activation(x, None, None, None, running, 0.1, 1e-5, relu=False, dropout=0)
    assert_close_at_scale(out, F.batch_norm(x.cpu().double(), None, None, training=True), 1e-6)


def test_dropout_masks_are_independent_and_follow_the_seed():
    def draw_mask():
        ones = torch.ones(200, 64, device=DEVICE)
        return activation.apply_activation(ones, *[None] * 6, relu=False, dropout=0.5)[0] - 1

    torch.manual_seed(0)
    first, second = draw_mask(), draw_mask()
    products = first, first * second, first[1:] * first[:-1], first[:, 1:] * first[:, :-1]
    assert all(each.mean().abs() < 0.035 for each in products)  # four standard errors
    torch.manual_seed(0)
    assert torch.equal(draw_mask(), first)


@pytest.mark.parametrize("is_batch_norm", [False, True])
def test_aggregation_recomputes_the_activation_instead_of_saving_it(monkeypatch, is_batch_norm):
    def run_step(small_tensor_elements):
        monkeypatch.setattr(activation, "SMALL_TENSOR_ELEMENTS", small_tensor_elements)
        (x, weight, bias), saved = make_leaves((9, 5), 5, 5)[0], set()
        running = make_running_statistics(5, torch.float32) if is_batch_norm else None
        with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.add(t.data_ptr()) or t, lambda t: t):
            z, _ = activation.apply_activation(
                x, None, weight, bias, running, 0.1, 1e-5, relu=True, dropout=0.3
            )
            out = aggregate(z, make_random_edges(9, 30).to(DEVICE), backend="triton")
        return z.data_ptr() in saved, torch.autograd.grad(out.square().sum(), (x, weight, bias))

    (is_saved, expected), (is_saved_when_large, actual) = run_step(1000), run_step(0)
    assert is_saved and not is_saved_when_large
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
