"""Copies between the network and a GPU, through pinned memory so that the two overlap."""

import collections
import contextlib
import queue
import threading
from collections.abc import Iterable, Iterator

import cupy
import numpy as np

from einwire.wire.frames import CHUNK_BYTES, Bytes

from ..base import Buffer

# Every transfer shares these, so pinned memory, which CuPy's pool would never bound, stays fixed.
_SLOT_COUNT = 16
# Only these few downloads hold slots while their clients read, so slow ones cannot take them all.
_READ_AHEAD_COUNT = 6


class _Slot:
    """A pinned chunk, and the event that says when the GPU has finished with it."""

    def __init__(self) -> None:
        self._memory = cupy.cuda.alloc_pinned_memory(CHUNK_BYTES)
        self.address: int = self._memory.ptr
        self.view = np.frombuffer(self._memory, np.uint8, CHUNK_BYTES).data
        self.done = cupy.cuda.Event(disable_timing=True)


class Transfers:
    """Moves bytes on a stream of its own, beside the streams that compute."""

    def __init__(self, device: cupy.cuda.Device) -> None:
        self._device = device
        self._stream = cupy.cuda.Stream(non_blocking=True)
        # First in, first out: by the time a slot comes round again, its copy has long finished.
        self._slots: queue.SimpleQueue[_Slot] = queue.SimpleQueue()
        for _ in range(_SLOT_COUNT):
            self._slots.put(_Slot())
        self._read_aheads = threading.Semaphore(_READ_AHEAD_COUNT)

    @contextlib.contextmanager
    def _lent(self, slot: _Slot) -> Iterator[_Slot]:
        """Wait until the GPU has finished with a slot, and give it back afterwards."""
        try:
            self._device.use()
            slot.done.synchronize()
            yield slot
        finally:
            self._slots.put(slot)

    def upload(self, byte_count: int, pieces: Iterable[Bytes]) -> Buffer:
        """Start each piece on its way as it arrives. See `uploaded` for when they are there."""
        # CuPy reuses a freed block only on the stream that allocated it, so the copies of an
        # abandoned upload cannot land in memory that another stream has been given.
        with self._stream:
            buffer = cupy.empty(byte_count, np.uint8)
        at = 0
        for piece in pieces:
            for start in range(0, len(piece), CHUNK_BYTES):
                chunk = piece[start : start + CHUNK_BYTES]
                with self._lent(self._slots.get()) as slot:
                    slot.view[: len(chunk)] = chunk
                    (buffer.data + at).copy_from_host_async(slot.address, len(chunk), self._stream)
                    slot.done.record(self._stream)
                at += len(chunk)
        return buffer

    def uploaded(self) -> cupy.cuda.Event:
        """Return an event that happens once every upload so far has arrived."""
        event = cupy.cuda.Event(disable_timing=True)
        event.record(self._stream)
        return event

    def download(self, buffer: Buffer, byte_count: int) -> Iterator[bytes]:
        """Yield a finished buffer's bytes. Each chunk is fetched while the one before is sent."""
        ahead = self._read_aheads.acquire(blocking=False)
        fetching: collections.deque[tuple[_Slot, int]] = collections.deque()
        try:
            for start in range(0, byte_count, CHUNK_BYTES):
                slot, length = self._slots.get(), min(CHUNK_BYTES, byte_count - start)
                fetching.append((slot, length))
                self._device.use()  # Each chunk may be asked for by another thread.
                (buffer.data + start).copy_to_host_async(slot.address, length, self._stream)
                slot.done.record(self._stream)
                if len(fetching) > ahead:
                    yield self._collect(*fetching.popleft())
            while fetching:
                yield self._collect(*fetching.popleft())
        finally:
            for slot, _ in fetching:
                self._slots.put(slot)
            if ahead:
                self._read_aheads.release()

    def _collect(self, slot: _Slot, length: int) -> bytes:
        with self._lent(slot):
            return bytes(slot.view[:length])
