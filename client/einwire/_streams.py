"""A pool of Exchange streams. Opening one costs more than two small calls, so they are reused."""

import contextlib
import contextvars
import queue
import threading
from collections.abc import Iterator

import grpc

from .tensor.errors import Cancelled, DeadlineExceeded, Unavailable
from .v1.service_pb2 import ExchangeResponse, Result
from .wire import settings, status
from .wire.frames import FrameReader

# An open stream holds one of the server's threads.
_IDLE_S = 5.0


class CancelScope:
    """Lets another thread cancel the streams that one call uses."""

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
        self._pool = pool
        self._outbox: queue.SimpleQueue[Iterator[bytes] | None] = queue.SimpleQueue()
        self._call = pool.exchange(self._requests())
        self.replies = FrameReader(self._call, ExchangeResponse)
        self.expired = False

    def _requests(self) -> Iterator[bytes]:
        """Feed the call, on a thread of gRPC's, until the stream is closed or long idle."""
        while True:
            try:
                messages = self._outbox.get(timeout=_IDLE_S)
            except queue.Empty:
                if self._pool.retire(self):
                    return
                continue
            if messages is None:
                return
            yield from messages
            del messages  # It refers to the caller's arrays.

    def send(self, messages: Iterator[bytes]) -> None:
        """Start sending; the messages are made as the connection takes them."""
        self._outbox.put(messages)

    def result(self) -> Result:
        """Wait for the next result's header."""
        header = self.replies.header()
        if header is None:
            raise Unavailable("the server ended the call without a reply")
        return Result.FromString(header)

    def is_open(self) -> bool:
        """Say whether the call is still going."""
        return self._call.is_active()

    def expire(self) -> None:
        """End the call because its time is up."""
        self.expired = True
        self.close()

    def close(self) -> None:
        """End the call, and with it whatever the server is doing for it."""
        self._call.cancel()
        self._outbox.put(None)


class StreamPool:
    """Lends each concurrent call a stream of its own."""

    def __init__(self, channel: grpc.Channel, address: str) -> None:
        self.exchange: grpc.StreamStreamMultiCallable[bytes, bytes] = channel.stream_stream(
            f"/{settings.SERVICE}/Exchange"
        )
        self._address = address
        # Each change to this list is one atomic operation, so it needs no lock.
        self._idle: list[Stream] = []

    @contextlib.contextmanager
    def lend(self, timeout_s: float | None) -> Iterator[Stream]:
        """Lend a stream. If the block fails the stream is closed, as its state is then unknown."""
        stream = self._take()
        timer, scope = None, cancel_scope.get()
        try:
            if scope:
                scope.streams.add(stream)
                if scope.cancelled:
                    raise Cancelled("the call was cancelled")
            if timeout_s is not None:
                timer = threading.Timer(timeout_s, stream.expire)
                timer.start()
            yield stream
        except BaseException as failure:
            stream.close()
            if not isinstance(failure, grpc.RpcError):
                raise
            # The call is its own exception, so its traceback is a cycle through these frames.
            failure.__traceback__ = None
            if stream.expired:
                raise DeadlineExceeded(f"the call took longer than {timeout_s:g} s") from None
            raise status.error_from(failure, self._address) from None
        finally:
            if scope:
                scope.streams.discard(stream)
            if timer is not None:
                timer.cancel()
                timer.join()
        self._idle.append(stream)

    def _take(self) -> Stream:
        while (stream := self._pop()) is not None:
            if stream.is_open():
                return stream
            stream.close()
        return Stream(self)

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
