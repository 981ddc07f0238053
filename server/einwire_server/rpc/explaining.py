"""A plan as the reply to Explain."""

from collections.abc import Iterator, Sequence

from einwire.tensor import dtypes
from einwire.v1 import plan_pb2
from einwire.v1.service_pb2 import ExplainResponse
from einwire.wire import messages

from ..plan import cost
from ..plan.engine import Engine
from ..plan.steps import SCRATCH, Op, Stage, Step, View
from ..runtime.runner import Job

_UINT64_MAX = (1 << 64) - 1


def explain(job: Job, labels: Sequence[str], engine: Engine) -> ExplainResponse:
    """Describe a job's plan, with its modes under these labels."""
    plan = job.plan
    if job.problem.operands[0].dtype == dtypes.INT8X4:
        labels = [*labels, "lane"]
    buffer_bytes = dict(enumerate(job.operand_bytes))
    names = {number: f"operand {number}" for number in buffer_bytes}
    for count, (number, size) in enumerate((b for s in plan.stages for b in s.allocate), 1):
        buffer_bytes[number], names[number] = size, f"temporary {count}"
    names |= {SCRATCH: "scratch", plan.result.buffer: "result"}

    def named(modes: Sequence[int]) -> list[str]:
        return [labels[mode] if mode < len(labels) else "part" for mode in modes]

    def steps(stage: Stage) -> Iterator[plan_pb2.PlanStep]:
        whole_tile = stage.loops[0].steps
        shares = [cost.step_seconds(step, buffer_bytes, engine) for step in whole_tile]
        for step, share in zip(whole_tile, shares, strict=True):
            roles, sizes, strides = _axes(step)
            yield plan_pb2.PlanStep(
                op=step.op.value,
                engine=step.kind.library if step.kind else engine.name,
                tile_count=sum(loop.tiles for loop in stage.loops),
                tiled_modes=named(stage.loops[0].modes),
                seconds=stage.seconds * share / sum(shares),
                axes=[
                    plan_pb2.PlanAxis(role=role, modes=run, size=size)
                    for role, run, size in zip(roles, map(named, step.axes), sizes, strict=True)
                ],
                operands=[
                    plan_pb2.PlanOperand(
                        name=names[view.buffer],
                        dtype=messages.encode_dtype(view.dtype),
                        strides=its,
                    )
                    for view, its in zip((*step.sources, step.target), strides, strict=True)
                ],
            )

    return ExplainResponse(
        path=[plan_pb2.PathStep(operands=pair) for pair in plan.path],
        flops=min(plan.flops, _UINT64_MAX),
        peak_bytes=min(job.peak_bytes, _UINT64_MAX),
        seconds=plan.seconds,
        slice_count=1,
        steps=[step for stage in plan.stages for step in steps(stage)],
    )


def _axes(step: Step) -> tuple[list[str], tuple[int, ...], list[tuple[int, ...]]]:
    """Return each axis's role and size, and each tensor's strides along all of them."""
    target = step.target
    if step.op is Op.GEMM:
        a, b = (view.strides for view in step.sources)
        roles = [*["batch"] * (len(a) - 2), "m", "n", "k"]
        strides = [(*a[:-1], 0, a[-1]), (*b[:-2], 0, b[-1], b[-2]), (*target.strides, 0)]
        return roles, (*target.sizes, step.sources[0].sizes[-1]), strides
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
