"""Planning a whole einsum: its operands, their pairs, and the lifetimes of its buffers."""

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from einwire.tensor import dtypes
from einwire.tensor.descriptor import row_major, strides_of
from einwire.tensor.dtypes import DType
from einwire.tensor.errors import InvalidArgument, ResourceExhausted
from einwire.tensor.path import Path, Search
from einwire.tensor.units import format_bytes

from . import cost, exact, ordering, products
from .engine import Engine
from .layout import Modes, Tensor, dense, volume
from .lowering import Lowering
from .ordering import Pairing
from .problem import Problem
from .recipes import Goal
from .steps import SCRATCH, Plan, Stage, View

_LONGEST_RUN_DAYS = 7
# Past these an operation's tiles cannot be indexed. No machine could finish or hold it anyway.
_MOST_MULTIPLY_ADDS = 1 << 60
_MOST_BYTES = 1 << 56
# A product's layout is chosen together with the next product, among this many.
_LAYOUTS_KEPT = 3
# Recipes worked out for a whole einsum, so that planning thousands of pairs stays quick.
_EFFORT = 400
# Callers like a row-major result, so it is worth this factor even where any layout would do.
_ROW_MAJOR_BONUS = 1.05


class _Route(NamedTuple):
    """One way to obtain a tensor, from the operands on."""

    tensor: Tensor
    seconds: float = 0.0
    stages: tuple[Stage, ...] = ()
    inputs: tuple["_Route", ...] = ()


def plan(problem: Problem, engine: Engine) -> Plan:
    """Return the steps that compute `problem` fastest on `engine`, by the cost model."""
    return _Planner(problem, engine).plan()


