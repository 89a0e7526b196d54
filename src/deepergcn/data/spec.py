"""The shapes, task and metric of a dataset."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class DataSpec:
    """Sizes, task and metric. Holds only built-in types, so checkpoints can store it."""

    name: str
    level: Literal["node", "graph", "link"]
    # "binary" has one logit per task and may have NaN labels; so may "regression".
    task: Literal["binary", "multiclass", "regression"]
    metric: str  # rocauc, ap, acc, rmse or hits@K
    # "proteins" is 8 summed edge features and a one-hot of 8 species; "embedding" is node indices.
    node_encoder: Literal["linear", "atom", "proteins", "embedding"] = "linear"
    in_channels: int  # for "embedding", the number of nodes
    # "weight" is one number per edge, in `Batch.edge_weight` or a dense adjacency.
    edge_input: Literal["none", "float", "bond", "weight"] = "none"
    edge_channels: int = 0
    out_channels: int
    # Every training step uses the whole graph, so it cannot be sharded across ranks.
    full_batch: bool = False
    generated: bool = False
