"""Transform two-electron integrals from atomic to molecular orbitals, on a private server."""

import time

import numpy as np

import einwire

EQUATION = "pqrs,pi,qj,rk,sl->ijkl"
ORBITALS = 64


def timed(einsum, *arguments, report=lambda: None, **options):
    """Return the result, the best time of three calls, and what `report` said after that call."""
    calls = []
    for _ in range(3):
        start = time.perf_counter()
        result = einsum(*arguments, **options)
        calls.append((time.perf_counter() - start, report()))
    return result, *min(calls, key=lambda call: call[0])


random = np.random.default_rng(0)
integrals = random.standard_normal((ORBITALS,) * 4)
coefficients = np.linalg.qr(random.standard_normal((ORBITALS, ORBITALS))).Q
operands = [integrals, *[coefficients] * 4]

expected, numpy_s, _ = timed(np.einsum, EQUATION, *operands, optimize=True, order="C")
with einwire.local() as client:
    device = client.capabilities().devices[0]
    result, einwire_s, run = timed(
        client.einsum, EQUATION, *operands, order="C", report=client.last_run
    )
np.testing.assert_allclose(result, expected, atol=1e-11)

print(f"{EQUATION} with {ORBITALS} orbitals, {integrals.nbytes >> 20} MiB each way")
print(f"numpy.einsum   {numpy_s:6.3f} s  optimised, in this process")
print(f"einwire        {run.seconds:6.3f} s  computing on {run.engine} ({device.name})")
print(f"               {einwire_s:6.3f} s  for the whole call, with its transfers")
print(f"The results agree: the largest difference is {np.abs(result - expected).max():.1g}.")
