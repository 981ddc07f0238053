"""The handlers of einwire.v1.TensorService."""

import contextlib
import functools
import logging
from collections.abc import Iterator
from typing import NamedTuple, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message

import einwire
from einwire.tensor import dtypes, limits
from einwire.tensor.descriptor import Descriptor
from einwire.tensor.errors import Error, InvalidArgument, ResourceExhausted, Unsupported
from einwire.v1 import service_pb2 as pb
from einwire.v1.tensor_pb2 import Tensor
from einwire.wire import messages, settings, status
from einwire.wire.frames import FrameReader, frames

from ..runtime.control import Control
from ..runtime.runner import Job, Runner
from . import values
from .requests import Payload, read_einsum

_log = logging.getLogger(__name__)
_M = TypeVar("_M", bound=Message)

# A loop that repeats a call sends the same header each time; short ones are decoded only once.
_HEADERS_CACHED = 256
_CACHED_HEADER_BYTES = 1024


class _Batch(NamedTuple):
    operations: tuple[tuple[Job, tuple[Payload, ...]], ...]
    timeout_s: float


class TensorService:
    """Serves the unary calls and the stream, which share all but how bytes come and go."""

    def __init__(self, runner: Runner, unary_limit_bytes: int, host_limit_bytes: int) -> None:
        self._runner = runner
        self._unary_limit_bytes = unary_limit_bytes
        self._host_limit_bytes = host_limit_bytes
        self._cached_batch = functools.lru_cache(_HEADERS_CACHED)(self._read_batch)

    def handler(self) -> grpc.GenericRpcHandler:
        """Return the handlers. They take and give bytes, so that bad ones get a proper error."""
        return grpc.method_handlers_generic_handler(
            settings.SERVICE,
            {
                "Einsum": grpc.unary_unary_rpc_method_handler(self._einsum),
                "GetCapabilities": grpc.unary_unary_rpc_method_handler(self._get_capabilities),
                "Exchange": grpc.stream_stream_rpc_method_handler(self._exchange),
            },
        )

    def _get_capabilities(self, _request: bytes, _context: grpc.ServicerContext) -> bytes:
        device, budget = self._runner.backend.device, self._runner.budget
        return pb.GetCapabilitiesResponse(
            version=einwire.__version__,
            devices=[
                pb.Device(kind=device.kind, name=device.name, memory_bytes=device.memory_bytes)
            ],
            dtypes=map(messages.encode_dtype, dtypes.ALL),
            limits=pb.Limits(
                rank=limits.RANK,
                operand_count=limits.OPERAND_COUNT,
                equation_length=limits.EQUATION_LENGTH,
                unary_bytes=self._unary_limit_bytes,
                memory_bytes=self._host_limit_bytes,
                device_memory_bytes=0 if device.kind == "cpu" else budget.limit_bytes,
            ),
        ).SerializeToString()

    def _einsum(self, encoded: bytes, context: grpc.ServicerContext) -> bytes:
        with _errors_as_status(context):
            self._check_unary_size("request", len(encoded))
            request = _parse(pb.EinsumRequest, encoded)
            einsum = read_einsum(request)
            as_values = any(operand.HasField("values") for operand in request.operands)
            result = Descriptor(einsum.problem.dtype, einsum.problem.equation.shape)
            reply_bytes = values.most_bytes(result) if as_values else result.min_bytes
            self._check_unary_size("result", reply_bytes + 24 + 20 * len(result.sizes))
            sizes = [payload.byte_count for payload in einsum.payloads]
            job = self._runner.prepare(einsum.problem, sizes, einsum.memory_limit_bytes)
            operands = [_pieces(payload, None) for payload in einsum.payloads]
            with self._runner.run(job, operands, Control(context.is_active)) as output:
                data = b"".join(output.pieces)
            tensor = Tensor(spec=messages.encode_descriptor(output.descriptor))
            if as_values:
                tensor.values.CopyFrom(values.encode(data, result.dtype))
            else:
                tensor.data = data
            return pb.EinsumResponse(result=tensor).SerializeToString()

    def _check_unary_size(self, what: str, byte_count: int) -> None:
        if byte_count > self._unary_limit_bytes:
            raise ResourceExhausted(
                f"the {what} takes {byte_count} bytes, past the unary limit of "
                f"{self._unary_limit_bytes}; use the Exchange stream, which takes any size, or "
                "start the server with a larger --unary-limit"
            )

    def _exchange(
        self, incoming: Iterator[bytes], context: grpc.ServicerContext
    ) -> Iterator[bytes]:
        reader = FrameReader(incoming, pb.ExchangeRequest)
        with _errors_as_status(context):
            while (header := reader.header()) is not None:
                read = (
                    self._cached_batch if len(header) <= _CACHED_HEADER_BYTES else self._read_batch
                )
                batch = read(header)
                control = Control(context.is_active, batch.timeout_s)
                for number, (job, payloads) in enumerate(batch.operations, 1):
                    operands = _operands(payloads, reader, last=number == len(batch.operations))
                    with self._runner.run(job, operands, control) as output:
                        yield from frames(_result_header(output.descriptor), output.pieces)
                    del output  # An idle stream must not keep its last result alive.

    def _read_batch(self, header: bytes) -> _Batch:
        batch = _parse(pb.Batch, header)
        if not batch.timeout_seconds >= 0:
            raise InvalidArgument(f"timeout_seconds must be 0 or more, not {batch.timeout_seconds}")
        operations = []
        for operation in batch.operations:
            if not operation.HasField("einsum"):
                raise Unsupported("an operation is empty, or of a kind that this server lacks")
            problem, payloads, limit_bytes = read_einsum(operation.einsum)
            job = self._runner.prepare(problem, [p.byte_count for p in payloads], limit_bytes)
            operations.append((job, payloads))
        return _Batch(tuple(operations), batch.timeout_seconds)


def _operands(
    payloads: tuple[Payload, ...], reader: FrameReader, *, last: bool
) -> Iterator[Iterator[memoryview]]:
    for payload in payloads:
        yield _pieces(payload, reader)
    if last:
        reader.check_drained()


def _pieces(payload: Payload, reader: FrameReader | None) -> Iterator[memoryview]:
    if payload.data is not None:
        return iter([memoryview(payload.data)])
    if reader is None:
        raise InvalidArgument(f"{payload.name}: streamed_bytes is for the Exchange stream only")
    return reader.read(payload.byte_count, payload.name)


@functools.lru_cache(_HEADERS_CACHED)
def _result_header(descriptor: Descriptor) -> bytes:
    tensor = Tensor(
        spec=messages.encode_descriptor(descriptor), streamed_bytes=descriptor.min_bytes
    )
    return pb.Result(tensor=tensor).SerializeToString()


def _parse(kind: type[_M], encoded: bytes) -> _M:
    try:
        return kind.FromString(encoded)
    except DecodeError:
        raise InvalidArgument(f"the message is not a valid {kind.__name__}") from None


@contextlib.contextmanager
def _errors_as_status(context: grpc.ServicerContext) -> Iterator[None]:
    """End the call with an error's status. The text of an unexpected one stays in the log."""
    try:
        yield
    except Error as error:
        context.abort(error.code, status.details_of(error))
    except grpc.RpcError:
        raise  # The client has gone.
    except Exception:
        _log.exception("a call failed")
        context.abort(grpc.StatusCode.INTERNAL, "the server failed; its log has the details")
