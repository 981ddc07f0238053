"""Running one einsum: plan it, admit it, receive its operands, compute, and send the result."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from einwire.tensor import dtypes
from einwire.tensor.descriptor import Descriptor, row_major
from einwire.tensor.errors import ResourceExhausted
from einwire.tensor.units import format_bytes
from einwire.wire.frames import Bytes

from ..backends.base import Backend, Buffer
from ..plan import planner
from ..plan.problem import Problem
from ..plan.steps import Plan
from .budget import Budget, Reservation
from .control import Control

_PLANS_CACHED = 512
# The plan of a large network takes megabytes, so few of those are kept.
_LARGE_PLANS_CACHED = 8
_LARGE_NETWORK = 32


@dataclasses.dataclass(frozen=True, slots=True)
class Job:
    """An einsum that has been planned, and would fit in memory."""

    problem: Problem
    plan: Plan
    result: Descriptor
    # The length of each operand's buffer as the client sends it.
    operand_bytes: tuple[int, ...]
    limit_bytes: int


class Output(NamedTuple):
    """A result's layout and its bytes."""

    descriptor: Descriptor
    pieces: Iterator[Bytes]


class Runner:
    """Runs jobs on one backend, within one budget. Thread-safe."""

    def __init__(self, backend: Backend, budget: Budget) -> None:
        self.backend = backend
        self.budget = budget
        planning = functools.partial(_plan, backend=backend)
        self._plans = functools.lru_cache(_PLANS_CACHED)(planning)
        self._large_plans = functools.lru_cache(_LARGE_PLANS_CACHED)(planning)

    def _plan(self, problem: Problem) -> tuple[Plan, Descriptor]:
        cache = self._large_plans if len(problem.operands) > _LARGE_NETWORK else self._plans
        return cache(problem)

    def prepare(self, problem: Problem, operand_bytes: Sequence[int], limit_bytes: int) -> Job:
        """Plan an einsum, and refuse it if it is too large. A limit of 0 means the budget's."""
        plan, result = self._plan(problem)
        needed = sum(operand_bytes) + plan.work_bytes
        self.budget.check_fits(needed)
        if 0 < limit_bytes < needed:
            raise ResourceExhausted(
                f"this call needs {format_bytes(needed)} of memory, operands and result included, "
                f"but its memory_limit is {format_bytes(limit_bytes)}"
            )
        return Job(
            problem, plan, result, tuple(operand_bytes), limit_bytes or self.budget.limit_bytes
        )

    @contextlib.contextmanager
    def run(
        self, job: Job, operands: Iterable[Iterable[memoryview]], control: Control
    ) -> Iterator[Output]:
        """Compute a job. Its operands' pieces are read only once there is memory for them."""
        with self.budget.reserve(sum(job.operand_bytes) + job.plan.work_bytes, control) as held:
            try:
                buffer, result = self._compute(job, operands, held, control)
            except MemoryError as error:
                raise ResourceExhausted(f"the server ran out of memory: {error}") from None
            held.resize(len(buffer))
            yield Output(result, self.backend.download(buffer, result.min_bytes))

    def _compute(
        self,
        job: Job,
        operands: Iterable[Iterable[memoryview]],
        held: Reservation,
        control: Control,
    ) -> tuple[Buffer, Descriptor]:
        problem, plan, result = job.problem, job.plan, job.result
        buffers = [
            self.backend.upload(count, _booleans(data) if spec.dtype == dtypes.BOOL else data)
            for spec, count, data in zip(problem.operands, job.operand_bytes, operands, strict=True)
        ]
        if plan.wants_magnitudes:
            magnitudes = tuple(map(self._magnitude, buffers, problem.operands))
            better, its_result = self._plan(dataclasses.replace(problem, magnitudes=magnitudes))
            needed = sum(job.operand_bytes) + better.work_bytes
            if needed <= job.limit_bytes and held.resize(needed):
                plan, result = better, its_result
        return self.backend.run(plan, buffers, control.check), result

    def _magnitude(self, buffer: Buffer, descriptor: Descriptor) -> int | None:
        """Bound an operand's integers by a power of two, so that similar calls share a plan."""
        if descriptor.dtype.kind not in "iu":
            return None
        least, greatest = self.backend.extremes(buffer, descriptor.dtype)
        return 1 << (max(-least, greatest, 1) - 1).bit_length()


def _plan(problem: Problem, backend: Backend) -> tuple[Plan, Descriptor]:
    plan = planner.plan(problem, backend.engine)
    view = plan.result
    strides = None if view.strides == row_major(view.sizes) else view.strides
    return plan, Descriptor(view.dtype, view.sizes, strides)


def _booleans(pieces: Iterable[memoryview]) -> Iterator[memoryview]:
    """Store every true as 1. Engines may count on that, and clients may send any other byte."""
    for piece in pieces:
        yield (np.frombuffer(piece, np.uint8) != 0).view(np.uint8).data
