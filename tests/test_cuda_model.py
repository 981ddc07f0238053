"""The CUDA engine on a NumPy model of CuPy and cuBLAS. `--device cuda-model` runs every test so."""

import numpy as np
import pytest

import einsum_cases
import einwire
import oracle
from servers import CUDA_MODEL, running


@pytest.fixture(scope="module")
def modelled():
    with (
        running("--device=auto", env={"PYTHONPATH": str(CUDA_MODEL)}) as server,
        einwire.connect(server.address) as client,
    ):
        assert client.capabilities().devices[0].kind == "cuda"
        yield client


def test_the_table_of_cases(modelled):
    problems = {
        case["name"]: einsum_cases.check(case, modelled.einsum) for case in einsum_cases.load()
    }
    assert {name: problem for name, problem in problems.items() if problem} == {}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "complex128", "int8"])
@pytest.mark.parametrize("a", ["bik", "bki", "ibk", "ik"])
def test_every_transposition_and_batch_position(modelled, a, dtype):
    random, sizes = np.random.default_rng(0), {"b": 3, "i": 37, "j": 29, "k": 41}
    for b in ["bkj", "bjk", "kbj"]:
        operands = [random.uniform(-9, 9, [sizes[x] for x in t]).astype(dtype) for t in (a, b)]
        for subscripts in (f"{a},{b}->{c}" for c in ["bij", "bji", "ibj", "ijb"]):
            got = modelled.einsum(subscripts, *operands, order="C")
            oracle.assert_subscripts(got, subscripts, *operands)


def test_a_transfer_longer_than_the_ring_of_pinned_chunks(modelled):
    counting = np.arange(5_000_001)
    np.testing.assert_array_equal(modelled.einsum("i,->i", counting, 3), 3 * counting)
