"""GEMM steps as calls of CuPy's BLAS binding, which is cuBLAS on CUDA and hipBLAS on ROCm."""

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np
from cupy.cuda import cublas, runtime

from einwire.tensor.dtypes import DType

from ...plan.kernels.gemm import Operand, batched_gemm
from ...plan.rates import GemmType
from ...plan.steps import Step
from ..base import Refused
from . import tables

_ALLOC_FAILED, _NOT_SUPPORTED, _ARCH_MISMATCH = (2, 7, 8) if runtime.is_hip else (3, 15, 8)
_TYPE_CODES = tables.ROCM_TYPE_CODES if runtime.is_hip else tables.CUDA_TYPE_CODES


@contextlib.contextmanager
def _translating(kind: GemmType | None = None) -> Iterator[None]:
    try:
        yield
    except cublas.CUBLASError as error:
        if error.status == _ALLOC_FAILED:
            raise MemoryError("the GPU's BLAS could not allocate its own workspace") from error
        if error.status in (_NOT_SUPPORTED, _ARCH_MISMATCH):
            raise (Refused(kind) if kind else NotImplementedError(error)) from error
        raise


def create_handle() -> int:
    """Return a handle. Each call binds it to the calling thread's current stream."""
    with _translating():
        handle: int = cublas.create()
        if not runtime.is_hip:
            cublas.setMathMode(handle, tables.MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)
    return handle


def gemm(handle: int, step: Step, addresses: Sequence[int]) -> None:
    """Launch a GEMM step on the views that start at these addresses."""
    kind, call = step.kind, batched_gemm(step)
    assert kind is not None
    if kind.inputs not in _TYPE_CODES or kind.output not in _TYPE_CODES:
        raise Refused(kind)
    scalars = np.array([step.alpha, step.beta], tables.scalar_type(kind))
    # ROCm's binding wants a data type where CUDA's wants a compute type.
    compute = (
        _TYPE_CODES[scalars.dtype] if runtime.is_hip else tables.CUBLAS_COMPUTE_CODES[kind.compute]
    )

    def matrix(operand: Operand, dtype: DType, offsets: Sequence[int]) -> tuple[int, ...]:
        address = addresses[operand.view] + offsets[operand.view] * dtype.itemsize
        return address, _TYPE_CODES[dtype], operand.leading, operand.batch_stride

    with _translating(kind):
        for offsets in call.offsets():
            cublas.gemmStridedBatchedEx(
                handle,
                tables.OP_T if call.a.transposed else tables.OP_N,
                tables.OP_T if call.b.transposed else tables.OP_N,
                call.m,
                call.n,
                call.k,
                scalars.ctypes.data,
                *matrix(call.a, kind.inputs, offsets),
                *matrix(call.b, kind.inputs, offsets),
                scalars.ctypes.data + scalars.itemsize,
                *matrix(call.c, kind.output, offsets),
                call.batch_count,
                compute,
                tables.ALGORITHM_DEFAULT,
            )
