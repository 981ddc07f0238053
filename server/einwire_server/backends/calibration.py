"""Scaling an engine's rates to its device, by timing a few plans against their estimates."""

import dataclasses
import math
import statistics
import time
from collections.abc import Sequence

import numpy as np

from einwire.tensor import dtypes, precision
from einwire.tensor.dtypes import Array
from einwire.tensor.errors import Error

from ..plan.engine import Engine, GemmType
from ..plan.rates import flops
from .base import Backend, Refused
from .direct import DirectContraction, only, precision_for

# The probes share this time, and none starts after it.
_ALLOWANCE_S = 0.6
_REPEATS = 5
# Real calls find the other threads asleep and the caches cold, and so should the probes.
_PAUSE_S = 3e-3
# Each probe is sized to take about this long, but its operands to stay within these bytes.
_PROBE_S = 5e-3
_CPU_OPERAND_BYTES, _GPU_OPERAND_BYTES = 24 << 20, 64 << 20
# Factors are rounded to powers of this, so that noise seldom changes a plan, or its rounding.
_STEP = 2**0.25
# The probes are the best-behaved of plans. On the CPU benchmark, others take this much longer.
_REAL_OVER_PROBE = 1.5

_MEMORY_RATES = ("memory_s", "fresh_s", "vector_s", "gemv_s")
_LOOP_RATES = (
    "jump_s",
    "row_s",
    "arithmetic_row_s",
    "strided_s",
    "thrash_s",
    "run_s",
    "float16_s",
    "bfloat16_s",
    "narrow_s",
    "widen_s",
)


def calibrated(backend: Backend) -> Engine:
    """Return the backend's table with measured rates for products, memory and strided loops."""
    engine = backend.engine
    deadline = time.monotonic() + _ALLOWANCE_S
    unmeasured: list[str] = []
    most_bytes = _CPU_OPERAND_BYTES if backend.device.kind == "cpu" else _GPU_OPERAND_BYTES
    # Products with the same inputs and precision run on the same hardware, in any library.
    products: dict[object, GemmType] = {}
    for kind in sorted(engine.gemm_types, key=lambda kind: kind.compute != kind.inputs.name):
        products.setdefault((kind.inputs, kind.compute), kind)
    probes_left = len(products) + 2

    def slowdown(kind: GemmType | None, equation: str, operands: Sequence[Array]) -> float | None:
        nonlocal deadline, probes_left
        share_s = (deadline - time.monotonic()) / probes_left
        probes_left -= 1
        if share_s < 0:
            unmeasured.append(str(kind or equation))
            return None
        types = precision_for(kind) if kind else precision.of_einsum([dtypes.FLOAT32], None, None)
        try:
            contraction = DirectContraction(backend, only(kind, engine), equation, operands, types)
            start = time.monotonic()
            contraction.run()
            if backend.device.kind == "cpu":
                share_s -= time.monotonic() - start
            else:
                # A first run compiles and loads kernels, which the first real call would wait for.
                deadline += time.monotonic() - start
            seconds = _typical_seconds(contraction, share_s)
            return _rounded(_REAL_OVER_PROBE * seconds / contraction.plan.seconds)
        except (Error, Refused, MemoryError):
            unmeasured.append(str(kind or equation))
            return None

    def scaled(names: Sequence[str], factor: float) -> Engine:
        rates = {name: getattr(engine.rates, name) * factor for name in names}
        return dataclasses.replace(engine, rates=dataclasses.replace(engine.rates, **rates))

    side = math.isqrt(most_bytes // 4)
    square = np.ones((side, side), dtypes.FLOAT32)
    engine = scaled(_MEMORY_RATES, memory := slowdown(None, "ij,ij->ij", [square, square]) or 1.0)
    engine = scaled(_LOOP_RATES, slowdown(None, "ij->ji", [square]) or memory)

    factors: dict[object, float] = {}
    for key, kind in products.items():
        work = _PROBE_S * kind.flops_per_s * engine.threads / flops(1, kind.inputs)
        side = min(round(work ** (1 / 3)), math.isqrt(most_bytes // kind.inputs.itemsize))
        square = np.zeros((side // 64 * 64 or 64,) * 2, kind.inputs)
        if factor := slowdown(kind, "ik,jk->ij", [square, square]):
            factors[key] = factor
    # A product that was not measured is taken to be as far from the table as the others are.
    usual = statistics.median_high(factors.values() or [memory])
    if unmeasured:
        backend.notes.append(f"estimates assume unmeasured rates for {', '.join(unmeasured)}")
    kinds = (
        dataclasses.replace(
            k, flops_per_s=k.flops_per_s / factors.get((k.inputs, k.compute), usual)
        )
        for k in engine.gemm_types
    )
    return dataclasses.replace(engine, gemm_types=tuple(kinds))


def _typical_seconds(contraction: DirectContraction, allowance_s: float) -> float:
    deadline = time.monotonic() + allowance_s
    times: list[float] = []
    while len(times) < _REPEATS and (not times or time.monotonic() < deadline):
        time.sleep(_PAUSE_S)
        start = time.perf_counter()
        contraction.run()
        times.append(time.perf_counter() - start)
    return statistics.median_low(times)


def _rounded(factor: float) -> float:
    return float(_STEP ** round(math.log(factor, _STEP)))
