"""Slicing a contraction until it fits in memory, and until there is enough for every worker."""

import dataclasses
import math
import time
from collections.abc import Callable

from ..engine import Engine
from ..layout import varying_strides
from ..path import pairs
from ..problem import Problem
from ..steps import Plan
from .assembly import Assembly
from .network import CutNetwork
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
    network = CutNetwork(
        list(map(varying_strides, problem.equation.inputs, problem.operands[:count])),
        tuple(mode for mode in problem.equation.output if sizes[mode] > 1),
        sizes,
        pairs.from_linear(whole.path, count),
        room.streamed,
    )
    search = _Search(problem, network, checkpoint)
    itemsize, spare_bytes = problem.precision.accumulator.itemsize, room.work_bytes - fixed_bytes
    if not search.shrink_to(spare_bytes // itemsize):
        raise NoRoom(fixed_bytes + search.least_elements * itemsize)
    if room.workers:
        _share_out(network, whole.seconds, room.workers)
    while True:
        sliced = Assembly(problem, network, room, engine, checkpoint).plan(whole)
        if sliced.work_bytes <= room.work_bytes:
            return sliced
        # Copies and scratch came on top of the estimate.
        if not search.shrink_by(spare_bytes / (sliced.work_bytes - fixed_bytes)):
            raise NoRoom(sliced.work_bytes)


class _Search:
    """Cuts for memory. Where the largest tensors are intermediates, cotengra says which modes."""

    def __init__(
        self, problem: Problem, network: CutNetwork, checkpoint: Callable[[], None]
    ) -> None:
        self._network, self._checkpoint = network, checkpoint
        self._may_reorder = not isinstance(problem.optimize, tuple)
        self._most_cost = max(MOST_SLOWDOWN * network.cost(), _ALWAYS_ALLOWED)
        self._deadline = time.monotonic() + _LONGEST_SEARCH_S
        # The smallest peak so far whose cost is allowed.
        self.least_elements = network.peak_elements()

    def shrink_to(self, elements: int) -> bool:
        """Cut until the estimated peak is this small, and say whether that could be done."""
        network = self._network
        while network.peak_elements() > elements:
            self._checkpoint()
            if not (self._cut_network() or network.cut_for_memory(copies=False)):
                return False
            if network.cost() > self._most_cost:
                return False
            self.least_elements = min(self.least_elements, network.peak_elements())
        return True

    def shrink_by(self, share: float) -> bool:
        """Cut further, because what the estimate leaves out did not fit."""
        network, before = self._network, dict(self._network.extents)
        for _ in range(max(round(-math.log2(max(share, 1e-9)) / 2), 1)):
            kept = dict(network.extents)
            if not network.cut_for_memory(copies=True) or network.cost() > self._most_cost:
                network.extents = kept
                break
        return network.extents != before

    def _cut_network(self) -> bool:
        network = self._network
        if len(network.terms) < 3 or time.monotonic() > self._deadline:
            return False
        from ..path import search  # Importing cotengra would add a third of a second to start-up.

        linked = (network.linked, network.output, network.extents)
        modes = search.modes_to_cut(*linked, network.pairs)
        for mode in modes:
            network.halve(mode)
        if modes and self._may_reorder:
            effort = network.cost()
            network.follow(search.improved(*linked, network.pairs, effort, self._checkpoint))
        return bool(modes)


def _share_out(network: CutNetwork, seconds: float, workers: int) -> None:
    """Make enough slices to keep the workers level, as far as that adds little work."""
    wanted = min(max(seconds / _SHORTEST_SLICE_S, workers), _SLICES_PER_WORKER * workers)
    least_cost = network.cost()

    def finish_cost() -> float:
        count = network.slice_count
        return network.cost(min(workers, count)) / count * math.ceil(count / workers)

    while network.slice_count < wanted:
        extents, before = dict(network.extents), finish_cost()
        if not network.cut_for_workers():
            return
        cheap = network.cost(workers) <= _SHARING_OVERHEAD * least_cost
        if not cheap and finish_cost() > 0.9 * before:
            network.extents = extents
            return
