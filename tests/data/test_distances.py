import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import coo_array, csgraph

from deepergcn.data.datasets.distances import Distances
from deepergcn.errors import UserError


@given(hops=st.integers(1, 8), trees=st.integers(10, 30))
def test_labels_are_distances_from_the_roots_and_splits_share_no_tree(hops, trees):
    arrays = Distances(hops=hops, trees=trees).store.arrays
    node_count = len(arrays["x"])
    adjacency = coo_array((np.ones(len(arrays["edges"])), arrays["edges"].T), (node_count, node_count))
    roots = np.flatnonzero(arrays["x"][:, 0])
    assert np.array_equal(arrays["y"], csgraph.dijkstra(adjacency.tocsr(), indices=roots, min_only=True))

    _, component = csgraph.connected_components(adjacency)
    splits = [arrays[name] for name in ("train", "valid", "test")]
    assert sum(len(set(component[nodes])) for nodes in splits) == trees
    assert sorted(np.concatenate(splits)) == list(range(node_count))
    assert all(set(arrays["y"][nodes]) == set(range(hops + 1)) for nodes in splits)


def test_data_is_marked_generated_and_does_not_depend_on_the_seed():
    assert Distances(seed=0).fingerprint == Distances(seed=1).fingerprint != Distances(hops=3).fingerprint
    assert Distances().spec.generated


@pytest.mark.parametrize("options", [{"hops": 0}, {"hops": 21}, {"trees": 9}, {"trees": 10**9}])
def test_invalid_options_are_named(options):
    with pytest.raises(UserError, match=f"data.{next(iter(options))}"):
        Distances(**options)
