"""Scaling the cost model to a device, on a clock that the test controls."""

import types

import pytest

from einwire_server.backends import calibration
from einwire_server.backends.cpu import CpuBackend
from einwire_server.backends.trial import Trial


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
    monkeypatch.setattr(Trial, "run", lambda trial: sleep(probe_s))
    engine = calibration.calibrated(backend)

    assert now[0] < 1
    assert (not backend.notes) == measures_all
    factors = [table[kind.inputs] / kind.flops_per_s for kind in engine.gemm_types]
    assert 2 < min(factors) <= max(factors) < 2 * min(factors)
