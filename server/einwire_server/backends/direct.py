"""Running a contraction of host arrays on a backend directly, to check it or to time it."""

import dataclasses
from collections.abc import Sequence

from einwire.tensor import dtypes, subscripts
from einwire.tensor.descriptor import Descriptor
from einwire.tensor.dtypes import Array
from einwire.tensor.precision import Precision
from einwire.wire import arrays

from ..plan import planner
from ..plan.engine import Engine, GemmType
from ..plan.problem import Problem, Update
from .base import Backend, Buffer


class DirectContraction:
    """A planned contraction whose row-major operands are on the device."""

    def __init__(
        self,
        backend: Backend,
        engine: Engine,
        equation: str,
        operands: Sequence[Array],
        precision: Precision,
        update: Update | None = None,
    ) -> None:
        resolved = subscripts.resolve(subscripts.parse(equation), [x.shape for x in operands])
        descriptors = tuple(Descriptor(x.dtype, x.shape) for x in operands)
        self._problem = Problem(resolved, descriptors, precision, update=update)
        self._backend = backend
        self.plan = planner.plan(self._problem, engine)
        self._buffers = [backend.upload(x.nbytes, [arrays.bytes_of(x)]) for x in operands]

    def uses(self, kind: GemmType) -> bool:
        """Say whether the plan has a step of this kind."""
        return any(step.kind == kind for s in self.plan.stages for step in s.loops[0].steps)

    def run(self) -> Buffer:
        """Compute, and leave the result on the device."""
        return self._backend.run(self.plan, self._buffers, lambda: None)

    def result(self) -> Array:
        """Compute, and fetch the result."""
        array, memory = arrays.allocate(self._problem.result)
        arrays.fill(memory, self._backend.download(self.run(), len(memory)))
        return array


def only(kind: GemmType | None, engine: Engine) -> Engine:
    """Return a table that leaves the planner this product and no other way, or only loops."""
    if kind is None:
        return dataclasses.replace(engine, gemm_types=(), kernels=engine.kernels[-1:])
    rates = dataclasses.replace(engine.rates, reduce_call_s=1e3)
    return dataclasses.replace(engine, gemm_types=(kind,), rates=rates, trivial_work=0)


def precision_for(kind: GemmType) -> Precision:
    """Return the precision that this product is meant for."""
    held = dtypes.accumulator(kind.output)
    return Precision(kind.output, held, held, kind.compute)
