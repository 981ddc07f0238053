"""Values and shapes that CuPy alone gets wrong, through a server on the device under test."""

import numpy as np
import pytest

import einwire
from einwire.graph.elementwise import UFUNCS
from einwire.tensor import precision, subscripts
from einwire_server.backends.gpu import tables
from einwire_server.plan import planner
from einwire_server.plan.kernels.reduction import as_reduction
from einwire_server.plan.problem import Problem

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
REALS = [0.0, -0.0, 1, -1, 0.1, -2.5, 3, 5, 17, np.inf, -np.inf, np.nan]


def edge_values(dtype):
    if dtype.kind == "c":
        return np.array([complex(a, b) for a in REALS for b in REALS], dtype)
    if dtype.kind == "f":
        return np.array([*REALS, 1e-9, 1e17, -1e30], dtype)
    limits = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, limits.max, limits.min, *[-1, -3][: 2 * (limits.min < 0)]], dtype)


@pytest.mark.parametrize(
    "dtype", [np.dtype(x) for x in ["i4", "i8", "u1", "f4", "f8", "c8", "c16"]], ids=str
)
def test_every_function_of_every_pair_of_edge_values(client, dtype):
    values, wrong, compared = edge_values(dtype), {}, 0
    pairs = np.repeat(values, len(values)), np.tile(values, len(values))
    for name, ufunc in UFUNCS.items():
        if not any(loop.startswith(ufunc.nin * dtype.char) for loop in ufunc.types):
            continue
        operands = [values] if ufunc.nin == 1 else list(pairs)
        if name == "power" and dtype.kind == "i":
            operands[1] = operands[1] & 63
        expected, got = ufunc(*operands), ufunc(*map(client.put, operands)).numpy()
        is_right = got == expected
        if expected.dtype.kind in "fc":
            # The error of a complex power grows with its logarithm, in NumPy too.
            units = 256 if "power" in name and dtype.kind == "c" else 8
            tolerance = {"rtol": units * np.finfo(dtype).eps, "atol": np.finfo(dtype).tiny}
            is_right |= np.isclose(got, expected, equal_nan=True, **tolerance)
            # Beside an infinite part, the other may still differ by its rounding.
            parts = [np.isclose(f(got), f(expected), **tolerance) for f in (np.real, np.imag)]
            is_right |= np.all(parts, axis=0)
            if name in ("floor_divide", "remainder"):
                is_right &= np.isnan(expected) | (np.signbit(got) == np.signbit(expected))
        compared += 1
        for at in np.flatnonzero(~is_right)[:1]:
            wrong[name] = f"{[x[at] for x in operands]} gave {got[at]}, not {expected[at]}"
    assert (wrong, compared > 25) == ({}, True)


