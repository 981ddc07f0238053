"""The GPU's permute kernel: its real source, built by g++, with a coroutine for each thread."""

import ctypes
import subprocess

import numpy as np
import pytest

from einwire_server.backends.gpu import permute as gpu_permute
from einwire_server.plan.kernels.permute import as_permute
from einwire_server.plan.steps import Op, Step, View

BEFORE = """
#include <ucontext.h>
#define __global__
#define __shared__ static
#define __launch_bounds__(n)
static struct { unsigned x; } blockIdx, threadIdx;
static ucontext_t scheduler, threads[256];
static void __syncthreads() { swapcontext(&threads[threadIdx.x], &scheduler); }
"""
AFTER = """
static struct { const Element* source; Element* target; const Shape* shape; } given;
static int running;
static void thread() { einwire_permute(given.source, given.target, *given.shape); --running; }
extern "C" int launch(unsigned blocks, const Element* source, Element* target, const Shape* shape) {
  static char stacks[256][16384];
  given = {source, target, shape};
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (running = 0; running < 256; ++running) {
      getcontext(&threads[running]);
      threads[running].uc_stack = {stacks[running], 0, sizeof *stacks};
      threads[running].uc_link = &scheduler;
      makecontext(&threads[running], thread, 0);
    }
    while (running)
      for (threadIdx.x = 0; threadIdx.x < 256; ++threadIdx.x)
        swapcontext(&scheduler, &threads[threadIdx.x]);
  }
  return sizeof(Shape);
}
"""


def scattered(random, sizes, dtype):
    """Return memory, and a view of it with its axes in any order and gaps between some."""
    order = random.permutation(len(sizes))
    steps = np.where(random.random(len(sizes)) < 0.1, 2, 1)
    shape = sizes[order] * steps
    memory = np.frombuffer(random.bytes(shape.prod() * dtype.itemsize), dtype).copy()
    view = memory.reshape(shape)[tuple(slice(None, None, step) for step in steps)]
    return memory, view.transpose(np.argsort(order))


@pytest.mark.parametrize("itemsize", [1, 2, 4, 8, 16])
def test_random_layouts(tmp_path, itemsize):
    (tmp_path / "kernel.cpp").write_text(BEFORE + gpu_permute.source(itemsize) + AFTER)
    subprocess.run(["g++", "-shared", "-fPIC", "-okernel", "kernel.cpp"], cwd=tmp_path, check=True)
    launch = ctypes.CDLL(tmp_path / "kernel").launch
    random, dtype, turned = np.random.default_rng(itemsize), np.dtype(f"V{itemsize}"), set()
    for longest in [3, 4, 6, 12, 40, 150] * 8:
        sizes = random.integers(2, longest, 16)
        sizes = sizes[: np.argmax(sizes.cumprod(dtype=float) >= 4096) + 1]
        (_, source), (memory, target) = (scattered(random, sizes, dtype) for _ in range(2))
        if random.random() < 0.2:
            source = np.broadcast_to(source[:1], source.shape)
        before = memory.copy()
        views = [
            View(0, dtype, 0, x.shape, tuple(s // itemsize for s in x.strides))
            for x in (source, target)
        ]
        copy = as_permute(Step(Op.COPY, (views[0],), views[1]))
        shape = gpu_permute.shape_of(copy)
        pointers = [ctypes.c_void_p(x.ctypes.data) for x in (source, target, shape)]
        assert launch(copy.tile_count, *pointers) == shape.nbytes
        np.ndarray(target.shape, dtype, before, strides=target.strides)[...] = source
        assert memory.tobytes() == before.tobytes()
        turned.add(copy.turns)
    assert turned == {False, True}
