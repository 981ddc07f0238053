"""A pool of Exchange streams. Opening one costs more than two small calls, so they are reused."""

import contextlib
import contextvars
import functools
import queue
import socket
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

import grpc

from ..tensor.errors import Cancelled, DeadlineExceeded, Error, Unavailable
from ..tensor.units import format_seconds
from ..v1 import service_pb2 as pb
from ..wire import pipe, settings
from ..wire.frames import CHUNK_BYTES, Bytes, Frame, FrameReader, frames, split
from .endpoint import Endpoint

# An open stream holds one of the server's threads.
_IDLE_S = 5.0
_NO_REPLY = "the server ended the call without a reply; it may be stopping"
_REPORT_ADMISSION = pb.Batch(report_admission=True).SerializeToString()


class CancelScope:
    """Lets another thread cancel what one call is waiting for."""

    def __init__(self) -> None:
        self.cancelled = False
        self.streams: set[Stream] = set()

    def cancel(self) -> None:
        """End the call's streams, and any that it would go on to use."""
        self.cancelled = True
        for stream in self.streams.copy():
            stream.close()


cancel_scope: contextvars.ContextVar[CancelScope | None] = contextvars.ContextVar(
    "cancel_scope", default=None
)


class Stream:
    """One call of Exchange, used by one thread at a time."""

    def __init__(self, pool: "StreamPool") -> None:
        self._outbox: queue.SimpleQueue[Iterator[bytes] | None] = queue.SimpleQueue()
        self._pipe: pipe.Pipe | None = None
        self._retire = pool.retire
        self.was_used = False
        self._call = pool.open(self._requests())
        self.replies = FrameReader(map(functools.partial(split, pb.ExchangeResponse), self._call))

    def _requests(self) -> Iterator[bytes]:
        """Feed the call, on a thread of gRPC's, until the stream is closed or long idle."""
        while True:
            try:
                messages = self._outbox.get(timeout=_IDLE_S / 2)
            except queue.Empty:
                if not self.was_used and self._retire(self):
                    self.close()
                self.was_used = False
                continue
            if messages is None:
                return
            yield from messages
            del messages  # It refers to the caller's arrays.

    def share_memory(self) -> bool:
        """Move into shared memory if the server offers it; say whether to ask again next time."""
        self.send(pb.Batch(shared_memory=pb.SHARED_MEMORY_STEP_ASK).SerializeToString())
        answer = self.result()
        if not answer.HasField("shared_memory"):
            return True
        records = pipe.knock(answer.shared_memory)
        if records is None:
            return False
        if not self._call.add_callback(functools.partial(_hang_up, records)):
            _hang_up(records)
        self.send(pb.Batch(shared_memory=pb.SHARED_MEMORY_STEP_CONNECTED).SerializeToString())
        try:
            self._pipe = pipe.enter(records)
        except pipe.Broken:
            _raise_status(self._call)
        self._call.add_callback(self._pipe.interrupt)
        self.replies = FrameReader(_until_status(self._pipe.frames(), self._call))
        return True

    def send(self, batch: bytes, pieces: Iterable[Bytes] = (), byte_count: int = 0) -> None:
        """Send a batch and its data, or start to: messages are made as the network takes them."""
        self.was_used = True
        if self._pipe:
            try:
                for _ in self._pipe.send(batch, pieces):
                    pass
            except pipe.Broken:
                _raise_status(self._call)
        elif byte_count > CHUNK_BYTES:
            self._outbox.put(frames(batch + _REPORT_ADMISSION, ()))
            self.result()
            self._outbox.put(frames(None, pieces))
        else:
            self._outbox.put(frames(batch, pieces))

    def result(self) -> pb.Result:
        """Wait for the next result's header."""
        header = self.replies.header()
        if header is None:
            raise Unavailable(_NO_REPLY)
        return pb.Result.FromString(header)

    def is_open(self) -> bool:
        """Say whether the call is still going."""
        return bool(self._call.is_active())

    def close(self) -> None:
        """End the call, and with it whatever the server is doing for it."""
        self._call.cancel()
        self._outbox.put(None)
        if self._pipe:
            self._pipe.interrupt()


def _hang_up(records: socket.socket) -> None:
    with contextlib.suppress(OSError):
        records.shutdown(socket.SHUT_RDWR)


def _until_status(incoming: Iterator[Frame], call: Iterator[bytes]) -> Iterator[Frame]:
    yield from incoming
    _raise_status(call)


def _raise_status(call: Iterator[bytes]) -> NoReturn:
    """Wait for the end of a call whose shared memory has closed, and raise what it says."""
    next(call, None)
    raise Unavailable(_NO_REPLY)


class StreamPool:
    """Lends each concurrent call a stream of its own."""

    def __init__(
        self, channel: grpc.Channel, endpoint: Endpoint, translate: Callable[[grpc.RpcError], Error]
    ) -> None:
        self._channel, self._translate = channel, translate
        exchange: Any = channel.stream_stream(f"/{settings.SERVICE}/Exchange")
        self.open = functools.partial(exchange, metadata=endpoint.metadata)
        self._shared_memory = endpoint.shared_memory and pipe.AVAILABLE
        # Each change to this list is one atomic operation, so it needs no lock.
        self._idle: list[Stream] = []

    @contextlib.contextmanager
    def lend(self, timeout_s: float | None) -> Iterator[Stream]:
        """Lend a stream. If the block fails the stream is closed, as its state is then unknown."""
        reused = self._take()
        stream = reused or Stream(self)
        timer, scope, start = None, cancel_scope.get(), time.monotonic()
        try:
            if scope:
                scope.streams.add(stream)
                if scope.cancelled:
                    raise Cancelled("the call was cancelled")
            if timeout_s is not None:
                timer = threading.Timer(timeout_s, stream.close)
                timer.start()
            if self._shared_memory and not reused:
                self._shared_memory = stream.share_memory()
            yield stream
        except BaseException as failure:
            stream.close()
            if not isinstance(failure, grpc.RpcError):
                raise
            # The call is its own exception, so its traceback is a cycle through these frames.
            failure.__traceback__ = failure.__context__ = None
            # By the clock, since on a busy machine the server may cancel before the timer does.
            if timeout_s is not None and time.monotonic() - start >= timeout_s:
                allowed = format_seconds(timeout_s)
                raise DeadlineExceeded(f"the call took longer than {allowed}") from None
            raise self._translate(failure) from None
        finally:
            if scope:
                scope.streams.discard(stream)
            if timer is not None:
                timer.cancel()
                timer.join()
        self._idle.append(stream)

    def _take(self) -> Stream | None:
        while (stream := self._pop()) is not None and not stream.is_open():
            stream.close()
        return stream

    def _pop(self) -> Stream | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def retire(self, stream: Stream) -> bool:
        """Remove a stream from the pool unless it is lent out; say whether it was removed."""
        try:
            self._idle.remove(stream)
        except ValueError:
            return False
        return True

    def close(self) -> bool:
        """Close the idle streams, and say whether there were any."""
        count = 0
        while (stream := self._pop()) is not None:
            stream.close()
            count += 1
        return count > 0
