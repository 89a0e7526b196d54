from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, log_softmax
from torch.optim import SGD, Adam
from toy_runs import make_model_config, make_toy_data

from deepergcn.models import build_model
from deepergcn.training.inference import forward
from deepergcn.training.module import GraphTask
from deepergcn.training.optimization import Optimization


def make_task_and_batch(kind):
    data = make_toy_data(kind)
    torch.manual_seed(0)
    model = build_model(make_model_config(data.spec))
    task = GraphTask(model, data, Optimization(Adam))
    batch = next(iter(data.train_dataloader()))
    return task, batch, forward(model, batch).detach().double().numpy()


@pytest.mark.parametrize("kind", ["graph", "regression"])
@given(missing_fraction=st.floats(0, 1))
def test_missing_labels_are_excluded(kind, missing_fraction):
    task, batch, outputs = make_task_and_batch(kind)
    batch.y[torch.rand(batch.y.shape) < missing_fraction] = torch.nan
    y, p = batch.y.numpy(), expit(outputs)
    losses = (outputs - y) ** 2 if kind == "regression" else -y * np.log(p) - (1 - y) * np.log(1 - p)
    loss = task.compute_loss(batch)
    loss.backward()
    assert loss.item() == pytest.approx(0 if np.isnan(y).all() else np.nanmean(losses), rel=1e-5)
    assert all(parameter.grad.isfinite().all() for parameter in task.parameters())


def test_multiclass_loss_covers_the_scored_nodes():
    task, batch, _ = make_task_and_batch("node")
    all_outputs = task.model(batch.x, batch.edge_index).detach().double().numpy()
    assert task.compute_loss(batch).item() == pytest.approx(
        -log_softmax(all_outputs, axis=1)[batch.index, batch.y].mean()
    )
    assert task.compute_loss(replace(batch, index=batch.index[:0], y=batch.y[:0])).item() == 0


def test_link_loss_is_the_sum_of_two_means():
    task, batch, logits = make_task_and_batch("link")
    count = batch.positives.size(1)
    expected = -np.log(expit(logits[:count])).mean() - np.log(1 - expit(logits[count : count + 5])).mean()
    assert task.compute_loss(replace(batch, negatives=batch.negatives[:, :5])).item() == pytest.approx(
        expected, rel=1e-5
    )


def test_link_embedding_is_clipped_as_a_third_group():
    data = make_toy_data("link")
    model = build_model(make_model_config(data.spec, node_encoder="embedding"))
    for parameter in model.parameters():
        parameter.grad = torch.ones_like(parameter)
    GraphTask(model, data, Optimization(Adam)).configure_gradient_clipping(None, 1.0)
    for part in model.node_encoder, model.stack, model.head:
        assert torch.cat([p.grad.flatten() for p in part.parameters()]).norm().item() == pytest.approx(
            1, rel=1e-4
        )


@pytest.mark.parametrize(("kind", "total"), [("node", 1), ("link", 2**0.5)])
def test_link_encoder_and_head_are_clipped_separately(kind, total):
    task, _, _ = make_task_and_batch(kind)
    for parameter in task.parameters():
        parameter.grad = torch.ones_like(parameter)
    task.configure_gradient_clipping(None, 1.0)
    assert torch.cat([p.grad.flatten() for p in task.parameters()]).norm().item() == pytest.approx(
        total, rel=1e-4
    )
    if kind == "link":
        head = torch.cat([p.grad.flatten() for p in task.model.head.parameters()])
        assert head.norm().item() == pytest.approx(1, rel=1e-4)


def test_weight_decay_on_the_first_layer_only():
    kipf = {
        "model": "gcn",
        "node_encoder": "none",
        "output_layer": "conv",
        "residual": "plain",
        "norm": "none",
    }
    model = build_model(make_model_config(make_toy_data("node").spec, **kipf))
    optimization = Optimization(partial(SGD, lr=1, weight_decay=0.5), decay_first_layer_only=True)
    for parameter in model.parameters():
        parameter.data.fill_(1)
        parameter.grad = torch.zeros_like(parameter)
    optimization.make_optimizer(model).step()
    values = [
        {value for p in layer for value in p.flatten().tolist()} for layer in model.get_layer_parameters()
    ]
    assert values == [{0.5}, {1.0}]


def test_adam_is_fused_unless_the_user_chose():
    model = torch.nn.Linear(2, 2)
    assert Optimization(partial(Adam, lr=0.1)).make_optimizer(model).defaults["fused"]
    assert not Optimization(partial(Adam, foreach=True)).make_optimizer(model).defaults["fused"]
