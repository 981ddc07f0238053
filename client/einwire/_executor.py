"""Sending calls: at once or through the queue, to download their results or to keep them."""

import functools
import os
import sys
import threading
import time
import weakref
from collections.abc import Callable
from types import FrameType
from typing import Any

from . import _arguments, _operations
from ._call import Call, LastRun, decode_run
from ._handle import Handle
from ._reports.progress import Progress
from ._transport.connection import Connection
from ._transport.endpoint import Endpoint
from ._transport.gate import gate
from ._transport.session import Queued, Session
from .tensor.descriptor import Descriptor
from .tensor.errors import InvalidArgument, ResourceExhausted, Unavailable
from .v1 import service_pb2
from .wire import messages

# An operation with no more data than this is copied into the queue; a larger one is sent at once.
_QUEUED_BYTES = 1 << 20
_QUEUED_HEADER_BYTES = 1 << 18
# What gRPC's threads take to wind up the calls that were just closed.
_SETTLE_S = 0.02


class Executor:
    """What a client and its tensors share. It closes when neither is left."""

    def __init__(
        self,
        endpoint: Endpoint,
        timeout: float | None,
        tensor_class: type[Handle],
        on_close: Callable[[], None] | None,
    ) -> None:
        self.tensor_class = tensor_class
        # Set by the asyncio client, whose calls run on many threads.
        self.shared_last_run: LastRun | None = None
        self._timeout_s = _arguments.read_timeout(timeout)
        self.connection = Connection(endpoint, on_close)
        # By process: a forked child reads its parent's tensors, and keeps its own apart.
        self._sessions: dict[int, Session] = {}
        self._lock = threading.Lock()
        self._this_thread = threading.local()
        self.close = weakref.finalize(self, _close, self._sessions, self.connection)
        _executors.add(self)

    def seconds_for(self, timeout: float | None) -> float | None:
        """Check that a call can start, and return the seconds that it has."""
        if not self.close.alive:
            raise Unavailable("this client is closed")
        return self._timeout_s if timeout is None else _arguments.read_timeout(timeout)

    @property
    def last_run(self) -> LastRun:
        """This thread's."""
        found: LastRun = self.shared_last_run or vars(self._this_thread).setdefault(
            "last_run", LastRun()
        )
        return found

    def session(self) -> Session:
        """Return this process's session, which the first kept tensor starts."""
        pid = os.getpid()
        if pid not in self._sessions:
            with self._lock:
                if pid not in self._sessions:
                    self._sessions[pid] = Session(self.connection)
        return self._sessions[pid]

    def catch_up(self, timeout: float | None, *, raising: bool) -> float | None:
        """Wait for queued work, and return the time that is left.

        With `raising` the wait is for that work's own sake: its error is raised, and if the wait
        is cut short, this thread's part of it is cancelled.
        """
        timeout_s, session = self.seconds_for(timeout), self._sessions.get(os.getpid())
        if session is None:
            return timeout_s
        start = time.monotonic()
        session.drain(timeout_s, cancelling=self.last_run if raising else None)
        if raising:
            session.raise_failure()
        return timeout_s and max(timeout_s - (time.monotonic() - start), 0.001)

    def ask(self, method: str, question: object, timeout: float | None) -> Any:
        """Make a unary call that does not depend on queued work."""
        return self.connection.ask(method, question, self.seconds_for(timeout))

    def submit(
        self,
        call: Call,
        *,
        keep: bool | None = None,
        name: str | None = None,
        timeout: float | None = None,
        progress: bool = False,
    ) -> Any:
        """Run a call. By default its result stays on the server if an operand is there."""
        self.check_owned(call)
        if keep and call.out is not None:
            raise InvalidArgument("keep=True leaves the result on the server, and out downloads it")
        if keep is None:
            keep = bool(call.handles) and call.out is None
        if not keep:
            self._download(call, timeout, progress)
            return call.result()

        timeout_s, session = self.seconds_for(timeout), self.session()
        byte_count = call.upload_bytes()
        small = byte_count <= _QUEUED_BYTES and len(call.request.batch) <= _QUEUED_HEADER_BYTES
        queued = small and name is None and not progress
        message = call.batch(session.id, inline=queued)
        # Made first, so that a call which is interrupted once the server has the result frees it.
        tensor = self.tensor_class(self, session, session.next_id(), call.request.result)
        message.operations[0].keep_as = tensor._id
        if queued:
            # A put holds the only copy of its snapshot, so nothing stops it.
            computes = bool(call.handles) or not message.operations[0].HasField("apply")
            if computes and timeout_s is not None:
                message.operations[0].timeout_seconds = max(timeout_s, 1e-9)
            operation = Queued(
                message.SerializeToString(),
                functools.partial(_describe, call.request.title, *_call_site()),
                self.last_run,
                tensor._id if computes else 0,
            )
            session.enqueue(operation, timeout_s)
            if byte_count:
                self.connection.count(sent=call.upload_bytes(constants=False))
        else:
            message.session, message.operations[0].store_as = session.id, name or ""
            try:
                self._exchange(
                    message.SerializeToString(),
                    call,
                    self.catch_up(timeout, raising=False),
                    progress,
                )
            except BaseException:
                tensor.__del__()
                raise
        if axes := call.request.restore:
            return self.submit(_operations.apply("transpose", [tensor], axes, None))
        return tensor

    def _download(self, call: Call, timeout: float | None, progress: bool) -> None:
        if call.handles:
            batch = call.batch(b"").SerializeToString()
            self._exchange(batch, call, self.catch_up(timeout, raising=True), progress)
            return
        # With host operands alone it need not wait for the queue, unless for the frees in it.
        try:
            self._exchange(call.request.batch, call, self.seconds_for(timeout), progress)
        except ResourceExhausted:
            if os.getpid() not in self._sessions:
                raise
            self._exchange(
                call.request.batch, call, self.catch_up(timeout, raising=False), progress
            )

    def open(self, name: str, timeout: float | None) -> Any:
        """Return a handle of this session's on a named tensor."""
        timeout_s = self.catch_up(timeout, raising=False)
        session = self.session()
        alias = {"function": "identity", "operands": [{"name": name}]}
        tensor = self.tensor_class(self, session, session.next_id(), Descriptor("bool", ()))
        batch = service_pb2.Batch(
            session=session.id, operations=[{"apply": alias, "keep_as": tensor._id}]
        )
        with self.connection.lend_stream(timeout_s) as stream:
            stream.send(batch.SerializeToString())
            found = messages.decode_descriptor(stream.result().tensor.spec, name)
        tensor._descriptor = Descriptor(found.dtype, found.sizes)
        return tensor

    def check_owned(self, call: Call) -> None:
        """Refuse another client's tensors."""
        if any(handle._executor is not self for handle in call.handles):
            raise InvalidArgument(
                "an operand belongs to another client; download it with numpy(), or share it "
                "with put(name=...) and open()"
            )

    def _exchange(self, batch: bytes, call: Call, timeout_s: float | None, progress: bool) -> None:
        if timeout_s is not None or progress:
            # Joining two serialised messages merges them.
            more = service_pb2.Batch(timeout_seconds=timeout_s, report_progress=bool(progress))
            batch += more.SerializeToString()
        bar, byte_count = Progress() if progress else None, call.upload_bytes()
        upload = bar.track("sending", call.pieces(), byte_count) if bar else call.pieces()
        try:
            with self.connection.lend_stream(timeout_s) as stream:
                stream.send(batch, upload, byte_count)
                result = stream.result()
                while bar and result.HasField("progress"):
                    bar.show_slices(result.progress.done_count, result.progress.slice_count)
                    result = stream.result()
                count = result.tensor.streamed_bytes
                if result.tensor.HasField("streamed_bytes"):
                    download = stream.replies.read(count, "the result")
                    call.receive(
                        result.tensor, bar.track("receiving", download, count) if bar else download
                    )
        finally:
            if bar:
                bar.close()
        self.connection.count(sent=call.upload_bytes(constants=False), received=count)
        if result.HasField("run"):
            self.last_run.run = decode_run(result.run)


