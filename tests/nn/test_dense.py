import copy

import pytest
import torch
import torch.nn.functional as F
from aggregation_oracle import assert_close_at_scale
from torch import nn

from deepergcn.nn.dense import ONEDNN_IS_FASTER, apply_norm_activation, linear, make_norm

pytestmark = pytest.mark.usefixtures("fused_at_any_size")


@pytest.mark.filterwarnings("ignore:input's size at dim=0")
@pytest.mark.parametrize("name", ["batch", "layer", "instance", "none"])
@pytest.mark.parametrize("training", [True, False])
@pytest.mark.parametrize(("rows", "width"), [(7, 5), (1500, 70)])
@pytest.mark.parametrize(("relu", "dropout"), [(True, 0.3), (False, 0.0)])
def test_activation_matches_torch_in_float64(two_threads, name, training, rows, width, relu, dropout):
    torch.manual_seed(0)
    norm = make_norm(name, width)
    for tensor in norm.train(training).state_dict().values() if norm else []:
        if tensor.is_floating_point():
            tensor.uniform_(0.5, 1.5)
    exact_norm = copy.deepcopy(norm or nn.Identity()).double()
    x, skip, grad = torch.randn(rows, width) + 0.5, torch.rand(rows, width) + 10, torch.randn(rows, width)
    fused, exact = (
        [each.to(dtype, copy=True).requires_grad_() for each in (x, skip)]
        for dtype in (x.dtype, torch.float64)
    )

    out = apply_norm_activation(fused[0], norm, relu=relu, skip=fused[1], dropout=dropout)
    expected = exact_norm(exact[0])
    expected = ((expected.relu() if relu else expected) + exact[1]) * (out != 0) / (1 - dropout)
    out.backward(grad)
    expected.backward(grad.double())

    assert_close_at_scale(out, expected, 1e-5)
    pairs = zip(
        [*fused, *(norm.parameters() if norm else [])], [*exact, *exact_norm.parameters()], strict=True
    )
    for actual_tensor, reference in pairs:
        assert_close_at_scale(actual_tensor.grad, reference.grad, 1e-5)
    for actual_tensor, reference in zip(norm.buffers() if norm else [], exact_norm.buffers(), strict=True):
        assert_close_at_scale(actual_tensor, reference, 1e-6)


@pytest.mark.parametrize("name", ["batch", "layer"])
def test_statistics_are_accurate_at_a_large_mean(name):
    x, norm = torch.randn(300, 40) + 1000, make_norm(name, 40)
    assert_close_at_scale(apply_norm_activation(x, norm, relu=False), norm.double()(x.double()), 2e-4)


def test_dropout_is_independent_and_follows_the_seed():
    def draw_mask(seed):
        torch.manual_seed(seed)
        return (apply_norm_activation(torch.ones(4000, 100), relu=False, dropout=0.3) != 0).float()

    mask = draw_mask(0)
    assert torch.equal(mask, draw_mask(0))
    assert mask.mean() == pytest.approx(0.7, abs=0.003)
    assert (mask * draw_mask(1)).mean() == pytest.approx(0.49, abs=0.004)
    assert (mask[1:] * mask[:-1]).mean() == pytest.approx(0.49, abs=0.004)
    assert (torch.corrcoef(mask.t()) - torch.eye(100)).abs().max() < 0.08


@pytest.mark.parametrize("name", ["batch", "layer", "none"])
def test_nan_propagates(name):
    x = torch.ones(4, 3)
    x[1, 1] = torch.nan
    assert apply_norm_activation(x, make_norm(name, 3), dropout=0.9)[1, 1].isnan()


def test_hooks_on_a_norm_still_run():
    norm, calls = nn.LayerNorm(3), []
    norm.register_forward_hook(lambda *_: calls.append(1))
    apply_norm_activation(torch.randn(4, 3), norm)
    assert calls == [1]


@pytest.mark.parametrize(
    ("rows", "inputs", "outputs"), [(3, 4, 5), (1001, 130, 70), (70_001, 1, 130), (70_001, 130, 1)]
)
@pytest.mark.parametrize("has_bias", [True, False])
def test_linear_matches_float64(two_threads, rows, inputs, outputs, has_bias):
    tensors = [torch.randn(shape) for shape in [(rows, inputs), (outputs, inputs), outputs]][: 2 + has_bias]
    fused, exact = (
        [each.to(dtype, copy=True).requires_grad_() for each in tensors]
        for dtype in (torch.float32, torch.float64)
    )
    grad = torch.randn(rows, outputs)
    out, expected = linear(*fused), F.linear(*exact)
    out.backward(grad)
    expected.backward(grad.double())
    assert_close_at_scale(out, expected, 1e-5)
    for actual_tensor, reference in zip(fused, exact, strict=True):
        assert_close_at_scale(actual_tensor.grad, reference.grad, 3e-5)


@pytest.mark.skipif(not ONEDNN_IS_FASTER, reason="needs AVX-512")
def test_linear_reaches_onednn_on_the_single_thread_of_a_sweeps_worker(two_threads):
    torch.set_num_threads(1)
    with torch.autograd.profiler.profile() as profile:
        linear(torch.randn(800, 256), torch.randn(256, 256))
    assert "aten::mkldnn_convolution" in {event.name for event in profile.function_events}