def test_floor_division_and_remainder(client):
    assert (client.put(np.array([1.0])) // 0.1).numpy() == 9
    assert (client.put(np.array([1e17, 5])) % [3, np.inf]).numpy().tolist() == [1, 5]


def test_complex_division_by_zero(client):
    assert (client.put(np.array([1 + 1j])) / 0j).numpy() == complex(np.inf, np.inf)


def test_complex64_powers_are_accurate(client):
    parts = np.random.default_rng(0).uniform(-9, 9, (2, 500, 2)).astype("f4")
    a, b = parts.view("c8")[..., 0]
    for exponent in (b, np.round(b.real), np.complex64(3)):
        exact = a.astype(complex) ** exponent.astype(complex)
        got = np.power(client.put(a), exponent).numpy()
        assert np.abs(got / exact - 1).max() <= 2 * np.abs(np.power(a, exponent) / exact - 1).max()


@pytest.mark.parametrize("dtype", ["?", "i1", "u8", "f2", "f4", "c16"])
def test_the_least_and_the_greatest(client, dtype):
    array = np.random.default_rng(0).integers(0, 100, (6, 5000)).astype(dtype)
    for axis in (None, 0, 1):
        np.testing.assert_array_equal(client.put(array).min(axis).numpy(), array.min(axis))
        np.testing.assert_array_equal(client.put(array).max(axis).numpy(), array.max(axis))


def test_a_long_sum_of_few_columns_is_accurate(client, device):
    if device == "cpu":
        pytest.skip("only a GPU sums in double precision")
    array = np.full((2**22, 32), 0.1, "float32")
    array[1234567] = 3
    tensor, total = client.put(array), (2**22 - 1) * float(array[0, 0]) + 3
    np.testing.assert_allclose(client.einsum("ij->j", tensor).numpy(), total, rtol=2**-23)
    assert (tensor.max(axis=0).numpy() == 3).all()


@pytest.mark.parametrize(
    ("equation", "shape"),
    [
        ("ij->j", (2**22, 32)),
        ("ij->i", (2**26, 3)),
        ("ij->i", (3, 2**26)),
        ("ij->", (2**13, 2**13)),
    ],
)
def test_a_large_reduction_fills_a_gpu(equation, shape):
    operand = einwire.Descriptor("float32", shape)
    resolved = subscripts.resolve(subscripts.parse(equation), [shape])
    problem = Problem(resolved, (operand,), precision.of_einsum([operand.dtype], None, None))
    (stage,) = planner.plan(problem, tables.rocm_engine()).stages
    (step,) = stage.loops[0].steps
    reduction = as_reduction(step)
    blocks = reduction.block_count * reduction.part_count
    assert blocks >= 1024, "several for each multiprocessor"
    assert np.prod(shape) >= 256 * blocks, "a term for every thread"
    assert (reduction.part_count > 1) == bool(step.workspace) == (stage.scratch_bytes > 0)


def test_steps_that_tempt_cupy_to_copy(client):
    """On the stand-ins, a plan fails if it allocates more than it said."""
    random = np.random.default_rng(0)
    array, powers = random.random((300, 400), "float32"), random.integers(0, 4, (300, 400))
    for function in (
        lambda x, _: np.imag(x),
        lambda x, _: x[:, ::2].sum(),
        lambda x, _: x[::2].T.max(0),
        lambda x, n: np.where(n.T > 1, x.T, 0),
        lambda _, n: n[:, ::2] ** n[:, 1::2],
        lambda x, n: np.take(x, n[:5], 1),
    ):
        got = function(client.put(array), client.put(powers)).numpy()
        np.testing.assert_allclose(got, function(array, powers), rtol=1e-6)


def test_a_sum_of_slices_keeps_to_its_planned_peak(client):
    operands = np.random.default_rng(0).integers(-2, 3, (4, 64, 64, 64)).astype(float)
    arguments = ("aef,bfg,cgh,dhe->ab", *operands)
    limit = client.explain(*arguments).peak_bytes * 3 // 4
    assert client.explain(*arguments, memory_limit=limit).slices > 1
    got = client.einsum(*arguments, memory_limit=limit)
    np.testing.assert_array_equal(got, np.einsum(*arguments, optimize=("greedy", 2**40)))


@pytest.mark.slow
def test_a_take_of_more_than_32_bits_of_elements(client, device):
    if device == "cpu" or client.capabilities().devices[0].memory_bytes <= 8 << 30:
        pytest.skip("needs a GPU with more than 8 GiB")
    random = np.random.default_rng(0)
    array, indices = random.integers(0, 256, (2, 4, 2**20), "uint8"), random.integers(-4, 4, 2049)
    got = np.take(client.put(array), indices, 1)
    np.testing.assert_array_equal(got[:, :, ::9973].numpy(), array[:, :, ::9973][:, indices])
    np.testing.assert_array_equal(got[:, -2:].numpy(), array[:, indices[-2:]])


@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("function", [np.tan, np.tanh, np.arccosh])
def test_complex_functions_far_out_along_the_axes(client, function, dtype):
    far = [0.5, 1000, -1000, np.inf, np.nan]
    x = np.array([complex(*pair) for y in far for pair in ((0, y), (y, 0))], dtype)
    with np.errstate(all="ignore"):
        expected = function(x)
    found = function(client.put(x)).numpy()
    np.testing.assert_allclose(found.view(x.real.dtype), expected.view(x.real.dtype), 1e-5)
