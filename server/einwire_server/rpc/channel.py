"""How one Exchange stream's frames travel: in its gRPC messages, or through shared memory."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator

import grpc

from einwire.tensor.errors import Cancelled, InvalidArgument
from einwire.v1 import service_pb2 as pb
from einwire.wire import pipe
from einwire.wire.frames import Bytes, Frame, FrameReader, frames, split


class Channel:
    """The server's end of a stream. `send` yields its gRPC messages, or else empty bytes."""

    def __init__(
        self, incoming: Iterator[bytes], context: grpc.ServicerContext, pipes: threading.Semaphore
    ) -> None:
        """`pipes` counts how many more streams may have shared memory."""
        self.context, self._pipes = context, pipes
        self.reader = FrameReader(map(functools.partial(split, pb.ExchangeRequest), incoming))
        self.send: Callable[[bytes, Iterable[Bytes]], Iterator[bytes]] = frames
        self.is_shared = False
        self._rendezvous: pipe.Rendezvous | None = None
        self._cleanup = contextlib.ExitStack()

    def share_memory(self, step: int) -> Iterator[bytes]:
        """Take the step towards shared memory that the client asks for."""
        if step == pb.SHARED_MEMORY_STEP_ASK and not self.is_shared:
            if pipe.AVAILABLE and not self._rendezvous and self._pipes.acquire(blocking=False):
                self._cleanup.callback(self._pipes.release)
                self._rendezvous = pipe.Rendezvous()
                self._cleanup.callback(self._rendezvous.close)
            offer = self._rendezvous.offer if self._rendezvous else None
            yield from self.send(pb.Result(shared_memory=offer).SerializeToString(), ())
        elif step == pb.SHARED_MEMORY_STEP_CONNECTED and self._rendezvous:
            rendezvous, self._rendezvous = self._rendezvous, None
            shared = rendezvous.accept()
            rendezvous.close()
            self._cleanup.callback(shared.interrupt)
            if not self.context.add_callback(shared.interrupt):
                shared.interrupt()
            self.reader, self.send = FrameReader(_until_closed(shared)), shared.send
            self.is_shared = True
        else:
            raise InvalidArgument(f"shared_memory step {step} is unknown, or out of turn")

    def withdraw_offer(self) -> None:
        """Give up waiting for a client that went on without shared memory."""
        if self._rendezvous:
            self._rendezvous = None
            self.close()

    def close(self) -> None:
        """Release any shared memory. Its client then looks for the stream's status."""
        self._cleanup.close()


def _until_closed(shared: pipe.Pipe) -> Iterator[Frame]:
    yield from shared.frames()
    raise Cancelled("the client closed its shared memory")
