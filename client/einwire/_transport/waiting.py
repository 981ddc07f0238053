"""How a user's thread waits, so that Ctrl-C may land anywhere in it.

A `KeyboardInterrupt` can leave a lock that is written in Python, as gRPC's are, held for good.
So a user's thread hands all work with gRPC to another, and waits on a `SimpleQueue`, written in C.
"""

import _thread
import contextvars
import math
import numbers
import queue
import threading
import time
from collections.abc import Callable
from typing import Any, TypeAlias

from ..tensor.errors import Cancelled, DeadlineExceeded, InvalidArgument, quoted
from ..tensor.units import format_seconds

Box: TypeAlias = queue.SimpleQueue[Any]

_IDLE_S = 5.0
# The inbox of each thread that has no errand.
idle_threads: list[Box] = []


def later(errand: Callable[[], object]) -> None:
    """Call a function on another thread, without waiting for it."""
    try:
        idle_threads.pop().put(errand)
    except IndexError:
        inbox: Box = queue.SimpleQueue()
        inbox.put(errand)
        thread = threading.Thread(target=_run_errands, args=[inbox], name="einwire", daemon=True)
        # `start` itself waits on such a lock.
        _thread.start_new_thread(thread.start, ())


def _run_errands(inbox: Box) -> None:
    while True:
        try:
            errand = inbox.get(timeout=_IDLE_S)
        except queue.Empty:
            try:
                return idle_threads.remove(inbox)
            except ValueError:
                continue
        errand()
        del errand
        idle_threads.append(inbox)


class CancelScope:
    """Lets another thread end what one call is waiting for."""

    def __init__(self) -> None:
        self.is_cancelled = False
        self.wakers: set[Callable[[], object]] = set()

    def cancel(self) -> None:
        """End the call's present wait, and any that it would go on to."""
        self.is_cancelled = True
        for wake in self.wakers.copy():
            wake()


cancel_scope: contextvars.ContextVar[CancelScope | None] = contextvars.ContextVar(
    "cancel_scope", default=None
)


def read_timeout(timeout: Any) -> float | None:
    """Return a number of seconds, or None for no limit."""
    if timeout is None or timeout == math.inf:
        return None
    if not isinstance(timeout, numbers.Real) or not float(timeout) >= 0:
        raise InvalidArgument(f"timeout must be a number of seconds or None, not {quoted(timeout)}")
    # Longer than this overflows the clocks of gRPC and of threading.
    return min(float(timeout), 1e8)


class Deadline:
    """When one call of the user's stops waiting, however many round trips and tries it takes."""

    def __init__(self, timeout_s: float | None) -> None:
        self.timeout_s, self.scope = timeout_s, cancel_scope.get()
        self._start = time.monotonic()

    def left_s(self) -> float | None:
        """Return the time that remains, or None if there is no limit. Raise if it is over."""
        if self.scope and self.scope.is_cancelled:
            raise Cancelled("the call was cancelled")
        if self.timeout_s is None:
            return None
        if (left_s := self._start + self.timeout_s - time.monotonic()) <= 0:
            raise DeadlineExceeded(f"the call took longer than {format_seconds(self.timeout_s)}")
        return left_s

    def take(self, box: Box) -> Any:
        """Wait for something other than None to be put in a box. Raise it if it is an error."""
        wakers = self.scope.wakers if self.scope else set()
        wakers.add(wake := lambda: box.put(None))
        try:
            found = None
            while found is None:
                try:
                    found = box.get(timeout=self.left_s())
                except queue.Empty:
                    continue
        finally:
            wakers.discard(wake)
        if isinstance(found, Exception):
            # On a busy machine the server may give up before this thread wakes.
            self.left_s()
            # A copy: an error that its own frame refers to would keep the caller's tensors alive.
            raise type(found)(*found.args)
        return found