class _Planner:
    def __init__(self, problem: Problem, engine: Engine) -> None:
        self._problem = problem
        self._sizes = sizes = dict(enumerate(problem.equation.sizes))
        self._output = tuple(mode for mode in problem.equation.output if sizes[mode] != 1)
        self._accumulator = dtypes.accumulator(problem.dtype)
        self._lowering = Lowering(engine, sizes, (d.min_bytes for d in problem.operands))
        self._effort = min(max(_EFFORT // len(problem.operands), 2), 24)
        self._multiply_adds = 0

    def plan(self) -> Plan:
        problem = self._problem
        self._check_size(self._output, problem.dtype, "the result")
        if 0 in problem.equation.sizes:
            route = self._follow(self._lowering.fill(self._output, problem.dtype, 0))
        else:
            route = self._contract([self._operand(i) for i in range(len(problem.operands))])
        if route.seconds > _LONGEST_RUN_DAYS * 86400:
            raise self._too_long()
        stages, work_bytes = _with_lifetimes(
            _in_order(route),
            self._lowering.buffer_bytes,
            len(problem.operands),
            route.tensor.buffer,
        )
        shape = problem.equation.shape
        strides = tuple(route.tensor.strides.get(mode, 1) for mode in problem.equation.output)
        if 0 in shape or route.tensor.order == self._output:
            strides = row_major(shape)
        elements = sum(math.prod(operand.sizes) for operand in problem.operands)
        return Plan(
            stages=stages,
            result=View(route.tensor.buffer, problem.dtype, 0, shape, strides),
            work_bytes=work_bytes,
            seconds=route.seconds,
            flops=cost.flops(self._multiply_adds, problem.dtype),
            wants_magnitudes=problem.dtype.kind in "iu"
            and self._multiply_adds > max(4 * elements, 1 << 16),
        )

    @staticmethod
    def _follow(outcome: tuple[Tensor, tuple[Stage, ...]], *inputs: _Route) -> _Route:
        tensor, stages = outcome
        seconds = sum(stage.seconds for stage in stages) + sum(route.seconds for route in inputs)
        return _Route(tensor, seconds, stages, inputs)

    def _operand(self, index: int) -> _Route:
        """Take an operand's diagonals, drop its broadcast axes, and cast it if need be."""
        problem = self._problem
        descriptor, dtype = problem.operands[index], problem.dtype
        strides: Counter[int] = Counter()
        for mode, size, stride in zip(
            problem.equation.inputs[index], descriptor.sizes, strides_of(descriptor), strict=True
        ):
            if size > 1 and stride:
                strides[mode] += stride
        measured = problem.magnitudes[index] if problem.magnitudes else None
        magnitude = exact.largest(descriptor.dtype) if measured is None else measured
        tensor = Tensor(index, descriptor.dtype, dict(strides), magnitude)
        if tensor.dtype.kind == "c" and dtype.kind not in "cb":
            real_parts = {mode: 2 * stride for mode, stride in strides.items()}
            tensor = Tensor(index, np.finfo(tensor.dtype).dtype, real_parts)

        # Steps convert their sources to the type that they work in. That stands in for the cast to
        # the result's type, unless it would skip a rounding or a wrap.
        works_in_dtype = dtype == self._accumulator and not dtypes.is_exact(dtype)
        if works_in_dtype or np.can_cast(tensor.dtype, dtype) or self._is_mere_copy():
            return _Route(tensor)
        self._check_size(tensor.order, dtype, f"operand {index}, as {dtype},")
        cast, stages = self._lowering.copy(tensor, tensor.order, dtype)
        return self._follow((cast._replace(magnitude=exact.largest(dtype)), stages), _Route(tensor))

    def _is_mere_copy(self) -> bool:
        summed = any(size > 1 and m not in self._output for m, size in self._sizes.items())
        return len(self._problem.operands) == 1 and not summed

    def _contract(self, leaves: list[_Route]) -> _Route:
        uses = Counter(mode for leaf in leaves for mode in leaf.tensor.strides)
        # A sum along a mode that every operand broadcasts is a factor.
        for mode, size in self._sizes.items():
            if size > 1 and mode not in uses and mode not in self._output:
                factor = np.array(size).astype(self._accumulator).item()
                leaves.append(self._follow(self._lowering.fill((), self._accumulator, factor)))
        output = tuple(mode for mode in self._output if mode in uses)
        uses.update(output)
        if len(leaves) == 1:
            summing = len(leaves[0].tensor.strides) > len(output)
            return self._finish(self._last([leaves], output) if summing else leaves[0])

        terms = [tuple(m for m in leaf.tensor.strides if uses[m] > 1) for leaf in leaves]
        pairs = ordering.choose_pairs(terms, output, self._sizes, self._optimize(len(leaves)))
        pairings = list(ordering.pairings(terms, output, self._sizes, pairs))
        self._check_pairings(pairings)
        routes = [
            [leaf] if len(term) == len(leaf.tensor.strides) else self._inner([[leaf]], term)
            for leaf, term in zip(leaves, terms, strict=True)
        ]
        for pairing in pairings[:-1]:
            inputs = [routes[pairing.left], routes[pairing.right]]
            routes.append(self._inner(inputs, tuple(pairing.kept)))
        last = pairings[-1]
        return self._finish(self._last([routes[last.left], routes[last.right]], output))

    def _optimize(self, leaf_count: int) -> Search | Path:
        """Return the search or path, the latter extended over any factors added to the operands."""
        how, given = self._problem.optimize, len(self._problem.operands)
        if isinstance(how, Search) or leaf_count == given:
            return how
        factors = leaf_count - given
        # The factors stand after the operands and before the products, until a last step.
        steps, operands_left = [], given
        for step in how:
            steps.append(tuple(at if at < operands_left else at + factors for at in step))
            operands_left -= sum(at < operands_left for at in step)
        return (*steps, tuple(range(factors + 1)))

    def _inner(self, inputs: Sequence[list[_Route]], kept: Modes) -> list[_Route]:
        """Return the best few routes to an intermediate, each with another layout."""
        routes = self._product(inputs, [Goal(kept, self._accumulator, fixed=False)])
        best: dict[Modes, _Route] = {}
        for route in sorted(routes, key=lambda route: route.seconds):
            best.setdefault(route.tensor.order, route)
        return list(best.values())[: _LAYOUTS_KEPT if self._effort > 8 else 1]

    def _last(self, inputs: Sequence[list[_Route]], output: Modes) -> _Route:
        goals = [Goal(output, self._problem.dtype, fixed=True)]
        if self._problem.any_layout and len(output) > 1:
            goals.append(goals[0]._replace(fixed=False))
        return min(
            self._product(inputs, goals),
            key=lambda r: r.seconds / (_ROW_MAJOR_BONUS if r.tensor.order == output else 1),
        )

    def _product(self, inputs: Sequence[list[_Route]], goals: Sequence[Goal]) -> list[_Route]:
        modes = {mode for routes in inputs for mode in routes[0].tensor.strides}
        multiply_adds = volume(modes, self._sizes)
        self._multiply_adds += multiply_adds
        if multiply_adds > _MOST_MULTIPLY_ADDS:
            raise self._too_long()
        combinations = sorted(
            itertools.product(*inputs), key=lambda routes: sum(r.seconds for r in routes)
        )
        return [
            self._follow(outcome, *routes)
            for routes in combinations[: _LAYOUTS_KEPT + 1]
            for goal in goals
            for outcome in products.ways(
                self._lowering, [r.tensor for r in routes], goal, self._accumulator, self._effort
            )
        ]

    def _finish(self, route: _Route) -> _Route:
        """Copy the tensor, unless it is already the result: dense, whole and of the right type."""
        tensor, problem = route.tensor, self._problem
        order = self._output
        if problem.any_layout:
            order = (*(mode for mode in order if mode not in tensor.strides), *tensor.order)
        if tensor.dtype == problem.dtype and tensor.strides == dense(order, self._sizes):
            return route
        return self._follow(self._lowering.copy(tensor, order, problem.dtype), route)

    def _check_pairings(self, pairings: Sequence[Pairing]) -> None:
        for pairing in pairings:
            self._check_size(tuple(pairing.kept), self._accumulator, "an intermediate")

    def _check_size(self, modes: Modes, dtype: DType, what: str) -> None:
        byte_count = volume(modes, self._sizes) * dtype.itemsize
        if byte_count > _MOST_BYTES:
            raise ResourceExhausted(f"{what} alone would take {format_bytes(byte_count)} of memory")

    def _too_long(self) -> InvalidArgument:
        return InvalidArgument(
            f"this contraction takes about 2^{self._multiply_adds.bit_length() - 1} multiply-adds, "
            f"past the limit of an estimated {_LONGEST_RUN_DAYS} days"
        )


def _in_order(route: _Route) -> list[Stage]:
    """List a route's stages, each after those that it needs. A chain may be thousands deep."""
    backwards: list[Stage] = []
    pending = [route]
    while pending:
        current = pending.pop()
        backwards += reversed(current.stages)
        pending += current.inputs
    return backwards[::-1]


def _with_lifetimes(
    stages: Sequence[Stage], buffer_bytes: Mapping[int, int], operand_count: int, result: int
) -> tuple[tuple[Stage, ...], int]:
    """Allocate each buffer at its first use and release it after its last; return the peak too."""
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
    last_use[result] = len(stages)
    live: set[int] = set()
    held = peak = 0
    finished = []
    for at, (stage, buffers) in enumerate(zip(stages, used, strict=True)):
        allocate = tuple((buffer, buffer_bytes[buffer]) for buffer in sorted(buffers - live))
        release = tuple(buffer for buffer in sorted(buffers) if last_use[buffer] == at)
        live |= buffers
        held += sum(size for _, size in allocate)
        peak = max(peak, held + stage.threads * stage.scratch_bytes)
        held -= sum(buffer_bytes[buffer] for buffer in release)
        finished.append(stage._replace(allocate=allocate, release=release))
    return tuple(finished), peak
