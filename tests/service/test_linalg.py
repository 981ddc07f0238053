"""Linear algebra, against NumPy."""

import numpy as np
import pytest
from numpy import linalg

import einwire
from einwire._array.dispatch import apply


def sample(shape, dtype="float64", seed=0):
    rng = np.random.default_rng(seed)
    x = 3 * rng.standard_normal(shape)
    if np.dtype(dtype).kind == "c":
        x = x + 3j * rng.standard_normal(shape)
    return x.astype(dtype)


def close(found, expected):
    if isinstance(expected, tuple):
        assert getattr(found, "_fields", None) == getattr(expected, "_fields", None)
        for pair in zip(found, expected, strict=True):
            close(*pair)
        return
    assert isinstance(found, einwire.RemoteTensor)
    found, expected = found.numpy(), np.asarray(expected)
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    tolerance = 2e-3 if expected.dtype.char in "fF" else 1e-8
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def definite(a):
    return a @ np.conj(a).swapaxes(-1, -2) + np.eye(a.shape[-2], dtype=a.dtype)


def sizes(results):
    """Vectors are unique only up to a phase."""
    return type(results)(*map(abs, results))


def eig_residual(a):
    values, vectors = linalg.eig(a)
    return a @ vectors - vectors * values[..., None, :], np.sort(abs(values))


def svd_product(a, **options):
    u, s, vh = linalg.svd(a, full_matrices=False, **options)
    return u * s[..., None, :] @ vh, s


SQUARE = {
    "inv": linalg.inv,
    "det": linalg.det,
    "slogdet": linalg.slogdet,
    "cholesky": lambda a: linalg.cholesky(np.triu(np.ones(a.shape[-2:], a.dtype)).T * definite(a)),
    "cholesky upper": lambda a: linalg.cholesky(
        np.triu(np.ones(a.shape[-2:], a.dtype)) * definite(a), upper=True
    ),
    "solve vector": lambda a: linalg.solve(a, sample(a.shape[-1], "float32")),
    "solve broadcast": lambda a: linalg.solve(a, sample((2, *[1] * (a.ndim - 2), a.shape[-1], 2))),
    "eigh": lambda a: sizes(linalg.eigh(a)),
    "eigvalsh": lambda a: linalg.eigvalsh(a, "U"),
    "eig": eig_residual,
    "eigvals": lambda a: np.sort(linalg.eigvals(definite(a).real)),
    "svd hermitian": lambda a: svd_product(definite(a), hermitian=True),
    "powers": lambda a: tuple(linalg.matrix_power(a, n) for n in (0, 1, 5, -2)),
}
ANY = {
    "svd": svd_product,
    "svdvals": lambda a: linalg.svd(a, compute_uv=False),
    "qr": lambda a: tuple(linalg.qr(a, mode) for mode in ("reduced", "complete", "r", "raw")),
    "pinv": lambda a: linalg.pinv(a * 1.0, rtol=0.3),
    "rank": lambda a: (linalg.matrix_rank(a), linalg.matrix_rank(a, 4), linalg.matrix_rank(a * 0)),
    "norms": lambda a: tuple(
        linalg.matrix_norm(a, ord=p, keepdims=True) for p in ("fro", "nuc", 1, 2, np.inf)
    ),
}
CASES = [
    ((4, 4), "float64"),
    ((2, 3, 3, 3), "complex64"),
    ((1, 1), "float32"),
    ((3, 3), "int32"),
    ((0, 2, 2), "float64"),
    ((2, 0, 0), "complex128"),
]
OBLONG = [((5, 3), "complex128"), ((2, 2, 4), "float32"), ((3, 0), "float64")]


@pytest.mark.parametrize(
    ("name", "shape", "dtype"),
    [(name, *case) for name in SQUARE for case in CASES]
    + [(name, *case) for name in ANY for case in CASES + OBLONG],
    ids=str,
)
def test_as_numpy(client, name, shape, dtype):
    call, a = (SQUARE | ANY)[name], sample(shape, dtype, 1)
    close(call(client.put(a)), call(a))


@pytest.mark.parametrize("shape", [(5, 3), (2, 2, 4), (3, 0), (0, 2)], ids=str)
def test_full_singular_vectors_are_unitary(client, shape):
    u, _, vh = linalg.svd(client.put(sample(shape)))
    for x, n in ((u, shape[-2]), (vh, shape[-1])):
        close(x @ x.swapaxes(-1, -2), np.broadcast_to(np.eye(n), (*shape[:-2], n, n)))


def test_a_strided_stack_is_cut_into_ragged_tiles(client):
    a, b = sample((3, 7, 3, 1001)), sample((7, 1, 3, 2), "float32")
    close(
        linalg.solve(client.put(a).transpose(1, 3, 2, 0), b),
        linalg.solve(a.transpose(1, 3, 2, 0), b),
    )


def test_a_large_matrix_gets_the_threads(client):
    a = sample((300, 260))
    close(svd_product(client.put(a)), svd_product(a))


