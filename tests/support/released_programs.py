"""Programs that must work between any two versions. They use only what the last release has.

Run as `released_programs.py PROGRAM ADDRESS ROUTE`, against a server that is limited to 64 MiB.
"""

import copy
import itertools
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import einwire

A = np.arange(12.0).reshape(3, 4)
EMPTY = einwire.Usage(0, 0)
UNARY = "exp log log10 sqrt tanh abs conj real imag"
BINARY = "maximum minimum add subtract multiply divide power"
# Every pair of six labels: hours of work.
ENDLESS = ",".join(map("".join, itertools.combinations("abcdef", 2))) + "->"


def next_line():
    return rf"released_programs\.py:{sys._getframe(1).f_lineno + 1}\b"


def direct_calls(client):
    for dtype in ("float32", "int16", "complex128", "bfloat16"):
        a = (A % 3).astype(dtype)
        expected = ((A % 3) @ (A % 3).T).astype(dtype)
        assert_array_equal(client.einsum("ij,kj->ik", a, a), expected, strict=True)
    large = np.arange(1 << 20, dtype="float32").reshape(512, -1)
    assert_array_equal(client.einsum("ij->ji", large, out=np.empty_like(large.T)), large.T)
    assert_array_equal(client.multiply_add(A, A[0], A[:, 0]), A @ A[0] + A[:, 0])
    assert client.last_run().compute == "float64"
    with pytest.raises(einwire.ResourceExhausted):
        client.einsum("i,j->ij", np.ones(5000), np.ones(5000))


def queued_loops(client):
    def program(x, rows):
        for step in range(150):
            row = rows[step % 3]
            x = np.tanh(x * (1 / (step + 2)) + row[::-1] * 0.1) - row[step % 4] / 12
            x = np.where(x > 0.5, x, x @ x.T @ x * 0.01)
        return np.concatenate([x.T.reshape(2, 6), np.take(x, [5, -1])[:, None]], 1).max(0)

    tensor = client.put(A)
    for _ in range(2):
        assert_allclose(program(tensor, tensor).numpy(), program(A, A), 1e-9)
    assert float(tensor.astype("int8").sum()) == 66
    assert client.last_run().seconds > 0


