"""Carrying out checked requests, for the unary calls and the stream alike."""

import contextlib

from einwire.tensor.errors import InvalidArgument
from einwire.v1 import service_pb2 as pb
from einwire.wire import messages
from einwire.wire.frames import FrameReader

from ..runtime.control import Control
from ..runtime.residents import Session, Store
from ..runtime.runner import Job, Output, Runner, Source
from . import requests
from .requests import Computation, Payload


class Operations:
    """The runner and the store, in terms of requests."""

    def __init__(self, runner: Runner) -> None:
        self.runner = runner
        self.store = Store(runner.budget.limit_bytes)

    def read(
        self, operation: pb.Operation, session_id: bytes, session: Session | None
    ) -> Computation:
        """Check an operation, and find its resident operands."""
        if operation.store_as:
            messages.check_name(operation.store_as)
        if operation.keep_as and not session:
            raise InvalidArgument("keep_as needs a batch with a session")
        if kept := is_kept(operation):
            self.store.check_room(session)
        return requests.read(messages.request_in(operation), self.store, session_id, kept=kept)

    def prepare(self, asked: Computation, control: Control) -> Job:
        """Plan."""
        counts = [None if payload.resident else payload.byte_count for payload in asked.payloads]
        return self.runner.prepare(asked.problem, counts, asked.memory_limit_bytes, control)

    def run(
        self, asked: Computation, control: Control, *, kept: bool = False
    ) -> contextlib.AbstractContextManager[Output]:
        """Plan and compute a request that needs nothing from a stream."""
        operands = [source_of(payload, None) for payload in asked.payloads]
        return self.runner.run(self.prepare(asked, control), operands, control, kept=kept)


def is_kept(operation: pb.Operation) -> bool:
    """Say whether an operation's result stays on the server."""
    return bool(operation.keep_as or operation.store_as)


def source_of(payload: Payload, reader: FrameReader | None) -> Source:
    """Return where an operand's elements come from."""
    if payload.resident:
        return payload.resident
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
