"""Plans that are ready to run on any buffers, and the threads that share their tiles."""

import contextvars
import functools
import itertools
import math
import queue
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from einwire.tensor.dtypes import Array

from ...plan.steps import SCRATCH, Loop, Plan, Stage
from ..base import Checkpoint
from . import host_memory, numpy_steps
from .native import binding
from .native.programs import Library, Program

# A compiled loop comes back about this often, to learn whether its call is still wanted.
_CHECK_S = 0.01

# By number, with scratch last.
_Buffers: TypeAlias = list[Any]
# Carries out one or more steps for a numbered tile.
_Call: TypeAlias = Callable[[_Buffers, int], None]
# It is given the failures of all its threads so far, so that it can stop.
_Work: TypeAlias = Callable[[list[BaseException]], None]


class Helpers:
    """Threads that join in whatever work is shared, when they are free."""

    def __init__(self, count: int) -> None:
        self._offers: queue.SimpleQueue[Callable[[], bool]] = queue.SimpleQueue()
        for _ in range(max(count, 1)):
            threading.Thread(None, _help, "einwire-cpu", [self._offers], daemon=True).start()
            weakref.finalize(self, self._offers.put, lambda: False)

    def share(self, work: _Work, threads: int) -> None:
        """Run `work` here and on other threads. Raise its first failure."""
        failures: list[BaseException] = []
        # An offer may wait for a busy helper, and must not keep the buffers alive until then.
        pending = [work]

        def join(seat: threading.Lock, context: contextvars.Context) -> bool:
            # Whoever comes to a seat first has it: a thread to work, or the caller to close it.
            if seat.acquire(blocking=False):
                try:
                    context.run(pending[0], failures)
                except BaseException as failure:
                    failures.append(failure)
                seat.release()
            return True

        seats = [threading.Lock() for _ in range(threads)]
        for seat in seats[1:]:
            self._offers.put(functools.partial(join, seat, contextvars.copy_context()))
        join(seats[0], contextvars.copy_context())
        for seat in seats:
            seat.acquire()
        pending.clear()
        del failures[1:]
        if failures:
            raise failures.pop()


def _help(offers: queue.SimpleQueue[Callable[[], bool]]) -> None:
    while offers.get()():
        pass


class BoundPlan:
    """A plan with the code and the numbers for each of its steps. Thread-safe."""

    def __init__(self, plan: Plan, library: Library | None, helpers: Helpers) -> None:
        self._helpers, self._results = helpers, [result.buffer for result in plan.results]
        numbers = [number for stage in plan.stages for number, _ in stage.allocate]
        self._slots = [None] * (max(numbers, default=0) + 2)
        self._stages = []
        for stage in plan.stages:
            loops = [list(_calls(loop, library)) for loop in stage.loops]
            is_one_tile = [loop.tiles for loop in stage.loops] == [1]
            self._stages.append((stage, loops, is_one_tile))

    def run(
        self, operands: Sequence[Array], allocate: Callable[[int], Array], checkpoint: Checkpoint
    ) -> list[Array]:
        """Run each stage with its buffers allocated, and return each result's buffer."""
        buffers: _Buffers = [*operands, *self._slots]
        for stage, loops, is_one_tile in self._stages:
            for number, byte_count in stage.allocate:
                buffers[number] = allocate(byte_count)
            if is_one_tile:
                checkpoint()
                if stage.scratch_bytes:
                    buffers[SCRATCH] = host_memory.allocate(stage.scratch_bytes)
                for call in loops[0]:
                    call(buffers, 0)
                buffers[SCRATCH] = None
            else:
                self._helpers.share(_tile_work(stage, loops, buffers, checkpoint), stage.threads)
            for number in stage.release:
                buffers[number] = None
        return list(map(buffers.__getitem__, self._results))


def _tile_work(
    stage: Stage, loops: list[list[_Call]], buffers: _Buffers, checkpoint: Checkpoint
) -> _Work:
    """Return the work of threads that take a stage's tiles until none is left."""
    # For each loop, where the number of its next tile is kept.
    counters: list[Any] = [
        x.start(buffers, 0) if isinstance(x, Program) and not rest else itertools.count()
        for x, *rest in loops
    ]
    share = _CHECK_S / max(stage.seconds * stage.threads, _CHECK_S)

    def work(failures: list[BaseException]) -> None:
        own = [*buffers, host_memory.allocate(stage.scratch_bytes)]
        for loop, calls, counter in zip(stage.loops, loops, counters, strict=True):
            tiles = loop.tiles
            if isinstance(calls[0], Program) and len(calls) == 1:
                while counter[0] < tiles and not failures:
                    checkpoint()
                    calls[0].take(counter, own, math.ceil(tiles * share))
                continue
            while (tile := next(counter)) < tiles and not failures:
                checkpoint()
                for call in calls:
                    call(own, tile)

    return work


def _calls(loop: Loop, library: Library | None) -> Iterator[_Call]:
    """Yield a program for each run of compiled steps, and NumPy's code for each other step."""
    names = library.addresses if library else {}
    for is_compiled, steps in itertools.groupby(
        loop.steps, lambda x: binding.call_of(x).name in names
    ):
        if library and is_compiled:
            yield Program(library, loop._replace(steps=tuple(steps)))
        else:
            yield from (numpy_steps.bind(step, loop) for step in steps)
