"""Running one job: admit it, receive its operands, compute, and hand over the result."""

import contextlib
import dataclasses
import logging
import math
import time
import traceback
from collections.abc import Iterable
from typing import TYPE_CHECKING, Self, TypeAlias

import numpy as np

from einwire.tensor import dtypes
from einwire.tensor.dtypes import DType
from einwire.tensor.errors import ResourceExhausted
from einwire.tensor.units import format_bytes
from einwire.wire import subbyte
from einwire.wire.frames import Bytes

from ..backends import slices
from ..backends.base import Backend, Buffer, Refused
from ..backends.cpu.backend import CpuBackend
from ..plan import support
from ..plan.engine import GemmType
from ..plan.problem import Applied, Problem
from ..plan.sliced.parts import NoRoom, SlicedPlan
from ..plan.steps import Plan
from .budget import Budget, Reservation
from .control import Control
from .jobs import Job, Jobs
from .output import Output
from .residents import Resident
from .tuning import Contest, Tuner

if TYPE_CHECKING:
    from ..cluster.connection import Cluster

_log = logging.getLogger(__name__)

# An operand that is on the server, or the pieces in which it arrives.
Source: TypeAlias = Resident | Iterable[Bytes]


class Runner:
    """Runs jobs on one backend. On the CPU its two budgets are the same one. Thread-safe."""

    def __init__(
        self,
        backend: Backend,
        budget: Budget,
        host_budget: Budget,
        cluster: "Cluster | None" = None,
        *,
        autotune: bool = False,
        client_is_here: bool = False,
    ) -> None:
        """A client that is on this machine needs memory here for its copy of each result."""
        self.backend, self.budget, self.host_budget = backend, budget, host_budget
        self.host = backend if budget is host_budget else CpuBackend(1)
        self.cluster = cluster
        self.jobs = Jobs(backend, budget, host_budget, cluster)
        self.tuner = Tuner() if autotune else None
        self.received_bytes = self.sent_bytes = self.flops = 0
        self._client_is_here = client_is_here

    def admit(
        self, job: Job, control: Control, transit_bytes: int = 0, buffered_bytes: int = 0
    ) -> "Admitted":
        """Wait for a job's memory, and for `transit_bytes` in which its data travels.

        `buffered_bytes` of that data are here already.
        """
        needed = job.upload_bytes + job.plan.work_bytes
        beside_bytes = job.result_bytes if self._client_is_here else 0
        is_cpu = self.budget is self.host_budget
        # Always the host's memory first, so that two calls never wait for each other.
        host = self.host_budget.reserve(
            needed if is_cpu else job.host_bytes,
            control,
            extra_bytes=transit_bytes + job.spare_bytes * is_cpu,
            beside_bytes=beside_bytes,
            buffered_bytes=buffered_bytes,
        )
        try:
            held = (
                host
                if is_cpu
                else self.budget.reserve(needed, control, extra_bytes=job.spare_bytes)
            )
        except BaseException:
            host.release()
            raise
        return Admitted(self, job, control, held, host, transit_bytes)


