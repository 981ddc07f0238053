"""The GPU backend, for CUDA and ROCm: BLAS or cuTENSOR for products, and CuPy for other steps.

`cupy.einsum` would not do: it copies float16 to float32, wraps int8 sums, fails on bfloat16, and
can neither write into a strided result nor be told the precision to compute in.
"""

import contextlib
import dataclasses
import functools
import logging
import operator
import queue
import threading
from collections.abc import Iterable, Iterator, Sequence

import cupy
import grpc
import numpy as np
from cupy.cuda import cublas, runtime

from einwire.tensor.descriptor import Descriptor
from einwire.tensor.dtypes import DType
from einwire.tensor.errors import Error, Unsupported
from einwire.wire.frames import Bytes

from ...plan.kernels.contraction import ContractionKernel
from ...plan.kernels.gemm import GemmKernel
from ...plan.kernels.permute import PermuteKernel
from ...plan.steps import SCRATCH, Op, Plan, Stage, Step
from ..base import Backend, Buffer, Checkpoint, Device, DeviceLost, Refused, run_stages
from ..direct import run_step
from . import blas as gpu_blas
from . import kernels as gpu_kernels
from . import permute, reduce
from . import tables as gpu_tables
from .calls import HOST_NOTE
from .transfer import Transfers

PLATFORM = "rocm" if runtime.is_hip else "cuda"
_BLAS = "rocblas" if runtime.is_hip else "cublas"

_log = logging.getLogger(__name__)

# Calls that compute at once. More would only share the same multiprocessors.
_WORKER_COUNT = 4
# One of them is kept for plans shorter than this, so that those never wait for long ones.
_SHORT_S = 0.02
# Launches run ahead of the GPU, and cannot be cancelled; they wait for it about this often.
_RUN_AHEAD_S = 0.5
# Conversion tables, cached FFT plans, and the parts that `extremes` joins.
_UNPLANNED_BYTES = 32 << 20
_POLL_S = 0.1
_DEVICE_ERRORS, _OUT_OF_MEMORY = (runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError), 2


def device_count() -> int:
    """Return how many GPUs this process can see."""
    return int(runtime.getDeviceCount())


class _Worker:
    """A stream, and the library handles that only it uses."""

    def __init__(self) -> None:
        self.stream = cupy.cuda.Stream(non_blocking=True)
        # The estimated time of what has been launched since the stream was last idle.
        self.ahead_s = 0.0
        self.blas = 0
        with self.stream:
            self._kernels = gpu_kernels.Kernels()

    def add_cutensor(self) -> str:
        """Load cuTENSOR, and return its version."""
        from . import cutensor

        self._cutensor = cutensor.CuTensor(self.stream)
        return cutensor.version()

    def run_stage(self, checkpoint: Checkpoint, stage: Stage, buffers: dict[int, Buffer]) -> None:
        """Launch a stage's steps, tile by tile."""
        buffers = {**buffers, SCRATCH: _allocate(stage.scratch_bytes)}
        tile_s = stage.seconds / sum(loop.tiles for loop in stage.loops)
        for loop in stage.loops:
            for tile in range(loop.tiles):
                if self.ahead_s > _RUN_AHEAD_S:
                    self.stream.synchronize()
                    self.ahead_s = 0.0
                self.ahead_s += tile_s
                checkpoint()
                position = loop.position(tile)
                for step in loop.steps:
                    self._launch(step, position, buffers)

    def _launch(self, step: Step, position: Sequence[int], buffers: dict[int, Buffer]) -> None:
        pointers = []
        for view in step.views:
            offset = view.offset + sum(map(operator.mul, position, view.jumps))
            pointers.append(buffers[view.buffer].data + offset * view.dtype.itemsize)
        addresses = [pointer.ptr for pointer in pointers]
        workspace = buffers[SCRATCH].data.ptr + step.workspace.offset if step.workspace else 0
        if isinstance(step.kernel, GemmKernel):
            gpu_blas.gemm(self.blas, step, addresses)
        elif isinstance(step.kernel, ContractionKernel):
            self._cutensor.contract(step, addresses, workspace)
        elif isinstance(step.kernel, PermuteKernel):
            permute.launch(step, addresses)
        elif step.op is Op.REDUCE:
            reduce.launch(step, addresses, workspace)
        else:
            self._kernels.launch(step, pointers)


