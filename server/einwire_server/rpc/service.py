"""The handlers of einwire.v1.TensorService."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeVar

import cachetools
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
from .watchdog import Transfer, Watchdog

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
        self._batches: cachetools.LRUCache[bytes, _Batch] = cachetools.LRUCache(_HEADERS_CACHED)
        self._batches_lock = threading.Lock()
        self._watchdog = Watchdog(runner.budget.is_contended)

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
        handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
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

    def _explain(self, request: pb.ExplainRequest, context: grpc.ServicerContext) -> Message:
        asked = requests.read(requests.request_in(request.operation), with_data=False)
        labels = asked.problem.equation.labels
        job = self._prepare(asked, Control(context.is_active))
        return explaining.explain(job, labels, self._runner.backend.engine)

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
        control = Control(context.is_active)
        with self._runner.run(self._prepare(asked, control), operands, control) as output:
            data = b"".join(output.pieces)
        tensor = Tensor(spec=messages.encode_descriptor(descriptor_of(output.plan.result)))
        if as_values:
            tensor.values.CopyFrom(values.encode(data, result))
        else:
            tensor.data = data
        return reply(result=tensor, run=_run_of(output))

    def _prepare(self, asked: Computation, control: Control) -> Job:
        counts = [payload.byte_count for payload in asked.payloads]
        return self._runner.prepare(asked.problem, counts, asked.memory_limit_bytes, control)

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
                with self._batches_lock:
                    batch = self._batches.get(header)
                if batch is None:
                    batch, control = self._read_batch(header, context)
                else:
                    control = Control(context.is_active, batch.timeout_s)
                for number, (job, payloads) in enumerate(batch.operations, 1):
                    last = number == len(batch.operations)
                    with self._watchdog.watch(control, context.cancel) as transfer:
                        operands = map(transfer.track, _operands(payloads, reader, last=last))
                        yield from self._reply(job, operands, transfer)

    def _reply(
        self, job: Job, operands: Iterator[Iterator[Bytes]], transfer: Transfer
    ) -> Iterator[bytes]:
        with self._runner.run(job, operands, transfer.control) as output:
            yield from transfer.track(frames(_result_header(output), output.pieces))

    def _read_batch(self, header: bytes, context: grpc.ServicerContext) -> tuple[_Batch, Control]:
        message = _parse(pb.Batch, header)
        timeout_s = message.timeout_seconds
        if not timeout_s >= 0:
            raise InvalidArgument(f"timeout_seconds must be 0 or more, not {timeout_s}")
        control = Control(context.is_active, timeout_s)
        asked = [requests.read(requests.request_in(operation)) for operation in message.operations]
        batch = _Batch(tuple((self._prepare(x, control), x.payloads) for x in asked), timeout_s)
        if len(header) <= _CACHED_HEADER_BYTES:
            with self._batches_lock:
                self._batches[header] = batch
        return batch, control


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
