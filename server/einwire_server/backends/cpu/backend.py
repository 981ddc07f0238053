"""The CPU engine: NumPy's loops and BLAS, with each stage's tiles shared among its own threads.

BLAS is held at one thread. Its own threading helps only inside one large matrix product, whereas
tiles also spread copies, batches of small products and element-wise work over the cores.
"""

import contextvars
import dataclasses
import functools
import itertools
import logging
import math
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeAlias

import numpy as np
import threadpoolctl

from einwire.tensor import dtypes
from einwire.tensor.dtypes import Array, DType
from einwire.wire.arrays import fill
from einwire.wire.frames import Bytes

from ... import machine
from ...plan.engine import Engine
from ...plan.kernels import native
from ...plan.kernels.gemm import MatmulKernel
from ...plan.kernels.loops import LoopKernel, moves_runs
from ...plan.rates import GemmType, Rates
from ...plan.steps import SCRATCH, Loop, Op, Plan, Stage, Step, View
from .. import conversions, shared_steps
from ..base import Backend, Buffer, Checkpoint, Device, run_stages, whole_elements
from . import host_memory
from .native import binding, programs

_log = logging.getLogger(__name__)

# Freed buffers may wait for reuse, outside the budget, up to this share of it.
_RECYCLED_SHARE = 1 / 16
_LOOKUP_ELEMENTS = 1 << 14
_BUFFER_BYTES = _LOOKUP_ELEMENTS * (8 + 16) + (16 << 10)
# A compiled loop comes back about this often, to learn whether its call is still wanted.
_CHECK_S = 0.01
_PROGRAMS_KEPT = 1024

_NUMPY_SETTINGS = contextvars.Context()
# Overflow and NaN are results here, as in numpy.einsum, and not warnings.
_NUMPY_SETTINGS.run(np.seterr, all="ignore")
# Ufuncs copy operands into buffers to lengthen loops shorter than this, which costs more than it
# saves at the default of 8192.
_NUMPY_SETTINGS.run(np.setbufsize, 1024)

# Carries out a step for the tile at a position.
_Call: TypeAlias = Callable[[Sequence[int]], object]
_Kernels: TypeAlias = Mapping[str, Callable[..., None]]
# When to compile the kernels if they are not in the cache. Plans change once they are there.
Compiling: TypeAlias = Literal["now", "meanwhile", "never"]


def cpu_engine(threads: int) -> Engine:
    """Return the CPU's table. Its rates were fitted on an AMD Zen 3; calibration scales them."""
    single, double = 90e9, 45e9
    return Engine(
        name="cpu",
        dtypes=frozenset(dtypes.SCALARS),
        gemm_types=(
            GemmType("cpu", dtypes.FLOAT32, dtypes.FLOAT32, "float32", single),
            GemmType("cpu", dtypes.FLOAT64, dtypes.FLOAT64, "float64", double),
            GemmType("cpu", dtypes.COMPLEX64, dtypes.COMPLEX64, "float32", single),
            GemmType("cpu", dtypes.COMPLEX128, dtypes.COMPLEX128, "float64", double),
        ),
        kernels=(MatmulKernel(), LoopKernel(_BUFFER_BYTES)),
        rates=Rates(
            call_s=2.5e-6,
            reduce_call_s=5e-6,
            fan_out_s=250e-6,
            memory_s=0.05e-9,
            jump_s=10e-9,
            write_factor=2.0,
            fresh_s=0.12e-9,
            row_s=4e-9,
            arithmetic_row_s=10e-9,
            vector_s=0.023e-9,
            strided_s=0.45e-9,
            thrash_s=0.65e-9,
            float16_s=2e-9,
            bfloat16_s=0.7e-9,
            narrow_s=6e-9,
            widen_s=1.3e-9,
            run_s=2e-9,
            matrix_s=65e-9,
            pack_s=0.085e-9,
            store_s=0.02e-9,
            gemv_s=0.03e-9,
        ),
        threads=threads,
        tile_bytes=512 << 10,
        sum_length=1 << 18,
        trivial_work=256,
        allocation_slack_bytes=host_memory.LINE_BYTES,
    )


def with_kernels(engine: Engine, vector_bytes: int) -> Engine:
    """Return the table with the compiled kernels, whose peak rate is about that of BLAS."""
    kinds = [dataclasses.replace(k, contracts=True, title="compiled") for k in engine.gemm_types]
    own = native.PackingKernel(vector_bytes), native.CopyKernel(_BUFFER_BYTES), native.TinyKernel()
    return dataclasses.replace(
        engine, gemm_types=(*engine.gemm_types, *kinds), kernels=(*own, *engine.kernels)
    )


