"""A plan as the reply to Explain."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from einwire.graph.rows import Kind
from einwire.tensor import dtypes
from einwire.v1 import plan_pb2
from einwire.v1.service_pb2 import ExplainResponse
from einwire.wire import messages

from ..plan.engine import Engine
from ..plan.lower import cost
from ..plan.sliced.parts import SlicedPlan
from ..plan.steps import SCRATCH, Op, Plan, Step, View
from ..runtime.jobs import Job

_UINT64_MAX = (1 << 64) - 1
_INT64_MAX = (1 << 63) - 1


class _Part(NamedTuple):
    """A plan with the names of what it reads and writes, and how often it runs."""

    plan: Plan
    inputs: Sequence[str]
    result: str
    runs: int = 1


def explain(job: Job) -> ExplainResponse:
    """Describe the plan of a job that has one operation."""
    plan, engine, operation = job.plan, job.engine, job.graph.nodes[0].operation
    if operation.row.kind is Kind.CONTRACTION:
        labels = list(operation.attributes.equation.labels)
        labels += ["lane"] * (job.graph.inputs[0].dtype == dtypes.INT8X4)
    else:
        labels = [str(axis) for axis in range(len(operation.results[0].sizes))]

    def named(modes: Iterable[int]) -> list[str]:
        return [labels[mode] if mode < len(labels) else "part" for mode in modes]

    reply = ExplainResponse(
        path=[plan_pb2.PathStep(operands=pair) for pair in plan.path],
        flops=min(plan.flops, _UINT64_MAX),
        peak_bytes=min(job.peak_bytes, _UINT64_MAX),
        seconds=plan.seconds,
        slice_count=1,
    )
    operands = [f"operand {number}" for number in range(len(job.operand_bytes))]
    parts = [_Part(plan, operands, "result")]
    if isinstance(plan, SlicedPlan):
        parts = list(_parts(plan, operands))
        reply.slice_count = min(plan.slice_count, _INT64_MAX)
        reply.extra_flops = min(plan.extra_flops, _UINT64_MAX)
        reply.sliced_modes.extend(named(cut.mode for cut in plan.block_cuts + plan.sum_cuts))
    temporaries = (f"temporary {count}" for count in itertools.count(1))
    for part in parts:
        reply.steps.extend(_steps(part, temporaries, named, engine))
    return reply


def _parts(plan: SlicedPlan, operands: Sequence[str]) -> Iterator[_Part]:
    """Yield the shared work, and then that of a whole slice as if none were ragged."""
    names = [*operands, *(f"shared {count}" for count in range(1, len(plan.shared) + 1))]
    for part, name in zip(plan.shared, names[len(operands) :], strict=True):
        yield _Part(part.plan, [names[number] for number in part.operands], name)
    body, ending = next(iter(plan.bodies.values())), next(iter(plan.endings.values()))
    latest = "partial" if body.add else "total"
    yield _Part(body.plan, [names[p.source] for p in plan.pieces], latest, plan.slice_count)
    if body.add:
        yield _Part(body.add, ["total", "partial"], "total", plan.slice_count)
    if ending.finish:
        yield _Part(ending.finish, ["total", operands[-1]], "block", plan.block_count)
    if ending.place:
        block = "block" if ending.finish else "total"
        yield _Part(ending.place, [block, "result"], "result", plan.block_count)


def _steps(
    part: _Part,
    temporaries: Iterator[str],
    named: Callable[[Iterable[int]], list[str]],
    engine: Engine,
) -> Iterator[plan_pb2.PlanStep]:
    plan = part.plan
    # Only the shares of a stage's time depend on these, so the inputs are taken to be large.
    buffer_bytes = defaultdict(lambda: _INT64_MAX, (b for s in plan.stages for b in s.allocate))
    results = {
        view.buffer: f"{part.result} {number}" if len(plan.results) > 1 else part.result
        for number, view in enumerate(plan.results)
    }
    names = {number: next(temporaries) for number in buffer_bytes if number not in results}
    names = dict(enumerate(part.inputs)) | names | {SCRATCH: "scratch"} | results
    for stage in plan.stages:
        whole_tile = stage.loops[0].steps
        shares = [cost.step_seconds(step, buffer_bytes, engine) for step in whole_tile]
        for step, share in zip(whole_tile, shares, strict=True):
            roles, sizes, strides = _axes(step)
            runs = itertools.chain(map(named, step.axes), itertools.repeat([]))
            yield plan_pb2.PlanStep(
                op=step.name,
                engine=step.kind.library if step.kind else engine.name,
                tile_count=min(part.runs * sum(loop.tiles for loop in stage.loops), _INT64_MAX),
                tiled_modes=named(stage.loops[0].modes),
                seconds=part.runs * stage.seconds * share / sum(shares),
                axes=[
                    plan_pb2.PlanAxis(role=role, modes=run, size=size)
                    for role, run, size in zip(roles, runs, sizes, strict=False)
                ],
                operands=[
                    plan_pb2.PlanOperand(
                        name=names[view.buffer],
                        dtype=messages.encode_dtype(view.dtype),
                        strides=its,
                    )
                    for view, its in zip(step.views, strides, strict=True)
                ],
            )


def _axes(step: Step) -> tuple[list[str], tuple[int, ...], list[tuple[int, ...]]]:
    """Return each axis's role and size, and each tensor's strides along all of them."""
    target = step.target
    if step.op is Op.GEMM:
        a, b = (view.strides for view in step.sources)
        roles = [*["batch"] * (len(a) - 2), "m", "n", "k"]
        strides = [(*a[:-1], 0, a[-1]), (*b[:-2], 0, b[-1], b[-2]), (*target.strides, 0)]
        return roles, (*target.sizes, step.sources[0].sizes[-1]), strides
    if step.op in (Op.TAKE, Op.SCATTER, Op.CALL):
        # Their tensors differ in shape, so one of them stands for the step.
        sizes = (target if step.op is Op.TAKE else step.sources[0]).sizes
        roles = ["batch" if axis < len(step.axes) else "item" for axis in range(len(sizes))]
        return roles, sizes, [view.strides for view in step.views]
    views: tuple[View, ...] = (*step.sources, target)
    sizes = views[0].sizes
    strides = [view.strides + (0,) * (len(sizes) - len(view.strides)) for view in views]

    def role(axis: int) -> str:
        if axis >= len(target.sizes):
            return "k"
        if step.op in (Op.MULTIPLY, Op.REDUCE, Op.CONTRACT) and len(step.sources) == 2:
            return "n" if not strides[0][axis] else "m" if not strides[1][axis] else "batch"
        return "batch"

    return list(map(role, range(len(sizes)))), sizes, strides
