"""The CUDA engine: cuBLAS called directly for products, and CuPy's kernels for the other steps.

`cupy.einsum` would not do: it copies float16 to float32, wraps int8 sums, fails on bfloat16, and
can neither write into a strided result nor be told the precision to compute in.
"""

import contextlib
import functools
import operator
import queue
from collections.abc import Iterable, Iterator, Sequence

import cupy
import numpy as np
from cupy.cuda import cublas

from einwire.tensor import dtypes
from einwire.tensor.dtypes import DType
from einwire.wire.frames import Bytes

from ..plan import blas
from ..plan.engine import Engine, GemmType, Rates
from ..plan.steps import SCRATCH, Op, Plan, Stage, Step
from . import cublas_codes as codes
from .base import Backend, Buffer, Checkpoint, Device, run_stages, whole_elements
from .cuda_transfer import Transfers

# Calls that compute at once. More would only share the same multiprocessors.
_WORKER_COUNT = 4
# Launches run ahead of the GPU, and cannot be cancelled; they wait for it about this often.
_RUN_AHEAD_S = 0.5

_ROWS = {(row.inputs, row.output): row for row in codes.ROWS}
# Alpha and beta. cuBLAS reads them through a host address, so they must stay alive.
_ONE_AND_ZERO = {row.scalar: np.array([1, 0], row.scalar) for row in codes.ROWS}

_SUM_OF_PRODUCTS = cupy.ReductionKernel(
    "T x, T y", "T z", "x * y", "a + b", "z = a", "0", "einwire_sum_of_products"
)


def cuda_engine(compute_capability: int) -> Engine:
    """Return CUDA's table. The rates are estimates from an H100's data sheet, not measurements."""
    return Engine(
        name="cublas",
        gemm_types=tuple(
            GemmType(row.inputs, row.output, row.flops_per_s)
            for row in codes.ROWS
            if row.inputs != dtypes.BFLOAT16 or compute_capability >= 80
        ),
        rates=Rates(
            call_s=8e-6,
            # Also steers small products to cuBLAS, which keeps subnormals where CuPy's flush them.
            reduce_call_s=40e-6,
            fan_out_s=0.0,
            memory_s=0.4e-12,
            jump_s=0.0,
            write_factor=1.0,
            fresh_s=0.0,
            row_s=0.0,
            arithmetic_row_s=0.0,
            vector_s=0.2e-12,
            strided_s=8e-12,
            thrash_s=0.0,
            float16_s=0.0,
            run_s=0.0,
            matrix_s=2e-9,
            pack_s=0.1e-12,
            store_s=0.1e-12,
            gemv_s=0.1e-12,
        ),
        threads=1,
        tile_bytes=32 << 20,
        # Sums on a GPU are trees.
        sum_length=1 << 30,
        nested_batches=False,
        trivial_work=0,
    )


class _Worker:
    """A stream, and a cuBLAS handle that only it uses."""

    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        with self.stream:
            self.handle: int = cublas.create()
            cublas.setMathMode(self.handle, codes.MATH_DISALLOW_REDUCED_PRECISION_REDUCTION)


class CudaBackend(Backend):
    """Runs plans on one NVIDIA GPU."""

    def __init__(self, index: int) -> None:
        if cupy.cuda.runtime.is_hip:
            raise RuntimeError("this CuPy is built for ROCm")
        if index >= (count := cupy.cuda.runtime.getDeviceCount()):
            raise RuntimeError(f"this machine's GPU count is {count}")
        properties = cupy.cuda.runtime.getDeviceProperties(index)
        self.device = Device("cuda", properties["name"].decode(), properties["totalGlobalMem"])
        self.engine = cuda_engine(10 * properties["major"] + properties["minor"])
        self._device = cupy.cuda.Device(index)
        self._workers: queue.LifoQueue[_Worker] = queue.LifoQueue()
        with self._device:
            self._transfers = Transfers(self._device)
            for _ in range(_WORKER_COUNT):
                self._workers.put(_Worker())

    def upload(self, byte_count: int, pieces: Iterable[memoryview]) -> Buffer:
        return self._transfers.upload(byte_count, pieces)

    def download(self, buffer: Buffer, byte_count: int) -> Iterator[Bytes]:
        return self._transfers.download(buffer, byte_count)

    def extremes(self, buffer: Buffer, dtype: DType) -> tuple[int, int]:
        with self._worker():
            values = whole_elements(buffer, dtype)
            return int(values.min()), int(values.max())

    def run(self, plan: Plan, operands: Sequence[Buffer], checkpoint: Checkpoint) -> Buffer:
        with self._worker() as worker:
            run_stage = functools.partial(_run_stage, worker, checkpoint)
            return run_stages(plan, operands, _allocate, run_stage)

    @contextlib.contextmanager
    def _worker(self) -> Iterator[_Worker]:
        """Lend a worker whose stream is current, and starts after the uploads so far."""
        worker = self._workers.get()
        try:
            with self._device, worker.stream:
                worker.stream.wait_event(self._transfers.uploaded())
                try:
                    yield worker
                finally:
                    # Errors surface here, and the operands may be freed once this returns.
                    worker.stream.synchronize()
        finally:
            self._workers.put(worker)