def every_function(client):
    def program(xp, t, long):
        yield from (getattr(xp, name)(t + 1) for name in UNARY.split())
        yield from (getattr(xp, name)(t, t[1] + 1) for name in BINARY.split())
        for name, axis in itertools.product(("sum", "mean", "max", "min"), (None, 0, (0, 1))):
            yield getattr(xp, name)(t, axis=axis, keepdims=axis == 0)
            yield getattr(t.astype("int8"), name)(axis)
        z, n = t * (1 + 2j), t.astype("int32")
        yield from (z.conj(), z.real, z.imag, t.real, t.imag, abs(z), xp.linalg.norm(z))
        yield from (xp.linalg.norm(t, axis=1), xp.linalg.norm(t[0]), -t, +t, t**2, 2**t, t // 5)
        yield from (t % 5, n & 6, n | 6, n ^ 6, ~n, t < 4, t >= 4, t == 4, t != 4, n / 2)
        yield from (t[0, 1], t[0, 1].item(), t[..., None, ::-2], t[1:1], long[::-1], long[-2::-3])
        yield long[4899::-1]
        yield from (xp.take(t, 1), t.take([[2], [0]], 1), t.take(n[0], 1), t.T.astype(t.dtype))
        yield from (copy.copy(t.T), t.T.reshape(-1), xp.swapaxes(t, 0, 1), xp.transpose(t))
        yield from (xp.stack([t, A], 1), xp.concatenate([t, A], None), xp.where(t > 3, t, 0))
        yield from (xp.dot(t, t.T), t.dot(2), xp.matmul(t, t[0]), xp.tensordot(t, t))
        t += 1
        yield from (t, xp.einsum("ii", t[:, :3]), *t)

    long = np.arange(5000.0)
    there = program(einwire, client.put(A), client.put(long))
    for got, expected in zip(there, program(np, A.copy(), long), strict=True):
        assert_allclose(np.asarray(got), expected, 1e-12, strict=True)


def frees(client):
    tensor = client.put(np.ones(1 << 18))
    view, total = tensor[::2], tensor
    for _ in range(100):
        total = total + 1
    assert client.usage() == einwire.Usage(4 << 20, 3)
    tensor.free()
    del total
    assert client.usage() == einwire.Usage(2 << 20, 1)
    with pytest.raises(einwire.NotFound):
        tensor.numpy()
    del view
    assert client.usage() == EMPTY


def names(client):
    client.put(client.put(A) * 2, name="weights")
    opened = client.open("weights")
    client.put(-A, name="weights")
    assert_array_equal((opened + client.open("weights")).numpy(), A)
    client.delete("weights")
    with pytest.raises(einwire.NotFound, match="weights"):
        client.open("weights")


def contractions(client):
    for place in (np.asarray, client.put):
        a, ones, nans = place(A), place(np.ones((3, 3))), place(np.full((3, 3), np.nan))
        for alpha, beta, c in [(2, 0, nans), (3, 0.5, ones), (4, 0, None), (1, 1, ones)]:
            got = client.contract(a, "mk", a, "nk", "mn", c=c, alpha=alpha, beta=beta)
            assert_array_equal(np.asarray(got), alpha * A @ A.T + beta)


def late_errors(client):
    vector = client.put(np.ones(5000))
    line = next_line()
    large = client.einsum("i,j->ij", vector, vector)
    spoiled, spared = large + 1, vector + 1
    with pytest.raises(einwire.ResourceExhausted, match=line):
        client.sync()
    assert float(spared.sum()) == 10_000
    with pytest.raises(einwire.ResourceExhausted):
        spoiled.numpy()
    line = next_line()
    vector.take(client.put([5000]))
    with pytest.raises(einwire.InvalidArgument, match=f"{line}.*index 5000"):
        client.sync()
    client.sync()


def timeouts(client):
    def endless(square, **options):
        operands = [square] * 15
        return client.einsum(ENDLESS, *operands, optimize="greedy", memory_limit="48MiB", **options)

    square = np.full((256, 256), 0.125, "float32")
    with pytest.raises(einwire.DeadlineExceeded):
        endless(square, timeout=0.5)
    tensor = client.put(square)
    result = endless(tensor, timeout=0.5)
    with pytest.raises(einwire.DeadlineExceeded, match="einsum"):
        client.sync()
    result, kept = endless(tensor) + 1, client.put(A)
    with pytest.raises(einwire.DeadlineExceeded):
        client.sync(timeout=0.5)
    with pytest.raises(einwire.Cancelled):
        result.numpy()
    assert_array_equal(kept.numpy(), A)


def reports(client):
    plan = client.explain("ij,jk->ik", client.put(A) + 1, einwire.Descriptor("float64", (4, 5)))
    assert (plan.flops, plan.slices, plan.path) == (120, 1, [(0, 1)])
    assert plan.steps[0].op in repr(plan)
    capabilities = client.capabilities()
    assert capabilities.limits.memory_bytes == 64 << 20
    assert {"exp", "take", "slice", "astype"} <= set(capabilities.functions)
    assert "bfloat16" in repr(capabilities)
    assert client.check_support("int8", dtype="int32").dtype == "int32"


def outlive_servers(client):
    """Run once for each line of standard input, with a new server each time."""
    old = None
    for _ in sys.stdin:
        deadline = time.monotonic() + 30
        while not _reaches(client):
            assert time.monotonic() < deadline
        queued_loops(client)
        if old is not None:
            with pytest.raises(einwire.NotFound, match="restarted"):
                (old + 1).numpy()
        old = client.put(A)
        assert_array_equal(client.einsum("ij->ji", A), old.T.numpy())
        client.sync()
        print("done", flush=True)


def _reaches(client):
    try:
        return client.usage() == EMPTY
    except einwire.Unavailable:
        time.sleep(0.05)
        return False


PROGRAMS = direct_calls, queued_loops, every_function, frees, names, contractions
PROGRAMS += late_errors, timeouts, reports

if __name__ == "__main__":
    program, address, route = sys.argv[1:]
    with einwire.connect(address, shared_memory=route == "shared", timeout=120) as client:
        globals()[program](client)
        if program == "direct_calls" and sys.platform == "linux":
            client.einsum("ij->", A)
            assert ("memfd:" in Path("/proc/self/maps").read_text()) == (route == "shared")