def _call_site() -> tuple[str, int]:
    """Return the file and line outside this package that made the current call."""
    frame: FrameType = sys._getframe(2)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def _describe(title: str, file: str, line: int) -> str:
    return f"{title}, queued at {file}:{line}"


def _close(sessions: dict[int, Session], connection: Connection) -> None:
    if session := sessions.get(os.getpid()):
        session.close()
    connection.close()


_executors: weakref.WeakSet[Executor] = weakref.WeakSet()
_fork_lock = threading.Lock()
_paused: list[Session] = []


def _before_fork() -> None:
    """gRPC prepares for a fork only if no call is open; otherwise the child may crash."""
    _fork_lock.acquire()
    executors = [executor for executor in _executors if executor.close.alive]
    for executor in executors:
        if session := executor._sessions.get(os.getpid()):
            session.pause()
            _paused.append(session)
    waited = gate.close()
    if sum(executor.connection.close_idle_streams() for executor in executors) or _paused or waited:
        time.sleep(_SETTLE_S)


def _after_fork_in_parent() -> None:
    gate.open()
    while _paused:
        _paused.pop().resume()
    _fork_lock.release()


def _after_fork_in_child() -> None:
    gate.open(in_child=True)
    _paused.clear()
    for executor in _executors:
        executor._lock = threading.Lock()
    _fork_lock.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=_before_fork,
        after_in_parent=_after_fork_in_parent,
        after_in_child=_after_fork_in_child,
    )
