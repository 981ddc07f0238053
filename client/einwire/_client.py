"""The blocking client."""

import os
import re
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, Literal, Self, TypeAlias

from numpy.typing import DTypeLike

from . import _arguments, _operations
from ._call import Call, Run
from ._capabilities import (
    Capabilities,
    Support,
    decode_capabilities,
    decode_support,
    support_request,
)
from ._connection import Connection
from ._plan import Plan, decode_plan
from ._private_server import PrivateServer
from ._progress import Progress
from .tensor.dtypes import Array, Casting
from .tensor.errors import InvalidArgument, Unavailable, quoted
from .v1 import capabilities_pb2, service_pb2
from .wire import settings
from .wire.frames import frames

Modes: TypeAlias = str | Sequence[int]


class Client:
    """A connection to a server, from `connect` or `local`. Thread-safe, and a context manager."""

    def __init__(
        self, address: str, timeout: float | None, on_close: Callable[[], None] | None = None
    ) -> None:
        self._address = address
        self._timeout = _arguments.read_timeout(timeout)
        self._connection = Connection(address, on_close)
        self._this_thread = threading.local()
        self._close = weakref.finalize(self, self._connection.close)

    def einsum(
        self,
        *operands: Any,
        dtype: DTypeLike | None = None,
        compute: DTypeLike | None = None,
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
            compute: The least precision to compute in: "float16", "bfloat16", "tf32", "float32",
                "float64", "int32" or "int64". By default, the result's and at least float32.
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
        call = _operations.einsum(
            operands,
            dtype=dtype,
            compute=compute,
            optimize=optimize,
            memory_limit=memory_limit,
            out=out,
            order=order,
            casting=casting,
        )
        return self._compute(call, timeout, progress)

    def contract(
        self,
        a: Any,
        a_modes: Modes,
        b: Any,
        b_modes: Modes,
        d_modes: Modes,
        *,
        c: Any = None,
        c_modes: Modes | None = None,
        alpha: complex = 1,
        beta: complex | None = None,
        dtype: DTypeLike | None = None,
        compute: DTypeLike | None = None,
        conj_a: bool = False,
        conj_b: bool = False,
        memory_limit: int | str | None = None,
        out: Array | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Compute D = alpha·A·B + beta·C, summing over the modes that D lacks.

        Modes are strings such as "mk", or sequences of integers. A and B keep their values, and
        `dtype` is only D's type: by default, the promotion of A, B and C. C has some or all of
        D's modes, by default `d_modes`; it is converted to D's type and then used, unless `beta`
        is 0. `beta` defaults to 1 with C and to 0 without. The rest is as in `einsum`.
        """
        call = _operations.contract(
            [(a, a_modes), (b, b_modes), (c, c_modes)],
            d_modes,
            alpha=alpha,
            beta=beta,
            dtype=dtype,
            compute=compute,
            conj_a=conj_a,
            conj_b=conj_b,
            memory_limit=memory_limit,
            out=out,
        )
        return self._compute(call, timeout)

    def multiply_add(
        self,
        matrix: Any,
        vector: Any,
        bias: Any,
        *,
        dtype: DTypeLike | None = None,
        compute: DTypeLike | None = None,
        timeout: float | None = None,
    ) -> Any:
        """Compute matrix·vector + bias, by the rules of `contract`.

        The vector may have leading batch axes. The bias is converted to the result's type first.
        """
        call = _operations.multiply_add(matrix, vector, bias, dtype=dtype, compute=compute)
        return self._compute(call, timeout)

    def explain(
        self,
        *operands: Any,
        dtype: DTypeLike | None = None,
        compute: DTypeLike | None = None,
        optimize: Any = "auto",
        memory_limit: int | str | None = None,
        order: Literal["C", "F", "A", "K"] | None = "K",
        casting: Casting = "safe",
        timeout: float | None = None,
    ) -> Plan:
        """Return the plan for an `einsum`. Operands may be `Descriptor`s, and no data is sent."""
        request = _operations.explain(
            operands,
            dtype=dtype,
            compute=compute,
            optimize=optimize,
            memory_limit=memory_limit,
            order=order,
            casting=casting,
        )
        (operation,) = service_pb2.Batch.FromString(request.batch).operations
        question = service_pb2.ExplainRequest(operation=operation)
        reply = self._ask("Explain", question, timeout)
        return decode_plan(reply, operation.einsum, request.labels)

    def last_run(self) -> Run | None:
        """Say how this thread's last finished computation ran, or None if there was none."""
        return getattr(self._this_thread, "run", None)

    def capabilities(self, *, timeout: float | None = None) -> Capabilities:
        """Ask the server for its version, devices, types and limits."""
        question = capabilities_pb2.GetCapabilitiesRequest()
        return decode_capabilities(self._ask("GetCapabilities", question, timeout))

    def check_support(
        self,
        a_type: DTypeLike,
        b_type: DTypeLike | None = None,
        *,
        dtype: DTypeLike | None = None,
        compute: DTypeLike | None = None,
        timeout: float | None = None,
    ) -> Support:
        """Ask how `contract` would run with these types, or why it would not."""
        try:
            question = support_request(a_type, b_type, dtype, compute)
        except InvalidArgument as unknown:
            return Support("unsupported", reason=str(unknown))
        return decode_support(self._ask("CheckSupport", question, timeout).support)

    def supports(
        self,
        a_type: DTypeLike,
        b_type: DTypeLike | None = None,
        *,
        dtype: DTypeLike | None = None,
        compute: DTypeLike | None = None,
        timeout: float | None = None,
    ) -> bool:
        """Say whether `contract` would run with these types. `check_support` says how."""
        return bool(
            self.check_support(a_type, b_type, dtype=dtype, compute=compute, timeout=timeout)
        )

    def _ask(self, method: str, question: object, timeout: float | None) -> Any:
        return self._connection.ask(method, question, self._begin(timeout))

    def _compute(self, call: Call, timeout: float | None, progress: bool = False) -> Any:
        bar = Progress() if progress else None
        try:
            self._this_thread.run = self._exchange(call, self._begin(timeout), bar)
        finally:
            if bar:
                bar.close()
        return call.result()

    def _exchange(self, call: Call, timeout_s: float | None, bar: Progress | None) -> Run:
        header, upload = call.request.batch, call.pieces()
        if timeout_s is not None:
            # Joining two serialised messages merges them.
            header += service_pb2.Batch(timeout_seconds=timeout_s).SerializeToString()
        if bar:
            upload = bar.track("sending", upload, call.request.upload_bytes)
        with self._connection.lend_stream(timeout_s) as stream:
            stream.send(frames(header, upload))
            reply = stream.replies.header()
            if reply is None:
                raise Unavailable(f"the server at {self._address} ended the call without a reply")
            result = service_pb2.Result.FromString(reply)
            count = result.tensor.streamed_bytes
            download = stream.replies.read(count, "the result")
            return call.receive(
                result, bar.track("receiving", download, count) if bar else download
            )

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
        device: "auto", "cpu", "cuda[:N]" or "rocm[:N]". Only "auto" falls back to the CPU.
        memory_limit: Host memory for the server's work: bytes, "8GiB" or "75%".
        device_memory_limit: The same for the GPU.
        timeout: The default for each call, in seconds.
    """
    timeout = _arguments.read_timeout(timeout)
    server = PrivateServer(device, memory_limit, device_memory_limit)
    return Client(server.address, timeout, server.stop)
