"""Aggregation from its definition, node by node in float64, and a comparison against it."""

import torch

from deepergcn.ops import aggregate

AGGREGATORS = ["sum", "mean", "max", "softmax", "softmax_sg", "power"]
EDGE_MODES = ["none", "full", "table", "linear"]


def reduce_messages(messages, aggr, aggregation_parameter):
    if aggr in ("sum", "mean", "max"):
        return {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}[aggr](messages, 0)
    if aggr == "power":
        logs = messages.log()
        if abs(aggregation_parameter.item()) < 1e-6:
            return (logs.mean(0) + aggregation_parameter * logs.var(0, correction=0) / 2).exp()
        return (
            ((aggregation_parameter * logs).logsumexp(0) - torch.tensor(len(logs)).double().log())
            / aggregation_parameter
        ).exp()
    weights = (aggregation_parameter * messages).softmax(0)
    return ((weights.detach() if aggr == "softmax_sg" else weights) * messages).sum(0)


def oracle(x, edge_index, edges, aggr, aggregation_parameter, num_targets):
    messages = (x[edge_index[0]] + (0 if edges is None else edges)).relu() + 1e-7
    zeros = messages[:0].sum(0)
    groups = [messages[edge_index[1] == node] for node in range(num_targets)]
    return torch.stack(
        [reduce_messages(group, aggr, aggregation_parameter) if len(group) else zeros for group in groups]
    )


def make_random_edges(nodes, count, seed=0):
    """Unsorted, with duplicates and self-loops; the last node is isolated."""
    edge_index = torch.randint(max(1, nodes - 1), (2, count), generator=torch.Generator().manual_seed(seed))
    return torch.cat([edge_index, edge_index[:, : count // 5]], dim=1)


def assert_close_at_scale(actual, expected, tolerance):
    scale = max(1.0, expected.abs().max().item()) if expected.numel() else 1.0
    torch.testing.assert_close(
        actual.double().cpu(), expected.double(), rtol=tolerance, atol=tolerance * scale
    )


def check_against_oracle(
    backend, edge_index, nodes, width, aggr, edge_mode="none", aggregation_parameter=0.7, *,
    device="cpu", dtype=torch.float32, tolerance=2e-5, raw_width=5, num_targets=None, add_self=False, seed=0,
    learned=True,
):  # fmt: skip
    """Compare values and all gradients. Inputs are strided views of multiples of 1/64 or 1/4, so that
    every precision sees the same messages, ties and ReLU kinks."""
    generator = torch.Generator().manual_seed(seed)
    count, targets = edge_index.shape[1], nodes if num_targets is None else num_targets

    def draw_matrix(rows, columns, step=64):
        return (torch.randn(columns, rows, generator=generator).clamp(-3.9, 3.9) * step).round().t() / step

    x, grad = draw_matrix(nodes, width), draw_matrix(targets, width)
    raw, edges = None, None
    if edge_mode == "full":
        edges = draw_matrix(count, width)
    elif edge_mode == "table":
        raw, edges = torch.randint(6, (count,), generator=generator), draw_matrix(6, width)
    elif edge_mode == "linear":
        raw, edges = draw_matrix(count, raw_width, step=4), draw_matrix(raw_width + 1, width)

    def make_leaves(dtype, device):
        parameter = torch.tensor(aggregation_parameter).to(device, torch.promote_types(dtype, torch.float32))
        tensors = [x.to(device, dtype), None if edges is None else edges.to(device, dtype), parameter]
        learn = True, True, learned
        return [
            None if t is None else t.detach().requires_grad_(on) for t, on in zip(tensors, learn, strict=True)
        ]

    x64, edges64, parameter64 = exact = make_leaves(torch.float64, "cpu")
    if edge_mode == "table":
        edges64 = edges64[raw]
    elif edge_mode == "linear":
        edges64 = raw.double() @ edges64[:-1] + edges64[-1]
    expected = oracle(x64, edge_index, edges64, aggr, parameter64, targets) + (x64 if add_self else 0)
    expected.backward(grad.double())

    our_x, our_edges, parameter = fused = make_leaves(dtype, device)
    edge_attr, encoder = our_edges, None
    if raw is not None:
        edge_attr, encoder = raw.to(device, dtype if edge_mode == "linear" else None), our_edges
    actual = aggregate(
        our_x, edge_index.to(device), edge_attr, aggr, parameter, parameter, backend,
        edge_encoder=encoder, num_targets=num_targets, add_self=add_self,
    )  # fmt: skip
    actual.backward(grad.to(device, dtype))

    assert actual.dtype == dtype
    assert_close_at_scale(actual.detach(), expected.detach(), tolerance)
    for actual_tensor, reference in zip(fused, exact, strict=True):
        if actual_tensor is not None:
            grads = [
                torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
                for leaf in (actual_tensor, reference)
            ]
            assert_close_at_scale(*grads, tolerance)
