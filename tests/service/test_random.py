"""Random numbers, against their distributions."""

import numpy as np
import pytest
from scipy import stats

import einwire
from einwire.random import default_rng

# Several blocks, the last of them short.
COUNT = 400_003


def test_without_a_device_it_is_numpys():
    assert default_rng(1).random() == np.random.default_rng(1).random()


@pytest.mark.parametrize(
    ("draw", "distribution", "dtype"),
    [
        (lambda rng: rng.random(COUNT, "float32"), stats.uniform(), "float32"),
        (lambda rng: rng.uniform(-1, 3, COUNT), stats.uniform(-1, 4), "float64"),
        (lambda rng: rng.standard_normal(COUNT, "float32"), stats.norm(), "float32"),
        (lambda rng: rng.normal(2, 5, COUNT), stats.norm(2, 5), "float64"),
    ],
)
def test_floats_have_their_distribution(client, draw, distribution, dtype):
    x = draw(default_rng(0, device=client)).numpy()
    assert (x.shape, x.dtype) == ((COUNT,), dtype)
    assert stats.kstest(x, distribution.cdf).pvalue > 1e-4
    assert len(np.unique(x)) > 0.9 * COUNT


def test_integers_are_unbiased(client):
    # Taking 64 bits modulo this span would put half of the numbers in its first third.
    x = default_rng(0, device=client).integers(3 << 62, size=30_000, dtype="uint64").numpy()
    assert stats.chisquare(np.bincount((x >> 62).astype(int))).pvalue > 1e-4


@pytest.mark.parametrize(
    ("arguments", "least", "most"),
    [
        ({"low": 256, "dtype": "uint8"}, 0, 255),
        ({"low": -2, "high": 2, "endpoint": True}, -2, 2),
        ({"low": 2, "dtype": "bool"}, 0, 1),
        ({"low": 2**64 - 2, "high": 2**64, "dtype": "uint64"}, 2**64 - 2, 2**64 - 1),
        ({"low": -(2**63), "high": 1 - 2**63}, -(2**63), -(2**63)),
    ],
)
def test_integers_reach_their_bounds(client, arguments, least, most):
    x = default_rng(0, device=client).integers(size=9000, **arguments).numpy()
    assert (x.dtype, int(x.min()), int(x.max())) == (arguments.get("dtype", "int64"), least, most)


def test_parameters_may_be_arrays_here_or_there(client):
    rng, low = default_rng(0, device=client), np.array([-5, 0, 100], "int8")
    for put in (np.asarray, client.put):
        x = rng.integers(put(low), put(low + 2), (90_001, 3), "int16").numpy()
        assert (x.min(0).tolist(), x.max(0).tolist()) == (low.tolist(), (low + 1).tolist())
        assert (np.floor(rng.uniform(put(low), low + 1, (9, 3)).numpy()) == low).all()
        assert rng.normal(put(low), 0).numpy().tolist() == low.tolist()
    assert (rng.random().shape, rng.integers(3, size=(0, 2)).numpy().shape) == ((), (0, 2))
    out = client.put(np.full(4, 7.0))
    assert rng.random(out=out) is out
    assert out.numpy().max() < 1


def test_bad_parameters_are_refused(client):
    rng = default_rng(0, device=client)
    for call in (
        lambda: rng.normal(0, -1),
        lambda: rng.uniform(0, np.inf),
        lambda: rng.uniform([0, 0], 1, 3),
        lambda: rng.random(-1),
        lambda: rng.random(2, "int32"),
        lambda: rng.integers(0),
        lambda: rng.integers(300, dtype="uint8"),
        lambda: rng.integers(client.put(np.array([2, 0], "uint8"))).numpy(),
    ):
        with pytest.raises(einwire.InvalidArgument):
            call()
