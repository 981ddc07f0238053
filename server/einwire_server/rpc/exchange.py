"""The Exchange stream."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import NamedTuple

import cachetools
import grpc

from einwire.tensor.errors import InvalidArgument
from einwire.v1 import service_pb2 as pb
from einwire.v1.tensor_pb2 import Tensor
from einwire.wire import messages
from einwire.wire.frames import FrameReader, frames

from ..plan.steps import View
from ..runtime.control import Control
from ..runtime.residents import InheritedFailure, Resident, Session
from ..runtime.runner import Job, Source, descriptor_of
from . import failures
from .operations import Operations, is_kept, run_of, source_of
from .requests import Payload
from .watchdog import Transfer, Watchdog

# A loop that repeats a call sends the same header each time; short ones are decoded only once.
_HEADERS_CACHED = 256
_CACHED_HEADER_BYTES = 1024


class _Prepared(NamedTuple):
    """An operation of a batch that is not queued."""

    job: Job
    payloads: tuple[Payload, ...]
    keep_as: int
    store_as: str
    is_last: bool
    timeout_s: float


class Exchange:
    """Serves streams of batches."""

    def __init__(self, operations: Operations) -> None:
        self._operations = operations
        self._watchdog = Watchdog(operations.runner.budget.is_contended)
        self._cache: cachetools.LRUCache[bytes, _Prepared] = cachetools.LRUCache(_HEADERS_CACHED)
        self._cache_lock = threading.Lock()

    def serve(self, incoming: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        """Handle one stream."""
        reader = FrameReader(incoming, pb.ExchangeRequest)
        with failures.as_status(context):
            while (header := reader.header()) is not None:
                # In a frame of its own, so that an idle stream keeps no tensor alive.
                yield from self._batch(header, reader, context)

    def _batch(
        self, header: bytes, reader: FrameReader, context: grpc.ServicerContext
    ) -> Iterator[bytes]:
        with self._cache_lock:
            prepared = self._cache.get(header)
        if prepared:
            yield from self._reply(
                prepared, None, reader, Control(context.is_active, prepared.timeout_s), context
            )
            return
        batch = failures.parse(pb.Batch, header)
        if not batch.timeout_seconds >= 0:
            raise InvalidArgument(f"timeout_seconds must be 0 or more, not {batch.timeout_seconds}")
        control = Control(context.is_active, batch.timeout_seconds)
        store = self._operations.store
        with (
            store.using(batch.session)
            if batch.session or batch.queued
            else contextlib.nullcontext() as session
        ):
            if session and batch.queued:
                yield from frames(self._run_queued(batch, session, control).SerializeToString(), ())
                return
            for number, operation in enumerate(batch.operations, 1):
                asked = self._operations.read(operation, batch.session, session)
                prepared = _Prepared(
                    self._operations.prepare(asked, control),
                    asked.payloads,
                    operation.keep_as,
                    operation.store_as,
                    number == len(batch.operations),
                    batch.timeout_seconds,
                )
                alone = len(batch.operations) == 1 and len(header) <= _CACHED_HEADER_BYTES
                if alone and not (is_kept(operation) or any(p.resident for p in asked.payloads)):
                    with self._cache_lock:
                        self._cache[header] = prepared
                yield from self._reply(prepared, session, reader, control, context)

    def _reply(
        self,
        prepared: _Prepared,
        session: Session | None,
        reader: FrameReader,
        control: Control,
        context: grpc.ServicerContext,
    ) -> Iterator[bytes]:
        kept = bool(prepared.keep_as or prepared.store_as)
        with self._watchdog.watch(control, context.cancel) as transfer:
            operands = _operands(prepared, reader, transfer)
            with self._operations.runner.run(prepared.job, operands, control, kept=kept) as output:
                result = pb.Result(tensor=_announced(output.plan.result, kept), run=run_of(output))
                if kept:
                    self._operations.store.keep(
                        output.keep(), session, prepared.keep_as, prepared.store_as
                    )
                yield from transfer.track(
                    frames(result.SerializeToString(), () if kept else output.pieces())
                )

    def _run_queued(self, batch: pb.Batch, session: Session, control: Control) -> pb.Result:
        result, has_failed = pb.Result(), False
        for number, operation in enumerate(batch.operations):
            if operation.HasField("free"):
                for handle in operation.free.ids:
                    session.tensors.pop(handle, None)
                continue
            control.check()
            try:
                if run := self._keep(operation, batch.session, session, control):
                    result.outcomes.add(operation=number, run=run)
            except Exception as error:
                failure = failures.failure_of(error)
                inherited = error.failure if isinstance(error, InheritedFailure) else None
                title = operation.apply.function[:60] or operation.WhichOneof("kind")
                session.tensors[operation.keep_as] = inherited or failure._replace(
                    message=f"{title} failed: {failure.message}"
                )
                if not (inherited and has_failed):
                    code = failure.kind.code.value[0]
                    result.outcomes.add(operation=number, code=code, message=failure.message)
                has_failed = True
        return result

    def _keep(
        self, operation: pb.Operation, session_id: bytes, session: Session, control: Control
    ) -> pb.Run | None:
        asked = self._operations.read(operation, session_id, session)
        if not is_kept(operation):
            raise InvalidArgument("an operation in a queued batch needs keep_as or store_as")
        with self._operations.run(asked, control, kept=True) as output:
            self._operations.store.keep(
                output.keep(), session, operation.keep_as, operation.store_as
            )
            return run_of(output)


def _operands(prepared: _Prepared, reader: FrameReader, transfer: Transfer) -> Iterator[Source]:
    for payload in prepared.payloads:
        source = source_of(payload, reader)
        yield source if isinstance(source, Resident) else transfer.track(source)
    if prepared.is_last:
        reader.check_drained()


@functools.lru_cache(_HEADERS_CACHED)
def _announced(view: View, kept: bool) -> Tensor:
    descriptor = descriptor_of(view)
    count = None if kept else descriptor.min_bytes
    return Tensor(spec=messages.encode_descriptor(descriptor), streamed_bytes=count)