class CpuBackend(Backend):
    """Runs plans in host memory."""

    def __init__(self, threads: int) -> None:
        libraries = {"numpy": np.__version__}
        for found in threadpoolctl.threadpool_info():
            if found["user_api"] == "blas":
                libraries[found["internal_api"]] = str(found["version"])
        self.device = Device("cpu", machine.processor_name(), machine.total_bytes(), libraries)
        self.notes = []
        self.engine = cpu_engine(threads)
        self._kernels: _Kernels = {}
        self._program_of: Callable[[Loop], programs.Program | None] = lambda _: None
        self._allocate: Callable[[int], Array] = host_memory.allocate
        # The caller's thread computes too.
        self._helpers = ThreadPoolExecutor(max(threads - 1, 1), "einwire-cpu")
        threadpoolctl.threadpool_limits(1, user_api="blas")

    def load_kernels(self, compiling: Compiling) -> None:
        """Take up the compiled kernels."""
        from .native import loading

        def take(library: loading.Library) -> None:
            self._library, self._kernels = library, library.kernels
            program_of = functools.partial(programs.program_of, library.addresses)
            self._program_of = functools.lru_cache(_PROGRAMS_KEPT)(program_of)
            self.engine = with_kernels(self.engine, loading.vector_bytes())

        def compile_and_take() -> None:
            try:
                take(loading.compiled())
            except (OSError, RuntimeError, ValueError) as error:
                self.notes.append(f"NumPy's loops serve, as the kernels did not compile: {error}")
                _log.warning("%s", self.notes[-1])

        if library := loading.cached():
            take(library)
        elif compiling == "now":
            compile_and_take()
        elif compiling == "never":
            self.notes.append("NumPy's loops serve; `einwire doctor` would compile faster kernels")
        else:
            threading.Thread(target=compile_and_take, name="einwire-compile", daemon=True).start()

    def limit_memory(self, byte_count: int) -> None:
        self._allocate = host_memory.Recycler(int(byte_count * _RECYCLED_SHARE)).allocate

    def allocate(self, byte_count: int) -> Buffer:
        return self._allocate(byte_count)

    def upload(self, byte_count: int, pieces: Iterable[Bytes]) -> Buffer:
        buffer = self._allocate(byte_count)
        fill(buffer.data, pieces)
        return buffer

    def download(self, buffer: Buffer, byte_count: int) -> Iterator[Bytes]:
        yield buffer.data[:byte_count]

    def extremes(self, buffer: Buffer, dtype: DType) -> tuple[int, int]:
        values = whole_elements(buffer, dtype)
        return int(values.min()), int(values.max())

    def run_all(
        self, plan: Plan, operands: Sequence[Buffer], checkpoint: Checkpoint
    ) -> list[Buffer]:
        run_stage = functools.partial(self._run_stage, checkpoint)
        return run_stages(plan, operands, self._allocate, run_stage)

    def _run_stage(self, checkpoint: Checkpoint, stage: Stage, buffers: dict[int, Buffer]) -> None:
        compiled = [
            program and programs.Running(self._kernels["tiles"], program, buffers)
            for program in map(self._program_of, stage.loops)
        ]
        work = _StageRun(stage, compiled, buffers, checkpoint, self._kernels)
        if stage.threads == 1:
            work.take_tiles()
            return
        helpers = [self._helpers.submit(work.take_tiles) for _ in range(stage.threads - 1)]
        try:
            work.take_tiles()
        finally:
            # A helper still busy with another call's stage has nothing left to do in this one.
            failures = [helper.exception() for helper in helpers if not helper.cancel()]
        for failure in filter(None, failures):
            raise failure


