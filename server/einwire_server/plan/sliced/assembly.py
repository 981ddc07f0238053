"""From chosen cuts to a sliced plan, each part of which is an ordinary plan."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from einwire.tensor import dtypes
from einwire.tensor.descriptor import Descriptor, row_major
from einwire.tensor.dtypes import DType
from einwire.tensor.path import Search
from einwire.tensor.subscripts import Equation

from .. import exact, planner, recipes
from ..engine import Engine
from ..layout import Modes, Sizes, Tensor, dense, equal_pieces, varying_strides, volume
from ..lower.lowering import Lowering, Outcome
from ..lower.schedule import follow, schedule
from ..path import pairs
from ..problem import Problem, Update
from ..steps import Op, Plan, View
from .network import CutNetwork
from .parts import Cut, Ending, Lengths, Piece, Room, Shared, SlicedPlan, SlicePlans

# A total of more partial sums than this is kept in double precision.
_SHORT_SUM = 64
_DOUBLED = {dtypes.FLOAT32: dtypes.FLOAT64, dtypes.COMPLEX64: dtypes.COMPLEX128}
# A worker holds about this many totals while it waits to add them in their fixed order.
_TOTALS_PER_WORKER = 4


class _Input(NamedTuple):
    """An operand, or a result that slices share."""

    tensor: Tensor
    is_intermediate: bool = False


class Assembly:
    """Plans the parts of one slicing."""

    def __init__(
        self,
        problem: Problem,
        network: CutNetwork,
        room: Room,
        engine: Engine,
        checkpoint: Callable[[], None],
    ) -> None:
        self._problem, self._network, self._room = problem, network, room
        self._engine, self._checkpoint = engine, checkpoint
        self._sizes, self._output = network.sizes, network.output
        cuts = {m: Cut(m, self._sizes[m], network.extents[m]) for m in network.cut_modes}
        self._block_cuts = tuple(cuts.pop(mode) for mode in self._output if mode in cuts)
        self._sum_cuts = tuple(cuts.values())
        self._cuts = self._block_cuts + self._sum_cuts
        self._sum_count = math.prod(cut.parts for cut in self._sum_cuts)
        self._wide = wide = problem.precision.accumulator
        self._total_dtype = _DOUBLED.get(wide, wide) if self._sum_count > _SHORT_SUM else wide
        self._update, self._compute = problem.update or Update(), problem.precision.compute
        self._shared: list[Shared] = []
        self._shared_bytes = self._peak_bytes = 0

    def plan(self, whole: Plan) -> SlicedPlan:
        """Return the sliced form of `whole`."""
        problem, room, network = self._problem, self._room, self._network
        varies = network.varying()
        leaves, order = self._subtree(len(varies) - 1, varies)
        inputs = [self._operand(n) if varies[n] else self._share(n) for n in leaves]
        addend = self._operand(problem.factor_count) if self._update.beta else None
        bodies: dict[Lengths, SlicePlans] = {}
        endings: dict[Lengths, Ending] = {}
        runs = [(part.plan, max(room.workers, 1)) for part in self._shared]
        for block, block_count in _shapes(self._block_cuts):
            total = None
            for rest, count in _shapes(self._sum_cuts):
                body, total = self._body(inputs, order, block + rest, total)
                bodies[block + rest] = body
                runs += [(plan, block_count * count) for plan in (body.plan, body.add) if plan]
            assert total is not None
            ending = endings[block] = self._ending(total, addend, block)
            runs += [(plan, block_count) for plan in (ending.finish, ending.place) if plan]

        result = Tensor(0, problem.precision.result, dense(self._output, self._sizes))
        streamed = [x.tensor for x in (*inputs, addend) if x and x.tensor.buffer in room.streamed]
        # The next slice's pieces arrive while this one's are in use.
        held = [2 * piece.byte_count(network.extents) for piece in streamed]
        held += [] if room.result_on_host else [result.byte_count(self._sizes)]
        if room.workers and self._sum_count > 1:
            held += [max(e.total_bytes for e in endings.values())] * _TOTALS_PER_WORKER
        slack = self._engine.allocation_slack_bytes
        flops = sum(part.plan.flops for part in self._shared) + sum(
            bodies[lengths].plan.flops * count for lengths, count in _shapes(self._cuts)
        )
        slowest = max((plan for plan, _ in runs if plan.engine), key=lambda plan: plan.seconds)
        shape = problem.equation.shape
        return SlicedPlan(
            stages=(),
            results=(View(len(problem.operands), result.dtype, 0, shape, row_major(shape)),),
            work_bytes=self._peak_bytes + sum(held) + 2 * slack * len(held),
            seconds=sum(plan.seconds * count for plan, count in runs)
            / min(max(room.workers, 1), network.slice_count),
            flops=flops,
            path=pairs.as_path(network.pairs, problem.factor_count) or whole.path,
            engine=slowest.engine,
            compute=next(
                (plan.compute for plan, _ in runs if plan.compute not in ("", self._compute)),
                self._compute,
            ),
            wants_magnitudes=whole.wants_magnitudes,
            block_cuts=self._block_cuts,
            sum_cuts=self._sum_cuts,
            shared=tuple(self._shared),
            pieces=tuple(self._piece(x.tensor, x.tensor.buffer in room.streamed) for x in inputs),
            bodies=bodies,
            endings=endings,
            addend=addend and self._piece(addend.tensor, addend.tensor.buffer in room.streamed),
            target=self._piece(result, room.result_on_host),
            extra_flops=max(flops - whole.flops, 0),
            workers=room.workers,
        )

    def _hold(self, byte_count: int) -> None:
        self._peak_bytes = max(self._peak_bytes, self._shared_bytes + byte_count)

    def _subtree(self, root: int, expand: Sequence[bool] | None) -> tuple[list[int], pairs.Pairs]:
        """Return the tensors at the edge of a subtree, and its pairs as numbered from those."""
        count, nodes = len(self._network.terms), self._network.nodes
        inner, leaves, pending = [], [], [root]
        while pending:
            number = pending.pop()
            if number >= count and (expand is None or expand[number]):
                inner.append(number)
                pending += nodes[number - count].inputs
            else:
                leaves.append(number)
        local = {number: at for at, number in enumerate([*sorted(leaves), *sorted(inner)])}
        steps = ([local[n] for n in nodes[number - count].inputs] for number in sorted(inner))
        return sorted(leaves), [(step[0], step[1]) for step in steps if len(step) == 2]

    def _operand(self, index: int) -> _Input:
        problem = self._problem
        dtype = problem.operands[index].dtype
        magnitude = problem.magnitudes and problem.magnitudes[index]
        strides = varying_strides(problem.equation.inputs[index], problem.operands[index])
        return _Input(Tensor(index, dtype, strides, magnitude or exact.largest(dtype)))

    def _share(self, number: int) -> _Input:
        """Compute a tensor that no slice changes once, beforehand."""
        leaves, order = self._subtree(number, None)
        inputs, kept = list(map(self._operand, leaves)), tuple(self._network.kept[number])
        first = inputs[0].tensor
        if not order and (len(first.strides) == len(kept) or first.dtype == dtypes.INT8X4):
            return inputs[0]
        plan = self._product(inputs, order, kept, self._sizes, None)
        self._shared.append(Shared(plan, tuple(leaves)))
        self._hold(plan.work_bytes)
        self._shared_bytes += self._bytes(kept, self._sizes, self._wide)
        summed = {mode for x in inputs for mode in x.tensor.strides} - {*kept}
        bound = volume(summed, self._sizes) * math.prod(x.tensor.magnitude for x in inputs)
        # An operand that was cast may have wrapped, and an estimate of nothing is no bound.
        is_plain = all(dtypes.can_cast(x.tensor.dtype, self._wide) for x in inputs)
        largest = exact.largest(self._wide)
        source = len(self._problem.operands) + len(self._shared) - 1
        strides = dict(zip(kept, plan.result.strides, strict=True))
        magnitude = min(bound, largest) if is_plain and bound else largest
        return _Input(Tensor(source, self._wide, strides, magnitude), is_intermediate=True)

    def _bytes(self, modes: Modes, sizes: Sizes, dtype: DType) -> int:
        return volume(modes, sizes) * dtype.itemsize + self._engine.allocation_slack_bytes

    def _extents(self, lengths: Lengths) -> dict[int, int]:
        return {**self._sizes, **{cut.mode: n for cut, n in zip(self._cuts, lengths, strict=False)}}

    def _subproblem(
        self, inputs: Sequence[_Input], output: Modes, sizes: Sizes, unread: Modes = ()
    ) -> Problem:
        """Return the contraction of these pieces. It sums over `unread` too, which none has."""
        tensors = [x.tensor for x in inputs]
        modes = {*output, *unread, *(mode for tensor in tensors for mode in tensor.strides)}
        descriptors = []
        for tensor in tensors:
            strides = tensor.strides
            if tensor.buffer in self._room.streamed:
                strides = dense(tensor.order, sizes)
            shape = [sizes[mode] for mode in tensor.strides]
            descriptors.append(
                Descriptor(tensor.dtype, shape, map(strides.__getitem__, tensor.strides))
            )
        return Problem(
            Equation(
                tuple(tuple(tensor.strides) for tensor in tensors),
                output,
                tuple(sizes[mode] if mode in modes else 1 for mode in self._sizes),
                self._problem.equation.labels,
            ),
            tuple(descriptors),
            self._problem.precision,
            any_layout=True,
            magnitudes=tuple(tensor.magnitude or None for tensor in tensors),
            intermediates=frozenset(i for i, x in enumerate(inputs) if x.is_intermediate),
        )

    def _product(
        self,
        inputs: Sequence[_Input],
        order: pairs.Pairs,
        output: Modes,
        sizes: Sizes,
        update: Update | None,
        unread: Modes = (),
    ) -> Plan:
        """Plan a contraction whose result stays wide."""
        problem = dataclasses.replace(
            self._subproblem(inputs, output, sizes, unread),
            precision=self._problem.precision._replace(result=self._wide),
            optimize=pairs.as_path(order, len(inputs)) or Search.AUTO,
            update=update,
        )
        among = len(self._problem.operands) if output != self._output else 0
        return planner.plan(problem, self._engine, self._checkpoint, among=among)

    def _body(
        self, inputs: Sequence[_Input], order: pairs.Pairs, lengths: Lengths, total: Tensor | None
    ) -> tuple[SlicePlans, Tensor]:
        """Plan slices of one shape. The first shape of a block decides its total's layout."""
        sizes, output = self._extents(lengths), self._output
        unread = tuple(mode for mode in self._sizes if mode not in self._network.extents)
        update = self._problem.update and Update(conjugate=self._update.conjugate)
        plan = self._product(inputs, order, output, sizes, update, unread)
        axes = zip(output, plan.result.strides, strict=True)
        partial = Tensor(1, self._wide, {mode: stride for mode, stride in axes if sizes[mode] > 1})
        if not self._sum_cuts:
            self._hold(plan.work_bytes)
            return SlicePlans(plan, None, None), partial
        total = total or partial._replace(dtype=self._total_dtype)
        lowering = self._lowering(sizes, partial)
        copy = lowering.copy(partial._replace(buffer=0), total.order, total.dtype)
        start, add = self._moving(lowering, copy, 1), self._adding(total, partial, sizes)
        total_bytes, partial_bytes = (self._bytes(output, sizes, t.dtype) for t in (total, partial))
        self._hold(total_bytes + max(plan.work_bytes, partial_bytes + add.work_bytes))
        self._hold(partial_bytes + start.work_bytes)
        return SlicePlans(plan, start, add), total

    def _ending(self, total: Tensor, addend: _Input | None, lengths: Lengths) -> Ending:
        sizes, dtype = self._extents(lengths), self._problem.precision.result
        on_host, update = self._room.result_on_host, self._update
        block, finish, place = total._replace(buffer=0), None, None
        held = self._bytes(self._output, sizes, total.dtype)
        if on_host or (update.alpha, update.beta) != (1, 0):
            inputs = [_Input(total._replace(buffer=-1), True), *([addend] if addend else [])]
            problem = dataclasses.replace(
                self._subproblem(inputs, self._output, sizes),
                any_layout=False,
                update=Update(update.alpha, update.beta, (False,)),
            )
            finish = planner.plan(problem, self._engine, self._checkpoint)
            block = Tensor(0, dtype, dense([m for m in self._output if sizes[m] > 1], sizes))
            held += finish.work_bytes
        if not on_host:
            strides = dense(self._output, self._sizes)
            target = Tensor(1, dtype, {mode: strides[mode] for mode in block.strides})
            lowering = self._lowering(sizes, block, target)
            place = self._moving(lowering, lowering.copy_into(block, target), 2)
            held += place.work_bytes
        merge = self._adding(total, total, sizes)
        self._hold(held + merge.work_bytes * bool(self._room.workers))
        return Ending(volume(self._output, sizes) * total.dtype.itemsize, merge, finish, place)

    def _lowering(self, sizes: Sizes, *operands: Tensor) -> Lowering:
        return Lowering(self._engine, sizes, [tensor.byte_count(sizes) for tensor in operands])

    def _adding(self, total: Tensor, partial: Tensor, sizes: Sizes) -> Plan:
        sources = [total._replace(buffer=0), partial._replace(buffer=1)]
        lowering = self._lowering(sizes, *sources)
        goal = recipes.Goal(total.order, total.dtype, fixed=True)
        loop = next(recipes.loops(sources, goal, [total.dtype] * 3, sizes))
        outcome = lowering.lower(loop._replace(op=Op.MAP, function="add"), sources, sources[0])
        assert outcome is not None
        return self._moving(lowering, outcome, 2)

    def _moving(self, lowering: Lowering, outcome: Outcome, operand_count: int) -> Plan:
        """Return the plan of one element-wise operation, whose result is read as bytes."""
        route, tensor = follow(outcome), outcome.tensor
        stages, work_bytes = schedule(route, lowering.buffer_bytes, operand_count, self._engine)
        result = View(tensor.buffer, tensor.dtype, 0, (), ())
        return Plan(stages, (result,), work_bytes, route.seconds)

    def _piece(self, tensor: Tensor, on_host: bool) -> Piece:
        itemsize = tensor.dtype.itemsize
        jumps = tuple(tensor.strides.get(cut.mode, 0) * itemsize for cut in self._cuts)
        if not on_host:
            return Piece(tensor.buffer, jumps)
        numbers: Mapping[int, int] = {cut.mode: at for at, cut in enumerate(self._cuts)}
        axes = (
            (self._sizes[mode], tensor.strides[mode] * itemsize, numbers.get(mode))
            for mode in tensor.order
        )
        return Piece(tensor.buffer, jumps, tuple(axes), itemsize)


def _shapes(cuts: Sequence[Cut]) -> Iterator[tuple[Lengths, int]]:
    """Yield the shape of the whole pieces, then each ragged one, with how many there are."""
    for _, counts, lengths in equal_pieces((cut.size, cut.extent) for cut in cuts):
        yield lengths, math.prod(counts)
