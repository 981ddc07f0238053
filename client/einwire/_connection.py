"""A client's link to its server. It is made anew in a forked child, where the old one is dead."""

import contextlib
import os
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import grpc

from ._streams import Stream, StreamPool
from .v1.service_pb2_grpc import TensorServiceStub
from .wire import settings, status

# The plan of a large network is the longest reply.
_REPLY_LIMIT_BYTES = 64 << 20
_LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|\[::1\])(:\d+)?", re.I)


@dataclass(frozen=True, slots=True)
class Stats:
    """A client's traffic in this process. The bytes are those of tensors' elements alone."""

    bytes_sent: int
    bytes_received: int
    round_trips: int


class _Link:
    """One process's channel."""

    def __init__(self, address: str) -> None:
        options = [
            *settings.WINDOW_OPTIONS,
            *settings.KEEPALIVE_OPTIONS,
            # Well within the time for which the server keeps a session without its client.
            ("grpc.max_reconnect_backoff_ms", 2000),
            ("grpc.max_receive_message_length", _REPLY_LIMIT_BYTES),
            # Channels would otherwise share sockets, and a child would pick up its parent's.
            ("grpc.use_local_subchannel_pool", 1),
        ]
        if _LOOPBACK.fullmatch(address):
            options.append(("grpc.enable_http_proxy", 0))
        self.channel = grpc.insecure_channel(address, options)
        self.stub = TensorServiceStub(self.channel)  # type: ignore[no-untyped-call]
        self.streams = StreamPool(self.channel, address)
        self.counts = [0, 0, 0]
        self.counting = threading.RLock()


class Connection:
    """Unary calls and streams to one address."""

    def __init__(self, address: str, on_close: Callable[[], None] | None) -> None:
        """`on_close` runs only in the process that made the connection."""
        self.address = address
        self._on_close = {os.getpid(): on_close}
        # A child keeps its parent's link and never touches it: even freeing it may hang.
        self._links = {os.getpid(): _Link(address)}

    def _link(self) -> _Link:
        return self._links.get(os.getpid()) or self._links.setdefault(
            os.getpid(), _Link(self.address)
        )

    def ask(self, method: str, question: object, timeout_s: float | None) -> Any:
        """Make a unary call."""
        self.count(trips=1)
        try:
            return getattr(self._link().stub, method)(question, timeout=timeout_s)
        except grpc.RpcError as failure:
            failure.__traceback__ = None
            raise status.error_from(failure, self.address) from None

    def start(self, method: str, question: object) -> Any:
        """Start a unary call that waits for the server to be there, and return its future."""
        return getattr(self._link().stub, method).future(question, wait_for_ready=True)

    def count(self, *, sent: int = 0, received: int = 0, trips: int = 0) -> None:
        """Add to the statistics."""
        link = self._link()
        with link.counting:
            link.counts[0] += sent
            link.counts[1] += received
            link.counts[2] += trips

    def stats(self) -> Stats:
        """Return the statistics."""
        return Stats(*self._link().counts)

    def lend_stream(self, timeout_s: float | None) -> contextlib.AbstractContextManager[Stream]:
        """Lend a stream for one round trip."""
        self.count(trips=1)
        return self._link().streams.lend(timeout_s)

    def close_idle_streams(self) -> bool:
        """Close the streams that no call is using, and say whether there were any."""
        link = self._links.get(os.getpid())
        return link is not None and link.streams.close()

    def close(self) -> None:
        """Cancel this process's calls and disconnect it."""
        self.close_idle_streams()
        if link := self._links.get(os.getpid()):
            link.channel.close()
        if then := self._on_close.get(os.getpid()):
            then()
