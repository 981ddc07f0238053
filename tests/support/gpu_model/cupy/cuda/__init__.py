"""Memory, streams and events."""

import collections
import ctypes
import threading
import weakref

import numpy as np

from . import runtime

__all__ = ["runtime"]

STREAMS = []
_device_lock = threading.RLock()
_thread = threading.local()
_on_device = weakref.WeakValueDictionary()
_pinned = weakref.WeakValueDictionary()


class MemoryPointer:
    def __init__(self, memory, offset):
        assert 0 <= offset <= len(memory)
        self.memory, self.offset, self.ptr = memory, offset, memory.ctypes.data + offset

    def __add__(self, offset):
        return MemoryPointer(self.memory, self.offset + offset)

    def copy_from_host_async(self, mem, size, stream=None):
        here, there = self._pair(mem, size)
        launch(lambda: np.copyto(here, there), stream)

    def copy_to_host_async(self, mem, size, stream=None):
        here, there = self._pair(mem, size)
        launch(lambda: np.copyto(there, here), stream)

    def _pair(self, address, size):
        pinned = _pinned[address]
        return np.ndarray(size, "u1", self.memory, self.offset), np.ndarray(size, "u1", pinned)


def allocate(size):
    current_stream()
    if "fatal" in runtime.FAULTS and size == runtime.FATAL_BYTES:
        runtime.broken.set()
    block = np.full(size + 256, 0xFF, "u1")
    memory = np.frombuffer(block.data, "u1", size, -block.ctypes.data % 256)
    with _device_lock:
        _on_device[memory.ctypes.data if size else 0] = memory
    return MemoryPointer(memory, 0)


def pointer_at(address):
    with _device_lock:
        start, memory = max((i for i in _on_device.items() if i[0] <= address), key=lambda i: i[0])
    return MemoryPointer(memory, address - start)


def alloc_pinned_memory(size):
    memory = type("PinnedMemoryPointer", (ctypes.c_ubyte * size,), {})()
    memory.ptr = ctypes.addressof(memory)
    _pinned[memory.ptr] = memory
    return memory


def _stack(name):
    return _thread.__dict__.setdefault(name, [])


class Device:
    def __init__(self, device=None):
        assert device == 0

    def __enter__(self):
        _stack("devices").append(self)

    def __exit__(self, *exception):
        _stack("devices").pop()


class Stream:
    def __init__(self, *, non_blocking=False):
        assert non_blocking and _stack("devices")
        self.pending = collections.deque()
        self.ptr = len(STREAMS)
        STREAMS.append(self)

    def __enter__(self):
        assert _stack("devices"), "the thread has not chosen its device"
        _stack("streams").append(self)

    def __exit__(self, *exception):
        _stack("streams").pop()

    def run_while(self, condition):
        runtime.check_status()
        with _device_lock, np.errstate(all="ignore"):
            while condition():
                self.pending.popleft()()

    def synchronize(self):
        self.run_while(lambda: self.pending)

    def wait_event(self, event):
        runtime.check_status()
        self.pending.append(event.wait_for_last_record)


class Event:
    def __init__(self, *, disable_timing=False):
        assert _stack("devices")
        self.wait_for_last_record = lambda: None

    def record(self, stream=None):
        runtime.check_status()
        reached = []
        stream.pending.append(lambda: reached.append(True))
        self.wait_for_last_record = lambda: stream.run_while(lambda: not reached)

    def synchronize(self):
        runtime.check_status()
        self.wait_for_last_record()


def current_stream():
    assert _stack("streams"), "work on the default stream would wait for every other"
    return _stack("streams")[-1]


def launch(work, stream=None):
    runtime.check_status()
    (stream or current_stream()).pending.append(work)
