"""The namespace's functions against NumPy: values, types, refusals, and which results are views."""

import asyncio
import gc
import weakref

import ml_dtypes
import numpy as np
import pytest

import einwire
import function_list

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.filterwarnings("ignore:'where' used without"),
    pytest.mark.filterwarnings("ignore::numpy.exceptions.ComplexWarning"),
]
RANDOM = np.random.default_rng(0)
OPERANDS = {
    "a": RANDOM.normal(size=(2, 3, 4)) * 20,
    "m": RANDOM.normal(size=(3, 4)).astype("float32"),
    "z": (RANDOM.normal(size=(3, 4)) + 9j * RANDOM.normal(size=(3, 4))).astype("complex64"),
    "i": np.int8([[5, -7, 5, 125], [0, 15, -7, 25], [5, -7, 5, 125]]),
    "k": np.int64([2, 0, 3, 1]),
    "u": np.uint64([2**63 + 1, 2**63, 1, 2**64 - 1]),
    "b": np.array([[True, False, True, True], [False] * 4, [True] * 4]),
    "n": np.array([1.5, np.nan, -np.inf, 2.5, np.nan, 1.5, 0.0]),
    "h": np.float16([0, 1, -2, 65504]),
    "s": np.array(2.5),
    "empty": np.zeros((0, 3)),
}
# Each line is evaluated with the operands here, and again with them on the server.
CASES = """
np.add(i, i, dtype="int16")
np.divide(i, 3, dtype="float32")
np.absolute(z, dtype="float32")
np.multiply(m, 2.5, dtype=int, casting="unsafe")
np.less(m, 0.5, dtype=bool)
np.divide(m, i, out=np.ones_like(m), where=i != 0)
np.sqrt(m, np.zeros_like(a), where=b)
np.radians(i), np.degrees(m), np.ldexp(m, k), np.ldexp(h, 2)
np.nextafter(h, np.float16(np.inf)), np.nextafter(h, -h)
i << k, 1 << k, i >> 9, 64 >> k, divmod(m, 0.3)
np.floor(i), np.ceil(b), np.sign(n), np.sign(z)
np.clip(i, -300, 20), np.clip(i, 0.5, None), i.clip(max=k), np.clip(n, 2, 1)
np.clip(m, a_min=m[0], a_max=np.nan)
m.clip()
np.isposinf(-n), np.isneginf(n), np.isreal(z * b), np.iscomplex(z * b), np.isreal(i)
xp.ascontiguousarray(m.T), xp.ascontiguousarray(s)
np.round(a, 2), np.round(m, 1), np.around(a, -1), np.round(n), np.round(h, 1)
np.round(i, -1), np.round(z, 1), np.round(b), round(s[()], 0)
np.round(np.where(k > 1, complex(1.26, np.inf), complex(1.26, np.nan)), 1).real.copy()
i.round()
m.real
m.imag
m.conj()
z.conj()
m.astype("float32", copy=False)
m.astype("float32")
m.astype("float64", order="F").T.reshape(-1, copy=False)
np.copy(a[1])
a.T.ravel()
a[1].ravel()
k[::2].ravel()
m.T.ravel("F")
a.flatten()
a.flatten("F")
a.reshape(4, 6, copy=True)
a.mT
np.moveaxis(a, [0, 1], [-1, 0])
np.expand_dims(m, (0, -1))
a[:1, :, :1].squeeze()
np.squeeze(a[:1, :1], 1)
np.flip(a, (0, 2))
np.flip(m)
np.broadcast_to(k, (2, 1, 4))
np.broadcast_arrays(m, k[None], 2)[0]
np.unstack(a, axis=1)
np.concatenate([i, m], dtype="float64"), np.stack([b, b], -1, dtype="uint8")
np.concatenate(a, axis=1)
np.roll(a, 5), np.roll(a, (1, -2), (0, 2)), np.roll(m, (1, 1), 1), np.roll(empty, 1, 0)
np.roll(m, 4, 1)
np.tile(m, (2, 1, 3)), np.tile(a, 2), np.tile(s, 3), np.tile(m, (0, 2))
np.tile(m, 1)
np.repeat(m, 2), m.repeat(k, 1), np.repeat(m, [0, 2, 1], 0), np.repeat(s, 2), m.repeat(k * 0, 1)
np.repeat(k, 1)
np.diff(a, 2), np.diff(b, axis=0), np.diff(i, prepend=0, append=m), np.diff(k, 9)
np.take(a, 1, axis=1)
np.take(m, i, mode="wrap"), m.take(i, 1, mode="clip"), m.take(k.astype("uint64"))
np.take_along_axis(m, np.argsort(m), 1), np.take_along_axis(a, k.reshape(1, 1, 4) % 3, 1)
np.take_along_axis(m, -k, None)
np.where(b), np.where(b, 1, 0.5), np.count_nonzero(i, 0), np.count_nonzero(z, keepdims=True)
np.unique(i, True, True, True), np.unique(n, True, True, True), np.unique(n, equal_nan=False)
np.unique(i, True, True, True, axis=0), np.unique(i, True, True, True, axis=-1)
np.unique(empty, True, True, True), np.unique(b), np.unique(z), np.unique(s, return_inverse=True)
np.unique_all(n), np.unique_counts(i), np.unique_inverse(b), np.sort(np.unique_values(i))
np.isin(i, [5, 300, 0]), np.isin(n, n[:2], invert=True), np.isin(2, k), np.isin(i, empty)
np.isin(u, u[:1]), np.isin(k - 1, u), np.isin(k, [0.5, 2.0]), np.isin(i, b)
np.var(a), a.std((0, 2), ddof=1, keepdims=True), np.var(z, 0), i.std(1), b.var(), np.var(s)
np.std(m, correction=0.5), np.var(m, dtype="float64"), np.var(k, ddof=7), empty.std(0)
np.var(m, 1, where=b), np.std(m, 0, mean=m.mean(0, keepdims=True)), np.var(z, where=b, ddof=1)
np.var(k + 1e9)
m.sum(0, where=b, initial=2), np.mean(m, 1, where=b), np.mean(i, where=k > 0), b.sum(where=k > 1)
m.max(1, where=b, initial=-9), np.min(empty, 0, initial=3), i.prod(1, where=b, initial=2)
np.sum(m, 0, None, np.zeros_like(k, "float32")), np.max(m, 1, keepdims=np._NoValue)
b.all(1), b.any(0, keepdims=True), np.all(n), np.any(z), empty.all(0), empty.any(), empty.all(1)
np.all(m > 0, 1, where=b), np.any(m > 0, 1, where=b)
m.sum(())
m.max(())
b.all(())
np.vecdot(z, z), np.vecdot(a, m[:, :1], axis=-2), np.vecdot(i, k, keepdims=True)
np.matmul(i, i.T, dtype="int32")
np.add.reduce(i), np.multiply.reduce(m, 1), np.maximum.reduce(a, (0, 1)), np.add.reduce(s)
np.logical_and.reduce(i, 1), np.logical_or.reduce(empty), np.logical_xor.reduce(b, None)
np.bitwise_and.reduce(u), np.bitwise_xor.reduce(i, 1, where=b, initial=3), np.fmax.reduce(n)
np.logaddexp.reduce(a, 1, keepdims=True), np.logaddexp.reduce(empty)
np.add.accumulate(i, 1), np.maximum.accumulate(a, 1), np.fmin.accumulate(n)
np.subtract.outer(k, m), np.greater.outer([1, 2], k)
np.zeros_like(i), np.ones_like(m, shape=3), np.full_like(i, 2.7), np.full_like(m, k)
np.tril(a), np.triu(b, 1), np.tril(k, -1), np.triu(m, -99), np.tril(n[:, None] * k)
np.meshgrid(k, m[0, :3], s), np.meshgrid(k, [1, 2], indexing="ij", sparse=True)
np.linspace(m[0], 3, 5, axis=1), np.linspace(s, k, 3, False, True)
xp.asarray(m)
xp.asarray(m.T, order="C")
xp.asarray(m, copy=True)
xp.array(k, ndmin=3)
xp.asarray([[s, 1], (k[0], 2)]), xp.asarray([k, [1, 2, 3, 4]], dtype="int8")
xp.asarray([2**63, 1], dtype="uint64"), xp.asarray(True), xp.asarray([]), xp.from_dlpack(np.eye(2))
xp.zeros((2, 0)), xp.ones(3, bool), xp.full((2, 3), [1, 2, 3]), xp.full((), 1j), xp.full(2, s)
xp.arange(5), xp.arange(9, 0, -2, "uint8"), xp.arange(0.1, 1, 0.07), xp.arange(2, dtype=bool)
xp.arange(-3, 3, 0.5, dtype=int), xp.arange(1, 9, 0.1, dtype="float16"), xp.arange(3, 1)
xp.arange(2**62, 2**62 + 3), xp.arange(np.float32(3)), xp.arange(k[2]), xp.arange(0, 1, np.inf)
xp.linspace(0, 1, 7), xp.linspace(-3, 3, 5, dtype=int), xp.linspace(1j, 2, 1), xp.linspace(0, 1, 0)
xp.eye(3), xp.eye(2, 4, 1, bool), xp.eye(3, k=-5), xp.eye(0), np.ones(2, like=m)
"""
REFUSED = """
np.add(m, 1, dtype=int)
np.add(m, 1, where=k)
np.clip(m, 0, 1, dtype=int)
m.astype(int, casting="safe")
a.T.reshape(-1, copy=False)
np.moveaxis(a, [0, 1], 0)
np.expand_dims(m, 3)
m.squeeze(0)
k.mT
np.broadcast_to(m, (4,))
np.stack([m, m], dtype=int)
np.tile(m, -1)
np.repeat(m, k - 1, 1)
np.repeat(m, k, 0)
np.diff(s)
np.diff(m, -1)
np.take(m, m)
np.take_along_axis(m, k, 1)
np.where(b, 1)
np.var(m, ddof=1, correction=1)
m.max(where=b)
k.sum(where=b)
np.vecdot(m, m.T)
np.fmax.reduce(empty)
xp.zeros(-1)
xp.asarray([300], dtype="int8")
xp.asarray([1], copy=False)
xp.asarray(m, "float64", copy=False)
xp.asarray([k, s])
xp.arange(3, dtype=bool)
xp.linspace(0, 1, -1)
np.meshgrid(k, indexing="yx")
range(s)
range(k)
"""


