"""A client's tensors on the server, and the queue of operations on them.

Operations and frees wait in one queue, in the order in which the program made them, so a batch
frees each temporary as soon as the program did. One thread sends the batches.
"""

import collections
import contextlib
import itertools
import math
import os
import queue
import secrets
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from .._call import LastRun, decode_run
from ..tensor.errors import Cancelled, DeadlineExceeded, Error, Unavailable
from ..v1 import resident_pb2, service_pb2
from ..wire import status
from .connection import Connection
from .streams import cancel_scope

# How long an operation may wait for others to share its message.
_LINGER_S = 0.05
# A queue this long is sent at once, and one twice as long makes its producer wait.
_BATCH_OPERATIONS = 1024
_BATCH_BYTES = 2 << 20
_HOLD_CHECK_S = 1.0
_END_TIMEOUT_S = 2.0
_CANCEL_CHECK_S = 0.1


class Queued(NamedTuple):
    """An operation, as a serialised Batch of one."""

    encoded: bytes
    # What it is and where the program asked for it, for the message if it fails.
    describe: Callable[[], str]
    # Which also tells whose it is.
    last_run: LastRun
    # The id of its result if it may be cancelled, and otherwise 0.
    number: int


class Session:
    """One process's share of a client. Its id is the secret that guards its tensors."""

    def __init__(self, connection: Connection) -> None:
        self.id = secrets.token_bytes(16)
        self.pid = os.getpid()
        self.next_id = itertools.count(1).__next__
        self._connection = connection
        self._header = service_pb2.Batch(session=self.id, queued=True).SerializeToString()
        # Operations, ids to free, and events that are set once all before them is done.
        self._queue: collections.deque[Queued | int | threading.Event] = collections.deque()
        # True to send now, and False to send soon. A finaliser may interrupt any code, so freeing
        # takes no lock and uses only this and the deque, which both allow that.
        self._wake: queue.SimpleQueue[bool] = queue.SimpleQueue()
        self._awake = False
        self._sending = False
        # Set when a batch has left the queue, which can then fill while the server works.
        self._taken = threading.Event()
        self._in_flight: list[Queued | list[int]] = []
        self._room = threading.Lock()
        self._queued_bytes = 0
        self._failure: Error | None = None
        # Frees whose batch was lost, to go with the next one.
        self._unfreed: list[int] = []
        self._closed = False
        self._hold_lock = threading.Lock()
        self._hold = self._start_hold()
        threading.Thread(target=self._serve, name="einwire-queue", daemon=True).start()

    def enqueue(self, operation: Queued, timeout_s: float | None) -> None:
        """Queue an operation, after waiting for the server to catch up if the queue is full."""
        if self._fullness() >= 2:
            self._taken.clear()
            self._wake.put(True)
            if self._fullness() >= 2 and not self._closed and not _wait(self._taken, timeout_s):
                raise _late(timeout_s, "is still running")
        with self._room:
            self._queued_bytes += len(operation.encoded)
        self._append(operation)
        if 1 <= self._fullness() and not self._sending:
            self._wake.put(True)

    def free(self, number: int) -> None:
        """Queue a free. A forked child leaves its parent's tensors alone."""
        if os.getpid() == self.pid and not self._closed:
            self._append(number)

    def _fullness(self) -> float:
        return max(len(self._queue) / _BATCH_OPERATIONS, self._queued_bytes / _BATCH_BYTES)

    def _append(self, item: Queued | int) -> None:
        self._queue.append(item)
        if not self._awake:
            self._awake = True
            self._wake.put(False)

    def drain(self, timeout_s: float | None, *, cancelling: LastRun | None = None) -> None:
        """Wait until everything queued so far has run. If cut short, cancel one thread's part."""
        if self._queue or self._sending or self._unfreed:
            done = threading.Event()
            self._queue.append(done)
            self._wake.put(True)
            try:
                if not self._closed and not _wait(done, timeout_s):
                    raise _late(timeout_s, "was cancelled" if cancelling else "is still running")
            except BaseException:
                if cancelling:
                    self._cancel(cancelling)
                raise
        if self._closed:
            raise Unavailable("this client is closed")

    def _cancel(self, owner: LastRun) -> None:
        # In this order, an operation that is leaving the queue just now is seen at least once.
        items = [*self._queue.copy(), *self._in_flight]
        ids = [
            x.number for x in items if isinstance(x, Queued) and x.last_run is owner and x.number
        ]
        request = resident_pb2.CancelOperationsRequest(session=self.id, ids=ids)
        with contextlib.suppress(Error, ValueError):
            self._connection.ask("CancelOperations", request, _END_TIMEOUT_S)

    def raise_failure(self) -> None:
        """Raise the first error that queued operations have met since the last time."""
        with self._room:
            failure, self._failure = self._failure, None
        if failure:
            # A copy: an error that its own frame refers to would keep the caller's tensors alive.
            raise type(failure)(*failure.args)

    def _serve(self) -> None:
        while not self._closed:
            with contextlib.suppress(queue.Empty):
                self._linger(urgent=self._wake.get(timeout=_HOLD_CHECK_S))
            self._awake = False
            with self._hold_lock:
                if self._hold.done() and not self._closed:
                    self._hold = self._start_hold()
            self._sending = True
            if self._queue:
                self._send_batch()
            self._sending = False
            if self._queue:
                self._wake.put(self._is_urgent())
            else:
                self._taken.set()
        self._taken.set()
        while self._queue:
            if isinstance(item := self._queue.popleft(), threading.Event):
                item.set()

    def _is_urgent(self) -> bool:
        waited_for = any(isinstance(item, threading.Event) for item in self._queue.copy())
        return waited_for or self._fullness() >= 1

    def _linger(self, *, urgent: bool) -> None:
        """Wait for more to send, and take every signal. It ends by raising `queue.Empty`."""
        deadline = time.monotonic() + _LINGER_S
        while not urgent and (left := deadline - time.monotonic()) > 0:
            urgent = self._wake.get(timeout=left)
        # What follows sends whatever the remaining signals were about, or signals again.
        while True:
            self._wake.get_nowait()

    def _send_batch(self) -> None:
        sent = self._in_flight = []
        events, size = [], 0
        self._queue.extendleft(self._unfreed)
        self._unfreed.clear()
        while self._queue and len(sent) < 4 * _BATCH_OPERATIONS and size < _BATCH_BYTES:
            item = self._queue.popleft()
            if isinstance(item, threading.Event):
                events.append(item)
            elif isinstance(item, Queued):
                sent.append(item)
                size += len(item.encoded)
                with self._room:
                    self._queued_bytes -= len(item.encoded)
            else:
                if not sent or isinstance(sent[-1], Queued):
                    sent.append([])
                sent[-1].append(item)  # type: ignore[union-attr]
                size += 10
        try:
            if sent:
                self._exchange(sent)
        except (Error, ValueError) as error:  # The latter if the channel was closed meanwhile.
            self._lose(sent, error if isinstance(error, Error) else Unavailable(str(error)))
            self._taken.set()
        finally:
            self._in_flight = []
            for event in events:
                event.set()

    def _exchange(self, sent: list[Queued | list[int]]) -> None:
        parts = [item.encoded if isinstance(item, Queued) else _freeing(item) for item in sent]
        with self._connection.lend_stream(None) as stream:
            stream.send(b"".join([self._header, *parts]))
            self._taken.set()
            result = stream.result()
        runs = {}
        for outcome in result.outcomes:
            operation = sent[outcome.operation]
            assert isinstance(operation, Queued)
            if outcome.code == Cancelled.code.value[0]:
                continue  # The wait that cancelled it has already raised.
            if outcome.code:
                self._fail(
                    status.error_numbered(
                        outcome.code, f"{operation.describe()}: {outcome.message}"
                    )
                )
            else:
                runs[operation.last_run] = outcome
        for last_run, outcome in runs.items():
            last_run.run = decode_run(outcome.run)

    def _lose(self, sent: list[Queued | list[int]], error: Error) -> None:
        """Report a batch of which any part may have run, and keep its frees for the next one."""
        for item in sent:
            if isinstance(item, Queued):
                self._fail(type(error)(f"{item.describe()}: {error}"))
            else:
                self._unfreed += item

    def _fail(self, error: Error) -> None:
        with self._room:
            self._failure = self._failure or error

    def _start_hold(self) -> Any:
        return self._connection.start(
            "HoldSession", resident_pb2.HoldSessionRequest(session=self.id)
        )

    def pause(self) -> None:
        """Finish queued work, which a child may need, and leave no call open across a fork."""
        with contextlib.suppress(Error):
            self.drain(None)
        self._hold_lock.acquire()
        self._hold.cancel()

    def resume(self) -> None:
        """Hold the session again, in the parent, before the server's patience runs out."""
        try:
            if not self._closed:
                self._hold = self._start_hold()
        finally:
            self._hold_lock.release()

    def close(self) -> None:
        """Drop queued work, and free every tensor."""
        with self._hold_lock:
            self._closed = True
        self._wake.put(True)
        with contextlib.suppress(Error):
            self._connection.ask(
                "EndSession", resident_pb2.EndSessionRequest(session=self.id), _END_TIMEOUT_S
            )
        self._hold.cancel()


def _late(timeout_s: float | None, fate: str) -> DeadlineExceeded:
    return DeadlineExceeded(f"queued work took longer than {timeout_s:g} s; it {fate}")


def _freeing(ids: list[int]) -> bytes:
    batch = service_pb2.Batch()
    batch.operations.add().free.ids.extend(ids)
    return batch.SerializeToString()


def _wait(event: threading.Event, timeout_s: float | None) -> bool:
    """As `event.wait`, but raise if the asyncio task that waits is cancelled."""
    scope = cancel_scope.get()
    if scope is None:
        return event.wait(timeout_s)
    deadline = time.monotonic() + (math.inf if timeout_s is None else timeout_s)
    while not event.wait(min(_CANCEL_CHECK_S, max(deadline - time.monotonic(), 0))):
        if scope.cancelled:
            raise Cancelled("the call was cancelled")
        if time.monotonic() >= deadline:
            return False
    return True
