"""Single steps on the GPU under test, real or simulated, in layouts that plans seldom choose."""

import itertools

import ml_dtypes
import numpy as np
import pytest

from einwire.tensor import dtypes
from einwire.wire.arrays import bytes_of
from einwire_server.backends import open_backend
from einwire_server.plan.kernels.permute import PermuteKernel, as_permute
from einwire_server.plan.kernels.reduction import TwoPassKernel, as_reduction
from einwire_server.plan.lower.tile_steps import with_kernel
from einwire_server.plan.steps import SCRATCH, Loop, Op, Plan, Stage, Step, View


@pytest.fixture(scope="module")
def gpu(device):
    if device == "cpu":
        pytest.skip("needs a GPU, or `make test-all` to simulate one")
    return open_backend(device, threads=1)


def scattered(random, sizes, dtype):
    """Return memory, and a view of it with its axes in any order and gaps between some."""
    order = random.permutation(len(sizes))
    steps = np.where(random.random(len(sizes)) < 0.1, 2, 1)
    shape = np.array(sizes, int)[order] * steps
    memory = np.frombuffer(random.bytes(shape.prod() * dtype.itemsize), dtype).copy()
    view = memory.reshape(shape)[*(slice(None, None, step) for step in steps), ...]
    return memory, view.transpose(np.argsort(order))


