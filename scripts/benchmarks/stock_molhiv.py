"""The peer of the molhiv benchmark: a bare PyG loop. Prints the median seconds of its training epochs."""

import statistics
import sys
import time

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.loader import DataLoader

from benchmarks.cases import MOLHIV
from benchmarks.peer import Peer
from deepergcn.data import OGBGraphs


def main(root: str, epochs: int, device: str) -> None:
    # Our reader only supplies the molecules, because ogb's own writes into the data directory.
    singles = OGBGraphs(name="ogbg-molhiv", root=root, batch_size=1).train_dataloader()
    molecules = [Data(each.x, each.edge_index, each.edge_attr, each.y) for each in singles]
    model = Peer(MOLHIV.build_model(), MOLHIV.model).to(device)
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01, fused=True)
    seconds = []
    for _ in range(epochs):
        start = time.perf_counter()
        for batch in DataLoader(molecules, batch_size=32, shuffle=True):
            batch.to(device, non_blocking=True)
            outputs = model(batch.x, batch.edge_index, batch.edge_attr, batch.batch, batch.num_graphs)
            optimizer.zero_grad()
            F.binary_cross_entropy_with_logits(outputs, batch.y).backward()
            optimizer.step()
        outputs.cpu()  # waits for a GPU
        seconds.append(time.perf_counter() - start)
    print(statistics.median_low(seconds))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