class _StageRun:
    """A stage's tiles, which threads take one at a time until none are left."""

    def __init__(
        self,
        stage: Stage,
        compiled: Sequence[programs.Running | None],
        buffers: dict[int, Buffer],
        checkpoint: Checkpoint,
        kernels: _Kernels,
    ) -> None:
        self._kernels = kernels
        self._stage, self._buffers, self._checkpoint = stage, buffers, checkpoint
        self._tickets = [running or itertools.count() for running in compiled]
        self._failed = False

    def take_tiles(self) -> None:
        try:
            _NUMPY_SETTINGS.copy().run(self._run_loops)
        except BaseException:
            self._failed = True
            raise

    def _run_loops(self) -> None:
        scratch = host_memory.allocate(self._stage.scratch_bytes)
        for loop, tickets in zip(self._stage.loops, self._tickets, strict=True):
            if isinstance(tickets, programs.Running):
                self._run_compiled(loop.tiles, tickets, scratch)
            else:
                self._run_loop(loop, tickets, scratch)

    def _run_compiled(self, tiles: int, running: programs.Running, scratch: Buffer) -> None:
        at_once = math.ceil(
            tiles * _CHECK_S / max(self._stage.seconds * self._stage.threads, _CHECK_S)
        )
        while running.taken_count < tiles and not self._failed:
            self._checkpoint()
            running.take(at_once, scratch)

    def _run_loop(self, loop: Loop, tickets: Iterator[int], scratch: Buffer) -> None:
        calls: list[_Call] = []
        tiles = loop.tiles
        while (ticket := next(tickets)) < tiles and not self._failed:
            self._checkpoint()
            calls = calls or [self._bind(step, loop.counts, scratch) for step in loop.steps]
            position = loop.position(ticket)
            for call in calls:
                call(position)

    def _bind(self, step: Step, counts: tuple[int, ...], scratch: Buffer) -> _Call:
        arrays = [
            _array(view, counts, scratch if view.buffer == SCRATCH else self._buffers[view.buffer])
            for view in (*step.sources, step.target)
        ]
        if self._kernels and (found := binding.call_of(step)) and found[0] in self._kernels:
            name, numbers, swapped = found
            if swapped:
                arrays[:2] = arrays[1::-1]
            workspace = _array(step.workspace, (), scratch).ctypes.data if step.workspace else 0
            return binding.bound(self._kernels[name], numbers, arrays, workspace, len(counts))
        if moves_runs(step):
            run = np.dtype((np.void, step.target.sizes[-1] * step.target.dtype.itemsize))
            arrays = [array.view(run)[..., 0] for array in arrays]
        kernel = _kernel(step)
        if not counts:
            return lambda _: kernel(*arrays)

        def call(position: Sequence[int]) -> None:
            index: Any = (*position, ...)
            kernel(*[array[index] for array in arrays])

        return call


def _array(view: View, counts: tuple[int, ...], buffer: Buffer) -> Array:
    """Return a view with its loop's axes in front. NumPy checks that it lies within the buffer."""
    itemsize = view.dtype.itemsize
    strides = [stride * itemsize for stride in view.jumps + view.strides]
    return np.ndarray(counts + view.sizes, view.dtype, buffer, view.offset * itemsize, strides)


def _copy(source: Array, target: Array) -> None:
    target[...] = source


def _reduce(*arrays: Array) -> None:
    *sources, target = arrays
    axes = list(range(sources[0].ndim))
    labelled = [item for source in sources for item in (source, axes)]
    np.einsum(*labelled, axes[: target.ndim], out=target)


def _look_up(table: Array, codes: Array, target: Array) -> None:
    """Widen narrow floats by table, several times faster than ml_dtypes, a bufferful at a time."""
    with np.nditer(
        [codes.view(dtypes.UINT8), target],
        ["external_loop", "buffered"],
        [["readonly", "contig"], ["writeonly", "contig"]],  # type: ignore[list-item]
        [np.intp, table.dtype],
        buffersize=_LOOKUP_ELEMENTS,
    ) as blocks:
        for indices, values in blocks:
            table.take(indices, out=values, mode="wrap")


_KERNELS: dict[Op, Callable[..., object]] = {
    Op.COPY: _copy,
    Op.MULTIPLY: np.multiply,
    Op.TAKE: functools.partial(shared_steps.take, np),
    Op.REDUCE: _reduce,
    Op.CONTRACT: _reduce,
    Op.GEMM: np.matmul,
}


def _kernel(step: Step) -> Callable[..., object]:
    if step.op is Op.FILL:
        return lambda target: target.fill(step.alpha)
    if step.op is Op.SCALE:
        return functools.partial(shared_steps.scale, np, step.alpha)
    if step.op is Op.MAP:
        return functools.partial(shared_steps.elementwise, np, step.function)
    if step.op is Op.REDUCE and step.function:
        return lambda source, target: getattr(source, step.function)(
            axis=tuple(range(target.ndim, source.ndim)), out=target
        )
    source, target = step.sources[0].dtype, step.target.dtype
    if source != target and dtypes.is_narrow(source):
        return functools.partial(_look_up, conversions.widening(source, target))
    if conversions.ROUNDS_TWICE and dtypes.is_extension(target) and source.itemsize >= 4:
        return lambda values, out: _copy(dtypes.rounded(values, target), out)
    return _KERNELS[step.op]
