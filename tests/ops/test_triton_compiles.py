import os
import subprocess
import sys
from pathlib import Path

import pytest
from aggregation_oracle import AGGREGATORS

pytest.importorskip("triton")


def compiled_kernels(*args):
    script = Path(__file__).parents[1] / "compile_triton.py"
    environment = os.environ | {"TRITON_INTERPRET": "0"}
    done = subprocess.run([sys.executable, script, *args], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def expected_kernels(aggregators, dtype="float32"):
    """Forward and backward for four kinds of edges, GCN's two products, and the node-wise kernels."""
    return aggregators * 2 * 4 + 2 + (0 if dtype == "float64" else 6)


def test_softmax_compiles():
    assert len(compiled_kernels("90", "float32", "softmax")) == expected_kernels(1)


@pytest.mark.slow
@pytest.mark.parametrize(("capability", "dtype"), [("80", "float32"), ("90", "bfloat16"), ("90", "float64")])
def test_every_specialisation_compiles(capability, dtype):
    assert len(compiled_kernels(capability, dtype)) == expected_kernels(len(AGGREGATORS), dtype)
