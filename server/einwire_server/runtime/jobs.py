"""How an operation runs: whole or sliced, from device or host memory, here or on workers."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from einwire.tensor.descriptor import memory_bytes
from einwire.tensor.errors import ResourceExhausted
from einwire.tensor.units import format_bytes
from einwire.wire import subbyte

from ..backends.base import Backend
from ..plan.engine import Engine, GemmType
from ..plan.problem import Applied, Problem
from ..plan.sliced import fitting
from ..plan.sliced.parts import NoRoom, Room, SlicedPlan
from ..plan.steps import Plan
from .budget import Budget
from .control import Control
from .output import dense_bytes
from .plans import Plans

if TYPE_CHECKING:
    from ..cluster.connection import Cluster

# Work that is estimated to take longer than this goes to the workers.
_CLUSTER_S = 1.0
# On a GPU that is too small, operands and the result each keep at most this share of it.
_DEVICE_SHARE = 1 / 4


class Job(NamedTuple):
    """An operation that has been planned."""

    problem: Problem | Applied
    plan: Plan
    engine: Engine
    kept: bool
    # The length of each operand's buffer in memory, and of what travels each way.
    operand_bytes: tuple[int, ...]
    sent_bytes: int
    result_bytes: int
    # Device memory that its operands hold already, and that those which are sent will take.
    resident_bytes: int
    upload_bytes: int
    # What the plan was made for. It has the most work memory that the call may use.
    room: Room
    # More than the plan needs, which would let a faster one run.
    spare_bytes: int = 0
    # On a GPU, what it holds in host memory.
    host_bytes: int = 0

    @property
    def peak_bytes(self) -> int:
        """The most that it will hold on the device, operands included."""
        return self.resident_bytes + self.upload_bytes + self.plan.work_bytes + self.spare_bytes


class Jobs:
    """Fits operations to the budgets as they stand. Thread-safe."""

    def __init__(
        self, backend: Backend, budget: Budget, host_budget: Budget, cluster: "Cluster | None"
    ) -> None:
        self.plans = Plans(backend, cluster.engine if cluster else None)
        self._backend = backend
        self._budget, self._host_budget, self._cluster = budget, host_budget, cluster

    def prepare(
        self,
        problem: Problem | Applied,
        wire_bytes: Sequence[int | None],
        limit_bytes: int,
        control: Control,
        *,
        kept: bool = False,
    ) -> Job:
        """Plan an operation within the budget, and within its own limit unless that is 0.

        `wire_bytes` has the length of each operand as it is sent, or None if it is resident.
        """
        job = self._whole(problem, wire_bytes, control, kept)
        free_bytes = self._budget.room_bytes
        is_own = 0 < limit_bytes <= free_bytes + job.resident_bytes
        if is_own:
            free_bytes = limit_bytes - job.resident_bytes
        job = job._replace(room=Room(free_bytes - job.upload_bytes))
        job = self._fitted(job, wire_bytes, limit_bytes if is_own else 0, control)
        plan = job.plan
        if self._budget is not self._host_budget:
            job = job._replace(host_bytes=self._host_bytes(job))
            self._host_budget.check_fits(job.host_bytes)
        if plan.wants_magnitudes and isinstance(problem, Problem):
            # Leave room for the plan that small integers would get: in float32, or twice that.
            ones = dataclasses.replace(problem, magnitudes=(1,) * len(wire_bytes))
            roomy = 2 * self.plans.get(ones, control).work_bytes - problem.result.min_bytes
            spare_bytes = min(roomy, job.room.work_bytes) - plan.work_bytes
            job = job._replace(spare_bytes=max(spare_bytes, 0))
        return job

    def preview(
        self, problem: Problem, wire_bytes: Sequence[int | None], limit_bytes: int, control: Control
    ) -> Job:
        """As `prepare`, but work that is too large for the server is planned whole."""
        try:
            return self.prepare(problem, wire_bytes, limit_bytes, control)
        except ResourceExhausted:
            if limit_bytes:
                raise
            return self._whole(problem, wire_bytes, control, kept=False)

    def still_holds(self, job: Job) -> bool:
        """Say whether a job that was prepared earlier would be prepared the same now."""
        if isinstance(job.plan, SlicedPlan) or job.engine is not self._backend.engine:
            return False
        holds = job.upload_bytes + job.plan.work_bytes <= self._budget.room_bytes
        self.plans.hit_count += holds
        return holds

    def choose(
        self,
        problem: Problem | Applied,
        room: Room,
        control: Control,
        without: frozenset[GemmType] = frozenset(),
        *,
        exact: bool = True,
    ) -> Plan:
        """Return a plan that fits, or raise `NoRoom`. Unless `exact`, slices leave some room."""
        plan = self.plans.get(problem, control, without)
        fits = plan.work_bytes <= room.work_bytes and room == Room(room.work_bytes)
        if isinstance(problem, Applied):
            if not fits:
                raise NoRoom(plan.work_bytes)
            return plan
        if not exact:
            room = _rounded(room, 0 if room.result_on_host else dense_bytes(plan.result))
        if not fits:
            plan = self.plans.get(problem, control, without, room)
        if self._cluster and plan.seconds > _CLUSTER_S:
            with contextlib.suppress(NoRoom):
                shared = room._replace(workers=self._cluster.worker_count)
                return self.plans.get(problem, control, without, shared)
        return plan

    def _whole(
        self,
        problem: Problem | Applied,
        wire_bytes: Sequence[int | None],
        control: Control,
        kept: bool,
    ) -> Job:
        engine = self._backend.engine
        plan = self.plans.get(problem, control)
        lengths = tuple(
            memory_bytes(operand) if count is None else subbyte.memory_bytes(count, operand.dtype)
            for count, operand in zip(wire_bytes, problem.operands, strict=True)
        )
        upload = sum(n for n, count in zip(lengths, wire_bytes, strict=True) if count is not None)
        return Job(
            problem=problem,
            plan=plan,
            engine=engine,
            kept=kept,
            operand_bytes=lengths,
            sent_bytes=sum(filter(None, wire_bytes)),
            result_bytes=0 if kept else problem.result.min_bytes,
            resident_bytes=sum(lengths) - upload,
            upload_bytes=upload,
            room=Room(plan.work_bytes),
        )

    def _fitted(
        self, whole: Job, wire_bytes: Sequence[int | None], own_limit_bytes: int, control: Control
    ) -> Job:
        """Return the job with a plan that fits its room, or refuse it with the least it needs."""
        placed, needs = self._placed(whole, wire_bytes), []
        # Streaming holds two of every piece, so many small operands may fit only without it.
        for job in (whole,) if placed.room == whole.room else (placed, whole):
            try:
                plan = self.choose(job.problem, job.room, control, exact=bool(own_limit_bytes))
                return job._replace(plan=plan)
            except NoRoom as closest:
                needs.append(_need(job, closest.work_bytes, whole.upload_bytes, own_limit_bytes))
        needed, note = min(needs)
        if not own_limit_bytes:
            raise self._budget.refusal(needed, note)
        raise ResourceExhausted(
            f"this call needs {format_bytes(needed)} of memory{note}, but its memory_limit is "
            f"{format_bytes(own_limit_bytes)}"
        )

    def _placed(self, job: Job, wire_bytes: Sequence[int | None]) -> Job:
        """On a GPU, leave the largest operands and a large result in host memory."""
        fits = job.plan.work_bytes <= job.room.work_bytes
        if fits or self._budget is self._host_budget or isinstance(job.problem, Applied):
            return job
        free_bytes = job.room.work_bytes + job.upload_bytes
        sent = [number for number, count in enumerate(wire_bytes) if count is not None]
        sent.sort(key=job.operand_bytes.__getitem__)
        streamed, upload_bytes = set(), job.upload_bytes
        while sent and upload_bytes > free_bytes * _DEVICE_SHARE:
            streamed.add(sent[-1])
            upload_bytes -= job.operand_bytes[sent.pop()]
        on_host = not job.kept and dense_bytes(job.plan.result) > free_bytes * _DEVICE_SHARE
        room = Room(free_bytes - upload_bytes, frozenset(streamed), on_host)
        return job._replace(upload_bytes=upload_bytes, room=room)

    def _host_bytes(self, job: Job) -> int:
        if isinstance(job.plan, SlicedPlan) and job.plan.workers:
            return sum(job.operand_bytes) + 2 * dense_bytes(job.plan.result)
        streamed = sum(job.operand_bytes[number] for number in job.room.streamed)
        return streamed + job.room.result_on_host * dense_bytes(job.plan.result)


def _need(
    job: Job, work_bytes: int, all_upload_bytes: int, own_limit_bytes: int
) -> tuple[int, str]:
    """Return the memory that a job with this much work memory needs, and what that covers."""
    counted_bytes = job.resident_bytes if own_limit_bytes else 0
    whole = counted_bytes + all_upload_bytes + job.plan.work_bytes
    if isinstance(job.problem, Applied) or work_bytes >= job.plan.work_bytes:
        return whole, ", operands and result included"
    needed = counted_bytes + job.upload_bytes + max(work_bytes, job.room.work_bytes + 1)
    if work_bytes <= (0 if job.room.result_on_host else dense_bytes(job.plan.result)):
        return needed, " for its operands and result alone"
    return needed, (
        f" or more even in slices (smaller ones would take over {fitting.MOST_SLOWDOWN} times the "
        f"work; whole, it needs {format_bytes(whole)})"
    )


def _rounded(room: Room, result_bytes: int) -> Room:
    """Leave a little for other calls, and let budgets that are nearly the same share a plan."""
    spare = (room.work_bytes - result_bytes) * 7 // 8
    dropped = max(spare.bit_length() - 3, 0)
    return room._replace(work_bytes=result_bytes + (spare >> dropped << dropped))
