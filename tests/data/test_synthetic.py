from collections import Counter, defaultdict

import pytest
import torch
from data_tools import concatenate_labels

from deepergcn.data import Synthetic
from deepergcn.errors import UserError


def compute_accuracy_bound(batch, layers):
    """Nodes of one Weisfeiler-Leman colour get the same output from any message-passing network."""
    sources = defaultdict(list)
    for source, target in batch.edge_index.T.tolist():
        sources[target].append(source)
    # GCN's normalisation lets a node see its neighbours' degrees too.
    colours = [(*row, len(sources[node])) for node, row in enumerate(batch.x.tolist())]
    for _ in range(layers):
        names = {}
        neighbourhoods = [
            (own, *sorted(colours[j] for j in sources[node])) for node, own in enumerate(colours)
        ]
        colours = [names.setdefault(view, len(names)) for view in neighbourhoods]
    votes = defaultdict(Counter)
    for node, label in zip(batch.index.tolist(), batch.y.tolist(), strict=True):
        votes[colours[node]][label] += 1
    return sum(max(counts.values()) for counts in votes.values()) / len(batch.y)


@pytest.mark.parametrize("hops", [1, 2, 4, 9])
def test_label_needs_exactly_that_many_hops(hops):
    batch = next(iter(Synthetic(hops=hops, graphs=100).test_dataloader()))
    assert compute_accuracy_bound(batch, hops - 1) == 0.5
    assert compute_accuracy_bound(batch, hops) == 1.0


def test_label_is_the_colour_that_lies_hops_away():
    batch = next(iter(Synthetic(hops=5, dense=True).test_dataloader()))
    reached = (torch.linalg.matrix_power(batch.edge_index, 5) @ batch.x[..., :2]).flatten(0, 1)[batch.index]
    assert torch.equal(reached, torch.nn.functional.one_hot(batch.y).float())


def test_dense_and_sparse_hold_the_same_graphs():
    sparse, dense = (next(iter(Synthetic(dense=flag).train_dataloader())) for flag in (False, True))
    assert torch.equal(sparse.x, dense.x.flatten(0, 1))
    assert torch.equal(sparse.edge_index.flip(0), torch.block_diag(*dense.edge_index).nonzero().T)
    assert torch.equal(sparse.index, dense.index) and torch.equal(sparse.y, dense.y)


def test_data_does_not_depend_on_the_seed():
    first, second = Synthetic(seed=0), Synthetic(seed=1)
    assert first.fingerprint == second.fingerprint != Synthetic(hops=3).fingerprint
    assert not torch.equal(
        concatenate_labels(first.train_dataloader()), concatenate_labels(second.train_dataloader())
    )
    assert first.spec.generated


@pytest.mark.parametrize("options", [{"hops": 0}, {"dense": "no"}, {"batch_size": 1.5}, {"graphs": 10**9}])
def test_invalid_options_are_named(options):
    with pytest.raises(UserError, match=f"data.{next(iter(options))}"):
        Synthetic(**options)
