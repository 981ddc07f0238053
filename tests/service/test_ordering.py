"""Sorting, searching and running totals, against NumPy."""

import numpy as np
import pytest

import einwire
from einwire._array.dispatch import apply
from einwire._array.ordering import iota
from einwire.tensor import dtypes


def same(remote, expected):
    assert isinstance(remote, einwire.RemoteTensor)
    found = remote.numpy()
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(widened(found), widened(expected))


def widened(x):
    return x.astype(dtypes.accumulator(x.dtype))


def sample(dtype, shape):
    rng = np.random.default_rng(0)
    x = rng.integers(-3, 4, shape).astype(np.complex128 if dtype.kind == "c" else np.float64)
    if dtype.kind == "c":
        x += 1j * rng.integers(-1, 2, shape)
    if dtypes.is_exact(dtype):
        return x.astype(np.int64).astype(dtype)
    x[rng.random(shape) < 0.1] = np.nan
    return x.astype(dtype)


@pytest.mark.parametrize("dtype", dtypes.SCALARS, ids=str)
def test_every_type_is_ordered_as_numpy_orders_it(client, dtype):
    x = sample(dtype, (5, 9))
    t, wide = client.put(x), widened(x)
    same(np.sort(t, axis=0), np.sort(wide, axis=0).astype(dtype))
    same(np.argsort(t), np.argsort(wide, stable=True))
    same(np.argmax(t, 1), np.argmax(wide, 1))
    same(np.argmin(t), np.argmin(wide))
    same(np.searchsorted(np.sort(t, None), t), np.searchsorted(np.sort(wide, None), wide))
    for found, expected in zip(np.nonzero(t), np.nonzero(wide), strict=True):
        same(found, expected)
    for function in (np.cumsum, np.cumprod, np.prod):
        expected = function(wide, 0)
        same(function(t, 0), expected if dtypes.is_exact(dtype) else expected.astype(dtype))


CALLS = {
    "sort": lambda x: np.sort(x, 0, kind="mergesort"),
    "argsort": lambda x: np.argsort(x, None, stable=True),
    "cumsum": lambda x: np.cumsum(x, -1, np.int8),
    "cumprod": lambda x: np.cumprod(x),
    "cumulative_sum": lambda x: np.cumulative_sum(x, axis=0, include_initial=True),
    "cumulative_prod": lambda x: np.cumulative_prod(x, axis=-1, include_initial=True),
    "prod": lambda x: np.prod(x, (0, 2), keepdims=True),
    "prod of no axes": lambda x: np.prod(x, ()),
    "prod of all": lambda x: np.prod(x),
    "searchsorted": lambda x: np.searchsorted([2, -1, 0.5], x, "right", sorter=[1, 2, 0]),
    "nonzero": lambda x: np.nonzero(x)[1],
}


@pytest.mark.parametrize("shape", [(3, 4, 2), (1, 1, 1), (0, 3, 2), (2, 3, 0), (70, 41, 53)])
@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_shapes_and_layouts(client, call, shape):
    x = sample(np.dtype("int32"), shape)
    t = client.put(x)
    same(call(t), call(x))
    same(call(t.transpose(2, 0, 1)[::2]), call(x.transpose(2, 0, 1)[::2]))


def test_descending_order_is_stable(client):
    x = np.array([[1, 3, 1, 2, 3], [0, 0, 5, 0, 5]])
    t = client.put(x)
    same(einwire.argsort(t, descending=True), np.argsort(-x, stable=True))
    same(einwire.sort(t, axis=0, descending=True), -np.sort(-x, axis=0))


def test_keepdims_and_scalars(client):
    x = sample(dtypes.INT64, (3, 4))
    same(np.argmax(client.put(x), keepdims=True), np.argmax(x, keepdims=True))
    same(np.argmin(client.put(x), 0, keepdims=True), np.argmin(x, 0, keepdims=True))
    for function in (np.argmax, np.argsort, np.cumsum, np.prod):
        same(function(client.put(np.array(2.0))), function(np.array(2.0)))
    same(np.searchsorted(client.put(np.zeros(0)), 1), np.int64(0))


@pytest.mark.parametrize("count", [0, 1, 4097, 100_003])
def test_iota(client, count):
    same(iota(client._executor, count), np.arange(count))


def test_bad_arguments_are_refused_at_the_line(client):
    t = client.put(np.ones((2, 0)))
    for call in (
        lambda: np.argmax(t, 1),
        lambda: np.sort(t, 2),
        lambda: np.sort(t, kind="bogo"),
        lambda: np.searchsorted(t, 1),
        lambda: np.cumulative_sum(t),
        lambda: apply("sort", [t], [0]),
        lambda: apply("sort", [t], [0, 2, 0]),
        lambda: apply("nonzero", [t], [1]),
    ):
        with pytest.raises(einwire.InvalidArgument):
            call()


@pytest.mark.parametrize("count", [1, 4])
def test_nonzero_with_a_wrong_count_fails(client, count):
    with pytest.raises(einwire.InvalidArgument, match="there are 3"):
        apply("nonzero", [client.put(np.arange(4))], [count]).numpy()
