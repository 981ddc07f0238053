"""The examples, each of which checks its own result against NumPy."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["attention", "circuit_amplitude", "cp_decomposition", "mp2_energy"]
)
def test_python_example(name):
    assert subprocess.check_output([sys.executable, EXAMPLES / f"{name}.py"], timeout=200)


@pytest.mark.skipif(not (EXAMPLES / "node/node_modules").exists(), reason="needs npm install")
def test_a_client_in_another_language(server):
    command = ["node", EXAMPLES / "node/client.mjs", server.address]
    reply = json.loads(subprocess.check_output(command, timeout=60))
    expected = np.einsum("ij,bj->bi", [[1, 2, 3], [4, 5, 6]], [[1, 0, -1], [0.5, 0.5, 0.5]])
    np.testing.assert_array_equal(np.reshape(reply["numbers"], reply["sizes"]), expected)
    assert reply["sum"] == 21


@pytest.mark.skipif(not (EXAMPLES / "node/node_modules").exists(), reason="needs npm install")
def test_the_stream_in_another_language(server):
    command = ["node", EXAMPLES / "node/stream.mjs", server.address]
    reply = json.loads(subprocess.check_output(command, timeout=60))
    matrix = np.arange(2_000_000, dtype="float32")
    total = pytest.approx(np.sqrt(matrix).sum(dtype="float64"))
    assert reply == {"greatest": matrix.max(), "count": matrix.size, "total": total}
