"""Tensors that stay on the server: those of sessions, and those with names."""

import contextlib
import threading
import time
import weakref
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from einwire.tensor.descriptor import Descriptor
from einwire.tensor.errors import Error, InvalidArgument, NotFound, ResourceExhausted, quoted

from ..backends.base import Buffer
from .budget import Pinned

# How long a session outlives its client's connection.
GRACE_S = 20.0
_SWEEP_S = 0.5
_SESSION_ID_BYTES = range(16, 65)
# What a handle costs the server, beyond its elements. Views have no others, so this bounds them.
_HANDLE_BYTES = 1024
# Marks of operations that never came are dropped past this many.
_MOST_CANCELLED = 1 << 16


@dataclass(frozen=True, eq=False)
class Resident:
    """A tensor in device memory. It never changes, and lives while anything refers to it."""

    descriptor: Descriptor
    buffer: Buffer
    # Its share of the budget, which it has in common with its views.
    memory: Pinned


class Failure(NamedTuple):
    """What a handle holds if its operation failed. Not the error itself, which pins its frames."""

    kind: type[Error]
    message: str


class InheritedFailure(Exception):
    """An operand is the result of an operation that failed."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


@dataclass(eq=False)
class Session:
    """One client's tensors, by the ids that it chose."""

    tensors: dict[int, Resident | Failure] = field(default_factory=dict)
    # The ids of queued operations that should stop, or never start.
    cancelled: set[int] = field(default_factory=set)
    ended: threading.Event = field(default_factory=threading.Event)
    # Calls that keep it alive, and when the last of them returned.
    users: int = 0
    idle_since: float = 0.0


class Store:
    """Every resident tensor. Thread-safe."""

    def __init__(self, limit_bytes: int) -> None:
        self._most_handles = max(limit_bytes // _HANDLE_BYTES, 1024)
        self._lock = threading.Lock()
        self._sessions: dict[bytes, Session] = {}
        self._named: dict[str, Resident] = {}
        self._live: weakref.WeakSet[Resident] = weakref.WeakSet()
        threading.Thread(target=self._sweep, name="einwire-sessions", daemon=True).start()

    @property
    def tensor_count(self) -> int:
        """How many tensors there are, each counted once."""
        return len(self._live)

    @property
    def session_count(self) -> int:
        """How many sessions there are."""
        return len(self._sessions)

    @contextlib.contextmanager
    def using(self, session_id: bytes) -> Iterator[Session]:
        """Keep a session alive, starting it if need be."""
        if len(session_id) not in _SESSION_ID_BYTES:
            raise InvalidArgument(f"a session is 16 to 64 random bytes, not {len(session_id)}")
        with self._lock:
            session = self._sessions.setdefault(session_id, Session())
            session.users += 1
        try:
            yield session
        finally:
            with self._lock:
                session.users -= 1
                session.idle_since = time.monotonic()
            if session.ended.is_set():
                session.tensors.clear()

    def end(self, session_id: bytes) -> None:
        """End a session, if there is one."""
        with self._lock:
            session = self._sessions.pop(session_id, None)
        if session:
            _end(session)

    def cancel(self, session_id: bytes, numbers: Iterable[int]) -> None:
        """Mark operations that have not finished."""
        if session := self._sessions.get(session_id):
            unfinished = [number for number in numbers if number not in session.tensors]
            if len(session.cancelled) > _MOST_CANCELLED:
                session.cancelled.clear()
            session.cancelled.update(unfinished)

    def _sweep(self) -> None:
        while True:
            time.sleep(_SWEEP_S)
            with self._lock:
                oldest = time.monotonic() - GRACE_S
                ids = [
                    i for i, s in self._sessions.items() if not s.users and s.idle_since < oldest
                ]
                abandoned = [self._sessions.pop(session_id) for session_id in ids]
            for session in abandoned:
                _end(session)

    def check_room(self, session: Session | None) -> None:
        """Refuse one more handle or name if there are too many."""
        if len(self._named) + len(session.tensors if session else ()) >= self._most_handles:
            raise ResourceExhausted(
                f"this server holds at most {self._most_handles} tensors for a client; free some"
            )

    def keep(self, tensor: Resident, session: Session | None, number: int, name: str) -> None:
        """File a tensor under an id in a session, a name, or both."""
        self._live.add(tensor)
        if session and number:
            session.tensors[number] = tensor
        if name:
            self._named[name] = tensor

    def by_handle(self, session_id: bytes, number: int, what: str) -> Resident:
        """Return a session's tensor."""
        session = self._sessions.get(session_id)
        found = session.tensors.get(number) if session else None
        if found is None:
            raise NotFound(
                f"{what} is not on the server: it was freed, its session ended, "
                "or the server restarted"
            )
        if isinstance(found, Failure):
            raise InheritedFailure(found)
        return found

    def by_name(self, name: str) -> Resident:
        """Return a named tensor."""
        if (found := self._named.get(name)) is None:
            raise _unknown(name)
        return found

    def delete(self, name: str) -> None:
        """Remove a name."""
        if self._named.pop(name, None) is None:
            raise _unknown(name)


def _end(session: Session) -> None:
    session.ended.set()
    session.tensors.clear()


def _unknown(name: str) -> NotFound:
    return NotFound(f"no tensor is named {quoted(name, 300)}")
