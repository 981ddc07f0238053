"""Frames through shared memory, between processes of one user on one Linux host.

The server makes a sealed memfd, with a ring of slots for each direction, and hands it over a unix
socket. That socket then carries records: a kind and a length, and a header or a little data inline.
More data goes in the next slot, which the reader gives back with a byte on a second socket.

Neither end trusts the other: no name, path or offset is taken from the client, every length is
checked, nothing is parsed in shared memory, and data is copied out before it is used.
"""

import contextlib
import hmac
import mmap
import os
import secrets
import socket
import struct
import sys
from collections.abc import Iterable, Iterator

from ..tensor.errors import InvalidArgument, Unavailable
from ..v1.service_pb2 import SharedMemoryOffer
from .frames import MESSAGE_LIMIT_BYTES, NOTHING, Bytes, Frame

AVAILABLE = sys.platform == "linux"

# Small enough that the reader finds a slot still in cache.
_SLOT_BYTES = 1 << 20
_SLOT_COUNT = 3
MEMORY_BYTES = 2 * _SLOT_COUNT * _SLOT_BYTES
_INLINE_BYTES = 32 << 10
_ID_BYTES = 16
_HEADER, _INLINE, _SLOT = range(3)
_RECORD = struct.Struct("<II")
_LONGEST = {_HEADER: MESSAGE_LIMIT_BYTES, _INLINE: _INLINE_BYTES, _SLOT: _SLOT_BYTES}


class Broken(Unavailable):
    """The other end has gone. The gRPC stream that goes with the pipe says why."""

    def __init__(self) -> None:
        super().__init__("the shared memory was closed")


class Pipe:
    """One end. A single thread uses it, but any may `interrupt` it."""

    def __init__(
        self, records: socket.socket, credits: socket.socket, memory_fd: int, *, serving: bool
    ) -> None:
        self._records, self._credits = records, credits
        self._incoming = records.makefile("rb", 2 * _INLINE_BYTES)
        memory = memoryview(mmap.mmap(memory_fd, MEMORY_BYTES))
        slots = [memory[at : at + _SLOT_BYTES] for at in range(0, MEMORY_BYTES, _SLOT_BYTES)]
        self._ours, self._theirs = slots[serving::2], slots[not serving :: 2]
        self._sent_count, self._free_count = 0, _SLOT_COUNT

    def set_timeout(self, seconds: float | None) -> None:
        """Let each wait last this long, and then end as if the other end had closed."""
        if seconds != self._records.gettimeout():
            self._records.settimeout(seconds)
        if seconds != self._credits.gettimeout():
            self._credits.settimeout(seconds)

    def send(self, header: bytes, pieces: Iterable[Bytes]) -> Iterator[bytes]:
        """Send a header and the bytes after it. Yields nothing of use, once for each slot."""
        lead: list[Bytes] = [_RECORD.pack(_HEADER, len(header)), header]
        slot, size = NOTHING, 0
        try:
            for piece in pieces:
                if not slot and len(piece) <= _INLINE_BYTES and len(lead) < 32:
                    lead += (_RECORD.pack(_INLINE, len(piece)), piece)
                    continue
                # The other end can get ready while the slot is filled.
                self._flush(lead)
                rest = memoryview(piece)
                while rest:
                    slot = slot or self._free_slot()
                    count = min(len(rest), _SLOT_BYTES - size)
                    slot[size : size + count] = rest[:count]
                    size, rest = size + count, rest[count:]
                    if size == _SLOT_BYTES:
                        self._flush([_RECORD.pack(_SLOT, size)])
                        slot, size = NOTHING, 0
                        yield b""
            self._flush([_RECORD.pack(_SLOT, size)] if size else lead)
        except OSError:
            raise Broken from None

    def _flush(self, parts: list[Bytes]) -> None:
        if parts:
            self._records.sendall(b"".join(parts), socket.MSG_NOSIGNAL)
            parts.clear()

    def _free_slot(self) -> memoryview:
        self._free_count = self._free_count or len(self._credits.recv(_SLOT_COUNT))
        if not self._free_count:
            raise Broken
        self._free_count -= 1
        self._sent_count += 1
        return self._ours[self._sent_count % _SLOT_COUNT]

    def frames(self) -> Iterator[Frame]:
        """Yield what the other end sends, until it closes. A slot is reused after its turn."""
        received_count = 0
        try:
            while len(record := self._incoming.read(_RECORD.size)) == _RECORD.size:
                kind, length = _RECORD.unpack(record)
                if length > _LONGEST.get(kind, -1):
                    raise InvalidArgument(f"shared memory has no record {kind} of {length} bytes")
                if kind == _SLOT:
                    received_count += 1
                    yield None, self._theirs[received_count % _SLOT_COUNT][:length]
                    # The sender may have finished and gone, and still have left us its data.
                    with contextlib.suppress(BrokenPipeError):
                        self._credits.send(b".", socket.MSG_NOSIGNAL)
                elif len(data := self._incoming.read(length)) == length:
                    yield (data, NOTHING) if kind == _HEADER else (None, memoryview(data))
        except OSError:
            return

    def interrupt(self) -> None:
        """End whatever either end is waiting for."""
        for end in (self._records, self._credits):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def __del__(self) -> None:
        for each in (self._incoming, self._records, self._credits):
            each.close()


