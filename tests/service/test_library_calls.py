"""What all library calls share: the budget, deadlines, threads and cached plans."""

import numpy as np
import pytest

import einwire
from observing import observed
from servers import eventually


@pytest.fixture(scope="module")
def small(limit_flag):
    with observed(f"{limit_flag}=32MiB", "--threads=1") as server:
        yield server


@pytest.fixture
def tight(small):
    with einwire.connect(small.address, timeout=120) as client:
        yield client


@pytest.mark.parametrize(
    ("call", "shape"),
    [
        (lambda t: np.linalg.svd(t).S, (800, 800)),
        (np.linalg.det, (1500, 1500)),
        (np.fft.fft, (500_009,)),
        (np.argsort, (1_500_000,)),
    ],
)
def test_a_librarys_temporaries_count_in_the_budget(tight, call, shape):
    """Each call's operand and results alone would fit."""
    with pytest.raises(einwire.ResourceExhausted, match="needs"):
        call(tight.put(np.ones(shape))).numpy()
    assert float(np.linalg.det(tight.put(np.eye(3)))) == 1


def test_a_stack_needs_the_temporaries_of_only_one_tile(tight):
    stack = tight.put(np.tile(2 * np.eye(8), (40_000, 1, 1)))
    np.testing.assert_allclose(np.linalg.det(stack).numpy(), np.full(40_000, 256))


def test_a_deadline_acts_between_tiles(small):
    with einwire.connect(small.address, timeout=1) as client:
        # Hours of work.
        stack = np.broadcast_to(client.put(np.eye(400)), (2_000_000, 400, 400))
        with pytest.raises(einwire.DeadlineExceeded):
            np.linalg.det(stack).numpy(timeout=60)
        eventually(lambda: small.metric("memory_used_bytes") < 4 << 20)


def test_a_seed_gives_the_same_numbers_with_any_threads(client, tight):
    def draws(device, seed):
        rng, count = device.xp.random.default_rng(seed), 400_003
        found = rng.normal(size=count), rng.normal(size=count), rng.integers(9, size=count)
        return np.stack([x.numpy() for x in found])

    first = draws(client, 5)
    np.testing.assert_array_equal(draws(tight, 5), first)
    assert (first[0] != first[1]).all()
    assert (draws(client, 6)[:2] != first[:2]).all()


def test_random_numbers_in_a_loop_are_planned_once(small, tight):
    rng = einwire.random.default_rng(0, device=tight)
    values = [float(rng.normal(size=(3, 5)).sum()) for _ in range(2)]
    planned = small.metric("plan_cache_misses_total")
    values += [float(rng.normal(size=(3, 5)).sum()) for _ in range(5)]
    assert (len(set(values)), small.metric("plan_cache_misses_total")) == (7, planned)
