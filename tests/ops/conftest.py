import importlib.util

import pytest
import torch


@pytest.fixture(params=["reference", "numba", "triton"], scope="session")
def backend(request):
    if request.param == "triton" and importlib.util.find_spec("triton") is None:
        pytest.skip("Triton is not installed")
    return request.param


@pytest.fixture(scope="session")
def device(backend):
    """Triton runs natively where there is a GPU, and otherwise in its interpreter."""
    return "cuda" if backend == "triton" and torch.cuda.is_available() else "cpu"


@pytest.fixture
def short_segments(monkeypatch, backend):
    """Lets a graph that is small enough for the interpreter take the paths of a large one with hubs."""
    if backend == "triton":
        for name, value in ("SEGMENT", 4), ("MIN_EDGES_TO_SPLIT", 4), ("MIN_ELEMENTS_TO_PRESCALE", 0):
            monkeypatch.setattr(f"deepergcn.ops.gpu.tuning.{name}", value)
