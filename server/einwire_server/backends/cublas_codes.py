"""cuBLAS's constants, and the matrix products that einwire asks of it. CuPy lacks some names."""

from typing import NamedTuple

from einwire.tensor import dtypes
from einwire.tensor.dtypes import DType

OP_N, OP_T = 0, 1
# The tensor-op algorithm, 99, would let float32 drop to the precision of float16.
ALGORITHM_DEFAULT = -1
# Keeps partial sums in the compute type when the output is narrower.
MATH_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
COMPUTE_32F, COMPUTE_64F = 68, 70

TYPE_CODES = {
    dtypes.FLOAT32: 0,
    dtypes.FLOAT64: 1,
    dtypes.FLOAT16: 2,
    dtypes.COMPLEX64: 4,
    dtypes.COMPLEX128: 5,
    dtypes.BFLOAT16: 14,
}


class Row(NamedTuple):
    """One combination of types that `cublasGemmStridedBatchedEx` takes."""

    inputs: DType
    output: DType
    compute_code: int
    # The type of alpha and beta. They are passed by address, so nothing else can check it.
    scalar: DType
    # About three quarters of the published peak of an H100 SXM. Not measured.
    flops_per_s: float


ROWS = (
    Row(dtypes.FLOAT16, dtypes.FLOAT16, COMPUTE_32F, dtypes.FLOAT32, 700e12),
    Row(dtypes.FLOAT16, dtypes.FLOAT32, COMPUTE_32F, dtypes.FLOAT32, 700e12),
    Row(dtypes.BFLOAT16, dtypes.BFLOAT16, COMPUTE_32F, dtypes.FLOAT32, 700e12),
    Row(dtypes.BFLOAT16, dtypes.FLOAT32, COMPUTE_32F, dtypes.FLOAT32, 700e12),
    Row(dtypes.FLOAT32, dtypes.FLOAT32, COMPUTE_32F, dtypes.FLOAT32, 50e12),
    Row(dtypes.FLOAT64, dtypes.FLOAT64, COMPUTE_64F, dtypes.FLOAT64, 50e12),
    Row(dtypes.COMPLEX64, dtypes.COMPLEX64, COMPUTE_32F, dtypes.COMPLEX64, 50e12),
    Row(dtypes.COMPLEX128, dtypes.COMPLEX128, COMPUTE_64F, dtypes.COMPLEX128, 50e12),
)
