"""New inputs for a trained model, and the table of its predictions."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
from torch import Tensor

from deepergcn.data.batch import Batch
from deepergcn.data.datamodule import Loader, log
from deepergcn.data.samplers import GraphSampler
from deepergcn.data.store import Arrays
from deepergcn.data.transforms.labels import decode_outputs
from deepergcn.data.transforms.splits import get_split_names

if TYPE_CHECKING:
    import pandas as pd

BATCH_SIZE = 16
# New edge weights are reported if their mean differs from the training mean by more than this factor.
_UNIT_WARNING_FACTOR = 5


@dataclass
class PredictionInputs:
    batches: Iterable[Batch]
    state: dict[str, Any]
    rows: pd.DataFrame  # the columns that identify each input row
    is_training_data: bool
    batched_rows: np.ndarray | None = None  # indices of the rows in `batches`; None means all
    annotations: dict[str, Any] = field(default_factory=dict)  # further output columns, such as errors

    def build_table(self, outputs: Tensor) -> pd.DataFrame:
        """One row per input row, from the model's `outputs` [seeds, batched rows, out_channels]."""
        import pandas as pd

        output_columns = pd.DataFrame(self.annotations, index=pd.RangeIndex(len(self.rows)))
        if self.is_training_data:
            names = get_split_names(self.state["split"])
            output_columns["training_split"] = np.repeat(names, len(output_columns) // len(names))
        output_columns = output_columns.join(
            pd.DataFrame(decode_outputs(self.state["labels"], outputs), index=self.batched_rows)
        )
        used_names, renamed = {*self.rows, *output_columns}, {}
        for name in self.rows.columns.intersection(output_columns.columns):
            renamed[name] = name
            while renamed[name] in used_names:
                renamed[name] += "_input"
            used_names.add(renamed[name])
        return self.rows.rename(columns=renamed).join(output_columns)


def warn_of_weight_unit(mean_weight: float, state: dict[str, Any]) -> None:
    """Warn if new edge weights seem to be in another unit than those of the training data."""
    expected = state.get("source", {}).get("mean_weight")
    if expected and not 1 / _UNIT_WARNING_FACTOR <= mean_weight / expected <= _UNIT_WARNING_FACTOR:
        log.warning(
            "The mean absolute edge weight is %.4g, but it was %.4g in training. Check the unit.",
            mean_weight,
            expected,
        )


def make_graph_loader(arrays: Arrays, graph_count: int) -> Loader:
    """Unlabelled batches of all `graphs`, in order."""
    sampler = GraphSampler(arrays | {"test": np.arange(graph_count)}, "graph", BATCH_SIZE)
    steps = range(sampler.count_evaluation_steps("test"))
    return Loader(len(steps), lambda: (sampler.get_evaluation_batch("test", step) for step in steps))
