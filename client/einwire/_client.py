"""The blocking client."""

import os
import re
import weakref
from collections.abc import Callable
from typing import Any, Literal, Self

import grpc
from numpy.typing import DTypeLike

from . import _arguments
from ._capabilities import Capabilities, decode_capabilities
from ._einsum import EinsumCall
from ._private_server import PrivateServer
from ._progress import Progress
from ._streams import StreamPool
from .tensor.dtypes import Array, Casting
from .tensor.errors import InvalidArgument, Unavailable, quoted
from .v1 import service_pb2, service_pb2_grpc
from .wire import arrays, settings, status
from .wire.frames import frames

_LOOPBACK = re.compile(r"(localhost|127\.[\d.]+|\[::1\])(:\d+)?", re.I)


class Client:
    """A connection to a server, from `connect` or `local`. Thread-safe, and a context manager."""

    def __init__(
        self, address: str, timeout: float | None, on_close: Callable[[], None] | None = None
    ) -> None:
        self._address = address
        self._timeout = _arguments.read_timeout(timeout)
        options = [*settings.WINDOW_OPTIONS]
        if _LOOPBACK.fullmatch(address):
            options.append(("grpc.enable_http_proxy", 0))
        channel = grpc.insecure_channel(address, options)
        self._stub = service_pb2_grpc.TensorServiceStub(channel)  # type: ignore[no-untyped-call]
        self._streams = StreamPool(channel, address)
        self._close = weakref.finalize(self, _close, os.getpid(), self._streams, channel, on_close)

    def einsum(
        self,
        *operands: Any,
        dtype: DTypeLike | None = None,
        optimize: Any = "auto",
        memory_limit: int | str | None = None,
        out: Array | None = None,
        order: Literal["C", "F", "A", "K"] | None = "K",
        casting: Casting = "safe",
        timeout: float | None = None,
        progress: bool = False,
    ) -> Any:
        """Compute `numpy.einsum` on the server.

        Args:
            *operands: An equation and its operands, or NumPy's interleaved form.
            dtype: The type that operands are cast to, and the result's. By default, the promotion
                of the operands and `out`.
            optimize: "auto", "greedy", "optimal", or a path from NumPy or opt_einsum.
            memory_limit: The most memory that the server may use for this call: bytes, or a
                string such as "8GiB".
            out: An array to write the result into.
            order: The result's memory layout. "K" leaves it to the server.
            casting: Which conversions to `dtype`, and from it to `out`, are allowed.
            timeout: Seconds to wait, transfers included. By default, the client's.
            progress: Show a bar on standard error during long transfers.

        Returns:
            `out` if given; otherwise a new array, or a NumPy scalar if the result has no axes.
        """
        call = EinsumCall(
            operands,
            dtype=dtype,
            optimize=optimize,
            memory_limit=memory_limit,
            out=out,
            order=order,
            casting=casting,
        )
        bar = Progress() if progress else None
        try:
            self._exchange(call, self._begin(timeout), bar)
        finally:
            if bar:
                bar.close()
        return call.result()

    def _exchange(self, call: EinsumCall, timeout_s: float | None, bar: Progress | None) -> None:
        header, upload = call.batch, call.pieces()
        if timeout_s is not None:
            # Joining two serialised messages merges them.
            header += service_pb2.Batch(timeout_seconds=timeout_s).SerializeToString()
        if bar:
            upload = bar.track("sending", upload, call.upload_bytes)
        with self._streams.lend(timeout_s) as stream:
            stream.send(frames(header, upload))
            reply = stream.replies.header()
            if reply is None:
                raise Unavailable(f"the server at {self._address} ended the call without a reply")
            memory = call.destination(reply)
            download = stream.replies.read(len(memory), "the result")
            arrays.fill(memory, bar.track("receiving", download, len(memory)) if bar else download)

    def capabilities(self, *, timeout: float | None = None) -> Capabilities:
        """Ask the server for its version, devices, types and limits."""
        request = service_pb2.GetCapabilitiesRequest()
        try:
            reply = self._stub.GetCapabilities(request, timeout=self._begin(timeout))
        except grpc.RpcError as failure:
            raise status.error_from(failure, self._address) from None
        return decode_capabilities(reply)

    def _begin(self, timeout: float | None) -> float | None:
        """Check that a call can start, and return the seconds that it has."""
        if not self._close.alive:
            raise Unavailable("this client is closed")
        return self._timeout if timeout is None else _arguments.read_timeout(timeout)

    def close(self) -> None:
        """Cancel running calls, disconnect, and stop the server if it is private."""
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<einwire.Client of {self._address}{'' if self._close.alive else ', closed'}>"


def _close(
    owner_pid: int, streams: StreamPool, channel: grpc.Channel, then: Callable[[], None] | None
) -> None:
    if os.getpid() == owner_pid:
        streams.close()
        channel.close()
        if then:
            then()


def connect(address: str | None = None, *, timeout: float | None = None) -> Client:
    """Return a client of the server at "HOST:PORT" or "unix:PATH". The first call connects.

    Args:
        address: By default the variable EINWIRE_ADDRESS, or else 127.0.0.1:50051.
        timeout: The default for each call, in seconds. None waits as long as the work takes.
    """
    if address is None:
        address = os.environ.get("EINWIRE_ADDRESS") or settings.DEFAULT_ADDRESS
    if not isinstance(address, str) or not address.strip() or re.match(r"\s*https?:", address):
        raise InvalidArgument(f"an address is HOST:PORT or unix:PATH, not {quoted(address)}")
    return Client(address.strip(), timeout)


def local(
    *,
    device: str = "auto",
    memory_limit: int | str | None = None,
    device_memory_limit: int | str | None = None,
    timeout: float | None = None,
) -> Client:
    """Start a private server on this machine, and return its client.

    The server ends when the client is closed or its process ends, however that happens.

    Args:
        device: "auto", "cpu", "cuda" or "cuda:N". Only "auto" falls back to the CPU.
        memory_limit: Host memory for the server's work: bytes, "8GiB" or "75%".
        device_memory_limit: The same for the GPU.
        timeout: The default for each call, in seconds.
    """
    timeout = _arguments.read_timeout(timeout)
    server = PrivateServer(device, memory_limit, device_memory_limit)
    return Client(server.address, timeout, server.stop)
