"""Keeping other threads' calls out of gRPC while one thread forks."""

import threading
import time

# A call that runs for longer does not hold up the fork, though the child may then crash in gRPC.
_PATIENCE_S = 5.0
_POLL_S = 0.002


class Gate:
    """Every call runs in a `with` block of this. It takes no lock unless a fork is under way."""

    def __init__(self) -> None:
        self._inside: set[int] = set()
        self._forker: int | None = None

    def __enter__(self) -> None:
        thread = threading.get_ident()
        self._inside.add(thread)
        while self._forker not in (None, thread):
            self._inside.discard(thread)
            time.sleep(_POLL_S)
            self._inside.add(thread)

    def __exit__(self, *exception: object) -> None:
        self._inside.discard(threading.get_ident())

    def close(self) -> bool:
        """Hold back other threads' calls and wait for those that run; say if there were any."""
        self._forker = threading.get_ident()
        deadline, waited = time.monotonic() + _PATIENCE_S, False
        while self._inside - {self._forker} and time.monotonic() < deadline:
            time.sleep(_POLL_S)
            waited = True
        return waited

    def open(self, *, in_child: bool = False) -> None:
        """Let calls start again."""
        if in_child:
            self._inside &= {self._forker}
        self._forker = None


gate = Gate()