@pytest.mark.slow
def test_long_factorisations_with_small_results(client):
    square, tall = sample((1030, 1030), "complex64") / 80, sample((2, 6000, 430))
    close(linalg.slogdet(client.put(square)), linalg.slogdet(square))
    close(linalg.det(client.put(square.real.astype(float))), linalg.det(square.real.astype(float)))
    close(linalg.svdvals(client.put(tall).swapaxes(1, 2)), linalg.svdvals(tall))
    for mode in ("reduced", "r", "raw"):
        close(linalg.qr(client.put(tall[0]), mode), linalg.qr(tall[0], mode))


@pytest.mark.parametrize(
    ("a", "b"),
    [
        (sample((6, 3)), sample(6, seed=1)),
        (sample((6, 3), "complex64"), sample((6, 2), "float32", 1)),
        (sample((2, 4)), sample(2)),
        (np.ones((4, 2), int), np.arange(4)),
        (np.ones((0, 2)), np.ones(0)),
        (sample((4, 2)), np.ones((4, 0))),
    ],
)
def test_lstsq(client, a, b):
    close(linalg.lstsq(client.put(a), b), linalg.lstsq(a, b))
    close(linalg.lstsq(a, client.put(b), 0.9), linalg.lstsq(a, b, 0.9))


def test_norms_and_condition_numbers(client):
    a = sample((3, 4, 4), "complex128")
    a[1, 0] = 0
    t = client.put(a)
    for p in (None, 0, 1, 2, 3.5, np.inf, -np.inf):
        close(linalg.norm(t, p, 1), linalg.norm(a, p, 1))
        close(linalg.vector_norm(t, ord=p, axis=(2, 0)), linalg.vector_norm(a, ord=p, axis=(2, 0)))
    for p in (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf):
        close(linalg.norm(t, p, (2, 0), True), linalg.norm(a, p, (2, 0), True))
        close(linalg.cond(t[::2], p), linalg.cond(a[::2], p))
    close(linalg.cond(t, 1), linalg.cond(a, 1))
    close(linalg.cond(t * 0), linalg.cond(a * 0))
    close(einwire.linalg.norm(t, axis=(0, 1, 2)), linalg.norm(a))


def test_products(client):
    v, a, b, big = sample(3), sample((3, 4)), sample((4, 3)), sample((2, 3, 6))
    for call in (
        lambda put: linalg.multi_dot([v, put(a), b]),
        lambda put: linalg.multi_dot([a, b, a, put(b), v]),
        lambda put: linalg.outer(put(v), a[0]),
        lambda put: linalg.cross(put(a), b.T, axis=0),
        lambda put: linalg.vecdot(put(1j * b), v),
        lambda put: linalg.diagonal(put(big), offset=1),
        lambda put: linalg.trace(put(big), offset=-1, dtype="float32"),
        lambda put: linalg.matmul(put(a), b),
        lambda put: linalg.tensordot(put(a), b, axes=1),
        lambda put: linalg.matrix_transpose(put(big)),
        lambda put: linalg.tensorinv(put(big)),
        lambda put: linalg.tensorsolve(put(big.T), a[:2, :3].T, axes=[0]),
    ):
        close(call(client.put), call(np.asarray))


def test_the_standards_eigenvalues_are_complex(client):
    close(einwire.linalg.eigvals(client.put(np.eye(2, dtype="f4"))), np.ones(2, "complex64"))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn"])
def test_small_floats_are_factorised_as_float32(client, dtype):
    a = sample((3, 3), dtype)
    close(linalg.inv(client.put(a)), linalg.inv(a.astype("float32")))


def fails(call):
    with pytest.raises(linalg.LinAlgError) as caught:
        np.asarray(call())
    assert isinstance(caught.value, einwire.Error)


def test_a_failure_is_numpys_error_and_the_server_goes_on(client):
    singular, oblong = client.put(np.ones((3, 2, 2))), client.put(np.ones((2, 3)))
    fails(lambda: linalg.inv(singular))
    fails(lambda: linalg.solve(singular, np.ones(2)))
    fails(lambda: linalg.cholesky(-singular))
    fails(lambda: linalg.inv(oblong))
    fails(lambda: linalg.qr(oblong[0]))
    fails(lambda: linalg.solve(singular, np.ones(3)))
    close(linalg.det(singular), np.zeros(3))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_an_iteration_refuses_what_is_not_finite(client, bad):
    a = sample((4, 4))
    a[3, 0] = bad
    t = client.put(a)
    for function in (linalg.svd, linalg.svdvals, linalg.eigh, einwire.linalg.eig, linalg.pinv):
        fails(lambda: function(t)[0])  # noqa: B023
    fails(lambda: linalg.lstsq(t, np.ones(4))[0])
    close(linalg.eigvalsh(t, "U"), linalg.eigvalsh(np.triu(a), "U"))


@pytest.mark.parametrize(
    ("name", "parameters"), [("qr", [4]), ("svd", []), ("inv", [0]), ("eigh", [-1])]
)
def test_a_rule_checks_its_parameters(client, name, parameters):
    with pytest.raises(einwire.InvalidArgument, match=name):
        apply(name, [client.put(np.eye(2))], parameters)
