"""The GPU engines on a NumPy model of their libraries. `--device cuda-model` runs every test so."""

import contextlib
import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import einsum_cases
import einwire
import oracle
from servers import EINWIRE, GPU_MODEL, running

SQUARE = np.random.default_rng(0).uniform(0.5, 1, (64, 64)).astype("float32")
# Too scattered for one GEMM without copies.
SCATTERED = ("akbl,lckd->dabc", *np.random.default_rng(0).uniform(-1, 1, (2, 32, 32, 32, 32)))


def environment(model):
    return {"PYTHONPATH": str(GPU_MODEL), "GPU_MODEL": model}


@contextlib.contextmanager
def serving(model):
    with (
        running("--device=auto", env=environment(model)) as server,
        einwire.connect(server.address) as client,
    ):
        yield client


@pytest.fixture(scope="module", params=["cuda", "no-cutensor", "rocm"])
def modelled(request):
    with serving(request.param) as client:
        found = client.capabilities()
        assert found.devices[0].kind == ("rocm" if request.param == "rocm" else "cuda")
        assert not any("withdrew" in note for note in found.notes)
        yield client


def test_the_table_of_cases(modelled):
    cases = einsum_cases.load()
    problems = {case["name"]: einsum_cases.check(case, modelled.einsum) for case in cases}
    assert {name: problem for name, problem in problems.items() if problem} == {}


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "complex128", "int8"])
@pytest.mark.parametrize("a", ["bik", "bki", "ibk", "ik"])
def test_every_transposition_and_batch_position(modelled, a, dtype):
    random, sizes = np.random.default_rng(0), {"b": 3, "i": 36, "j": 28, "k": 40}
    for b in ["bkj", "bjk", "kbj"]:
        operands = [random.uniform(-9, 9, [sizes[x] for x in t]).astype(dtype) for t in (a, b)]
        for subscripts in (f"{a},{b}->{c}" for c in ["bij", "bji", "ibj", "ijb"]):
            got = modelled.einsum(subscripts, *operands, order="C")
            oracle.assert_subscripts(got, subscripts, *operands)


def test_a_transfer_longer_than_the_ring_of_pinned_chunks(modelled):
    counting = np.arange(5_000_001)
    np.testing.assert_array_equal(modelled.einsum("i,->i", counting, 3), 3 * counting)


def test_more_downloads_at_once_than_pinned_chunks(modelled):
    counting = np.arange(700_001)
    with ThreadPoolExecutor(20) as pool:
        results = pool.map(lambda n: modelled.einsum("i,->i", counting, n, timeout=120), range(20))
        for n, result in enumerate(results):
            np.testing.assert_array_equal(result, n * counting)


@pytest.mark.parametrize("model", ["cuda", "rocm"])
def test_the_doctor_passes(model):
    env = {**os.environ, **environment(model)}
    report = subprocess.check_output([*EINWIRE, "doctor", "--device", model], env=env, text=True)
    assert "checks passed" in report
    assert ("cutensor float64" in report, "hipblas float64" in report) == (
        model == "cuda",
        model == "rocm",
    )


def test_cutensor_takes_scattered_modes_and_keeps_few_plans():
    with serving("cuda") as client:
        np.testing.assert_allclose(
            client.einsum(*SCATTERED), np.einsum(*SCATTERED, optimize=True), atol=1e-11
        )
        assert client.last_run().engine == "cutensor"
        (step,) = client.explain(*SCATTERED).steps
        assert client.explain(*SCATTERED).peak_bytes > 5 * SCATTERED[1].nbytes, "with workspace"
        assert step.op == "contract"
        # The model fails once too many of its objects are alive.
        for size in range(2, 300):
            a, b = np.ones((size, 2, 2, 2)), np.ones((2, 2, 2, 2))
            assert (client.einsum(SCATTERED[0], a, b, order="C") == 4).all()
        assert client.last_run().engine == "cutensor"


def test_a_server_without_cutensor_says_so():
    with serving("no-cutensor") as client:
        assert "cuTENSOR is not in use" in str(client.capabilities())
        client.einsum(*SCATTERED)
        assert client.last_run().engine == "cublas"


def test_a_shape_that_a_library_refuses_goes_to_the_next():
    with serving("refuse-large") as client:
        np.testing.assert_allclose(
            client.einsum(*SCATTERED), np.einsum(*SCATTERED, optimize=True), atol=1e-11
        )
        assert client.last_run().engine == "cublas"
        lanes = np.full((64, 64), -128, "int8")
        assert (client.contract(lanes, "ik", lanes, "jk", "ij", dtype="int32") == 2**20).all()


def test_lower_precision_runs_only_when_asked():
    with serving("no-cutensor") as client:
        large = np.tile(SQUARE, (8, 8))
        for compute in (None, "tf32"):
            client.einsum("ij,jk", large, large, compute=compute)
            assert client.last_run().compute == (compute or "float32")


def test_a_route_that_fails_its_self_check_is_withdrawn():
    with serving("no-cutensor silent-tf32 broken-bfloat16") as client:
        found = client.capabilities()
        assert "withdrew cublas float32 to float32 in float32" in str(found)
        assert (found.dtypes["float32"].engine, found.dtypes["bfloat16"].level) == (
            "cupy",
            "unsupported",
        )
        oracle.assert_subscripts(
            client.einsum("ij,jk->ik", SQUARE, SQUARE), "ij,jk->ik", SQUARE, SQUARE
        )
        assert not client.supports("float32", dtype="bfloat16")
        with pytest.raises(einwire.Unsupported, match="withdrew bfloat16"):
            client.einsum("ij->", SQUARE.astype("bfloat16"))


def test_plain_copies_serve_if_the_permute_kernel_fails_its_self_check():
    with serving("broken-permute") as client:
        assert "withdrew permute kernel" in str(client.capabilities())
        np.testing.assert_array_equal(client.einsum("ij->ji", SQUARE, order="C"), SQUARE.T)


def test_the_doctor_reports_a_failure():
    env = {**os.environ, **environment("silent-tf32")}
    done = subprocess.run(
        [*EINWIRE, "doctor", "--device=cuda"], env=env, text=True, capture_output=True
    )
    assert done.returncode == 1
    assert "FAILED: bik,bjk->bij gave" in done.stdout