class Rendezvous:
    """A socket at which the server waits for one client."""

    def __init__(self) -> None:
        self.offer = SharedMemoryOffer(
            socket_id=secrets.token_bytes(_ID_BYTES), ticket=secrets.token_bytes(_ID_BYTES)
        )
        self._socket = socket.create_server(_name(self.offer), family=socket.AF_UNIX, backlog=8)
        self._socket.setblocking(False)

    def accept(self) -> Pipe:
        """Give the memory to the client, which has already connected and sent its ticket."""
        import fcntl

        records = self._client()
        ours, theirs = socket.socketpair()
        memory_fd = os.memfd_create("einwire", os.MFD_CLOEXEC | os.MFD_ALLOW_SEALING)
        with theirs, open(memory_fd, "r+b") as memory:
            memory.truncate(MEMORY_BYTES)
            # Touching a mapping whose file has shrunk would kill the server.
            seals = fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
            fcntl.fcntl(memory_fd, fcntl.F_ADD_SEALS, seals)
            pipe = Pipe(records, ours, memory_fd, serving=True)
            try:
                socket.send_fds(records, [b"."], [memory_fd, theirs.fileno()])
            except OSError:
                raise Broken from None
        return pipe

    def _client(self) -> socket.socket:
        while True:
            try:
                found, _ = self._socket.accept()
            except BlockingIOError:
                raise InvalidArgument("no client has connected for shared memory") from None
            with contextlib.suppress(OSError):
                ticket = found.recv(_ID_BYTES, socket.MSG_DONTWAIT)
                if _is_same_user(found) and hmac.compare_digest(ticket, self.offer.ticket):
                    return found
            found.close()

    def close(self) -> None:
        """Stop waiting."""
        self._socket.close()


def knock(offer: SharedMemoryOffer) -> socket.socket | None:
    """Connect and send the ticket, if the server is on this host and runs as this user."""
    records = socket.socket(socket.AF_UNIX)
    with contextlib.suppress(OSError):
        records.setblocking(False)
        records.connect(_name(offer))
        if _is_same_user(records):
            records.setblocking(True)
            records.sendall(offer.ticket[:_ID_BYTES], socket.MSG_NOSIGNAL)
            return records
    records.close()
    return None


def enter(records: socket.socket) -> Pipe:
    """Take the memory that the server sends once it has accepted."""
    try:
        _, (memory_fd, credits_fd), _, _ = socket.recv_fds(records, 1, 2)
    except (OSError, ValueError):
        records.close()
        raise Broken from None
    credits = socket.socket(fileno=credits_fd)
    credits.set_inheritable(False)
    credits.setblocking(True)
    with open(memory_fd, "r+b"):
        return Pipe(records, credits, memory_fd, serving=False)


def _name(offer: SharedMemoryOffer) -> str:
    return f"\0einwire-{offer.socket_id.hex()}"


def _is_same_user(peer: socket.socket) -> bool:
    _, uid, _ = struct.unpack("iII", peer.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return bool(uid == os.geteuid())
