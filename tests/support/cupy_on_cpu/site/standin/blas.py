"""The batched GEMM of hipBLAS and cuBLAS, with the rules of their manuals as assertions."""

import ctypes
import traceback

import ml_dtypes
import numpy as np

from . import OPTIONS
from .device import array_at, launch, library

TYPES = {0: "f4", 1: "f8", 2: "f2", 3: "i1", 10: "i4", 4: "c8", 5: "c16", 14: ml_dtypes.bfloat16}
_HIP_OPERATIONS = {111: 0, 112: 1, 113: 2}
# For (A and B, C, compute type): the type of alpha, beta and the sums.
_HIP_SCALARS = {
    (2, 2, 2): "f4",
    (2, 0, 2): "f4",
    (0, 0, 2): "f4",
    (4, 4, 2): "c8",
    (1, 1, 7): "f8",
    (5, 5, 7): "c16",
}
_HIP_FAULTS = {"libraries-cannot-allocate": 2, "arch-mismatch": 8}
_HIP_INVALID = 3


def scalar_at(address, dtype):
    return np.frombuffer(ctypes.string_at(address, np.dtype(dtype).itemsize), dtype)[0]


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


def fault(statuses, m):
    """Return the status with which a product fails, or 0."""
    return next((status for name, status in statuses.items() if name in OPTIONS and m > 30), 0)


def _matrices(operand, transposed, rows, columns, count):
    """Return op(X) for each of the batch: X is column-major, and op(X) has these dimensions."""
    address, code, leading, stride = operand
    assert transposed in (0, 1)
    if transposed:
        rows, columns = columns, rows
    assert max(1, rows) <= leading < 2**31, "the leading dimension is too short"
    stored = array_at(address, TYPES[code], (count, rows, columns), (stride, 1, leading))
    return stored.swapaxes(1, 2) if transposed else stored


def gemm(transa, transb, m, n, k, alpha, a, b, beta, c, count, mantissa_bits=None):
    """Each of a, b and c is an address, a type code, a leading dimension and a batch stride."""
    assert all(0 < extent < 2**31 for extent in (m, n, k, count))
    assert a[1] == b[1], "A and B must have one type"
    a, b = _matrices(a, transa, m, k, count), _matrices(b, transb, k, n, count)
    c = _matrices(c, 0, m, n, count)
    assert not np.may_share_memory(c, a) and not np.may_share_memory(c, b), "C overlaps A or B"
    assert count == 1 or not np.shares_memory(c[0], c[1:]), "the C matrices overlap"

    def multiply():
        product = as_input(a, mantissa_bits) @ as_input(b, mantissa_bits)
        c[...] = update(alpha, product, beta, c)

    launch(multiply)


_INT, _LONG = ctypes.c_int, ctypes.c_long
_OPERAND = (_LONG, _INT, _INT, _LONG)


@ctypes.CFUNCTYPE(_INT, _LONG, *[_INT] * 5, _LONG, *_OPERAND * 2, _LONG, *_OPERAND, _INT, _INT)
def _hipblas_gemm(_handle, transa, transb, m, n, k, alpha, *rest):
    a, b, beta, c, count, compute = rest[:4], rest[4:8], rest[8], rest[9:13], *rest[13:]
    if status := fault(_HIP_FAULTS, m):
        return status
    try:
        scalar = _HIP_SCALARS[a[1], c[1], compute]
        alpha, beta = scalar_at(alpha, scalar), scalar_at(beta, scalar)
        gemm(_HIP_OPERATIONS[transa], _HIP_OPERATIONS[transb], m, n, k, alpha, a, b, beta, c, count)
    except Exception:
        traceback.print_exc()
        return _HIP_INVALID
    return 0


def serve_hipblas():
    address = ctypes.cast(_hipblas_gemm, ctypes.c_void_p).value
    ctypes.c_void_p.in_dll(library, "cpu_gemm").value = address
