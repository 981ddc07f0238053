"""What a program has queued, cut into graphs, and those graphs as batches."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import CodeType
from typing import Any, NamedTuple

from ..graph import graph as graphs
from ..graph.graph import Graph
from ..tensor import limits
from ..v1 import service_pb2 as pb
from ..v1.tensor_pb2 import Tensor
from ..wire import messages
from ..wire.graphs import encode_graph, encode_operation
from .request import Request

# A graph of this many nodes ends where its first line comes round again.
_FEWEST_NODES = 64
_MOST_NODES = limits.GRAPH_NODES // 2
# A graph or a batch ends once it has this much. Its last part may add as much again, and more.
_FULL_BYTES = 1 << 20
_FREE_BYTES = 10
_GRAPHS_KEPT = 256


class Caller:
    """A thread, or an asyncio task. It owns the work that it queues, and that work's failure."""

    def __init__(self, last_run: list[pb.Run | None]) -> None:
        # Where its contractions report, in a list that the tasks of one client share.
        self.last_run = last_run
        # Those of its latest operation.
        self.terms = Terms(self, None, may_cancel=True)
        # Those of tasks that act for it. Its work is not cancelled while one of them still waits.
        self.waits: set[object] = set()
        # What to look into once its present statement is over.
        self.doubt: Callable[[], None] | None = None


class Given:
    """An operand that is not a handle of the session: a snapshot, or a parent process's tensor."""

    __slots__ = ("fields",)

    def __init__(self, fields: dict[str, Any]) -> None:
        """These are the fields of its Tensor."""
        self.fields = fields


class Terms(NamedTuple):
    """What all operations of one graph have in common."""

    caller: Caller
    timeout_s: float | None
    may_cancel: bool


class Recorded(NamedTuple):
    """A queued operation."""

    request: Request
    operands: Sequence[int | Given]
    results: Sequence[int]
    starts: Sequence[int]
    terms: Terms
    # Where the program asked for it: a function, and a place in its bytecode.
    site: tuple[CodeType, int]

    def __str__(self) -> str:
        code, place = self.site
        line = next(line for start, end, line in code.co_lines() if start <= place < end)
        return f"{self.request}, queued at {code.co_filename}:{line}"


class Stretch:
    """Operations that make one graph, and the handles that the program dropped meanwhile."""

    def __init__(self) -> None:
        self.operations: list[Recorded] = []
        self.frees: list[int] = []
        self.byte_count = 0


class Recording:
    """Cuts the queue into stretches, and remembers which graphs the server has been sent."""

    def __init__(self) -> None:
        self.open, self._ended = Stretch(), list[Stretch]()
        self.graph_ids: dict[Graph, int] = {}
        self._next_graph_id = itertools.count(1).__next__

    def add(self, operation: Recorded) -> None:
        """Add an operation. A loop is cut at the same place in each pass, so its graphs recur.

        A graph that has too many operands also has too many bytes.
        """
        stretch = self.open
        if count := len(stretch.operations):
            first = stretch.operations[0]
            has_come_round = count >= _FEWEST_NODES and operation.site == first.site
            if has_come_round or count >= _MOST_NODES or operation.terms is not first.terms:
                stretch = self.cut()
        if stretch.byte_count >= _FULL_BYTES:
            stretch = self.cut()
        stretch.operations.append(operation)
        stretch.byte_count += operation.request.byte_count

    def free(self, number: int) -> None:
        """Add a free."""
        stretch = self.open if self.open.byte_count < 2 * _FULL_BYTES else self.cut()
        stretch.frees.append(number)
        stretch.byte_count += _FREE_BYTES

    def cut(self) -> Stretch:
        """End the open stretch here, and return the next."""
        if self.open.byte_count:
            self._ended.append(self.open)
            self.open = Stretch()
        return self.open

    def batches(self) -> Iterator[list[Stretch]]:
        """Give up the stretches that have ended, as many at a time as suit one message."""
        while self._ended:
            sizes = itertools.accumulate(stretch.byte_count for stretch in self._ended)
            count = max(sum(size <= 2 * _FULL_BYTES for size in sizes), 1)
            taken, self._ended = self._ended[:count], self._ended[count:]
            yield taken

    def as_graphs(self, stretches: Iterable[Stretch], batch: pb.Batch) -> list[Recorded | None]:
        """Fill a batch with graph calls, and return what each of its positions stands for."""
        positions: list[Recorded | None] = []
        for stretch in stretches:
            call = batch.graph_calls.add(free=stretch.frees)
            if stretch.operations:
                self._fill(call, stretch)
                positions += stretch.operations
        return positions

    def _fill(self, call: pb.GraphCall, stretch: Stretch) -> None:
        requests, operands, results, starts, (terms, *_), _ = zip(*stretch.operations, strict=True)
        graph, inputs, outputs = graphs.connect(
            [request.operation for request in requests],
            operands,
            [*itertools.chain.from_iterable(results)],
            set(stretch.frees),
        )
        if not (number := self.graph_ids.get(graph)):
            number = self.graph_ids[graph] = self._next_graph_id()
            encode_graph(graph, call.graph)
        call.graph_id = number
        if len(self.graph_ids) > _GRAPHS_KEPT:
            del self.graph_ids[next(iter(self.graph_ids))]
        call.inputs.extend([0 if isinstance(key, Given) else key for key in inputs])
        for given in [key for key in inputs if isinstance(key, Given)]:
            call.tensors.add(**given.fields)
        call.starts.extend([*itertools.chain.from_iterable(starts)])
        call.keep_as.extend(outputs)
        call.timeout_seconds, call.cancel_id = _seconds(terms), results[0][0] * terms.may_cancel


def as_operations(stretches: Iterable[Stretch], batch: pb.Batch) -> list[Recorded | None]:
    """As `as_graphs`, for a server that cannot run them. Each free follows its last use."""
    positions: list[Recorded | None] = []
    for stretch in stretches:
        last_use = {key: id(x) for x in stretch.operations for key in (*x.operands, *x.results)}
        frees: dict[int | None, list[int]] = {}
        for number in stretch.frees:
            frees.setdefault(last_use.get(number), []).append(number)
        for recorded in (None, *stretch.operations):
            if recorded:
                _fill_operation(batch.operations.add(), recorded)
                positions.append(recorded)
            if ids := frees.get(recorded and id(recorded)):
                batch.operations.add().free.ids.extend(ids)
                positions.append(None)
    return positions


def _fill_operation(message: pb.Operation, recorded: Recorded) -> None:
    operation, tensors = recorded.request.operation, []
    for key, operand in zip(recorded.operands, operation.operands, strict=True):
        tensors.append(Tensor(**key.fields if isinstance(key, Given) else {"handle": {"id": key}}))
        tensors[-1].spec.dtype = messages.encode_dtype(operand.dtype)
    if recorded.starts:
        operation = graphs.moved(operation, recorded.starts)
    encode_operation(operation, tensors, message)
    if operation.name == "copy":
        # Such a server lacks it. It never writes in place either, so sharing is as good.
        message.apply.function = "identity"
    message.keep_as, message.timeout_seconds = recorded.results[0], _seconds(recorded.terms)


def _seconds(terms: Terms) -> float:
    return 0.0 if terms.timeout_s is None else max(terms.timeout_s, 1e-9)
