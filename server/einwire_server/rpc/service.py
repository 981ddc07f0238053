"""The handlers of einwire.v1.TensorService."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias, cast

import grpc
from google.protobuf.message import Message
from google.protobuf.message_factory import GetMessageClass

from einwire.graph import table
from einwire.graph.graph import Graph, of_one
from einwire.graph.rows import Parameters
from einwire.tensor import limits
from einwire.tensor.descriptor import Descriptor
from einwire.tensor.errors import InvalidArgument, ResourceExhausted
from einwire.v1 import capabilities_pb2, resident_pb2
from einwire.v1 import service_pb2 as pb
from einwire.v1.tensor_pb2 import Tensor
from einwire.wire import messages, settings

from ..runtime.budget import Budget
from ..runtime.control import Control
from ..runtime.residents import Resident, Source, Store
from ..runtime.runner import Output, Runner, Transit
from . import capabilities, explaining, failures, requests, values
from .calls import Calls
from .exchange import Exchange
from .watchdog import Watchdog

_Method: TypeAlias = Callable[[Any, grpc.ServicerContext], Message]
_HOLD_POLL_S = 0.2
_CARRY_TENSORS = ("Einsum", "Contract", "MultiplyAdd", "Apply", "PutTensor")
# These work while the server is stopping, and do not delay it.
_SESSION_CALLS = ("HoldSession", "EndSession", "CancelOperations")


class TensorService:
    """Serves the unary calls and the stream, which share all but how bytes come and go."""

    def __init__(self, runner: Runner, store: Store, calls: Calls, unary_limit_bytes: int) -> None:
        self._runner, self._store, self._calls = runner, store, calls
        self._unary_limit_bytes = unary_limit_bytes
        # Messages larger than a stream's window are read only a few at a time.
        self._intake = Budget(
            max(self._runner.host_budget.limit_bytes // 8, 2 * unary_limit_bytes), "--unary-limit"
        )
        budgets = (self._runner.budget, self._runner.host_budget, self._intake)
        self._watchdog = Watchdog(
            lambda: calls.is_stopping or any(budget.waiting_count for budget in budgets)
        )

    def handler(self) -> grpc.GenericRpcHandler:
        """Return the handlers. They take and give bytes, so that bad ones get a proper error."""
        unary: dict[str, _Method] = {
            "Einsum": functools.partial(self._compute, pb.EinsumResponse),
            "Contract": functools.partial(self._compute, pb.ContractResponse),
            "MultiplyAdd": functools.partial(self._compute, pb.MultiplyAddResponse),
            "Apply": self._apply,
            "Explain": self._explain,
            "CheckSupport": self._check_support,
            "GetCapabilities": self._get_capabilities,
            "PutTensor": self._put,
            "GetTensor": self._get,
            "DeleteTensor": self._delete,
            "GetUsage": self._get_usage,
            "HoldSession": self._hold_session,
            "EndSession": self._end_session,
            "CancelOperations": self._cancel_operations,
        }
        handlers: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            name: grpc.unary_unary_rpc_method_handler(functools.partial(self._serve, name, method))
            for name, method in unary.items()
        }
        if self._unary_limit_bytes > settings.WINDOW_BYTES:
            for name in _CARRY_TENSORS:
                serve = functools.partial(self._serve_in_turn, name, unary[name])
                handlers[name] = grpc.stream_unary_rpc_method_handler(serve)
        handlers["Exchange"] = grpc.stream_stream_rpc_method_handler(
            Exchange(self._runner, self._store, self._calls, self._watchdog).serve
        )
        return grpc.method_handlers_generic_handler(settings.SERVICE, handlers)

    def _serve(
        self, name: str, method: _Method, encoded: bytes, context: grpc.ServicerContext
    ) -> bytes:
        kind = pb.DESCRIPTOR.services_by_name["TensorService"].methods_by_name[name].input_type
        with failures.as_status(context), self._calls.one(name, work=name not in _SESSION_CALLS):
            self._check_unary_size("request", len(encoded))
            return method(
                failures.parse(GetMessageClass(kind), encoded), context
            ).SerializeToString()

    def _serve_in_turn(
        self, name: str, method: _Method, incoming: Iterator[bytes], context: grpc.ServicerContext
    ) -> bytes:
        """Serve a unary call as a stream of one message, which gRPC reads only when asked to."""
        control = Control(context.is_active)
        with contextlib.ExitStack() as held:
            with failures.as_status(context):
                turn = held.enter_context(self._intake.reserve(self._unary_limit_bytes, control))
                with self._watchdog.watch(control, context.cancel) as transfer:
                    encoded = next(transfer.track(incoming), b"")
                turn.resize(min(len(encoded), turn.byte_count))
            return self._serve(name, method, encoded, context)

    def _get_capabilities(self, _request: object, _context: object) -> Message:
        backend, budget = self._runner.backend, self._runner.budget
        stated = capabilities_pb2.Limits(
            rank=limits.RANK,
            operand_count=limits.OPERAND_COUNT,
            equation_length=limits.EQUATION_LENGTH,
            unary_bytes=self._unary_limit_bytes,
            memory_bytes=self._runner.host_budget.limit_bytes,
            device_memory_bytes=0 if backend.device.kind == "cpu" else budget.limit_bytes,
        )
        return capabilities.describe(backend, stated)

    def _check_support(self, request: capabilities_pb2.CheckSupportRequest, _: object) -> Message:
        support = capabilities.check(request, self._runner.backend.engine)
        return capabilities_pb2.CheckSupportResponse(support=support)

    def _explain(self, request: pb.ExplainRequest, context: grpc.ServicerContext) -> Message:
        asked = messages.request_in(request.operation)
        graph, sources = requests.read(asked, self._store, stream=None, several=True)
        return explaining.explain(
            self._runner.jobs.preview(graph, sources, Control(context.is_active))
        )

    def _compute(
        self,
        reply: Callable[..., Message],
        request: messages.Request,
        context: grpc.ServicerContext,
    ) -> Message:
        as_values = _has_values(request)
        tensor, run = self._download(*requests.read(request, self._store), context, as_values)
        return reply(result=tensor, run=run)

    def _apply(self, request: pb.ApplyRequest, context: grpc.ServicerContext) -> Message:
        asked = pb.Apply(
            function=request.function,
            operands=request.operands,
            parameters=request.parameters,
            dtype=request.dtype,
        )
        as_values, names = request.as_values or _has_values(asked), request.store_as
        graph, sources = requests.read(asked, self._store, several=True)
        results = graph.nodes[0].operation.results
        if not names:
            self._check_reply_size(results, as_values)
        elif not len(names) == len(set(names)) == len(results):
            raise InvalidArgument(
                f"store_as needs a name of its own for each result, and {request.function} has "
                f"{len(results)}"
            )
        for name in names:
            messages.check_name(name)
            self._store.check_name(name)
        tensors = self._run(graph, sources, context, kept=True)[1].tensors
        if not names:
            return pb.ApplyResponse(results=[self._fetch(x, context, as_values) for x in tensors])
        for name, tensor in zip(names, tensors, strict=True):
            self._store.keep(tensor, None, 0, name)
        return pb.ApplyResponse(
            results=[Tensor(spec=messages.encode_descriptor(x)) for x in results]
        )

    def _fetch(self, tensor: Resident, context: grpc.ServicerContext, as_values: bool) -> Tensor:
        identity = table.check("identity", [tensor.descriptor], Parameters(), any_layout=False)
        return self._download(of_one(identity), [tensor], context, as_values)[0]

    def _download(
        self, graph: Graph, sources: list[Source], context: grpc.ServicerContext, as_values: bool
    ) -> tuple[Tensor, pb.Run | None]:
        (result,) = graph.nodes[0].operation.results
        self._check_reply_size([result], as_values)
        data, ((tensor,), _, contraction) = self._run(graph, sources, context, kept=False)
        spec = messages.encode_descriptor(tensor.descriptor)
        buffer: Any = {"values": values.encode(data, result)} if as_values else {"data": data}
        return Tensor(spec=spec, **buffer), contraction and requests.run_of(*contraction)

    def _run(
        self, graph: Graph, sources: list[Source], context: grpc.ServicerContext, *, kept: bool
    ) -> tuple[bytes, Output]:
        control = Control(context.is_active)
        job = self._runner.jobs.prepare(graph, sources, control, kept=kept)
        # Request and reply each exist as a message, as its encoding, and in gRPC's buffers.
        transit = Transit(3 * (job.sent_bytes + job.result_bytes), 3 * job.sent_bytes)
        with contextlib.closing(self._runner.run(job, sources, control, transit)) as events:
            output = cast(Output, next(events))
            return b"".join(output.pieces), output

    def _put(
        self, request: resident_pb2.PutTensorRequest, context: grpc.ServicerContext
    ) -> Message:
        messages.check_name(request.name)
        upload = requests.read(
            pb.Apply(function="identity", operands=[request.tensor]), self._store
        )
        with self._store.keeping(None, 0, request.name) as keep:
            keep(self._run(*upload, context, kept=True)[1].tensors[0])
        return resident_pb2.PutTensorResponse()

    def _get(
        self, request: resident_pb2.GetTensorRequest, context: grpc.ServicerContext
    ) -> Message:
        tensor = self._fetch(self._store.by_name(request.name), context, request.as_values)
        return resident_pb2.GetTensorResponse(tensor=tensor)

    def _delete(self, request: resident_pb2.DeleteTensorRequest, _context: object) -> Message:
        self._store.delete(request.name)
        return resident_pb2.DeleteTensorResponse()

    def _get_usage(self, _request: object, _context: object) -> Message:
        return resident_pb2.GetUsageResponse(
            resident_bytes=self._runner.budget.resident_bytes,
            resident_tensor_count=self._store.tensor_count,
        )

    def _hold_session(
        self, request: resident_pb2.HoldSessionRequest, context: grpc.ServicerContext
    ) -> Message:
        with self._store.using(request.session) as session:
            while context.is_active() and not self._calls.is_stopping:
                if session.ended.wait(_HOLD_POLL_S):
                    break
        return resident_pb2.HoldSessionResponse()

    def _end_session(self, request: resident_pb2.EndSessionRequest, _context: object) -> Message:
        self._store.end(request.session)
        return resident_pb2.EndSessionResponse()

    def _cancel_operations(
        self, request: resident_pb2.CancelOperationsRequest, _context: object
    ) -> Message:
        self._store.cancel(request.session, request.ids)
        return resident_pb2.CancelOperationsResponse()

    def _check_reply_size(self, results: Sequence[Descriptor], as_values: bool) -> None:
        data_bytes = sum(values.most_bytes(x) if as_values else x.min_bytes for x in results)
        self._check_unary_size("result", data_bytes + sum(64 + 20 * len(x.sizes) for x in results))

    def _check_unary_size(self, what: str, byte_count: int) -> None:
        if byte_count > self._unary_limit_bytes:
            raise ResourceExhausted(
                f"the {what} takes {byte_count} bytes, past the unary limit of "
                f"{self._unary_limit_bytes}; use the Exchange stream, which takes any size, or "
                "start the server with a larger --unary-limit"
            )


def _has_values(request: messages.Request) -> bool:
    return any(tensor.HasField("values") for tensor in messages.tensors_in(request).values())