class Admitted:
    """A job that has its memory until its `with` block ends."""

    def __init__(
        self,
        runner: Runner,
        job: Job,
        control: Control,
        held: Reservation,
        host: Reservation,
        transit_bytes: int,
    ) -> None:
        self._runner, self._job, self._control = runner, job, control
        self._held, self._host, self._transit_bytes = held, host, transit_bytes
        self._buffers: list[Buffer] = []
        self._residents: dict[int, Resident] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._buffers.clear()
        self._residents.clear()
        if error:
            # Its frames hold tensors, which must be gone before another call gets their memory.
            traceback.clear_frames(error.__traceback__)
        self._held.release()
        if self._host is not self._held:
            self._host.release()
        if isinstance(error, MemoryError):
            raise ResourceExhausted(f"the server ran out of memory: {error}") from None

    def receive(self, operands: Iterable[Source]) -> None:
        """Take in the operands."""
        job, buffers = self._job, self._buffers
        for number, source in enumerate(operands):
            if isinstance(source, Resident):
                self._residents[number] = source
                buffers.append(source.buffer)
            else:
                pieces = _as_stored(source, job.problem.operands[number].dtype)
                buffers.append(self._holder(number).upload(job.operand_bytes[number], pieces))
        self._runner.received_bytes += job.sent_bytes

    def _holder(self, operand: int) -> Backend:
        return self._runner.host if operand in self._job.room.streamed else self._runner.backend

    def compute(self) -> Output:
        """Compute, and give back all memory but the result's."""
        runner, job, held = self._runner, self._job, self._held
        problem, plan = job.problem, job.plan
        if plan.wants_magnitudes and isinstance(problem, Problem):
            problem, plan = self._measured(problem)
        contest = None
        if runner.tuner and isinstance(problem, Problem) and not isinstance(plan, SlicedPlan):
            contest = runner.tuner.contest(problem, plan, job.engine)
        if contest:
            plan = self._contender(contest)
        refused: frozenset[GemmType] = frozenset()
        while True:
            start = time.perf_counter()
            try:
                buffer = self._run(plan)
                break
            except Refused as refusal:
                _log.debug("%s refused a shape; planning without it", refusal.kind)
                refused |= {refusal.kind}
            if contest:
                contest.record(plan, math.inf)
            plan, contest = self._without(problem, refused), None
        seconds, base = time.perf_counter() - start, self._residents.get(plan.result.buffer)
        if contest:
            contest.record(plan, seconds)
        self._buffers.clear()
        runner.flops += plan.flops
        runner.sent_bytes += job.result_bytes
        holder = runner.host if job.room.result_on_host else runner.backend
        result_bytes = 0 if base or job.room.result_on_host else len(buffer)
        transit_bytes = self._transit_bytes if held is self._host else 0
        held.resize(min(held.byte_count, result_bytes + transit_bytes))
        return Output(plan, seconds, buffer, base, held, holder)

    def _contender(self, contest: Contest) -> Plan:
        """Return the plan whose turn it is, if there is memory for it now."""
        job, held, plan = self._job, self._held, contest.next_plan()
        more_bytes = plan.work_bytes - contest.plans[0].work_bytes
        if more_bytes <= 0 or (
            plan.work_bytes <= job.room.work_bytes and held.resize(held.byte_count + more_bytes)
        ):
            return plan
        contest.record(plan, math.inf)
        return contest.plans[0]

    def _run(self, plan: Plan) -> Buffer:
        runner, control = self._runner, self._control
        if not isinstance(plan, SlicedPlan):
            return runner.backend.run(plan, self._buffers, control.check)
        count = plan.slice_count

        def report(done: int) -> None:
            control.progress = (done, count)

        report(0)
        if not (plan.workers and runner.cluster):
            return slices.run(runner.backend, plan, self._buffers, control.check, report)
        from ..cluster import job

        runner.backend.release_memory()
        return job.run(runner.cluster, runner.backend, plan, self._buffers, control.check, report)

    def _measured(self, problem: Problem) -> tuple[Problem, Plan]:
        """Plan again, knowing how large the integers really are."""
        job = self._job
        magnitudes = tuple(map(self._magnitude, range(len(self._buffers))))
        measured = dataclasses.replace(problem, magnitudes=magnitudes)
        granted = self._held.byte_count - job.upload_bytes
        room = job.room._replace(work_bytes=min(job.plan.work_bytes + job.spare_bytes, granted))
        with contextlib.suppress(NoRoom):
            better = self._runner.jobs.choose(measured, room, self._control)
            # One that is cut for the workers is estimated as they would share it.
            if better.seconds <= job.plan.seconds or not isinstance(better, SlicedPlan):
                return measured, better
        return problem, job.plan

    def _magnitude(self, operand: int) -> int | None:
        """Bound an operand's integers by a power of two, so that similar calls share a plan."""
        dtype = support.lanes_of(self._job.problem.operands[operand].dtype)
        if dtype.kind not in "iu":
            return None
        least, greatest = self._holder(operand).extremes(self._buffers[operand], dtype)
        return 1 << (max(-least, greatest, 1) - 1).bit_length()

    def _without(self, problem: Problem | Applied, refused: frozenset[GemmType]) -> Plan:
        job = self._job
        try:
            plan = self._runner.jobs.choose(problem, job.room, self._control, refused)
            needed = job.upload_bytes + plan.work_bytes
            if self._held.resize(needed):
                return plan
        except NoRoom as closest:
            needed = job.upload_bytes + closest.work_bytes
        raise ResourceExhausted(
            "the GPU's library refused this shape, and the other way to compute it needs "
            f"{format_bytes(needed)} of memory, which is not free"
        )


def _as_stored(pieces: Iterable[Bytes], dtype: DType) -> Iterable[Bytes]:
    """Turn bytes from the wire into those that engines expect."""
    if dtype != dtypes.BOOL:
        return subbyte.unpack(pieces, dtype)
    # Engines may count on every true being 1, and clients may send any other byte.
    return ((np.frombuffer(piece, np.uint8) != 0).view(np.uint8).data for piece in pieces)
