"""Promotion, rounding and norms of the floats that ml_dtypes adds, whichever version it is."""

import itertools

import ml_dtypes
import numpy as np
import pytest

import einwire
from einwire.tensor import dtypes, promotion
from einwire.v1 import service_pb2 as pb
from einwire_server.backends import conversions

SMALL = [dtypes.BFLOAT16, *dtypes.NARROW_FLOATS]
IS_RECENT = np.lib.NumpyVersion(ml_dtypes.__version__) >= "0.7.0"
each_type = pytest.mark.parametrize("dtype", SMALL, ids=str)


def magnitudes(dtype):
    """Return the type's finite values from zero up, in the order of their codes."""
    codes = np.arange(1 << ml_dtypes.finfo(dtype).bits - 1, dtype=f"u{dtype.itemsize}")
    with np.errstate(invalid="ignore"):
        values = codes.view(dtype).astype(float)
    return values[np.isfinite(values)]


def near_ties(dtype, source="float64"):
    """Return numbers on and just beside each tie, and the values that they must round to."""
    values = magnitudes(dtype)
    low, high = values[:-1], values[1:]
    ties, even = (low + high) / 2, np.where(np.arange(len(low)) % 2, high, low)
    if np.dtype(source).kind == "f":
        below, above = np.nextafter(ties, 0), np.nextafter(ties, np.inf)
    else:
        whole = (high - low >= 2) & (ties < np.iinfo(source).max)
        low, high, even, ties = low[whole], high[whole], even[whole], ties[whole].astype(source)
        below, above = ties - 1, ties + 1
    given, expected = np.concatenate([below, ties, above]), np.concatenate([low, even, high])
    if given.dtype.kind == "u":
        return given, expected
    return np.concatenate([given, -given]), np.concatenate([expected, -expected])


def test_two_small_floats_give_one_that_holds_both(client):
    held = {dtype: set(magnitudes(dtype)) for dtype in SMALL}
    for dtype in (dtypes.BFLOAT16, np.dtype(ml_dtypes.float8_e5m2)):
        held[dtype].add(np.inf)
    for a, b in itertools.product(SMALL, repeat=2):
        expected = a if held[a] >= held[b] else b if held[b] >= held[a] else np.dtype("float32")
        x, y = client.put(np.float32([1]).astype(a)), client.put(np.float32([2]).astype(b))
        for result, values in [
            (x + y, [3]),
            (np.where(x < y, x, y), [1]),
            (np.concatenate([x, y]), [1, 2]),
        ]:
            got = result.numpy()
            assert (result.dtype, got.dtype) == (expected, expected)
            assert got.astype(float).tolist() == values


@pytest.mark.skipif(not IS_RECENT, reason="older versions of ml_dtypes promote differently")
@each_type
def test_result_types_are_those_of_a_recent_ml_dtypes(dtype):
    for other in (*dtypes.SCALARS, int, float, complex):
        for ufunc in (np.add, np.divide, np.power, np.maximum, np.less):
            expected = ufunc.resolve_dtypes((dtype, other, None))
            assert promotion.loop_types(ufunc.__name__, [dtype, other]) == expected
    for others in itertools.combinations(dtypes.SCALARS, 2):
        assert promotion.common_type([dtype, *others]) == np.result_type(dtype, *others)


@each_type
@pytest.mark.parametrize("source", ["float64", "int32", "int64", "uint64"])
def test_conversions_round_once(client, dtype, source):
    given, expected = near_ties(dtype, source)
    for got in (
        dtypes.rounded(given, dtype),
        dtypes.rounded(given.tolist(), dtype),
        client.put(given).astype(dtype).numpy(),
        client.einsum("i->i", given, dtype=dtype, casting="unsafe"),
    ):
        assert got.dtype == dtype
        np.testing.assert_array_equal(got.astype(float), expected)


@pytest.mark.parametrize("dtype", dtypes.NARROW_FLOATS, ids=str)
def test_the_table_for_gpus_rounds_once(dtype):
    given, expected = near_ties(dtype)
    bits, shift = given.view("uint64"), conversions.KEY_SHIFT
    keys = bits >> shift | (bits % (1 << shift) > 0)
    got = conversions.narrowing(dtype)[keys].view(dtype)
    np.testing.assert_array_equal(got.astype(float), expected)


def test_python_numbers_round_once(client):
    zero = client.put(np.zeros((), dtypes.BFLOAT16))
    assert float(zero + 257.0000001) == 258
    assert float(zero + (257 * 2**70 + 1)) == 258 * 2**70
    with pytest.raises(einwire.InvalidArgument, match="outside the range"):
        zero + 10**400


def test_special_values_and_ordinary_types_convert_as_in_numpy():
    got = dtypes.rounded([np.nan, np.inf, -1e300, -1e-300, -0.0], dtypes.BFLOAT16)
    assert str(got.astype(float).tolist()) == "[nan, inf, -inf, -0.0, -0.0]"
    with pytest.raises(OverflowError):
        dtypes.rounded(300, dtypes.UINT8)


def test_listed_values_round_once(stub):
    operand = {"spec": {"dtype": "DATA_TYPE_BFLOAT16"}, "values": {"reals": [257.0000001]}}
    reply = stub.Einsum(pb.EinsumRequest(subscripts="->", operands=[operand]), timeout=60)
    assert list(reply.result.values.reals) == [258]


@pytest.mark.parametrize(
    ("dtype", "value", "result"),
    [
        *((dtype, float(ml_dtypes.finfo(dtype).max), "float32") for dtype in dtypes.NARROW_FLOATS),
        ("float8_e4m3fn", 96, "float32"),
        ("float16", 4096, "float16"),
        ("float16", 2.0**-20, "float16"),
        ("bfloat16", 2.0**100, "bfloat16"),
        ("bfloat16", 2.0**-100, "bfloat16"),
        ("int8", -128, "float64"),
        ("bool", True, "float64"),
        ("complex64", 3 + 4j, "float32"),
    ],
    ids=str,
)
def test_a_norm_does_not_overflow_on_its_way(client, dtype, value, result):
    array = np.full((4, 4), value).astype(dtype)
    for x in (client.put(array), array):
        whole = np.asarray(einwire.linalg.norm(x))
        rows = np.asarray(einwire.linalg.norm(x, axis=-1, keepdims=True))
        assert (whole.dtype, rows.dtype) == (result, result)
        assert float(whole) == 4 * abs(value)
        assert rows.astype(float).tolist() == [[2 * abs(value)]] * 4


@pytest.mark.parametrize("name", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2fnuz"])
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_value_has_its_own_neighbours(client, name):
    size = np.dtype(name).itemsize
    values = np.arange(256**size, dtype=f"u{size}").view(name)[:, None]
    goals = np.array([-np.inf, -1, 0, 1, np.inf, np.nan]).astype(name)
    got, expected = np.nextafter(client.put(values), goals).numpy(), np.nextafter(values, goals)
    np.testing.assert_array_equal(got.astype("f8"), expected.astype("f8"))
