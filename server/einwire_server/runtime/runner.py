"""Running one operation: plan it, admit it, receive its operands, compute, and hand it over."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeAlias

import numpy as np

from einwire.tensor import dtypes
from einwire.tensor.descriptor import Descriptor, memory_bytes, row_major
from einwire.tensor.dtypes import DType
from einwire.tensor.errors import ResourceExhausted
from einwire.tensor.units import format_bytes
from einwire.wire import subbyte
from einwire.wire.frames import Bytes

from ..backends.base import Backend, Buffer, Refused
from ..plan import support
from ..plan.engine import GemmType
from ..plan.problem import Applied, Problem
from ..plan.steps import Plan, View
from .budget import Budget, Reservation
from .control import Control
from .plans import Plans
from .residents import Resident

_log = logging.getLogger(__name__)

# An operand that is on the server, or the pieces in which it arrives.
Source: TypeAlias = Resident | Iterable[Bytes]


@dataclasses.dataclass(frozen=True, slots=True)
class Job:
    """An operation that has been planned."""

    problem: Problem | Applied
    plan: Plan
    # The length of each operand's buffer in memory, and how much of that is there already.
    operand_bytes: tuple[int, ...]
    resident_bytes: int
    # The most that it will hold, operands included, and the most that it may.
    peak_bytes: int
    limit_bytes: int


@dataclasses.dataclass(frozen=True, slots=True)
class Output:
    """A result in device memory, and how it was computed."""

    plan: Plan
    seconds: float
    _buffer: Buffer
    # The operand that it is a view of, if that was resident.
    _base: Resident | None
    _held: Reservation
    _backend: Backend

    def pieces(self) -> Iterable[Bytes]:
        """Return a dense result's bytes for the wire."""
        view = self.plan.result
        pieces = self._backend.download(self._from_start(), _dense_bytes(view))
        return subbyte.pack(pieces, view.dtype)

    def keep(self) -> Resident:
        """Make the result resident."""
        descriptor, base = descriptor_of(self.plan.result), self._base
        if base and base.descriptor == descriptor:
            return base
        memory = base.memory if base else self._held.pin(len(self._buffer))
        return Resident(descriptor, self._from_start()[: memory_bytes(descriptor)], memory)

    def _from_start(self) -> Buffer:
        view = self.plan.result
        return self._buffer[view.offset * view.dtype.itemsize :] if view.offset else self._buffer


def descriptor_of(view: View) -> Descriptor:
    """Return the layout of a plan's result."""
    strides = None if view.strides == row_major(view.sizes) else view.strides
    return Descriptor(view.dtype, view.sizes, strides)


