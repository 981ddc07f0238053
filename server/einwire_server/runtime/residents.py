"""Tensors that stay on the server: those of sessions, and those with names."""

import contextlib
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from einwire.tensor.descriptor import Descriptor
from einwire.tensor.errors import InvalidArgument, NotFound, ResourceExhausted, quoted
from einwire.wire import messages
from einwire.wire.frames import Bytes

from ..backends.base import Buffer
from .budget import Pinned
from .control import Control
from .failures import Failure, InheritedFailure

# How long a session outlives its client's connection.
GRACE_S = 20.0
_SWEEP_S, _TURN_CHECK_S = 0.5, 0.05
_SESSION_ID_BYTES = range(16, 65)
# What a handle costs the server, beyond its elements. Views have no others, so this bounds them.
_HANDLE_BYTES = 1024
# Marks of operations that never came are dropped past this many.
_MOST_CANCELLED = 1 << 16


# What a handle holds that was never made, or whose operation is still running.
MISSING = Failure(
    NotFound, "it is not on the server: it was freed, its session ended, or the server restarted"
)


@dataclass(eq=False, slots=True, weakref_slot=True)
class Resident:
    """A tensor in device memory. It never changes, and lives while anything refers to it."""

    descriptor: Descriptor
    buffer: Buffer
    # Its share of the budget, which it has in common with its views.
    memory: Pinned | None


class Sent(NamedTuple):
    """A tensor that comes with a request."""

    descriptor: Descriptor
    byte_count: int
    pieces: Iterable[Bytes]


Source: TypeAlias = Resident | Sent


class Session:
    """One client's tensors, by the ids that it chose."""

    def __init__(self) -> None:
        self.tensors: dict[int, Resident | Failure] = {}
        # The ids of queued work that should stop, or never start.
        self.cancelled: set[int] = set()
        self.ended = threading.Event()
        # Calls that keep it alive, and when the last of them returned.
        self.users, self.idle_since = 0, 0.0
        self._running, self._sequence = threading.Lock(), 0

    @contextlib.contextmanager
    def turn(self, sequence: int, control: Control) -> Iterator[Control]:
        """Let one queued batch run at a time. Its control ends it once a later one arrives."""
        self._sequence = max(self._sequence, sequence)
        control = control.within(lambda: sequence in (0, self._sequence), 0)
        while not self._running.acquire(timeout=_TURN_CHECK_S):
            control.check()
        try:
            yield control
        finally:
            self._running.release()

    def free(self, numbers: Iterable[int]) -> None:
        """Drop handles."""
        for number in numbers:
            self.tensors.pop(number, None)


class Store:
    """Every resident tensor. Thread-safe."""

    def __init__(self, limit_bytes: int) -> None:
        self._most_handles = max(limit_bytes // _HANDLE_BYTES, 1024)
        self.crowded = Failure(
            ResourceExhausted,
            f"this server holds at most {self._most_handles} tensors for a client; free some",
        )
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
            session = self._sessions.get(session_id) or Session()
            self._sessions[session_id] = session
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

    def claim(self, session: Session, number: int) -> bool:
        """Give a session a handle for `keep` to fill, unless it has too many; say which."""
        has_room = number in session.tensors or len(session.tensors) < self._most_handles
        return has_room and bool(session.tensors.setdefault(number, MISSING))

    def check_name(self, name: str) -> None:
        """Refuse a name, if there is one, that is invalid or one too many."""
        if name:
            messages.check_name(name)
            if name not in self._named and len(self._named) >= self._most_handles:
                raise ResourceExhausted(
                    f"this server holds at most {self._most_handles} names; delete some"
                )

    def keep(
        self, tensor: Resident | Failure, session: Session | None, number: int, name: str = ""
    ) -> None:
        """File a tensor under a name, and under a handle unless that was freed since its claim."""
        if isinstance(tensor, Resident):
            self._live.add(tensor)
            if name:
                self._named[name] = tensor
        if session and number in session.tensors:
            session.tensors[number] = tensor

    @contextlib.contextmanager
    def keeping(
        self, session: Session | None, number: int, name: str
    ) -> Iterator[Callable[[Resident], None]]:
        """Check where a result is to go before it is computed, and yield what puts it there."""
        self.check_name(name)
        if number and not session:
            raise InvalidArgument("keep_as needs a batch with a session")
        if number and session and not self.claim(session, number):
            raise ResourceExhausted(self.crowded.message)
        try:
            yield lambda tensor: self.keep(tensor, session, number, name)
        finally:
            if session and session.tensors.get(number) is MISSING:
                session.free([number])

    def by_handle(self, session_id: bytes, number: int, what: str) -> Resident:
        """Return a session's tensor."""
        session = self._sessions.get(session_id)
        found = session.tensors.get(number, MISSING) if session else MISSING
        if found is MISSING:
            raise NotFound(what + MISSING.message.removeprefix("it"))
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
