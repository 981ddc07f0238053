"""A limit on the memory that all calls together may hold."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Self

from einwire.tensor.errors import ResourceExhausted
from einwire.tensor.units import format_bytes

from .control import Control

_POLL_S = 0.05
# A call that needs less than this share of the limit may overtake those that wait, but only while
# the first of them must wait anyway, for a call that was running before its turn came.
_SMALL_SHARE = 1 / 128
# Large calls that run side by side leave this share free, for the small ones.
_HEADROOM_SHARE = 1 / 32
# What waiting calls have already sent lies outside the limit. This much is allowed, plus a share.
_BUFFERED_BYTES, _BUFFERED_SHARE = 128 << 20, 1 / 4
# Asking the system what is free takes as long as a small call, so only large ones do.
_LARGE_BYTES = 64 << 20


class Budget:
    """Grants memory before it is allocated. Calls wait their turn for what others will release."""

    def __init__(
        self, limit_bytes: int, flag: str, available: Callable[[], int] | None = None
    ) -> None:
        """`flag` sets the limit, and `available` says what other programs have left free."""
        self.limit_bytes = limit_bytes
        # What is in use, and the part of it that no running call will release.
        self.used_bytes = self.resident_bytes = 0
        self._flag = flag
        self._available = available
        # Reentrant, because a finaliser gives memory back.
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self._waiting: deque[object] = deque()
        self._buffered_bytes = 0
        self.granted: set[Reservation] = set()
        # Those that the first waiting call found there when it became the first.
        self._before_first: set[Reservation] | None = None

    @property
    def room_bytes(self) -> int:
        """The most that one call could be granted."""
        return self.limit_bytes - self.resident_bytes

    @property
    def waiting_count(self) -> int:
        """How many calls are waiting for memory."""
        return len(self._waiting)

    def check_fits(self, byte_count: int) -> None:
        """Refuse what could not be granted even with nothing else running."""
        if byte_count > self.room_bytes:
            raise self.refusal(byte_count)

    def refusal(self, byte_count: int, note: str = "") -> ResourceExhausted:
        """Return the error for a call that needs too much."""
        taken = f", of which resident tensors hold {_amount(self.resident_bytes)}"
        return ResourceExhausted(
            f"this call needs {_amount(byte_count)} of memory{note}, and the server allows "
            f"{_amount(self.limit_bytes)}{taken if self.resident_bytes else ''}; use smaller "
            f"operands or a narrower dtype, free tensors, or start the server with a larger "
            f"{self._flag}"
        )

    def reserve(
        self,
        byte_count: int,
        control: Control,
        *,
        extra_bytes: int = 0,
        beside_bytes: int = 0,
        buffered_bytes: int = 0,
    ) -> "Reservation":
        """Wait until the memory is free, and take it.

        Args:
            byte_count: What the call cannot do without.
            control: Ends the wait.
            extra_bytes: More to take, as far as the limit and the resident tensors leave room.
            beside_bytes: What the machine must have free besides.
            buffered_bytes: What the call holds outside the budget while it waits.
        """
        with self._lock:
            taken = self._take(byte_count, extra_bytes)
            if taken is None:
                taken = self._wait_and_take(byte_count, extra_bytes, buffered_bytes, control)
            self.granted.add(reservation := Reservation(self, taken))
        needed = byte_count + beside_bytes
        if self._available and needed > _LARGE_BYTES and needed > (free := self._available()):
            reservation.release()
            raise ResourceExhausted(
                f"this call needs {_amount(needed)} of memory, and the server's machine has only "
                f"{_amount(max(free, 0))} free"
            )
        return reservation

    def _wait_and_take(
        self, byte_count: int, extra_bytes: int, buffered_bytes: int, control: Control
    ) -> int:
        self.check_fits(byte_count)
        most_bytes = _BUFFERED_BYTES + self.limit_bytes * _BUFFERED_SHARE
        if buffered_bytes and self._buffered_bytes > most_bytes:
            raise ResourceExhausted(
                f"the server is busy: {self.waiting_count} calls are waiting for memory, with "
                f"{_amount(self._buffered_bytes)} of their data already sent; try again, or use "
                "the Exchange stream with report_admission, which waits its turn"
            )
        ticket = object()
        self._waiting.append(ticket)
        self._buffered_bytes += buffered_bytes
        try:
            while (taken := self._take(byte_count, extra_bytes, ticket)) is None:
                control.check()
                self.check_fits(byte_count)
                if self._waiting[0] is ticket and self._before_first is None:
                    self._before_first = self.granted.copy()
                self._changed.wait(_POLL_S if self._waiting[0] is ticket else 5 * _POLL_S)
            return taken
        finally:
            self._buffered_bytes -= buffered_bytes
            if self._waiting[0] is ticket:
                self._before_first = None
            self._waiting.remove(ticket)
            self._changed.notify_all()

    def _take(self, byte_count: int, extra_bytes: int = 0, ticket: object = None) -> int | None:
        limit, before = self.limit_bytes, self._before_first
        is_large = byte_count > limit * _SMALL_SHARE
        is_due = before is not None and before.isdisjoint(self.granted)
        if byte_count and self._waiting and self._waiting[0] is not ticket and (is_large or is_due):
            return None
        if is_large:
            limit -= int(limit * _HEADROOM_SHARE)
        byte_count = max(byte_count, min(byte_count + extra_bytes, limit - self.resident_bytes))
        is_alone = self.used_bytes == self.resident_bytes
        if self.used_bytes + byte_count > (self.limit_bytes if is_alone else limit):
            return None
        self.used_bytes += byte_count
        return byte_count

    def adjust(self, change_bytes: int, resident_change_bytes: int = 0) -> bool:
        """Give memory back, or take more if it is free now; say whether that was done."""
        with self._lock:
            self.resident_bytes += resident_change_bytes
            if change_bytes > 0:
                return self._take(change_bytes) is not None
            self.used_bytes += change_bytes
            if self._waiting:
                self._changed.notify_all()
            return True


class Reservation:
    """Memory that one call holds until its `with` block ends."""

    def __init__(self, budget: Budget, byte_count: int) -> None:
        self._budget = budget
        self.byte_count = byte_count

    def resize(self, byte_count: int) -> bool:
        """Hold this much instead, if that needs no waiting; say whether it was done."""
        done = byte_count == self.byte_count or self._budget.adjust(byte_count - self.byte_count)
        if done:
            self.byte_count = byte_count
        return done

    def pin(self, byte_count: int) -> "Pinned":
        """Make some of it a resident tensor's."""
        self.byte_count -= byte_count
        return Pinned(self._budget, byte_count)

    def release(self) -> None:
        """Give all of it back."""
        self._budget.granted.discard(self)
        self.resize(0)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


class Pinned:
    """Memory that resident tensors hold until the last of them is gone."""

    def __init__(self, budget: Budget, byte_count: int) -> None:
        self._budget, self._byte_count = budget, byte_count
        budget.adjust(0, byte_count)

    def __del__(self) -> None:
        self._budget.adjust(-self._byte_count, -self._byte_count)


def _amount(byte_count: int) -> str:
    return (
        f"{format_bytes(byte_count)} ({byte_count} bytes)"
        if byte_count >= 1024
        else f"{byte_count} bytes"
    )
