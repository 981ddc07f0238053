"""The ROCm engine's GEMM calls through the real binding, linked against stubs of ROCm's libraries.

The stub of hipBLAS prints what reaches it. `make .tools/rocm` fetches the wheel.
"""

import os
import re
import subprocess
import sys
from collections import defaultdict

import pytest

GEMM = r"""
#include <stdio.h>
int hipGetDeviceCount(int *count) { *count = 1; return 0; }
int hipGetDevice(int *device) { *device = 0; return 0; }
int hipblasGemmStridedBatchedEx(void *handle, int ta, int tb, int m, int n, int k, void *alpha,
    long a, int at, int lda, long long sa, long b, int bt, int ldb, long long sb, void *beta,
    long c, int ct, int ldc, long long sc, int count, int compute, int algo) {
  printf("%d %d, %d %d %d, %ld %d %lld, %ld %d %lld, %ld %d %lld, %d\n",
         ta, tb, m, n, k, a, lda, sa, b, ldb, sb, c, ldc, sc, count);
  fflush(stdout);
  return 0;
}
"""

CALLS = """
from cupy.cuda import runtime
from einwire_server.backends import gpu_blas, gpu_tables
from einwire_server.backends.base import Refused
from einwire_server.plan.steps import Op, Step, View

assert runtime.is_hip
handle = gpu_blas.create_handle()
foreign = [k for k in gpu_tables.cuda_engine(90, cutensor=False).gemm_types
           if k.inputs.name in ("bfloat16", "int8")]
for kind in [*gpu_tables.rocm_engine().gemm_types, *foreign]:
    a = View(0, kind.inputs, 0, (2, 3, 4), (12, 4, 1))
    b = View(1, kind.inputs, 0, (2, 4, 5), (0, 1, 4))
    c = View(2, kind.output, 0, (2, 3, 5), (15, 5, 1))
    try:
        gpu_blas.gemm(handle, Step(Op.GEMM, (a, b), c, kind=kind), [1024, 2048, 4096])
    except Refused:
        print("refused", flush=True)
"""


def build_stubs(wheel, folder):
    """Write a library for each one of ROCm's that the wheel links, in which every call succeeds."""
    modules = [str(path) for path in wheel.rglob("*.so")]
    undefined = subprocess.check_output(["nm", "-D", "-u", *modules], text=True)
    versions = defaultdict(set)
    for name, version in re.findall(r" U (_*(?:hip|roc|nccl)\w+)(?:@(\S+))?", undefined):
        versions[version].add(name)
    names = {name for group in versions.values() for name in group if f" {name}(" not in GEMM}
    (folder / "stub.c").write_text(GEMM + "".join(f"int {n}() {{ return 0; }}\n" for n in names))
    (folder / "versions").write_text(
        "".join(f"{v} {{ {'; '.join(group)}; }};\n" for v, group in versions.items() if v)
    )
    command = [
        "gcc",
        "-shared",
        "-fPIC",
        "-Wl,--version-script=versions",
        "-o",
        "stub.so",
        "stub.c",
    ]
    subprocess.run(command, cwd=folder, check=True)
    linked = subprocess.check_output(["readelf", "-d", *modules], text=True)
    for library in set(re.findall(r"\[(lib(?:amdhip|hip|roc|rccl)[^]]+)\]", linked)):
        (folder / library).symlink_to("stub.so")


def test_every_row_passes_the_binding_and_no_fatal_code_reaches_it(root, tmp_path):
    wheel = root / ".tools/rocm"
    if not wheel.is_dir():
        pytest.skip("needs CuPy's ROCm wheel")
    build_stubs(wheel, tmp_path)
    env = {**os.environ, "PYTHONPATH": str(wheel), "LD_LIBRARY_PATH": str(tmp_path)}
    lines = subprocess.check_output([sys.executable, "-c", CALLS], env=env, text=True).splitlines()
    # 111 and 112 are hipBLAS's N and T. The row-major product arrives as C' = B' A'.
    assert lines == ["112 111, 5 3 4, 2048 4 0, 1024 4 12, 4096 5 15, 2"] * 6 + ["refused"] * 3
