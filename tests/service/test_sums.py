"""Long sums of floats do not drift."""

import math

import numpy as np
import pytest


def test_the_mean_of_many_equal_values_is_that_value(client):
    got = client.put(np.full((2, 20_000_000), 0.1, "float32")).mean(axis=-1).numpy()
    np.testing.assert_allclose(got, np.float32(0.1), rtol=3e-7)


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
@pytest.mark.parametrize(
    ("shape", "axes"),
    [
        ((2, 300_001), (1,)),
        ((300_001, 3), (0,)),
        ((9_001, 70), (0,)),
        ((3, 5_003, 40), (1,)),
        ((50_001, 3, 5), (0, 2)),
        ((701, 2, 301), (0, 2)),
        ((1_001, 701), (0, 1)),
    ],
    ids=str,
)
@pytest.mark.parametrize("step", [1, 2])
def test_a_long_sum_is_within_a_few_roundings(client, dtype, shape, axes, step):
    """Equal terms round the same way each time, and whole ones show that each is counted once."""
    value = np.dtype(dtype).type(0.1 + 0.7j if "complex" in dtype else 0.1)
    equal = client.put(np.full(shape, value))[..., ::step]
    expected = value.item() * math.prod(equal.shape[axis] for axis in axes)
    np.testing.assert_allclose(equal.sum(axis=axes).numpy(), expected, 6 * np.finfo(dtype).eps)

    whole = np.random.default_rng(0).integers(-9, 10, shape)
    got = client.put(whole.astype(dtype))[..., ::step].sum(axis=axes).numpy()
    np.testing.assert_array_equal(got, whole[..., ::step].sum(axis=axes))