class Runner:
    """Runs jobs on one backend, within one budget. Thread-safe."""

    def __init__(self, backend: Backend, budget: Budget, *, client_is_here: bool = False) -> None:
        """A client that is on this machine needs memory here for its copy of each result."""
        self.backend = backend
        self.budget = budget
        self._plans = Plans(backend.engine)
        self._client_is_here = client_is_here

    def prepare(
        self,
        problem: Problem | Applied,
        wire_bytes: Sequence[int | None],
        limit_bytes: int,
        control: Control,
    ) -> Job:
        """Plan an operation, and refuse it if it is past its own limit, unless that is 0.

        `wire_bytes` has the length of each operand as it is sent, or None if it is resident.
        """
        plan = self._plans.get(problem, control)
        operand_bytes = tuple(
            memory_bytes(operand) if count is None else subbyte.memory_bytes(count, operand.dtype)
            for count, operand in zip(wire_bytes, problem.operands, strict=True)
        )
        resident = sum(
            n for n, count in zip(operand_bytes, wire_bytes, strict=True) if count is None
        )
        peak = sum(operand_bytes) + plan.work_bytes
        if 0 < limit_bytes < peak:
            raise ResourceExhausted(
                f"this call needs {format_bytes(peak)} of memory, operands and result included, "
                f"but its memory_limit is {format_bytes(limit_bytes)}"
            )
        limit_bytes = limit_bytes or self.budget.limit_bytes + resident
        if plan.wants_magnitudes and isinstance(problem, Problem):
            # Leave room for the plan that small integers would get: in float32, or twice that.
            ones = dataclasses.replace(problem, magnitudes=(1,) * len(wire_bytes))
            roomy = 2 * self._plans.get(ones, control).work_bytes - problem.result.min_bytes
            peak = max(peak, min(sum(operand_bytes) + roomy, limit_bytes))
        return Job(problem, plan, operand_bytes, resident, peak, limit_bytes)

    @contextlib.contextmanager
    def run(
        self, job: Job, operands: Iterable[Source], control: Control, *, kept: bool = False
    ) -> Iterator[Output]:
        """Compute a job. Its operands' pieces are read only once there is memory for them."""
        beside_bytes = _dense_bytes(job.plan.result) if self._client_is_here and not kept else 0
        least = sum(job.operand_bytes) + job.plan.work_bytes - job.resident_bytes
        # The room for a faster plan is taken only if resident tensors have left it.
        wanted = max(least, min(job.peak_bytes - job.resident_bytes, self.budget.room_bytes))
        with self.budget.reserve(wanted, control, beside_bytes) as held:
            try:
                output = self._compute(job, operands, held, control)
            except MemoryError as error:
                raise ResourceExhausted(f"the server ran out of memory: {error}") from None
            held.resize(0 if output._base else len(output._buffer))
            yield output

    def _compute(
        self, job: Job, operands: Iterable[Source], held: Reservation, control: Control
    ) -> Output:
        problem, plan = job.problem, job.plan
        buffers: list[Buffer] = []
        residents: dict[int, Resident] = {}
        for operand, count, source in zip(
            problem.operands, job.operand_bytes, operands, strict=True
        ):
            if isinstance(source, Resident):
                residents[len(buffers)] = source
                buffers.append(source.buffer)
            else:
                buffers.append(self.backend.upload(count, _as_stored(source, operand.dtype)))
        uploaded = sum(job.operand_bytes) - job.resident_bytes
        if plan.wants_magnitudes and isinstance(problem, Problem):
            magnitudes = tuple(map(self._magnitude, buffers, problem.operands))
            measured = dataclasses.replace(problem, magnitudes=magnitudes)
            better = self._plans.get(measured, control)
            if uploaded + better.work_bytes <= held.byte_count:
                problem, plan = measured, better
        refused: frozenset[GemmType] = frozenset()
        while True:
            start = time.perf_counter()
            try:
                buffer = self.backend.run(plan, buffers, control.check)
            except Refused as refusal:
                _log.debug("%s refused a shape; planning without it", refusal.kind)
                refused |= {refusal.kind}
            else:
                seconds, base = time.perf_counter() - start, residents.get(plan.result.buffer)
                return Output(plan, seconds, buffer, base, held, self.backend)
            plan = self._plans.get(problem, control, refused)
            needed = uploaded + plan.work_bytes
            if needed + job.resident_bytes > job.limit_bytes or not held.resize(needed):
                raise ResourceExhausted(
                    "the GPU's library refused this shape, and the other way to compute it needs "
                    f"{format_bytes(needed)} of memory, which is not free"
                )

    def _magnitude(self, buffer: Buffer, descriptor: Descriptor) -> int | None:
        """Bound an operand's integers by a power of two, so that similar calls share a plan."""
        dtype = support.lanes_of(descriptor.dtype)
        if dtype.kind not in "iu":
            return None
        least, greatest = self.backend.extremes(buffer, dtype)
        return 1 << (max(-least, greatest, 1) - 1).bit_length()


def _dense_bytes(view: View) -> int:
    return math.prod(view.sizes) * view.dtype.itemsize


def _as_stored(pieces: Iterable[Bytes], dtype: DType) -> Iterable[Bytes]:
    """Turn bytes from the wire into those that engines expect."""
    if dtype != dtypes.BOOL:
        return subbyte.unpack(pieces, dtype)
    # Engines may count on every true being 1, and clients may send any other byte.
    return ((np.frombuffer(piece, np.uint8) != 0).view(np.uint8).data for piece in pieces)
