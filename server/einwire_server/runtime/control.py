"""How running work learns that nobody wants it any more."""

import math
import time
from collections.abc import Callable

from einwire.tensor.errors import Cancelled, DeadlineExceeded, InvalidArgument
from einwire.tensor.units import format_seconds


class Control:
    """One call's cancellation and deadline, and how far it is."""

    # Slices done, and all slices.
    progress = (0, 0)

    def __init__(self, is_wanted: Callable[[], bool], timeout_s: float | None = None) -> None:
        self._is_wanted = is_wanted
        self._timeout_s = timeout_s
        self._deadline = time.monotonic() + timeout_s if timeout_s else math.inf

    def within(self, is_wanted: Callable[[], bool], timeout_s: float) -> "Control":
        """Return the control of one part of this call, which may also stop for its own reasons."""
        part = Control(lambda: self._is_wanted() and is_wanted(), timeout_s)
        if self._deadline < part._deadline:
            part._deadline, part._timeout_s = self._deadline, self._timeout_s
        return part

    def cancel(self) -> None:
        """Stop the work, whoever wants it."""
        self._is_wanted = lambda: False

    def is_late(self) -> bool:
        """Say whether the deadline has passed."""
        return time.monotonic() > self._deadline

    def check(self) -> None:
        """Raise if the work should stop."""
        if not self._is_wanted():
            raise Cancelled("the call was cancelled")
        if self.is_late():
            allowed = format_seconds(self._timeout_s or 0)
            raise DeadlineExceeded(f"the call took longer than {allowed}")


def seconds_of(timeout_seconds: float) -> float:
    """Check a timeout that a client sent."""
    if not timeout_seconds >= 0:
        raise InvalidArgument(f"timeout_seconds must be 0 or more, not {timeout_seconds}")
    return timeout_seconds
