"""From a tree of stages to their order, and the lifetimes of their buffers."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from ..engine import Engine
from ..layout import Tensor
from ..steps import SCRATCH, Op, Stage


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
    route: Route, buffer_bytes: Mapping[int, int], operand_count: int, engine: Engine
) -> tuple[tuple[Stage, ...], int]:
    """Return a route's stages and peak memory. A buffer lives from its first use to its last."""
    stages = _in_order(route)
    used = [
        {
            view.buffer
            for loop in stage.loops
            for step in loop.steps
            for view in (*step.sources, step.target)
            if view.buffer != SCRATCH and view.buffer >= operand_count
        }
        for stage in stages
    ]
    last_use = {buffer: at for at, buffers in enumerate(used) for buffer in buffers}
    last_use[route.tensor.buffer] = len(stages)
    slack = engine.allocation_slack_bytes
    live: set[int] = set()
    held = peak = slack * operand_count
    finished = []
    for at, (stage, buffers) in enumerate(zip(stages, used, strict=True)):
        allocate = tuple((buffer, buffer_bytes[buffer]) for buffer in sorted(buffers - live))
        release = tuple(buffer for buffer in sorted(buffers) if last_use[buffer] == at)
        live |= buffers
        held += sum(size + slack for _, size in allocate)
        each_thread = stage.scratch_bytes + slack + _loop_buffer_bytes(stage, engine)
        peak = max(peak, held + stage.threads * each_thread)
        held -= sum(buffer_bytes[buffer] + slack for buffer in release)
        finished.append(stage._replace(allocate=allocate, release=release))
    return tuple(finished), peak


def _loop_buffer_bytes(stage: Stage, engine: Engine) -> int:
    """Bound what a stage's loops allocate for themselves: no more than their tensors hold."""
    most = 0
    for step in stage.loops[0].steps:
        views = (*step.sources, step.target)
        if engine.reduces_into_temporary and step.op is Op.REDUCE and len(step.sources) == 1:
            most = max(most, math.prod(step.target.sizes) * step.target.dtype.itemsize)
        elif step.kind is None:
            touched = math.prod(views[0].sizes) * sum(max(v.dtype.itemsize, 8) for v in views)
            most = max(most, min(touched, engine.loop_buffer_bytes))
    return most
