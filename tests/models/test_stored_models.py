"""Model configs without a revision keep their arithmetic.

`format_1/models.pt` holds model configs, weights, inputs and their outputs under release 0.1.0.
"""

from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from deepergcn.experiment.builders import build_model
from deepergcn.models import predict_in_chunks
from deepergcn.training.prediction import load_model

STORED = torch.load(Path(__file__).parent / "format_1" / "models.pt", weights_only=True)


@pytest.mark.parametrize("name", STORED)
def test_stored_model_predicts_as_it_did(name):
    stored = STORED[name]
    model = load_model(stored, build_model)
    assert_close(model(**stored["inputs"]), stored["outputs"])
    if "layer" not in stored["blueprint"]:
        assert_close(load_model(stored)(**stored["inputs"]), stored["outputs"])
    if stored["inputs"]["x"].dim() == 2:
        assert_close(predict_in_chunks(model, **stored["inputs"], chunk_edges=7), stored["outputs"])
