"""The tiles of a take."""

import dataclasses
import math
import tracemalloc

import numpy as np
import pytest

from einwire import Descriptor
from einwire.graph import rows, table
from einwire.tensor.errors import InvalidIndex
from einwire.wire import arrays
from einwire_server.backends import open_backend
from einwire_server.backends.cpu.backend import CpuBackend, cpu_engine
from einwire_server.backends.gpu.tables import cuda_engine
from einwire_server.plan import applying
from einwire_server.plan.problem import Applied

# Outer, picked and inner, and the count of indices.
LARGE = [
    ((1 << 21, 3, 1), 2),
    ((1, 1000, 1), 1 << 21),
    ((1, 3, 1 << 22), 2),
    ((3, 5, 1 << 20), 1),
]


@pytest.fixture(scope="module")
def backend(device):
    return open_backend(device, threads=3)


def plan(engine, shape, count, dtype="float32"):
    operands = Descriptor(dtype, shape), Descriptor("int64", (count,))
    operation = table.check("take", operands, rows.Parameters((1,)), any_layout=False)
    return applying.plan(Applied(operation, operands, kept=False), engine)


def take(backend, engine, source, indices):
    made = plan(engine, source.shape, len(indices))
    buffers = [backend.upload(x.nbytes, [arrays.bytes_of(x)]) for x in (source, indices)]
    got, memory = arrays.allocate(Descriptor(source.dtype, made.result.sizes))
    arrays.fill(memory, backend.download(backend.run(made, buffers, int), len(memory)))
    return got


@pytest.mark.parametrize("seed", range(4))
def test_any_tiles_give_numpy_s_values(backend, seed):
    random = np.random.default_rng(seed)
    for _ in range(25):
        *shape, count = map(int, random.choice([1, 2, 3, 7, 10], 4))
        source = random.random(shape, "f4")
        indices = random.integers(-shape[1], shape[1], count)
        rates = dataclasses.replace(backend.engine.rates, memory_s=10 ** random.uniform(-6, -3))
        got = take(backend, dataclasses.replace(backend.engine, rates=rates), source, indices)
        np.testing.assert_array_equal(got, source.take(indices, 1), strict=True)


@pytest.mark.parametrize("shape", [(2, 3, 4), (2, 3, 0), (0, 3, 4), (1, 3, 1)])
@pytest.mark.parametrize("indices", [[], [2, -3], [3], [0, -4], [1, 1 << 62]])
def test_an_index_is_refused_where_numpy_refuses_it(backend, shape, indices):
    source, indices = np.ones(shape, "f4"), np.array(indices, "i8")
    try:
        expected = source.take(indices, 1)
    except IndexError:
        with pytest.raises(InvalidIndex, match=f"index {indices[-1]} is outside"):
            take(backend, backend.engine, source, indices)
    else:
        np.testing.assert_array_equal(take(backend, backend.engine, source, indices), expected)


@pytest.mark.parametrize(("shape", "count"), LARGE)
def test_a_large_take_is_shared_checked_often_and_makes_no_temporary(shape, count):
    backend, checks = CpuBackend(2), []
    made = plan(backend.engine, shape, count)
    buffers = [np.ones(shape, "f4").ravel().view("u1"), np.zeros(count, "i8").view("u1")]
    tracemalloc.start()
    got = backend.run(made, buffers, lambda: checks.append(1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (got.view("f4") == 1).all()
    assert peak <= got.nbytes + (64 << 10) <= made.work_bytes + (64 << 10)
    assert made.stages[-1].threads == 2
    assert len(checks) >= 4


@pytest.mark.parametrize("engine", [cpu_engine(1), cuda_engine(90, cutensor=False)])
@pytest.mark.parametrize(
    ("shape", "count"),
    [((2, 4, 1 << 20), 2049), ((1 << 33, 4, 1), 1), ((1, 4, 1), 1 << 33), ((2, 2, 1 << 33), 3)],
)
def test_the_tiles_of_a_huge_take_are_short_and_fit_32_bits(engine, shape, count):
    (stage,) = plan(engine, shape, count, "uint8").stages
    written = [(loop.tiles, math.prod(loop.steps[0].target.sizes)) for loop in stage.loops]
    assert sum(tiles * size for tiles, size in written) == shape[0] * count * shape[2]
    assert all(math.prod(x.sizes) <= 1 << 31 for loop in stage.loops for x in loop.steps[0].views)
    assert stage.seconds / sum(tiles for tiles, _ in written) < 0.1
