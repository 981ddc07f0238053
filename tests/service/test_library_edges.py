"""Assignments and library calls where a GPU's way differs from NumPy's."""

import numpy as np
import pytest
from test_linalg import close, definite, fails, sample, svd_product

import einwire
from einwire._array.dispatch import apply
from einwire.random import default_rng


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_nans_of_either_sign_are_sorted_last(client, dtype):
    x = np.array([1, -np.nan, -np.inf, np.nan, 0, -np.nan, np.inf], dtype)
    t = client.put(x)
    close(np.sort(t), np.sort(x))
    close(np.argsort(t, stable=True), np.argsort(x, stable=True))
    close(einwire.sort(t, descending=True), np.sort(x)[::-1])


def test_the_first_of_many_nans_is_the_extreme(client):
    x = sample((3, 3000))
    x[1, 1537:], x[2, 5::7] = np.nan, np.nan
    for function in (np.argmax, np.argmin):
        close(function(client.put(x), 1), function(x, 1))
        close(function(client.put(x)), function(x))


def test_complex_nans_are_searched_in_numpys_order(client):
    parts = (0, 1, np.nan)
    x = np.sort([complex(a, b) for a in parts for b in parts])
    for side in ("left", "right"):
        close(np.searchsorted(client.put(x), x, side), np.searchsorted(x, x, side))


def test_the_last_write_to_a_repeated_offset_stays(client):
    random = np.random.default_rng(0)
    offsets, values = random.integers(-9, 9, 2000), random.random(2000)
    expected = np.zeros(9)
    expected[offsets] = values
    close(apply("assign", [client.put(np.zeros(9)), offsets, values]), expected)


def test_stacks_too_large_for_the_batched_solvers(client):
    a, large = sample((2, 40, 33)), sample((2, 257, 257))
    close(svd_product(client.put(a)), svd_product(a))
    close(np.linalg.eigvalsh(client.put(definite(a))), np.linalg.eigvalsh(definite(a)))
    close(np.linalg.solve(client.put(large), large[0]), np.linalg.solve(large, large[0]))
    large[0] = 0
    fails(lambda: np.linalg.inv(client.put(large)))


def test_float32_is_factorised_in_double_precision(client):
    a = np.array([[4097, 4096], [4098, 4097]], "float32")
    close(np.linalg.inv(client.put(a)), np.linalg.inv(a))


def test_a_gpus_random_bits_are_those_of_philox(client, device):
    if device == "cpu":
        pytest.skip("the CPU has another generator")
    key = np.random.default_rng(5).integers(0, 1 << 64, 2, np.uint64)
    found = default_rng(5, device=client).integers(1 << 64, size=99, dtype="uint64")
    np.testing.assert_array_equal(found.numpy(), np.random.Philox(key=key).random_raw(396)[::4])


@pytest.mark.parametrize(("low", "high"), [(-1, 5), (0, 257), (3, 3), (4, -2)])
def test_resident_bounds_are_checked(client, low, high):
    bounds = [client.put(np.array([x])) for x in (low, high)]
    with pytest.raises(einwire.InvalidArgument):
        default_rng(0, device=client).integers(*bounds, 4, "uint8").numpy()
