"""The handlers of einwire.v1.TensorService."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import grpc
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass

from einwire.tensor import limits
from einwire.tensor.errors import Error, InvalidArgument, ResourceExhausted
from einwire.v1 import capabilities_pb2
from einwire.v1 import service_pb2 as pb
from einwire.v1.tensor_pb2 import Tensor
from einwire.wire import messages, settings, status
from einwire.wire.frames import Bytes, FrameReader, frames

from ..plan.steps import View
from ..runtime.control import Control
from ..runtime.runner import Job, Output, Runner, descriptor_of
from . import capabilities, explaining, requests, values
from .requests import Computation, Payload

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
        unary: dict[str, Callable[[Any, grpc.ServicerContext], Message]] = {
            "Einsum": functools.partial(self._compute, pb.EinsumResponse),
            "Contract": functools.partial(self._compute, pb.ContractResponse),
            "MultiplyAdd": functools.partial(self._compute, pb.MultiplyAddResponse),
            "Explain": self._explain,
            "CheckSupport": self._check_support,
            "GetCapabilities": self._get_capabilities,
        }
        handlers = {
            name: grpc.unary_unary_rpc_method_handler(functools.partial(self._serve, name, method))
            for name, method in unary.items()
        }
        handlers["Exchange"] = grpc.stream_stream_rpc_method_handler(self._exchange)
        return grpc.method_handlers_generic_handler(settings.SERVICE, handlers)

    def _serve(
        self,
        name: str,
        method: Callable[[Any, grpc.ServicerContext], Message],
        encoded: bytes,
        context: grpc.ServicerContext,
    ) -> bytes:
        kind = pb.DESCRIPTOR.services_by_name["TensorService"].methods_by_name[name].input_type
        with _errors_as_status(context):
            self._check_unary_size("request", len(encoded))
            return method(_parse(GetMessageClass(kind), encoded), context).SerializeToString()

    def _get_capabilities(self, _request: object, _context: object) -> Message:
        backend, budget = self._runner.backend, self._runner.budget
        stated = capabilities_pb2.Limits(
            rank=limits.RANK,
            operand_count=limits.OPERAND_COUNT,
            equation_length=limits.EQUATION_LENGTH,
            unary_bytes=self._unary_limit_bytes,
            memory_bytes=self._host_limit_bytes,
            device_memory_bytes=0 if backend.device.kind == "cpu" else budget.limit_bytes,
        )
        return capabilities.describe(backend, stated)

    def _check_support(self, request: capabilities_pb2.CheckSupportRequest, _: object) -> Message:
        support = capabilities.check(request, self._runner.backend.engine)
        return capabilities_pb2.CheckSupportResponse(support=support)

    def _explain(self, request: pb.ExplainRequest, _context: object) -> Message:
        asked = requests.read(requests.request_in(request.operation), with_data=False)
        labels = asked.problem.equation.labels
        return explaining.explain(self._prepare(asked), labels, self._runner.backend.engine)

    def _compute(
        self,
        reply: Callable[..., Message],
        request: requests.Request,
        context: grpc.ServicerContext,
    ) -> Message:
        asked = requests.read(request)
        as_values = any(payload.was_values for payload in asked.payloads)
        result = asked.problem.result
        reply_bytes = values.most_bytes(result) if as_values else result.min_bytes
        self._check_unary_size("result", reply_bytes + 64 + 20 * len(result.sizes))
        operands = [_pieces(payload, None) for payload in asked.payloads]
        with self._runner.run(self._prepare(asked), operands, Control(context.is_active)) as output:
            data = b"".join(output.pieces)
        tensor = Tensor(spec=messages.encode_descriptor(descriptor_of(output.plan.result)))
        if as_values:
            tensor.values.CopyFrom(values.encode(data, result))
        else:
            tensor.data = data
        return reply(result=tensor, run=_run_of(output))

    def _prepare(self, asked: Computation) -> Job:
        counts = [payload.byte_count for payload in asked.payloads]
        return self._runner.prepare(asked.problem, counts, asked.memory_limit_bytes)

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
                        yield from frames(_result_header(output), output.pieces)
                    del output  # An idle stream must not keep its last result alive.

    def _read_batch(self, header: bytes) -> _Batch:
        batch = _parse(pb.Batch, header)
        if not batch.timeout_seconds >= 0:
            raise InvalidArgument(f"timeout_seconds must be 0 or more, not {batch.timeout_seconds}")
        asked = [requests.read(requests.request_in(operation)) for operation in batch.operations]
        operations = [(self._prepare(each), each.payloads) for each in asked]
        return _Batch(tuple(operations), batch.timeout_seconds)


def _operands(
    payloads: tuple[Payload, ...], reader: FrameReader, *, last: bool
) -> Iterator[Iterator[Bytes]]:
    for payload in payloads:
        yield _pieces(payload, reader)
    if last:
        reader.check_drained()


def _pieces(payload: Payload, reader: FrameReader | None) -> Iterator[Bytes]:
    if payload.data is not None:
        return iter([memoryview(payload.data)])
    if reader is None:
        raise InvalidArgument(f"{payload.name}: streamed_bytes is for the Exchange stream only")
    return reader.read(payload.byte_count, payload.name)


def _run_of(output: Output) -> pb.Run:
    compute = messages.encode_compute(output.plan.compute)
    return pb.Run(engine=output.plan.engine, compute=compute, seconds=output.seconds)


def _result_header(output: Output) -> bytes:
    return pb.Result(tensor=_streamed(output.plan.result), run=_run_of(output)).SerializeToString()


@functools.lru_cache(_HEADERS_CACHED)
def _streamed(view: View) -> Tensor:
    descriptor = descriptor_of(view)
    return Tensor(spec=messages.encode_descriptor(descriptor), streamed_bytes=descriptor.min_bytes)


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