def evaluated(line, xp):
    """Return a line's results as a flat list, and the operands that it names."""
    code = compile(line, "<case>", "eval")
    operands = {name: xp.array(OPERANDS[name]) for name in code.co_names if name in OPERANDS}
    return flat(eval(code, {"np": np, "xp": xp, **operands})), operands


def flat(value):
    return [x for item in value for x in flat(item)] if isinstance(value, tuple) else [value]


def assert_same(tensor, expected):
    assert isinstance(tensor, einwire.RemoteTensor)
    got, expected = tensor.numpy(), np.asarray(expected)
    if expected.dtype.kind in "fc" and expected.itemsize > 2:
        np.testing.assert_allclose(got, expected, 16 * np.finfo(expected.dtype).eps, strict=True)
    else:
        np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("line", CASES.strip().splitlines())
def test_results_and_writes_to_them_are_numpys(client, line):
    wanted, arrays = evaluated(line, np)
    results, tensors = evaluated(line, client.xp)
    for result, expected in zip(results, wanted, strict=True):
        assert_same(result, expected)
    for result, expected in zip(results, wanted, strict=True):
        if isinstance(expected, np.ndarray) and not expected.flags.writeable:
            with pytest.raises(ValueError, match="read-only"):
                result[...] = 1
        else:
            result[...] = np.asarray(expected)[...] = 1
    for name, array in arrays.items():
        assert_same(tensors[name], array)