def _allocate(byte_count: int) -> Buffer:
    return cupy.empty(byte_count, np.uint8)


def _run_stage(
    worker: _Worker, checkpoint: Checkpoint, stage: Stage, buffers: dict[int, Buffer]
) -> None:
    buffers = {**buffers, SCRATCH: _allocate(stage.scratch_bytes)}
    tile_s = stage.seconds / sum(loop.tiles for loop in stage.loops)
    ahead_s = 0.0
    for loop in stage.loops:
        for tile in range(loop.tiles):
            if ahead_s > _RUN_AHEAD_S:
                worker.stream.synchronize()
                ahead_s = 0.0
            ahead_s += tile_s
            checkpoint()
            position = loop.position(tile)
            for step in loop.steps:
                pointers = [
                    buffers[view.buffer].data
                    + (view.offset + sum(map(operator.mul, position, view.jumps)))
                    * view.dtype.itemsize
                    for view in (*step.sources, step.target)
                ]
                if step.op is Op.GEMM:
                    _gemm(worker.handle, step, [pointer.ptr for pointer in pointers])
                else:
                    _launch(step, pointers)


def _gemm(handle: int, step: Step, addresses: Sequence[int]) -> None:
    call = blas.batched_gemm(step)
    row = _ROWS[step.sources[0].dtype, step.target.dtype]
    alpha = _ONE_AND_ZERO[row.scalar].ctypes.data
    beta = alpha + row.scalar.itemsize

    def matrix(operand: blas.Operand, dtype: DType, offsets: Sequence[int]) -> tuple[int, ...]:
        address = addresses[operand.view] + offsets[operand.view] * dtype.itemsize
        return address, codes.TYPE_CODES[dtype], operand.leading, operand.batch_stride

    for offsets in call.offsets():
        cublas.gemmStridedBatchedEx(
            handle,
            codes.OP_T if call.a.transposed else codes.OP_N,
            codes.OP_T if call.b.transposed else codes.OP_N,
            call.m,
            call.n,
            call.k,
            alpha,
            *matrix(call.a, row.inputs, offsets),
            *matrix(call.b, row.inputs, offsets),
            beta,
            *matrix(call.c, row.output, offsets),
            call.batch_count,
            row.compute_code,
            codes.ALGORITHM_DEFAULT,
        )


def _launch(step: Step, pointers: Sequence[cupy.cuda.MemoryPointer]) -> None:
    *sources, target = (
        cupy.ndarray(
            view.sizes, view.dtype, pointer, tuple(s * view.dtype.itemsize for s in view.strides)
        )
        for view, pointer in zip((*step.sources, step.target), pointers, strict=True)
    )
    if step.op is Op.FILL:
        cupy.copyto(target, target.dtype.type(step.value), casting="unsafe")
    elif step.op is Op.COPY:
        cupy.copyto(target, sources[0], casting="unsafe")
    elif step.op is Op.MULTIPLY:
        cupy.multiply(*sources, out=target)
    else:
        summed = tuple(range(target.ndim, sources[0].ndim))
        if len(sources) == 2:
            _SUM_OF_PRODUCTS(*sources, out=target, axis=summed)
        elif target.dtype == dtypes.BOOL:
            sources[0].any(axis=summed, out=target)
        else:
            sources[0].sum(axis=summed, dtype=target.dtype, out=target)