def view_of(number, array):
    strides = tuple(stride // array.itemsize for stride in array.strides)
    return View(number, array.dtype, 0, array.shape, strides)


def run(gpu, step, buffers):
    """Run a step on buffers that exist already, so that it may allocate only its workspace."""
    step = with_kernel(step, gpu.engine.kernels)
    if size := step.kernel.workspace_bytes(step):
        step = step._replace(workspace=View(SCRATCH, dtypes.UINT8, 0, (size,), (1,)))
    stage = Stage((Loop((), (step,)),), 1, size, 0.0)
    if step.op is Op.SCATTER:
        size += step.kernel.temporary_bytes(step)
    gpu.run(Plan((stage,), (step.target,), size + 511, 0.0), buffers, int)
    return step.kernel


def upload(gpu, *memories):
    return [gpu.upload(x.nbytes, [bytes_of(x)]) for x in memories]


def download(gpu, buffer):
    return b"".join(gpu.download(buffer, len(buffer)))


@pytest.mark.parametrize("dtype", [np.dtype(x) for x in ["u1", "u2", "u4", "u8", "c16"]], ids=str)
def test_permutes_of_random_layouts(gpu, dtype):
    random, turned = np.random.default_rng(dtype.itemsize), set()
    for longest in [3, 4, 6, 12, 40, 150] * 8:
        sizes = random.integers(2, longest, 16)
        sizes = sizes[: np.argmax(sizes.cumprod(dtype=float) >= 4096) + 1]
        (read, source), (memory, target) = (scattered(random, sizes, dtype) for _ in range(2))
        if random.random() < 0.2:
            source = np.broadcast_to(source[:1], source.shape)
        step = Step(Op.COPY, (view_of(0, source),), view_of(1, target))
        buffers = upload(gpu, read, memory)
        assert run(gpu, step, buffers) == PermuteKernel()
        target[...] = source
        assert download(gpu, buffers[1]) == memory.tobytes()
        turned.add(as_permute(step).turns)
    assert turned == {False, True}


@pytest.mark.parametrize(
    "dtype", [np.dtype(x) for x in ["?", "i1", "u8", "f4", "f8", "c8"]], ids=str
)
@pytest.mark.parametrize(("function", "count"), [("", 1), ("", 2), ("max", 1), ("min", 1)])
def test_reductions_of_random_layouts(gpu, function, count, dtype):
    random, ways = np.random.default_rng(count), set()
    kept = [(), (1,), (3,), (5, 2), (2, 2, 3), (300,), (17, 3, 7)]
    summed = [(1,), (3,), (2, 70), (1030,), (37, 5, 211), (20_011,), (3, 5000)]
    for outer, inner in itertools.product(kept, summed):
        if np.prod(outer + inner) > 400_000:
            continue
        memories, sources = zip(
            *(scattered(random, outer + inner, dtype) for _ in range(count)), strict=True
        )
        for memory in memories:
            parts = random.integers(-9, 10, (2, len(memory)))
            sparse = random.random(len(memory)) * np.prod(inner) < 1
            values = {"c": parts[0] + 1j * parts[1], "b": sparse ^ (function == "min")}
            memory[...] = values.get(dtype.kind, parts[0])
            if function and dtype.kind in "fc":
                memory[random.integers(len(memory))] = np.nan
        written, target = scattered(random, outer, dtype)
        views = tuple(itertools.starmap(view_of, enumerate(sources)))
        step = Step(Op.REDUCE, views, view_of(count, target), function=function)
        buffers = upload(gpu, *memories, written)
        ways.add((run(gpu, step, buffers) == TwoPassKernel(), as_reduction(step).is_along_sum))
        terms = sources[0] * sources[1] if count == 2 else sources[0]
        axes = tuple(range(len(outer), terms.ndim))
        target[...] = getattr(terms, function)(axes) if function else terms.sum(axes, dtype)
        np.testing.assert_array_equal(np.frombuffer(download(gpu, buffers[-1]), dtype), written)
    assert len(ways) == 4, "one pass and two, along the sum and across it"


def test_offsets_may_pass_32_bits(gpu):
    far, rows = (1 << 31) + 1024, np.arange(1, 25, dtype="u1").reshape(3, 8)
    buffers = [gpu.allocate(2 * far + 8), *upload(gpu, rows, np.array([2, -2, 0]), 0 * rows)]
    spread, dense = View(0, rows.dtype, 0, (3, 8), (far, 1)), view_of(3, rows)
    run(gpu, Step(Op.COPY, (view_of(1, rows),), spread), buffers)
    indices, largest = View(2, dtypes.INT64, 0, (3,), (1,)), View(3, rows.dtype, 0, (3,), (1,))
    stacked = spread._replace(sizes=(1, 3, 8), strides=(0, far, 1))
    for step, expected in [
        (Step(Op.MAP, (spread, spread), dense, function="add"), 2 * rows),
        (Step(Op.TAKE, (stacked, indices), view_of(3, rows[None])), rows[::-1]),
        (Step(Op.REDUCE, (spread,), largest, function="max"), rows.max(1)),
    ]:
        run(gpu, step, buffers)
        assert download(gpu, buffers[3])[: expected.size] == expected.tobytes()

    offsets = np.array([2 * far, 0, -far - 1])
    sources = view_of(4, offsets), view_of(1, rows)
    step = Step(Op.SCATTER, sources, spread._replace(sizes=(2 * far + 1, 8), strides=(1, 1)))
    run(gpu, step, [*buffers, *upload(gpu, offsets)])
    run(gpu, Step(Op.COPY, (spread,), dense), buffers)
    assert download(gpu, buffers[3]) == rows[[1, 2, 0]].tobytes()


def test_only_one_thread_writes_to_a_repeated_offset(gpu):
    import cupy

    from einwire_server.backends.gpu.scatter import last_places

    places = last_places(cupy.asarray([3, 0, -2, 4, 3, -5, 1]), 5)
    assert places.tolist() == [-1, -1, -1, 4, 3, 0, 1]


@pytest.mark.parametrize("function", ["add", "floor_divide", "maximum"])
def test_a_function_that_overwrites_its_source_allocates_nothing(gpu, function):
    a, b = np.random.default_rng(0).uniform(1, 9, (2, 300, 70))
    buffers = upload(gpu, a, b)
    run(
        gpu, Step(Op.MAP, (view_of(0, a), view_of(1, b)), view_of(0, a), function=function), buffers
    )
    assert download(gpu, buffers[0]) == getattr(np, function)(a, b).tobytes()


@pytest.mark.parametrize(("dtype", "tie"), [(np.float16, 2049), (ml_dtypes.bfloat16, 257)])
def test_a_cast_to_16_bits_rounds_once(gpu, dtype, tie):
    source = np.array([tie + 1e-7, tie, tie - 1e-7, -tie - 1e-7, 1e300, 1e-300, np.inf])
    expected = np.array([tie + 1, tie - 1, tie - 1, -tie - 1, np.inf, 0, np.inf], dtype)
    buffers = upload(gpu, source, np.zeros_like(expected))
    run(gpu, Step(Op.COPY, (view_of(0, source),), view_of(1, expected)), buffers)
    assert download(gpu, buffers[1]) == expected.tobytes()