@pytest.mark.parametrize("line", REFUSED.strip().splitlines())
def test_what_numpy_refuses_is_refused_at_its_line(client, line):
    with pytest.raises((TypeError, ValueError, IndexError, OverflowError)):
        evaluated(line, np)
    with pytest.raises(einwire.InvalidArgument):
        evaluated(line, client.xp)
    client.sync()


def test_nothing_large_travels(client):
    xp, before = client.xp, client.stats()
    grid = xp.eye(300) + xp.tril(xp.ones((300, 300))) * xp.linspace(0, 1, 300) + xp.arange(300)
    results = [xp.unique_all(grid), xp.repeat(grid, xp.arange(300) % 3, axis=0), grid.std(0)]
    results += [xp.isin(grid, grid[0]), xp.asarray([grid, grid]), xp.roll(grid, 7)]
    client.sync()
    after = client.stats()
    assert after.bytes_sent - before.bytes_sent < 100
    assert after.bytes_received - before.bytes_received < 100


def test_methods_that_write_or_download(client):
    tensor = client.put(np.array([[3, 1], [2, 0]]))
    tensor.T[0].sort()
    tensor[1, 1:].fill(7.9)
    assert tensor.tolist() == np.from_dlpack(tensor).tolist() == [[2, 1], [3, 7]]
    assert (tensor.item(2), tensor.item(1, 1), "abc"[tensor[0, 1]]) == (3, 7, "b")
    assert (tensor.nbytes, tensor.itemsize, round(tensor.mean())) == (32, 8, 3)
    assert not np.from_dlpack(tensor, copy=False).flags.writeable


