"""The Exchange stream."""

import contextlib
import functools
import threading
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent import futures

import grpc

from einwire.tensor.errors import Cancelled, InvalidArgument
from einwire.v1 import service_pb2 as pb
from einwire.v1.tensor_pb2 import Tensor
from einwire.wire import messages, pipe, settings
from einwire.wire.frames import CHUNK_BYTES, FrameReader

from ..plan.sliced.parts import SlicedPlan
from ..plan.steps import View
from ..runtime.control import Control
from ..runtime.output import Output, descriptor_of
from ..runtime.residents import InheritedFailure, Resident, Session
from ..runtime.runner import Admitted, Source
from . import failures
from .calls import Calls
from .channel import Channel
from .operations import Operations, is_kept, pieces_of, run_of
from .preparing import Prepared, Preparer
from .watchdog import Transfer, Watchdog

# What gRPC holds of a long transfer: its window, and copies of the chunk at hand.
_TRANSIT_BYTES = settings.WINDOW_BYTES + 3 * CHUNK_BYTES
# Shared memory lies outside the budget, so it takes at most this share of that again.
_PIPES_SHARE = 1 / 16
_PROGRESS_S = 0.2
_ADMITTED = pb.Result(admitted=True).SerializeToString()


class Exchange:
    """Serves streams of batches."""

    def __init__(self, operations: Operations, calls: Calls, watchdog: Watchdog) -> None:
        self._operations, self._calls, self._watchdog = operations, calls, watchdog
        self._preparer = Preparer(operations)
        share = operations.runner.host_budget.limit_bytes * _PIPES_SHARE
        self._pipes = threading.Semaphore(min(max(int(share / pipe.MEMORY_BYTES), 2), 64))

    def serve(self, incoming: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        """Handle one stream."""
        channel = Channel(incoming, context, self._pipes)
        with failures.as_status(context), contextlib.closing(channel):
            while (header := channel.reader.header()) is not None:
                # In a frame of its own, so that an idle stream keeps no tensor alive.
                yield from filter(None, self._batch(header, channel))
                if self._calls.is_stopping:
                    return

    def _batch(self, header: bytes, channel: Channel) -> Iterator[bytes]:
        batch = failures.parse(pb.Batch, header)
        if batch.shared_memory:
            self._calls.check_open()
            yield from channel.share_memory(batch.shared_memory)
            return
        channel.withdraw_offer()
        with (
            self._calls.one("Exchange"),
            self._operations.store.using(batch.session)
            if batch.session or batch.queued
            else contextlib.nullcontext() as session,
        ):
            control = Control(channel.context.is_active, _seconds(batch.timeout_seconds))
            try:
                if session and batch.queued:
                    result = self._run_queued(batch, session, control)
                    with self._watchdog.watch(control, channel.context.cancel) as transfer:
                        yield from transfer.track(channel.send(result.SerializeToString(), ()))
                    return
                for number, operation in enumerate(batch.operations, 1):
                    is_last = number == len(batch.operations)
                    yield from self._reply(operation, batch, session, channel, control, is_last)
            except pipe.Broken:
                raise Cancelled("the client closed its shared memory") from None

    def _reply(
        self,
        operation: pb.Operation,
        batch: pb.Batch,
        session: Session | None,
        channel: Channel,
        control: Control,
        is_last: bool,
    ) -> Iterator[bytes]:
        prepared, residents = self._preparer.prepare(operation, batch.session, session, control)
        job = prepared.job
        moved = 0 if channel.is_shared else max(job.sent_bytes, job.result_bytes)
        unasked = job.sent_bytes - prepared.streamed_bytes * batch.report_admission
        buffered = min(unasked, moved, settings.WINDOW_BYTES + CHUNK_BYTES)
        with (
            self._operations.runner.admit(
                job, control, min(3 * moved, _TRANSIT_BYTES), buffered
            ) as call,
            self._watchdog.watch(control, channel.context.cancel) as transfer,
        ):
            if batch.report_admission:
                yield from transfer.track(channel.send(_ADMITTED, ()))
            call.receive(_operands(prepared, residents, channel.reader, transfer))
            if is_last:
                channel.reader.check_drained()
            if batch.report_progress and isinstance(job.plan, SlicedPlan):
                output = yield from _reporting(call, control, channel, transfer)
            else:
                output = call.compute()
            result = pb.Result(tensor=_announced(output.plan.result, job.kept), run=run_of(output))
            if job.kept:
                self._keep(output, operation, session)
            yield from transfer.track(
                channel.send(result.SerializeToString(), () if job.kept else output.pieces())
            )

    def _keep(self, output: Output, operation: pb.Operation, session: Session | None) -> None:
        self._operations.store.keep(output.keep(), session, operation.keep_as, operation.store_as)

    def _run_queued(self, batch: pb.Batch, session: Session, control: Control) -> pb.Result:
        result, has_failed, session_id = pb.Result(), False, batch.session
        for number, operation in enumerate(batch.operations):
            if operation.HasField("free"):
                for handle in operation.free.ids:
                    session.tensors.pop(handle, None)
                continue
            control.check()
            try:
                if run := self._run_kept(operation, session_id, session, control):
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
            session.cancelled.discard(operation.keep_as)
        return result

    def _run_kept(
        self, operation: pb.Operation, session_id: bytes, session: Session, control: Control
    ) -> pb.Run | None:
        number = operation.keep_as
        control = control.within(
            lambda: number not in session.cancelled, _seconds(operation.timeout_seconds)
        )
        control.check()
        prepared, residents = self._preparer.prepare(operation, session_id, session, control)
        if not is_kept(operation):
            raise InvalidArgument("an operation in a queued batch needs keep_as or store_as")
        with self._operations.runner.admit(prepared.job, control) as call:
            call.receive(_operands(prepared, residents))
            output = call.compute()
            self._keep(output, operation, session)
            return run_of(output)


def _seconds(timeout_s: float) -> float:
    if not timeout_s >= 0:
        raise InvalidArgument(f"timeout_seconds must be 0 or more, not {timeout_s}")
    return timeout_s


def _operands(
    prepared: Prepared,
    residents: Sequence[Resident | None],
    reader: FrameReader | None = None,
    transfer: Transfer | None = None,
) -> Iterable[Source]:
    for payload, resident in zip(prepared.payloads, residents, strict=True):
        if payload:
            pieces = pieces_of(payload, reader)
            yield transfer.track(pieces) if transfer else pieces
        elif resident:
            yield resident


def _reporting(
    call: Admitted, control: Control, channel: Channel, transfer: Transfer
) -> Generator[bytes, None, Output]:
    """Compute on another thread, and say meanwhile how far it is."""
    with futures.ThreadPoolExecutor(1, "einwire-sliced") as thread:
        running = thread.submit(call.compute)
        try:
            while not futures.wait([running], _PROGRESS_S).done:
                done, count = control.progress
                notice = pb.Result(progress=pb.Progress(done_count=done, slice_count=count))
                yield from transfer.track(channel.send(notice.SerializeToString(), ()))
        except BaseException:
            channel.context.cancel()
            raise
    return running.result()


@functools.lru_cache(256)
def _announced(view: View, kept: bool) -> Tensor:
    descriptor = descriptor_of(view)
    count = None if kept else descriptor.min_bytes
    return Tensor(spec=messages.encode_descriptor(descriptor), streamed_bytes=count)
