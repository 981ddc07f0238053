"""cuBLAS's strided batched GEMM, reading memory by leading dimension and stride as cuBLAS does."""

import ctypes

import ml_dtypes
import numpy as np

from . import launch, pointer_at

TYPES = {0: "f4", 1: "f8", 2: "f2", 4: "c8", 5: "c16", 14: ml_dtypes.bfloat16}
# For (A and B, C, compute type): the type of alpha, beta and the sums.
SCALARS = {
    (2, 2, 68): "f4",
    (2, 0, 68): "f4",
    (14, 14, 68): "f4",
    (14, 0, 68): "f4",
    (0, 0, 68): "f4",
    (4, 4, 68): "c8",
    (1, 1, 70): "f8",
    (5, 5, 70): "c16",
}
_math_modes = []


def create():
    _math_modes.append(0)
    return len(_math_modes) - 1


def setMathMode(handle, mode):
    _math_modes[handle] = mode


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
    assert (Atype, algo, _math_modes[handle]) == (Btype, -1, 16)
    scalar = np.dtype(SCALARS[Atype, Ctype, computeType])
    alpha, beta = (
        np.frombuffer(ctypes.string_at(x, scalar.itemsize), scalar) for x in (alpha, beta)
    )
    a = _matrices(A, Atype, transa, m, k, lda, strideA, batchCount)
    b = _matrices(B, Btype, transb, k, n, ldb, strideB, batchCount)
    c = _matrices(C, Ctype, 0, m, n, ldc, strideC, batchCount)
    assert not np.may_share_memory(c, a) and not np.may_share_memory(c, b)
    assert batchCount == 1 or not np.shares_memory(c[0], c[1:]), "the C matrices overlap"

    def multiply():
        wide = np.result_type(scalar, float)
        product = (a.astype(wide) @ b.astype(wide)).astype(scalar)
        product = product if alpha == 1 else alpha * product
        c[...] = product + beta * c.astype(scalar) if beta else product

    launch(multiply)