@pytest.mark.filterwarnings("ignore::PendingDeprecationWarning")
def test_a_product_with_a_matrix_is_refused(client):
    tensor, matrix = client.xp.ones((2, 2)), np.matrix([[1, 2], [3, 4]])
    for left, right in ((tensor, matrix), (matrix, tensor)):
        with pytest.raises(TypeError, match="write @"):
            left * right
    assert (tensor + matrix).tolist() == [[2, 3], [4, 5]]


def test_small_floats(client):
    xp, bfloat16 = client.xp, ml_dtypes.bfloat16
    tensor = xp.arange(256, dtype=bfloat16)
    assert_same(tensor.var(), np.arange(256).var().astype(bfloat16))
    assert_same(xp.nextafter(tensor[1], tensor[2]), bfloat16(1 + 2**-7))
    assert_same(xp.add(xp.ones(1, "float32"), 2, dtype=bfloat16), np.full(1, 3, bfloat16))
    assert xp.finfo(tensor).eps == 2**-7
    assert xp.isdtype(tensor.dtype, ("bool", "real floating"))
    assert not xp.isdtype(tensor.dtype, xp.float16)
    assert (xp.result_type(tensor, 1.0), xp.result_type(tensor, xp.float16)) == (bfloat16, "f4")
    assert (xp.can_cast(tensor, xp.float32), xp.can_cast(tensor, xp.float16)) == (True, False)


def test_the_namespace_and_the_device(client, server):
    xp = client.xp
    tensor, info = xp.arange(3), xp.__array_namespace_info__()
    assert tensor.__array_namespace__(api_version="2024.12") is xp
    assert tensor.device is info.default_device() is client
    assert (info.devices(), [*info.dtypes(kind="bool")]) == ((client,), ["bool"])
    assert xp.asarray(tensor) is tensor.to_device(client) is tensor
    assert all(hasattr(einwire, name) for name in xp.__all__)
    assert type(einwire.zeros(2)) is type(einwire.arange(2, device="cpu")) is np.ndarray
    with pytest.raises(ValueError, match="2020"):
        tensor.__array_namespace__(api_version="2020.10")
    with pytest.raises(TypeError, match="einwire client"):
        xp.zeros(2, device="cpu")
    with einwire.connect(server.address) as other:
        moved = tensor.to_device(other)
        for there in (
            moved,
            xp.asarray(moved),
            xp.astype(tensor, int, device=other),
            xp.zeros_like(moved) + einwire.arange(3, device=other),
        ):
            assert (there.device, there.tolist()) == (other, [0, 1, 2])


def test_a_client_lasts_as_long_as_its_tensors_and_no_longer(server):
    gc.disable()
    try:
        xp = einwire.connect(server.address).xp
        tensor = xp.ones(2)
        executor = weakref.ref(tensor._executor)
        assert tensor.device.xp is xp
        del xp
        assert type(tensor.device) is einwire.Client
        assert tensor.device is tensor.device
        assert (tensor + tensor.__array_namespace__().ones(2)).tolist() == [2, 2]
        del tensor
        assert executor() is None
    finally:
        gc.enable()


def test_asyncio(server):
    async def program():
        client = einwire.aio.connect(server.address)
        tensor = client.xp.arange(3) + einwire.ones(3, device=client)
        assert (tensor.device, tensor.__array_namespace__()) == (client, client.xp)
        del client
        async with tensor.device as again:
            assert await again.einsum("i->", tensor, keep=False) == 6
            assert await again.xp.unique(tensor).sum().numpy() == 6

    asyncio.run(program())


def test_the_list_of_functions_is_current():
    page = function_list.PAGE.read_text()
    assert page == function_list.updated(page), "run python tests/support/function_list.py"
