"""Carrying out checked requests, for the unary calls and the stream alike."""

import contextlib
from collections.abc import Iterable, Iterator

from einwire.tensor.errors import InvalidArgument
from einwire.v1 import service_pb2 as pb
from einwire.wire import messages
from einwire.wire.frames import Bytes, FrameReader

from ..runtime.control import Control
from ..runtime.jobs import Job
from ..runtime.output import Output
from ..runtime.residents import Session, Store
from ..runtime.runner import Runner
from .requests import Computation, Payload


class Operations:
    """The runner and the store, in terms of requests."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.store = Store(runner.budget.limit_bytes)

    def check_keeping(self, operation: pb.Operation, session: Session | None) -> None:
        """Check where an operation would leave its result."""
        if operation.store_as:
            messages.check_name(operation.store_as)
        if operation.keep_as and not session:
            raise InvalidArgument("keep_as needs a batch with a session")
        if is_kept(operation):
            self.store.check_room(session)

    def prepare(self, asked: Computation, control: Control, *, kept: bool = False) -> Job:
        """Plan."""
        return self.runner.jobs.prepare(
            asked.problem, asked.wire_bytes, asked.memory_limit_bytes, control, kept=kept
        )

    @contextlib.contextmanager
    def run(self, asked: Computation, control: Control, *, kept: bool = False) -> Iterator[Output]:
        """Plan and compute a unary request."""
        operands = [payload.resident or pieces_of(payload, None) for payload in asked.payloads]
        job = self.prepare(asked, control, kept=kept)
        # Request and reply each exist as a message, as its encoding, and in gRPC's buffers.
        request_bytes, reply_bytes = 3 * job.sent_bytes, 3 * job.result_bytes
        with self.runner.admit(job, control, request_bytes + reply_bytes, request_bytes) as call:
            call.receive(operands)
            yield call.compute()


def is_kept(operation: pb.Operation) -> bool:
    """Say whether an operation's result stays on the server."""
    return bool(operation.keep_as or operation.store_as)


def pieces_of(payload: Payload, reader: FrameReader | None) -> Iterable[Bytes]:
    """Return the bytes of an operand that is not resident."""
    if payload.data is not None:
        return [memoryview(payload.data)]
    if reader is None:
        raise InvalidArgument(
            f"{payload.name}: streamed_bytes is only for Exchange, outside queued batches"
        )
    return reader.read(payload.byte_count, payload.name)


def run_of(output: Output) -> pb.Run | None:
    """Say how a contraction ran."""
    plan = output.plan
    if not plan.engine:
        return None
    compute = messages.encode_compute(plan.compute)
    return pb.Run(engine=plan.engine, compute=compute, seconds=output.seconds)
