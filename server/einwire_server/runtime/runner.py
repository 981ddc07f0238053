"""Running one contraction: plan it, admit it, receive its operands, compute, and reply."""

import contextlib
import dataclasses
import logging
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from einwire.tensor import dtypes
from einwire.tensor.descriptor import Descriptor, row_major
from einwire.tensor.dtypes import DType
from einwire.tensor.errors import ResourceExhausted
from einwire.tensor.units import format_bytes
from einwire.wire import subbyte
from einwire.wire.frames import Bytes

from ..backends.base import Backend, Buffer, Refused
from ..plan import support
from ..plan.engine import GemmType
from ..plan.problem import Problem
from ..plan.steps import Plan, View
from .budget import Budget, Reservation
from .control import Control
from .plans import Plans

_log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, slots=True)
class Job:
    """A contraction that has been planned."""

    problem: Problem
    plan: Plan
    # The length of each operand's buffer in memory.
    operand_bytes: tuple[int, ...]
    # The most that it will hold, operands included, and the most that it may.
    peak_bytes: int
    limit_bytes: int


class Output(NamedTuple):
    """A result, with its bytes for the wire, and how it was computed."""

    plan: Plan
    seconds: float
    pieces: Iterable[Bytes]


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
        self, problem: Problem, wire_bytes: Sequence[int], limit_bytes: int, control: Control
    ) -> Job:
        """Plan a contraction, and refuse it if it is past its own limit, unless that is 0."""
        plan = self._plans.get(problem, control)
        operand_bytes = tuple(
            subbyte.memory_bytes(count, operand.dtype)
            for count, operand in zip(wire_bytes, problem.operands, strict=True)
        )
        peak = sum(operand_bytes) + plan.work_bytes
        if 0 < limit_bytes < peak:
            raise ResourceExhausted(
                f"this call needs {format_bytes(peak)} of memory, operands and result included, "
                f"but its memory_limit is {format_bytes(limit_bytes)}"
            )
        limit_bytes = min(limit_bytes or self.budget.limit_bytes, self.budget.limit_bytes)
        if plan.wants_magnitudes:
            # Leave room for the plan that small integers would get: in float32, or twice that.
            ones = dataclasses.replace(problem, magnitudes=(1,) * len(wire_bytes))
            small = self._plans.get(ones, control)
            roomy = sum(operand_bytes) + 2 * small.work_bytes - problem.result.min_bytes
            peak = max(peak, min(roomy, limit_bytes))
        return Job(problem, plan, operand_bytes, peak, limit_bytes)

    @contextlib.contextmanager
    def run(
        self, job: Job, operands: Iterable[Iterable[Bytes]], control: Control
    ) -> Iterator[Output]:
        """Compute a job. Its operands' pieces are read only once there is memory for them."""
        view = job.plan.result
        result_bytes = math.prod(view.sizes) * view.dtype.itemsize
        beside_bytes = result_bytes if self._client_is_here else 0
        with self.budget.reserve(job.peak_bytes, control, beside_bytes) as held:
            try:
                buffers = [
                    self.backend.upload(count, _as_stored(data, operand.dtype))
                    for operand, count, data in zip(
                        job.problem.operands, job.operand_bytes, operands, strict=True
                    )
                ]
                buffer, plan, seconds = self._compute(job, buffers, held, control)
            except MemoryError as error:
                raise ResourceExhausted(f"the server ran out of memory: {error}") from None
            del buffers
            held.resize(len(buffer))
            pieces = self.backend.download(buffer, result_bytes)
            yield Output(plan, seconds, subbyte.pack(pieces, view.dtype))

    def _compute(
        self, job: Job, buffers: Sequence[Buffer], held: Reservation, control: Control
    ) -> tuple[Buffer, Plan, float]:
        problem, plan = job.problem, job.plan
        if plan.wants_magnitudes:
            magnitudes = tuple(map(self._magnitude, buffers, problem.operands))
            measured = dataclasses.replace(problem, magnitudes=magnitudes)
            better = self._plans.get(measured, control)
            if sum(job.operand_bytes) + better.work_bytes <= job.peak_bytes:
                problem, plan = measured, better
        refused: frozenset[GemmType] = frozenset()
        while True:
            try:
                start = time.perf_counter()
                return (
                    self.backend.run(plan, buffers, control.check),
                    plan,
                    time.perf_counter() - start,
                )
            except Refused as refusal:
                _log.debug("%s refused a shape; planning without it", refusal.kind)
                refused |= {refusal.kind}
            plan = self._plans.get(problem, control, refused)
            needed = sum(job.operand_bytes) + plan.work_bytes
            if needed > job.limit_bytes or not held.resize(needed):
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


def _as_stored(pieces: Iterable[Bytes], dtype: DType) -> Iterable[Bytes]:
    """Turn bytes from the wire into those that engines expect."""
    if dtype != dtypes.BOOL:
        return subbyte.unpack(pieces, dtype)
    # Engines may count on every true being 1, and clients may send any other byte.
    return ((np.frombuffer(piece, np.uint8) != 0).view(np.uint8).data for piece in pieces)
