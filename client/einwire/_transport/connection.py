"""A client's link to its server. It is made anew in a forked child, where the old one is dead."""

import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import grpc

from ..tensor.errors import Error
from ..v1.service_pb2_grpc import TensorServiceStub
from ..wire import status
from .endpoint import Endpoint
from .gate import gate
from .streams import Stream, StreamPool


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


def _translate(address: str, failed: threading.Event, failure: grpc.RpcError) -> Error:
    error = status.error_from(failure, address)
    if error.code is grpc.StatusCode.UNAVAILABLE:
        failed.set()
    return error


class _Process:
    """What one process has of a connection."""

    def __init__(self, endpoint: Endpoint) -> None:
        self.link = _Link(endpoint)
        # With those that were replaced, for as long as calls run on them.
        self.channels = weakref.WeakSet([self.link.channel])
        self.counts = [0, 0, 0]
        self.lock = threading.RLock()
        self.closed = False


class Connection:
    """Unary calls and streams to one address."""

    def __init__(self, endpoint: Endpoint, on_close: Callable[[], None] | None) -> None:
        """`on_close` runs only in the process that made the connection."""
        self.address, self._endpoint = endpoint.address, endpoint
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
                if process.link.failed.is_set() and not process.closed:
                    process.link.streams.close()
                    process.link = _Link(self._endpoint)
                    process.channels.add(process.link.channel)
        return process.link

    def ask(self, method: str, question: object, timeout_s: float | None) -> Any:
        """Make a unary call."""
        self.count(trips=1)
        with gate:
            link = self._link()
            try:
                return getattr(link.stub, method)(
                    question, timeout=timeout_s, metadata=self._endpoint.metadata
                )
            except grpc.RpcError as failure:
                failure.__traceback__ = None
                raise link.translate(failure) from None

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

    @contextlib.contextmanager
    def lend_stream(self, timeout_s: float | None) -> Iterator[Stream]:
        """Lend a stream for one round trip."""
        self.count(trips=1)
        with gate, self._link().streams.lend(timeout_s) as stream:
            yield stream

    def close_idle_streams(self) -> bool:
        """Close the streams that no call is using, and say whether there were any."""
        process = self._processes.get(os.getpid())
        return process is not None and process.link.streams.close()

    def close(self) -> None:
        """Cancel this process's calls and disconnect it."""
        self.close_idle_streams()
        if process := self._processes.get(os.getpid()):
            with process.lock:
                process.closed = True
            for channel in list(process.channels):
                channel.close()
        if then := self._on_close.get(os.getpid()):
            then()
