"""The batched GEMM of cuBLAS and hipBLAS, reading memory by leading dimension and stride."""

import ctypes
import os

import ml_dtypes
import numpy as np

from . import launch, pointer_at, runtime

TYPES = {0: "f4", 1: "f8", 2: "f2", 3: "i1", 10: "i4", 4: "c8", 5: "c16", 14: ml_dtypes.bfloat16}
# For (A and B, C, compute type): the type of alpha, beta and the sums.
SCALARS = {
    (2, 2, 68): "f4",
    (2, 0, 68): "f4",
    (14, 14, 68): "f4",
    (14, 0, 68): "f4",
    (0, 0, 68): "f4",
    (0, 0, 74): "f4",
    (0, 0, 75): "f4",
    (0, 0, 77): "f4",
    (4, 4, 77): "c8",
    (3, 10, 72): "i4",
    (4, 4, 68): "c8",
    (1, 1, 70): "f8",
    (5, 5, 70): "c16",
}
MANTISSA_BITS = {74: 10, 75: 7, 77: 10}
# On ROCm the compute type is given as a data type.
HIP_COMPUTE = {0: 68, 2: 68, 4: 68, 1: 70, 5: 70}
_math_modes = []


class CUBLASError(RuntimeError):
    def __init__(self, status):
        self.status = status


def create():
    _math_modes.append(0)
    return len(_math_modes) - 1


def getVersion(handle):
    return 130000


def setMathMode(handle, mode):
    if runtime.is_hip:
        raise CUBLASError(7)
    _math_modes[handle] = mode


def scalar_at(address, dtype):
    return np.frombuffer(ctypes.string_at(address, dtype.itemsize), dtype)[0]


def as_input(array, mantissa_bits):
    """Widen an operand, after rounding it as a reduced compute type does."""
    if mantissa_bits:
        dropped = 23 - mantissa_bits
        bits = np.array(array, order="C", ndmin=1).view("u4")
        rounded = (bits + (1 << dropped - 1)) >> dropped << dropped
        array = rounded.view(array.dtype).reshape(array.shape)
    return array.astype(complex if array.dtype.kind == "c" else float)


def update(alpha, product, beta, c):
    """Return alpha·product + beta·C in the scalars' type, not reading what a zero multiplies."""
    result = np.asarray(product).astype(alpha.dtype)
    result = result if alpha == 1 else alpha * result if alpha else np.zeros_like(result)
    return result + beta * c.astype(alpha.dtype) if beta else result


def _matrices(address, code, transposed, rows, columns, leading, stride, count):
    """Return op(X) for each of the batch: X is column-major, and op(X) has these dimensions."""
    assert transposed in (0, 1)
    if transposed:
        rows, columns = columns, rows
    assert max(1, rows) <= leading < 2**31
    dtype, pointer = np.dtype(TYPES[code]), pointer_at(address)
    assert address % dtype.itemsize == 0
    strides = [step * dtype.itemsize for step in (stride, 1, leading)]
    stored = np.ndarray((count, rows, columns), dtype, pointer.memory, pointer.offset, strides)
    return stored.swapaxes(1, 2) if transposed else stored


def gemmStridedBatchedEx(
    handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb, strideB,
    beta, C, Ctype, ldc, strideC, batchCount, computeType, algo,
):  # fmt: skip
    assert all(0 < extent < 2**31 for extent in (m, n, k, batchCount))
    assert (Atype, algo) == (Btype, -1)
    if not runtime.is_hip:
        assert _math_modes[handle] == 16
    elif max(Atype, Ctype) > 9:
        os.abort()
    elif computeType >= 64:
        raise CUBLASError(7)
    else:
        computeType = HIP_COMPUTE[computeType]
    scalar = np.dtype(SCALARS[Atype, Ctype, computeType])
    alpha, beta = scalar_at(alpha, scalar), scalar_at(beta, scalar)
    if Atype == 3:
        assert (transa, transb, alpha, beta) == (1, 0, 1, 0)
        assert not any(x % 4 for x in (A, B, lda, ldb, ldc, m, k, strideA, strideB))
        if "refuse-large" in runtime.FAULTS and m > 30:
            raise CUBLASError(15)
    if "silent-tf32" in runtime.FAULTS and Atype == 0:
        computeType = 77
    a = _matrices(A, Atype, transa, m, k, lda, strideA, batchCount)
    b = _matrices(B, Btype, transb, k, n, ldb, strideB, batchCount)
    c = _matrices(C, Ctype, 0, m, n, ldc, strideC, batchCount)
    assert not np.may_share_memory(c, a) and not np.may_share_memory(c, b)
    assert batchCount == 1 or not np.shares_memory(c[0], c[1:]), "the C matrices overlap"

    def multiply():
        x, y = (as_input(matrices, MANTISSA_BITS.get(computeType)) for matrices in (a, b))
        c[...] = update(alpha, x @ y, beta, c)

    launch(multiply)
