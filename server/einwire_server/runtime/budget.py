"""A limit on the memory that all calls together may hold."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Self

from einwire.tensor.errors import ResourceExhausted
from einwire.tensor.units import format_bytes

from .control import Control

_POLL_S = 0.05
# A call that needs less than this share of the limit does not queue behind those that wait.
_SMALL_SHARE = 1 / 128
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
        self._changed = threading.Condition()
        self._waiting: deque[object] = deque()

    @property
    def room_bytes(self) -> int:
        """The most that one call could be granted."""
        return self.limit_bytes - self.resident_bytes

    def _check_fits(self, byte_count: int) -> None:
        """Refuse what could not be granted even with nothing else running."""
        if byte_count > self.room_bytes:
            taken = f", of which resident tensors hold {_amount(self.resident_bytes)}"
            raise ResourceExhausted(
                f"this call needs {_amount(byte_count)} of memory, and the server allows "
                f"{_amount(self.limit_bytes)}{taken if self.resident_bytes else ''}; use smaller "
                f"operands or a narrower dtype, free tensors, or start the server with a larger "
                f"{self._flag}"
            )

    def reserve(self, byte_count: int, control: Control, beside_bytes: int = 0) -> "Reservation":
        """Wait until the memory is free, and take it. The machine must have `beside_bytes` more."""
        self._check_fits(byte_count)
        with self._changed:
            if not self._take(byte_count):
                self._wait_and_take(byte_count, control)
        reservation = Reservation(self, byte_count)
        needed = byte_count + beside_bytes
        if self._available and needed > _LARGE_BYTES and needed > (free := self._available()):
            reservation.release()
            raise ResourceExhausted(
                f"this call needs {_amount(needed)} of memory, and the server's machine has only "
                f"{_amount(max(free, 0))} free"
            )
        return reservation

    def is_contended(self) -> bool:
        """Say whether any call is waiting for memory."""
        return bool(self._waiting)

    def _wait_and_take(self, byte_count: int, control: Control) -> None:
        ticket = object()
        self._waiting.append(ticket)
        try:
            while not self._take(byte_count, ticket):
                control.check()
                self._check_fits(byte_count)
                self._changed.wait(_POLL_S)
        finally:
            self._waiting.remove(ticket)
            self._changed.notify_all()

    def _take(self, byte_count: int, ticket: object = None) -> bool:
        its_turn = not self._waiting or self._waiting[0] is ticket
        small = byte_count <= self.limit_bytes * _SMALL_SHARE
        if (its_turn or small) and self.used_bytes + byte_count <= self.limit_bytes:
            self.used_bytes += byte_count
            return True
        return False

    def adjust(self, change_bytes: int, resident_change_bytes: int = 0) -> bool:
        """Give memory back, or take more if it is free now; say whether that was done."""
        with self._changed:
            self.resident_bytes += resident_change_bytes
            if change_bytes > 0:
                return self._take(change_bytes)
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
        done = self._budget.adjust(byte_count - self.byte_count)
        if done:
            self.byte_count = byte_count
        return done

    def pin(self, byte_count: int) -> "Pinned":
        """Make some of it a resident tensor's."""
        self.byte_count -= byte_count
        return Pinned(self._budget, byte_count)

    def release(self) -> None:
        """Give all of it back."""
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
