"""The stand-ins catch what they are meant to, and the real ROCm binding gets nothing fatal."""

import os
import subprocess
import sys

import pytest

PRELUDE = """
import cupy, numpy as np
from cupy.cuda import cublas
a = cupy.zeros(101, "f4")
def at(offset, statement):
    cupy.ElementwiseKernel("int64 n", "raw float32 x", statement)(offset, a, size=1)
def gemm(m=5, ldc=5, c=cupy.zeros(25, "f4"), one=np.ones(1, "f4")):
    h, x, s = cublas.create(), a.data.ptr, one.ctypes.data
    cublas.gemmStridedBatchedEx(
        h, 0, 0, m, 5, 5, s, x, 0, m, 0, x, 0, 5, 0, s, c.data.ptr, 0, ldc, 0, 1, 0, -1
    )
"""


def outcome(environment, script):
    command = [sys.executable, "-X", "faulthandler", "-c", PRELUDE + script]
    done = subprocess.run(
        command, env={**os.environ, **environment}, capture_output=True, text=True
    )
    return done.returncode, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("script", "words"),
    [
        ("at(104, 'x[0] = (&x[0])[n]')", "Segmentation fault"),
        ("at(101, '(&x[0])[n] = 1'); del a", "wrote outside a buffer"),
        ("at(-1, '(&x[0])[n] = 1'); del a", "wrote outside a buffer"),
        ("gemm(ldc=4)", "leading dimension is too short"),
        ("gemm(m=6, ldc=6)", "overrun their buffer"),
        ("gemm(c=a)", "C overlaps A or B"),
    ],
)
def test_a_broken_rule_fails(simulated, script, words):
    status, text = outcome(simulated("rocm"), script)
    assert status and words in text


def test_a_stream_does_nothing_until_it_is_waited_for(simulated):
    script = """
gemm(); at(100, '(&x[0])[n] = 1')
with cupy.cuda.Stream(non_blocking=True) as stream:
    a += 1
print(a[0].item(), stream.synchronize(), a[0].item())
"""
    assert outcome(simulated("rocm"), script) == (0, "0.0 None 1.0\n")


def test_no_type_code_that_aborts_the_rocm_binding_reaches_it(simulated):
    script = """
from einwire_server.backends.base import Refused
from einwire_server.backends.gpu import blas, tables
from einwire_server.plan.steps import Op, Step, View
for kind in tables.cuda_engine(90, cutensor=False).gemm_types:
    if kind.inputs.name in ("bfloat16", "int8"):
        x, y = View(0, kind.inputs, 0, (4, 4), (4, 1)), View(1, kind.output, 0, (4, 4), (4, 1))
        try:
            blas.gemm(blas.create_handle(), Step(Op.GEMM, (x, x), y, kind=kind), [1024] * 3)
        except Refused:
            print("refused")
"""
    assert outcome(simulated("rocm"), script) == (0, "refused\n" * 3)
