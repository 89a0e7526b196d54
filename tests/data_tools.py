"""Helpers for the tests of deepergcn.data."""

from types import SimpleNamespace

import numpy as np
import torch


def attach_trainer(data, epoch=0, rank=0, world_size=1):
    data.trainer = SimpleNamespace(current_epoch=epoch, global_rank=rank, world_size=world_size)
    return data


def get_loaders(data):
    return {"train": data.train_dataloader(), "valid": data.val_dataloader(), "test": data.test_dataloader()}


def get_single_batch(loader):
    [batch] = loader
    return batch


def concatenate_labels(loader):
    return torch.cat([batch.y for batch in loader])


def sort_edges(edge_index, values=None):
    """Rows of source, target and values, in an order that does not depend on the input's."""
    rows = np.asarray(edge_index).T
    if values is not None:
        rows = np.column_stack([rows, np.asarray(values)])
    return rows[np.lexsort(rows.T)]
