"""Slicing a contraction until it fits in memory, and until there is enough for every worker."""

import dataclasses
import math
import time
from collections.abc import Callable

from ..engine import Engine
from ..path import pairs
from ..problem import Problem
from ..steps import Plan
from .assembly import Assembly, varying_strides
from .network import Cutter
from .parts import NoRoom, Room, SlicedPlan

# Slicing may multiply the work by this much, or bring it to about five seconds of one core.
MOST_SLOWDOWN = 100
_ALWAYS_ALLOWED = 200_000_000_000
# Workers get slices of at least this length, about this many each, at no more than this cost.
_SHORTEST_SLICE_S = 0.1
_SLICES_PER_WORKER = 16
_SHARING_OVERHEAD = 1.15
# After this long, orders are no longer improved as the cuts are made.
_LONGEST_SEARCH_S = 6.0


def plan(
    problem: Problem, whole: Plan, room: Room, engine: Engine, checkpoint: Callable[[], None]
) -> SlicedPlan:
    """Return slices of the contraction that `whole` plans, or raise `NoRoom`."""
    # A slice may start anywhere, so it cannot promise a library any alignment.
    kinds = tuple(kind for kind in engine.gemm_types if kind.alignment == 1)
    engine = dataclasses.replace(engine, gemm_types=kinds)
    sizes = dict(enumerate(problem.equation.sizes))
    result_bytes = math.prod(problem.equation.shape) * problem.precision.result.itemsize
    fixed_bytes = 0 if room.result_on_host else result_bytes
    if fixed_bytes > room.work_bytes or 0 in sizes.values():
        raise NoRoom(fixed_bytes or whole.work_bytes)

    count = problem.factor_count
    cutter = Cutter(
        [varying_strides(problem, index) for index in range(count)],
        tuple(mode for mode in problem.equation.output if sizes[mode] > 1),
        sizes,
        pairs.from_linear(whole.path, count),
        room.streamed,
    )
    search = _Search(problem, cutter, checkpoint)
    itemsize, spare_bytes = problem.precision.accumulator.itemsize, room.work_bytes - fixed_bytes
    if not search.shrink_to(spare_bytes // itemsize):
        raise NoRoom(fixed_bytes + search.least_elements * itemsize)
    if room.workers:
        _share_out(cutter, whole.seconds, room.workers)
    while True:
        sliced = Assembly(problem, cutter, room, engine, checkpoint).plan(whole)
        if sliced.work_bytes <= room.work_bytes:
            return sliced
        # Copies and scratch came on top of the estimate.
        if not search.shrink_by(spare_bytes / (sliced.work_bytes - fixed_bytes)):
            raise NoRoom(sliced.work_bytes)


class _Search:
    """Cuts for memory. Where the largest tensors are intermediates, cotengra says which modes."""

    def __init__(self, problem: Problem, cutter: Cutter, checkpoint: Callable[[], None]) -> None:
        self._cutter, self._checkpoint = cutter, checkpoint
        self._may_reorder = not isinstance(problem.optimize, tuple)
        self._most_cost = max(MOST_SLOWDOWN * cutter.cost(), _ALWAYS_ALLOWED)
        self._deadline = time.monotonic() + _LONGEST_SEARCH_S
        # The smallest peak so far whose cost is allowed.
        self.least_elements = cutter.peak_elements()

    def shrink_to(self, elements: int) -> bool:
        """Cut until the estimated peak is this small, and say whether that could be done."""
        cutter = self._cutter
        while cutter.peak_elements() > elements:
            self._checkpoint()
            if not (self._cut_network() or cutter.cut_for_memory(copies=False)):
                return False
            if cutter.cost() > self._most_cost:
                return False
            self.least_elements = min(self.least_elements, cutter.peak_elements())
        return True

    def shrink_by(self, share: float) -> bool:
        """Cut further, because what the estimate leaves out did not fit."""
        cutter, before = self._cutter, dict(self._cutter.extents)
        for _ in range(max(round(-math.log2(max(share, 1e-9)) / 2), 1)):
            kept = dict(cutter.extents)
            if not cutter.cut_for_memory(copies=True) or cutter.cost() > self._most_cost:
                cutter.extents = kept
                break
        return cutter.extents != before

    def _cut_network(self) -> bool:
        cutter = self._cutter
        if len(cutter.terms) < 3 or time.monotonic() > self._deadline:
            return False
        from ..path import search  # Importing cotengra would add a third of a second to start-up.

        network = (cutter.linked, cutter.output, cutter.extents)
        modes = search.modes_to_cut(*network, cutter.pairs)
        for mode in modes:
            cutter.halve(mode)
        if modes and self._may_reorder:
            effort = cutter.cost()
            cutter.follow(search.improved(*network, cutter.pairs, effort, self._checkpoint))
        return bool(modes)


def _share_out(cutter: Cutter, seconds: float, workers: int) -> None:
    """Make enough slices to keep the workers level, as far as that adds little work."""
    wanted = min(max(seconds / _SHORTEST_SLICE_S, workers), _SLICES_PER_WORKER * workers)
    least_cost = cutter.cost()

    def finish_cost() -> float:
        count = cutter.slice_count
        return cutter.cost(min(workers, count)) / count * math.ceil(count / workers)

    while cutter.slice_count < wanted:
        extents, before = dict(cutter.extents), finish_cost()
        if not cutter.cut_for_workers():
            return
        cheap = cutter.cost(workers) <= _SHARING_OVERHEAD * least_cost
        if not cheap and finish_cost() > 0.9 * before:
            cutter.extents = extents
            return
