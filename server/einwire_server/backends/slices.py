"""Running the parts of a sliced plan, in the server or on a worker."""

import contextlib
import math
import operator
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from einwire.tensor.dtypes import Array
from einwire.wire import arrays

from ..plan.sliced.parts import Piece, SlicedPlan, Window, window
from .base import Backend, Buffer, Checkpoint


class Slices:
    """Computes totals. Operands that the plan streams are NumPy arrays of bytes."""

    def __init__(
        self, backend: Backend, plan: SlicedPlan, operands: Sequence[Buffer], checkpoint: Checkpoint
    ) -> None:
        """Do the work that all slices share."""
        self._backend, self._plan = backend, plan
        self._cuts = plan.block_cuts + plan.sum_cuts
        self._sources = list(operands)
        for part in plan.shared:
            self._sources.append(
                backend.run(part.plan, [operands[i] for i in part.operands], checkpoint)
            )
        # For each streamed operand, where its latest piece lies, and that piece on the device.
        self._latest: dict[int, tuple[object, Buffer]] = {}

    def totals(
        self, numbers: range, checkpoint: Checkpoint, report: Callable[[int], None] = lambda _: None
    ) -> Iterator[list[Buffer]]:
        """Yield the total of each block's slices among these, in a list to take it out of."""
        plan, run, sum_count = self._plan, self._backend.run, self._plan.sum_count
        total: list[Buffer] = []
        with contextlib.closing(self._fetched(numbers)) as fetched:
            for number in numbers:
                where, pieces = next(fetched)
                checkpoint()
                body = plan.bodies[where.lengths]
                partial = run(body.plan, pieces, checkpoint)
                if total and body.add:
                    run(body.add, [total[0], partial], checkpoint)
                else:
                    total.append(run(body.start, [partial], checkpoint) if body.start else partial)
                del partial, pieces
                report(number + 1)
                if number == numbers[-1] or (number + 1) % sum_count == 0:
                    yield total

    def _fetched(self, numbers: range) -> Generator[tuple[Window, list[Buffer]], None, None]:
        """Yield each slice's pieces. Streamed ones travel while the slice before them computes."""
        if all(piece.host_axes is None for piece in self._plan.pieces):
            yield from map(self._fetch, numbers)
            return
        with ThreadPoolExecutor(1, "einwire-feed") as feeder:
            coming = [feeder.submit(self._fetch, numbers[0])]
            for number in numbers:
                ready = [coming.pop().result()]
                if number + 1 in numbers:
                    coming.append(feeder.submit(self._fetch, number + 1))
                yield ready.pop()

    def _fetch(self, number: int) -> tuple[Window, list[Buffer]]:
        where = window(self._cuts, number)
        return where, [self._piece(piece, where) for piece in self._plan.pieces]

    def _piece(self, piece: Piece, where: Window) -> Buffer:
        source = self._sources[piece.source]
        if piece.host_axes is None:
            return _on_device(self._backend, piece, source, where)
        place = [start for start, jump in zip(where.starts, piece.jumps, strict=True) if jump]
        if self._latest.get(piece.source, (None,))[0] != place:
            self._latest[piece.source] = place, _on_device(self._backend, piece, source, where)
        return self._latest[piece.source][1]


class Result:
    """A sliced plan's result, on the device or the host, as its blocks arrive."""

    def __init__(self, backend: Backend, plan: SlicedPlan, operands: Sequence[Buffer]) -> None:
        self._backend, self._plan, self._operands = backend, plan, operands
        byte_count = math.prod(plan.result.sizes) * plan.result.dtype.itemsize
        on_host = plan.target.host_axes is not None
        self.buffer = np.empty(byte_count, np.uint8) if on_host else backend.allocate(byte_count)

    def place(self, block: int, total: Buffer, checkpoint: Checkpoint) -> None:
        """Scale and narrow a block's total, and write it where it belongs."""
        plan, backend = self._plan, self._backend
        where = window(plan.block_cuts, block)
        ending, inputs = plan.endings[where.lengths], [total]
        if plan.addend:
            inputs.append(
                _on_device(backend, plan.addend, self._operands[plan.addend.source], where)
            )
        finished = backend.run(ending.finish, inputs, checkpoint) if ending.finish else total
        if ending.place:
            target = self.buffer[_offset(plan.target, where) :]
            backend.run(ending.place, [finished, target], checkpoint)
            return
        at = 0
        for part in arrays.blocks(_host_view(plan.target, self.buffer, where)):
            data = b"".join(backend.download(finished[at:], part.nbytes))
            part[...] = np.frombuffer(data, part.dtype).reshape(part.shape)
            at += part.nbytes


def run(
    backend: Backend,
    plan: SlicedPlan,
    operands: Sequence[Buffer],
    checkpoint: Checkpoint,
    report: Callable[[int], None],
) -> Buffer:
    """Run every slice here, one after another. `report` is told how many are done."""
    slices = Slices(backend, plan, operands, checkpoint)
    result = Result(backend, plan, operands)
    for block, total in enumerate(slices.totals(range(plan.slice_count), checkpoint, report)):
        result.place(block, total.pop(), checkpoint)
    return result.buffer


def _offset(piece: Piece, where: Window) -> int:
    return int(sum(map(operator.mul, where.starts, piece.jumps)))


def _on_device(backend: Backend, piece: Piece, source: Buffer, where: Window) -> Buffer:
    if piece.host_axes is None:
        return source[_offset(piece, where) :]
    view = _host_view(piece, source, where)
    parts = (arrays.bytes_of(np.ascontiguousarray(part)) for part in arrays.blocks(view))
    return backend.upload(view.nbytes, parts)


def _host_view(piece: Piece, source: Array, where: Window) -> Array:
    axes = piece.host_axes or ((1, 0, None),)
    shape = [size if cut is None else where.lengths[cut] for size, _, cut in axes]
    strides = [stride for _, stride, _ in axes]
    return np.ndarray(shape, (np.void, piece.itemsize), source, _offset(piece, where), strides)
