"""Scaling the cost model to a device, which the other tests' servers do not do."""

import types

import numpy as np
import pytest

import einsum_cases
import einwire
from einwire_server.backends import calibration
from einwire_server.backends.cpu.backend import CpuBackend
from einwire_server.backends.direct import DirectContraction
from servers import running

# Most of these start a server of their own.
pytestmark = pytest.mark.slow


@pytest.mark.parametrize(("probe_s", "measures_all"), [(0.03, True), (0.08, False)])
def test_every_product_is_scaled_on_a_slow_machine(monkeypatch, probe_s, measures_all):
    backend, now = CpuBackend(2), [0.0]
    table = {kind.inputs: kind.flops_per_s for kind in backend.engine.gemm_types}

    def sleep(seconds):
        now[0] += seconds

    clock = types.SimpleNamespace(
        monotonic=lambda: now[0], perf_counter=lambda: now[0], sleep=sleep
    )
    monkeypatch.setattr(calibration, "time", clock)
    monkeypatch.setattr(DirectContraction, "run", lambda contraction: sleep(probe_s))
    engine = calibration.calibrated(backend)

    assert now[0] < 1
    assert (not backend.notes) == measures_all
    factors = [table[kind.inputs] / kind.flops_per_s for kind in engine.gemm_types]
    assert 2 < min(factors) <= max(factors) < 2 * min(factors)


@pytest.mark.parametrize(
    "platform", [None, *(pytest.param(x, marks=pytest.mark.slow) for x in ("cuda", "rocm"))]
)
def test_a_server_calibrates_unless_told_not_to_and_is_right(request, monkeypatch, platform):
    monkeypatch.delenv("EINWIRE_CALIBRATE")
    env = platform and request.getfixturevalue("simulated")(platform)
    with running(env=env) as server, einwire.connect(server.address, timeout=120) as client:
        assert not any("calibration is off" in note for note in client.capabilities().notes)
        cases = einsum_cases.load()
        problems = {case["name"]: einsum_cases.check(case, client.einsum) for case in cases}
    assert {name: problem for name, problem in problems.items() if problem} == {}


def test_without_it_plans_and_bits_outlast_a_restart(device):
    arguments = ("akbl,lckd->dabc", *np.random.default_rng(0).random((2, 24, 24, 24, 24), "f4"))

    def outcome(client):
        assert any("calibration is off" in note for note in client.capabilities().notes)
        return client.explain(*arguments), client.einsum(*arguments).tobytes()

    with (
        running("--no-autotune", "--no-calibrate", env={"EINWIRE_CALIBRATE": "true"}) as server,
        einwire.connect(server.address) as first,
        einwire.local(device=device, autotune=False, calibrate=False) as second,
    ):
        assert outcome(first) == outcome(second)
