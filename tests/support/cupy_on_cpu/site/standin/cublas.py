"""A model of CuPy's cuBLAS binding, for the rows that only CUDA has."""

from . import OPTIONS, blas

# For (A and B, C, compute type): the type of alpha, beta and the sums.
_SCALARS = {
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
_MANTISSA_BITS = {74: 10, 75: 7, 77: 10}
_FAULTS = {"libraries-cannot-allocate": 3, "arch-mismatch": 8}
_math_modes = []


class CUBLASError(RuntimeError):
    def __init__(self, status):
        self.status = status


def create():
    if "no-blas" in OPTIONS:
        raise CUBLASError(8)
    _math_modes.append(0)
    return len(_math_modes)


def getVersion(handle):
    return 130000


def setMathMode(handle, mode):
    _math_modes[handle - 1] = mode


def gemmStridedBatchedEx(
    handle, transa, transb, m, n, k, alpha, A, Atype, lda, strideA, B, Btype, ldb, strideB,
    beta, C, Ctype, ldc, strideC, batchCount, computeType, algo,
):  # fmt: skip
    assert handle and (_math_modes[handle - 1], algo) == (16, -1)
    if status := blas.fault(_FAULTS, m):
        raise CUBLASError(status)
    scalar = _SCALARS[Atype, Ctype, computeType]
    alpha, beta = blas.scalar_at(alpha, scalar), blas.scalar_at(beta, scalar)
    if Atype == 3:
        assert (transa, transb, alpha, beta) == (1, 0, 1, 0)
        assert not any(x % 4 for x in (A, B, lda, ldb, ldc, m, k, strideA, strideB))
        if "refuse-large" in OPTIONS and m > 30:
            raise CUBLASError(15)
    bits = _MANTISSA_BITS.get(77 if "silent-tf32" in OPTIONS and Atype == 0 else computeType)
    a, b, c = (A, Atype, lda, strideA), (B, Btype, ldb, strideB), (C, Ctype, ldc, strideC)
    blas.gemm(transa, transb, m, n, k, alpha, a, b, beta, c, batchCount, bits)
