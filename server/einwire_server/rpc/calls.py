"""The calls in progress: counting them, logging them, and letting them finish before a stop."""

import logging
import threading
import time
from collections.abc import Callable
from typing import Self

import grpc

from einwire.tensor.errors import Error, Unavailable

from ..runtime.failures import InheritedFailure

_log = logging.getLogger(__name__)


class Calls:
    """Every unary call, and every batch of a stream. Thread-safe."""

    def __init__(self) -> None:
        self.is_stopping = False
        # Takes a call's method, status and seconds.
        self.observe: Callable[[str, str, float], None] = lambda *_: None
        self._lock = threading.Lock()
        self._working: set[Call] = set()

    @property
    def working_count(self) -> int:
        """How many calls a stop would wait for."""
        return len(self._working)

    def one(self, method: str, *, work: bool = True) -> "Call":
        """Start a call, which its `with` block ends. Work is refused once the server stops."""
        call = Call(self, method)
        if work:
            with self._lock:
                self.check_open()
                self._working.add(call)
        return call

    def check_open(self) -> None:
        """Refuse work if the server is stopping."""
        if self.is_stopping:
            raise Unavailable("it is stopping")

    def stop(self) -> None:
        """Take no more work."""
        with self._lock:
            self.is_stopping = True

    def record(self, method: str, code: str, seconds: float) -> None:
        """Count and log a call that has ended. An error's text may quote data, so is left out."""
        self.observe(method, code, seconds)
        level = logging.DEBUG if code in ("OK", "CANCELLED") else logging.INFO
        if _log.isEnabledFor(level):
            _log.log(level, "call", extra={"method": method, "code": code, "seconds": seconds})


class Call:
    """One of them."""

    __slots__ = ("_calls", "_method", "_start")

    def __init__(self, calls: Calls, method: str) -> None:
        self._calls, self._method, self._start = calls, method, time.perf_counter()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _kind: object, error: BaseException | None, _traceback: object) -> None:
        self._calls.record(self._method, _code(error), time.perf_counter() - self._start)
        self._calls._working.discard(self)


def _code(error: BaseException | None) -> str:
    if error is None:
        return "OK"
    if isinstance(error, grpc.RpcError | GeneratorExit):
        return "CANCELLED"
    if isinstance(error, InheritedFailure):
        return error.failure.kind.code.name
    return (error if isinstance(error, Error) else Error).code.name
