"""From a tree of stages to their order, and the lifetimes of their buffers."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from ..engine import Engine
from ..layout import Tensor
from ..steps import SCRATCH, Stage


class Route(NamedTuple):
    """One way to obtain a tensor, from the operands on."""

    tensor: Tensor
    seconds: float = 0.0
    stages: tuple[Stage, ...] = ()
    inputs: tuple["Route", ...] = ()


def follow(outcome: tuple[Tensor, tuple[Stage, ...]], *inputs: Route) -> Route:
    """Return the route that takes `inputs` and then an outcome's stages."""
    tensor, stages = outcome
    seconds = sum(stage.seconds for stage in stages) + sum(route.seconds for route in inputs)
    return Route(tensor, seconds, stages, inputs)


def _in_order(route: Route) -> list[Stage]:
    """List a route's stages, each after those that it needs. A chain may be thousands deep."""
    backwards: list[Stage] = []
    pending = [route]
    while pending:
        current = pending.pop()
        backwards += reversed(current.stages)
        pending += current.inputs
    return backwards[::-1]


def schedule(
    route: Route,
    buffer_bytes: Mapping[int, int],
    operand_count: int,
    engine: Engine,
    other_results: Iterable[int] = (),
) -> tuple[tuple[Stage, ...], int]:
    """Return a route's stages and peak memory. A buffer lives from its first use to its last."""
    stages = _in_order(route)
    used = [
        {
            view.buffer
            for loop in stage.loops
            for step in loop.steps
            for view in step.views
            if view.buffer != SCRATCH and view.buffer >= operand_count
        }
        for stage in stages
    ]
    last_use = {buffer: at for at, buffers in enumerate(used) for buffer in buffers}
    last_use |= dict.fromkeys([route.tensor.buffer, *other_results], len(stages))
    slack = engine.allocation_slack_bytes
    live: set[int] = set()
    held = peak = slack * operand_count
    finished = []
    for at, (stage, buffers) in enumerate(zip(stages, used, strict=True)):
        allocate = tuple((buffer, buffer_bytes[buffer]) for buffer in sorted(buffers - live))
        release = tuple(buffer for buffer in sorted(buffers) if last_use[buffer] == at)
        live |= buffers
        held += sum(size + slack for _, size in allocate)
        steps = (step for loop in stage.loops for step in loop.steps)
        each_thread = stage.scratch_bytes + slack + max(x.kernel.temporary_bytes(x) for x in steps)
        peak = max(peak, held + stage.threads * each_thread)
        held -= sum(buffer_bytes[buffer] + slack for buffer in release)
        finished.append(stage._replace(allocate=allocate, release=release))
    return tuple(finished), peak
