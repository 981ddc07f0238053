"""hipFFT's transforms along one axis, by NumPy."""

import ctypes

import numpy as np

from .device import array_at, launch

# For each hipfftType: what it reads and what it writes.
_TYPES = {0x29: "FF", 0x2A: "fF", 0x2C: "Ff", 0x69: "DD", 0x6A: "dD", 0x6C: "Dd"}
_FORWARD = -1
_plans = {}


def _create(PLAN):
    plan = ctypes.c_char()
    _plans[ctypes.addressof(plan)] = {"handle": plan}
    ctypes.c_long.from_address(PLAN).value = ctypes.addressof(plan)


def _make(PLAN, n, kind, count, WORK_BYTES):
    assert n > 0 and count > 0
    work_bytes = n * count * np.dtype(_TYPES[kind][0].upper()).itemsize
    _plans[PLAN].update(n=n, types=_TYPES[kind], count=count, work_bytes=work_bytes)
    ctypes.c_size_t.from_address(WORK_BYTES).value = work_bytes


def _execute(PLAN, X, Y, direction):
    plan = _plans[PLAN]
    n, (read, written) = plan["n"], plan["types"]
    lengths = [n if t.islower() or read == written else n // 2 + 1 for t in (read, written)]
    x, y = (
        array_at(address, dtype, (plan["count"], length), (length, 1))
        for address, dtype, length in zip((X, Y), (read, written), lengths, strict=True)
    )
    work = array_at(plan["work"], "u1", (plan["work_bytes"],), (1,))

    def transform():
        work[...] = 255
        if read.islower():
            y[...] = np.fft.rfft(x)
        elif written.islower():
            y[...] = np.fft.irfft(x, n, norm="forward")
            # The manuals allow it to overwrite its input.
            x[...] = np.nan
        else:
            y[...] = np.fft.fft(x) if direction == _FORWARD else np.fft.ifft(x, norm="forward")

    launch(transform, plan["stream"])


FUNCTIONS = {
    "Create": _create,
    "SetAutoAllocation": lambda: None,
    "MakePlan1d": _make,
    "SetWorkArea": lambda PLAN, WORK: _plans[PLAN].update(work=WORK),
    "SetStream": lambda PLAN, STREAM: _plans[PLAN].update(stream=STREAM),
    **{f"Exec{kind}": _execute for kind in ("C2C", "R2C", "C2R", "Z2Z", "D2Z", "Z2D")},
}
