"""A client's link to its server. It is made anew in a forked child, where the old one is dead."""

import contextlib
import functools
import os
import queue
import threading
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import grpc

from ..tensor.errors import Error, Unavailable
from ..v1.service_pb2_grpc import TensorServiceStub
from ..wire import status
from .endpoint import Endpoint
from .gate import gate
from .streams import Stream, StreamPool
from .waiting import Box, Deadline, later


@dataclass(frozen=True, slots=True)
class Stats:
    """A client's traffic in this process. The bytes are those of tensors' elements alone."""

    bytes_sent: int
    bytes_received: int
    round_trips: int


class _Link:
    """One channel, and its streams."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.channel = endpoint.open_channel()
        self.stub = TensorServiceStub(self.channel)  # type: ignore[no-untyped-call]
        # After a failure gRPC refuses calls for a while without trying, so the link is replaced.
        # Nothing here refers back to the link: as garbage, it might be freed in a forked child.
        self.failed = threading.Event()
        self.translate = functools.partial(_translate, endpoint.address, self.failed)
        self.streams = StreamPool(self.channel, endpoint, self.translate)


def _translate(address: str, failed: threading.Event, failure: Exception) -> Error:
    # A failed call is its own exception, so its traceback is a cycle.
    failure.__traceback__ = failure.__context__ = None
    if not isinstance(failure, grpc.RpcError):  # As when the channel was closed meanwhile.
        return Unavailable(f"the call to {address} could not be made: {failure!r}")
    error = status.error_from(failure, address)
    if error.code is grpc.StatusCode.UNAVAILABLE:
        failed.set()
    return error


def _outcome(link: _Link, done: Any) -> object:
    return done.result() if done.code() is grpc.StatusCode.OK else link.translate(done)


class _Process:
    """What one process has of a connection."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.link = _Link(endpoint)
        # With those that were replaced, for as long as calls run on them.
        self.channels = weakref.WeakSet([self.link.channel])
        self.counts = [0, 0, 0]
        self.lock = threading.RLock()


class Connection:
    """Unary calls and streams to one address."""

    def __init__(self, endpoint: Endpoint, on_close: Callable[[], None] | None) -> None:
        """`on_close` runs only in the process that made the connection."""
        self.address, self._endpoint = endpoint.address, endpoint
        self.is_closed = False
        self._on_close = {os.getpid(): on_close}
        # A child keeps its parent's link and never touches it: even freeing it may hang.
        self._processes = {os.getpid(): _Process(endpoint)}

    def _process(self) -> _Process:
        return self._processes.get(os.getpid()) or self._processes.setdefault(
            os.getpid(), _Process(self._endpoint)
        )

    def _link(self) -> _Link:
        process = self._process()
        if process.link.failed.is_set():
            with process.lock:
                if process.link.failed.is_set() and not self.is_closed:
                    process.link.streams.close()
                    process.link = _Link(self._endpoint)
                    process.channels.add(process.link.channel)
        return process.link

    def ask(self, method: str, question: object, deadline: Deadline) -> Any:
        """Make a unary call."""
        reply: Box = queue.SimpleQueue()
        finished: Box = queue.SimpleQueue()

        def call() -> None:
            link = self._link()
            try:
                future = self.start(method, question)
            except Exception as failure:
                reply.put(link.translate(failure))
                return
            future.add_done_callback(lambda done: reply.put(_outcome(link, done)))
            finished.get()
            future.cancel()

        self.count(trips=1)
        try:
            with gate:
                later(call)
                return deadline.take(reply)
        finally:
            finished.put(None)

    def tell(self, method: str, question: object) -> None:
        """Make a unary call whose failure does not matter."""
        with contextlib.suppress(Error):
            self.ask(method, question, Deadline(None))

    def start(self, method: str, question: object) -> Any:
        """Start a unary call, and return its future."""
        link = self._link()
        future = getattr(link.stub, method).future(question, metadata=self._endpoint.metadata)
        future.add_done_callback(link.translate)
        return future

    def count(self, *, sent: int = 0, received: int = 0, trips: int = 0) -> None:
        """Add to the statistics."""
        process = self._process()
        with process.lock:
            process.counts[0] += sent
            process.counts[1] += received
            process.counts[2] += trips

    def stats(self) -> Stats:
        """Return the statistics."""
        return Stats(*self._process().counts)

    def lend_stream(self, deadline: Deadline) -> Stream:
        """Return a stream for the `with` block of one round trip, inside the gate's."""
        self.count(trips=1)
        return self._link().streams.lend(deadline)

    def close_idle_streams(self) -> bool:
        """Close the streams that no call is using, and say whether there were any."""
        process = self._processes.get(os.getpid())
        return process is not None and process.link.streams.close()

    def close(self) -> None:
        """Cancel this process's calls and disconnect it."""
        self.is_closed = True
        self.close_idle_streams()
        if process := self._processes.get(os.getpid()):
            with process.lock:
                channels = list(process.channels)
            for channel in channels:
                channel.close()
        if then := self._on_close.get(os.getpid()):
            then()
