"""An allocator in place of CuPy's pool, within whose blocks an overrun would go unseen.

It keeps the pool's limit and its rule: a freed buffer is gone once the stream that allocated it
has caught up, whatever other streams still have to do.
"""

import ctypes
import sys
import threading

import cupy

from . import OPTIONS
from .device import break_for_good, library

_FATAL_BYTES = 4444
_POOL_UNIT_BYTES = 512
_blocks = {}


class _Usage:
    now = peak = 0

    def add(self, byte_count):
        self.now += byte_count
        self.peak = max(self.peak, self.now)


_thread = threading.local()
# A plan's stream may also be used by a library's thread.
_stream_usages = {}


def _pooled(byte_count):
    return -(-byte_count // _POOL_UNIT_BYTES) * _POOL_UNIT_BYTES


def _allocate(size, _device):
    if "fatal" in OPTIONS and size == _FATAL_BYTES:
        break_for_good()
    if limit := cupy.get_default_memory_pool().get_limit():
        used = sum(block[0] for block in _blocks.copy().values())
        if used + size > limit:
            raise cupy.cuda.memory.OutOfMemoryError(size, used, limit)
    address, stream = cupy.cuda.runtime.malloc(size), cupy.cuda.get_current_stream().ptr
    usage = _stream_usages[stream] = getattr(_thread, "usage", _stream_usages.get(stream, _Usage()))
    _blocks[address] = _pooled(size), stream, usage
    usage.add(_pooled(size))
    return address


def _free(address, _device, is_finalizing=sys.is_finalizing):
    if is_finalizing():
        return
    size, stream, usage = _blocks.pop(address)
    usage.add(-size)
    library.hipFreeAsync(ctypes.c_void_p(address), ctypes.c_void_p(stream))


def replace_pool():
    cupy.cuda.set_allocator(cupy.cuda.PythonFunctionAllocator(_allocate, _free).malloc)


def check_every_plan(backend_module):
    """Make a plan fail if running it allocates more than it said."""
    run_all = backend_module.GpuBackend.run_all

    def checked(backend, plan, operands, *others):
        _thread.usage = usage = _Usage()
        results = run_all(backend, plan, operands, *others)
        made = {x.data.ptr for x in results} - {x.data.ptr for x in operands}
        # What else remains is conversion tables, for which the pool's limit has room.
        tables = usage.now - sum(_blocks[address][0] for address in made & _blocks.copy().keys())
        assert usage.peak - tables <= plan.work_bytes, f"{usage.peak} bytes were taken by {plan}"
        return results

    backend_module.GpuBackend.run_all = checked
