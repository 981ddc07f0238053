"""A client's link to its server. It is made anew in a forked child, where the old one is dead."""

import contextlib
import os
import re
import sys
import time
import weakref
from collections.abc import Callable
from typing import Any

import grpc

from ._streams import Stream, StreamPool
from .v1.service_pb2_grpc import TensorServiceStub
from .wire import settings, status

# The plan of a large network is the longest reply.
_REPLY_LIMIT_BYTES = 64 << 20
_LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|\[::1\])(:\d+)?", re.I)
# What gRPC's threads take to wind up the streams that were just closed.
_SETTLE_S = 0.02


class _Link:
    """One process's channel."""

    def __init__(self, address: str) -> None:
        options = [
            *settings.WINDOW_OPTIONS,
            ("grpc.max_receive_message_length", _REPLY_LIMIT_BYTES),
            # Channels would otherwise share sockets, and a child would pick up its parent's.
            ("grpc.use_local_subchannel_pool", 1),
        ]
        if _LOOPBACK.fullmatch(address):
            options.append(("grpc.enable_http_proxy", 0))
        self.channel = grpc.insecure_channel(address, options)
        self.stub = TensorServiceStub(self.channel)  # type: ignore[no-untyped-call]
        self.streams = StreamPool(self.channel, address)


class Connection:
    """Unary calls and streams to one address."""

    def __init__(self, address: str, on_close: Callable[[], None] | None) -> None:
        """`on_close` runs only in the process that made the connection."""
        self._address = address
        self._on_close = {os.getpid(): on_close}
        # A child keeps its parent's link and never touches it: even freeing it may hang.
        self._links = {os.getpid(): _Link(address)}
        _connections.add(self)

    def _link(self) -> _Link:
        return self._links.get(os.getpid()) or self._links.setdefault(
            os.getpid(), _Link(self._address)
        )

    def ask(self, method: str, question: object, timeout_s: float | None) -> Any:
        """Make a unary call."""
        try:
            return getattr(self._link().stub, method)(question, timeout=timeout_s)
        except grpc.RpcError as failure:
            raise status.error_from(failure, self._address) from None

    def lend_stream(self, timeout_s: float | None) -> contextlib.AbstractContextManager[Stream]:
        """Lend a stream for one call."""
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


_connections: weakref.WeakSet[Connection] = weakref.WeakSet()


def _before_fork() -> None:
    """gRPC prepares for a fork only if no call is open; otherwise the child may crash."""
    if sum(connection.close_idle_streams() for connection in list(_connections)):
        time.sleep(_SETTLE_S)


if sys.platform != "win32":
    os.register_at_fork(before=_before_fork)
