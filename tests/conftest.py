import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", RAY_USAGE_STATS_ENABLED="0")
if not torch.cuda.is_available():
    os.environ["TRITON_INTERPRET"] = "1"

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Keep dataset caches out of the developer's own cache directory."""
    os.environ["DEEPERGCN_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def real_data():
    """The directory of real datasets; tests that ask for it skip without one."""
    root = os.environ.get("DEEPERGCN_DATA")
    if not root or not (Path(root) / "ogbg_molhiv").is_dir():
        pytest.skip("DEEPERGCN_DATA does not point at the real datasets")
    return Path(root).resolve()


@pytest.fixture
def fused_at_any_size(monkeypatch):
    """Small test inputs would otherwise go to torch's own operators."""
    monkeypatch.setattr("deepergcn.ops.backends.FUSION_MIN_ELEMENTS", 0)


@pytest.fixture
def two_threads():
    before = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(before)