class GpuBackend(Backend):
    """Runs plans on one GPU."""

    def __init__(self, index: int) -> None:
        if index >= (count := device_count()):
            raise RuntimeError(f"this machine's GPU count is {count}")
        properties = runtime.getDeviceProperties(index)
        self.notes = [HOST_NOTE]
        # Never `with`: leaving it would choose GPU 0 again, which opens a context there.
        self._device = cupy.cuda.Device(index).use()
        self._transfers = Transfers(self._device)
        workers = [_Worker() for _ in range(_WORKER_COUNT)]
        libraries = {
            "cupy": cupy.__version__,
            "driver": str(runtime.driverGetVersion()),
            "runtime": str(runtime.runtimeGetVersion()),
            **self._load_blas(workers),
        }
        if runtime.is_hip:
            self.engine = gpu_tables.rocm_engine()
        else:
            libraries |= self._load_cutensor(workers)
            capability = 10 * properties["major"] + properties["minor"]
            self.engine = gpu_tables.cuda_engine(capability, cutensor="cutensor" in libraries)
        if _BLAS not in libraries:
            kinds = tuple(kind for kind in self.engine.gemm_types if kind.contracts)
            self.engine = dataclasses.replace(self.engine, gemm_types=kinds)
        name, memory_bytes = properties["name"].decode(), properties["totalGlobalMem"]
        self.device = Device(PLATFORM, name, memory_bytes, libraries)
        self._long_runs = threading.Semaphore(_WORKER_COUNT - 1)
        self._workers: queue.LifoQueue[_Worker] = queue.LifoQueue()
        for worker in workers:
            self._workers.put(worker)

    def _load_blas(self, workers: Sequence[_Worker]) -> dict[str, str]:
        try:
            for worker in workers:
                worker.blas = gpu_blas.create_handle()
        except NotImplementedError as error:
            self.notes.append(f"{_BLAS} is not in use, as it does not support this GPU: {error}")
            return {}
        return {_BLAS: str(cublas.getVersion(workers[0].blas))}

    def _load_cutensor(self, workers: Sequence[_Worker]) -> dict[str, str]:
        try:
            return {"cutensor": worker.add_cutensor() for worker in workers}  # noqa: B035
        except ModuleNotFoundError as error:
            reason = f"{error.name} is not installed; einwire's 'cutensor' extra has it"
        except Exception as error:  # Its errors have no narrower base.
            reason = " ".join(str(error).split())[:300]
        self.notes.append(f"cuTENSOR is not in use, so cuBLAS does every product: {reason}")
        return {}

    def limit_memory(self, byte_count: int) -> None:
        # The pool keeps freed blocks for each stream, and gives them up only at its limit.
        with self._watching():
            cupy.get_default_memory_pool().set_limit(byte_count + _UNPLANNED_BYTES)

    def release_memory(self) -> None:
        with self._watching():
            cupy.get_default_memory_pool().free_all_blocks()

    def allocate(self, byte_count: int) -> Buffer:
        with self._worker():
            return _allocate(byte_count)

    def upload(self, byte_count: int, pieces: Iterable[Bytes]) -> Buffer:
        with self._watching():
            return self._transfers.upload(byte_count, pieces)

    def download(self, buffer: Buffer, byte_count: int) -> Iterator[Bytes]:
        with self._watching():
            yield from self._transfers.download(buffer, byte_count)

    def extremes(self, buffer: Buffer, dtype: DType) -> tuple[int, int]:
        values = [(buffer, Descriptor(dtype, [len(buffer) // dtype.itemsize]))]
        least, most = (
            int(run_step(self, Op.REDUCE, function, values, Descriptor(dtype, ())))
            for function in ("min", "max")
        )
        return least, most

    def run_all(
        self, plan: Plan, operands: Sequence[Buffer], checkpoint: Checkpoint
    ) -> list[Buffer]:
        for stage in plan.stages if self.withdrawn else ():
            if names := self.withdrawn & {x.name for loop in stage.loops for x in loop.steps}:
                raise Unsupported(
                    f"this server withdrew {min(names)}, which failed its self-check (run "
                    "'einwire doctor' there)"
                )
        with contextlib.ExitStack() as held:
            if plan.seconds > _SHORT_S:
                while not self._long_runs.acquire(timeout=_POLL_S):
                    checkpoint()
                held.callback(self._long_runs.release)
            worker = held.enter_context(self._worker(checkpoint))
            run_stage = functools.partial(worker.run_stage, checkpoint)
            return run_stages(plan, operands, _allocate, run_stage)

    @contextlib.contextmanager
    def _worker(self, checkpoint: Checkpoint = lambda: None) -> Iterator[_Worker]:
        """Lend a worker whose stream is current, and starts after the uploads so far."""
        worker = None
        while worker is None:
            checkpoint()
            with contextlib.suppress(queue.Empty):
                worker = self._workers.get(timeout=_POLL_S)
        try:
            with self._watching(), worker.stream:
                worker.stream.wait_event(self._transfers.uploaded())
                worker.ahead_s = 0.0
                try:
                    yield worker
                finally:
                    # Errors surface here, and the operands may be freed once this returns.
                    worker.stream.synchronize()
        finally:
            self._workers.put(worker)

    @contextlib.contextmanager
    def _watching(self) -> Iterator[None]:
        """Choose the device. Tell a fatal error by its sticking to every later call."""
        try:
            self._device.use()
            yield
        except (Error, Refused, grpc.RpcError):
            raise
        except MemoryError:
            # The libraries allocate outside the pool, and cannot take what it keeps.
            cupy.get_default_memory_pool().free_all_blocks()
            raise
        except Exception as error:
            try:
                self._transfers.uploaded().synchronize()
            except runtime.CUDARuntimeError as fatal:
                _log.critical("the GPU failed", exc_info=error)
                self.on_lost()
                raise DeviceLost(f"its GPU failed, and it is exiting: {fatal}") from None
            if isinstance(error, _DEVICE_ERRORS) and error.status == _OUT_OF_MEMORY:
                raise MemoryError(str(error)) from error
            raise


def _allocate(byte_count: int) -> Buffer:
    return cupy.empty(byte_count, np.uint8)
