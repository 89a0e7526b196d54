"""The peer of the GPU sweep benchmark: a bare PyG loop over the grid. Prints the seconds of its runs."""

import itertools
import sys
import time
from typing import Any

import torch
import torch.nn.functional as F
from sklearn.metrics import roc_auc_score
from torch import Tensor

from benchmarks.peer import Peer
from deepergcn.data import Heterophilous
from deepergcn.models import build_model

DEPTHS, RESIDUALS, EPOCHS = (3, 14, 56), ("plain", "res+"), 200


def train_run(batches: list[Any], depth: int, residual: str) -> float:
    """The test score at the best validation epoch, under the defaults of `data=minesweeper`."""
    training, validation, test = batches
    sizes = {
        "in_channels": training.x.shape[1],
        "hidden_channels": 32,
        "out_channels": 1,
        "num_layers": depth,
    }
    options = {"model": "deepergcn", "residual": residual, "norm": "batch", "mlp_layers": 1, "dropout": 0.2}
    model = Peer(build_model(sizes | options), options).to(training.x.device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)

    def compute_score(outputs: Tensor, batch: Any) -> float:
        return roc_auc_score(batch.y.cpu(), outputs[batch.index].cpu())

    best_score, best_outputs = -1.0, torch.empty(0)
    for _ in range(EPOCHS):
        outputs = model.train()(training.x, training.edge_index)
        optimizer.zero_grad()
        F.binary_cross_entropy_with_logits(outputs[training.index], training.y).backward()
        optimizer.step()
        with torch.no_grad():
            outputs = model.eval()(training.x, training.edge_index)
        if (score := compute_score(outputs, validation)) > best_score:
            best_score, best_outputs = score, outputs
    return compute_score(best_outputs, test)


def main(root: str, device: str) -> None:
    data = Heterophilous(name="minesweeper", root=root)
    loaders = data.train_dataloader(), data.val_dataloader(), data.test_dataloader()
    batches = [next(iter(each)).map_tensors(lambda _, tensor: tensor.to(device)) for each in loaders]
    train_run(batches, 1, "plain")  # loads the libraries, which the other splits would not repeat
    start = time.perf_counter()
    for depth, residual in itertools.product(DEPTHS, RESIDUALS):
        print(depth, residual, train_run(batches, depth, residual), file=sys.stderr)
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
