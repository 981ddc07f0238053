"""NumPy's functions beyond the standard. Each expression is computed here and on the server."""

import warnings

import numpy as np
import pytest

import einwire

RANDOM = np.random.default_rng(0)
CUBE = RANDOM.standard_normal((3, 4, 5))
ARRAYS = {
    "cube": CUBE,
    # One lane of each axis is all NaN.
    "holes": np.where(
        (CUBE > 0.6) | (np.indices(CUBE.shape).astype(bool).sum(0) < 2), np.nan, CUBE
    ),
    "few": np.float32([[np.nan, 2, -1], [4, np.nan, np.inf], [-np.inf, 1, 3]]),
    "m": RANDOM.standard_normal((4, 6)).astype("float32"),
    "z": CUBE[0, :3] + 1j * CUBE[1, :3],
    "v": np.array([0.5, 1, 2, 4.5, 5, 9]),
    "n": np.int16([[3, 0, 7], [7, 1, 0]]),
    "k": np.array([4, 1, 1, 0, 4, 4]),
    "one": np.array(2.5),
    "none": np.zeros((0, 3)),
}
REDUCTIONS = "nansum nanprod nanmean nanvar nanstd nanmax nanmin nanmedian median ptp average"
EXPRESSIONS = [
    *(
        f"{name}({arguments})"
        for name in REDUCTIONS.split()
        for arguments in ("holes, 1", "cube, (2, 0), keepdims=True", "few, 0", "n", "one")
    ),
    *(
        f"pad({arguments}, {mode!r})"
        for mode in ("constant", "edge", "reflect", "symmetric", "wrap", "maximum", "mean")
        for arguments in ("n, ((1, 0), (7, 2))", "v, 2")
    ),
    *(
        f"{call}, method={method!r})"
        for call in ("quantile(m, [0, 0.3, 0.5, 1], 1", "nanpercentile(holes, 35, 2")
        for method in ("linear", "lower", "higher", "midpoint", "nearest")
    ),
    *(
        f"convolve(v, v[:4], {mode!r}), convolve(n[0], k, {mode!r})"
        for mode in ("full", "same", "valid")
    ),
    *"""
    nancumsum(holes, 1), nancumprod(few), nansum(m, dtype="f8"), nanmean(m, dtype="f8")
    nanvar(holes, 0, ddof=1), nanstd(z, 1), nanmean(z), nanmean(m, 0, where=m > -1)
    nanargmax(few, 0), nanargmin(holes), nanargmin(n, 1, keepdims=True)
    nan_to_num(few), nan_to_num(few, nan=1, posinf=2, neginf=3), nan_to_num(z), nan_to_num(n)
    quantile(holes, 0.4, 0), percentile(n, [[10], [75]], keepdims=True), quantile(m, 0.2)
    nanquantile(holes, [0.1, 0.9], (0, 2)), quantile(n, 0.5, method="lower"), median(none, 0)
    average(m, 1, v), average(n, weights=n), average(cube, (2, 0), cube[:, 0].T, returned=True)
    average(m, 0, returned=True), average([1, 2, 3], weights=n[0])
    cov(m), cov(v), cov(z, bias=True), cov(m, m * m, False, ddof=2), cov(v, k)
    cov(m.T[:, :1], rowvar=False), cov(m, fweights=k), cov(m, fweights=k, aweights=v)
    cov(m, dtype="f4"), corrcoef(m), corrcoef(z), corrcoef(v, k), corrcoef(v)
    bincount(k), bincount(k, v, 7), bincount(k[:0], minlength=2)
    bincount(k, [1e300, 1, 2, inf, 0, 0])
    digitize(m, v), digitize(k, v[::-1], True), digitize(k, [1, 4]), digitize(k, v[:1])
    histogram(cube), histogram(m, 3), histogram(k, 4, weights=v), histogram(one, 2)
    histogram(holes, 4, (-1, 0.5), True), histogram(k, v), histogram(k, [0, 1, 4])
    atleast_1d(one, v), atleast_2d(one, v, cube), atleast_3d(one, v, m, cube)
    hstack([v, 1, k]), hstack([n, n]), vstack([v, m]), dstack([v, k]), column_stack([v, m.T])
    block([[m, m], [v, k]]), block([1, v]), block([[[one]], [[2]]]), block(m)
    split(m, 3, 1), split(v, [4, 2, -1, 9]), array_split(v, 4), array_split(v, 8)
    hsplit(m, 2), hsplit(v, 2), vsplit(m, [1]), dsplit(cube, 5)
    append(m, 1), append(m, [v], 0), delete(m, [0, -1], 1), delete(m, slice(1, None, 2))
    insert(v, 2, 7), insert(v, 1, k), insert(m, [3, 0, 3], v, 0), insert(n, 1, [8.5, 9], 1)
    insert(n, [1], [[8], [9]], 1), insert(v, slice(0, 6, 2), k[:3]), insert(v, [], [])
    pad(n, 1, constant_values=((1, 2), (3, 4))), pad(m, (0, 1), constant_values=nan), pad(none, 1)
    pad(v, 0), pad(one, 1), pad(n > 1, 1), pad(v, 1, constant_values=one)
    fliplr(m), flipud(v), rot90(m), rot90(cube, -1, (2, 0)), rot90(m, 2), rot90(m, 0)
    lib.stride_tricks.sliding_window_view(m, (2, 3))
    lib.stride_tricks.sliding_window_view(cube, (2, 2), (-1, -1))
    diagonal(m), diagonal(cube, -1, 2, 0), diagonal(m, 9), diag(m, 3), diag(v, -2), diag(k, 1)
    diagflat(n), diag(v[:0]), trace(cube, 1, 1, 2), trace(n), trace(m, dtype="f8"), m.trace()
    outer(n, v), outer([1, 2], z), inner(m, v), inner(cube, z), inner(2, v), vdot(z, z * 1j)
    kron(n, m), kron(v, n), kron(eye(2), z), kron(one, n)
    cross(n, [1, 2, 3]), cross(cube, z, 0, 0, 1), cross(z, z[::-1], axis=0)
    interp(m * 5, v, k), interp([nan, 0, 1, 9, 10], v, k, -1, -2), interp(k, v, v * 1j)
    interp(m * 9, v, k, period=4.2), interp(k, [1], [3]), interp(v, [0, 1, 3, 6], [1, inf, inf, 2])
    gradient(m), gradient(k, v), gradient(m, 2, v, edge_order=2), gradient(n, 0.5, axis=1)
    gradient(holes, axis=2), gradient(v[:2])
    trapezoid(m), trapezoid(m, v), trapezoid(cube, cube, axis=0), trapezoid(k, dx=3)
    convolve([1, inf, 2], v), polyval(v, m), polyval([1, 2], n)
    angle(z), angle(m, True), sinc(n), sinc(m)
    isclose(few, few), isclose(few, few, equal_nan=True), isclose(n, 1, atol=1), isclose(1, v)
    allclose(m, m + 1e-9), allclose(v, k), array_equal(few, few), array_equal(few, few, True)
    array_equal(v, m), array_equal(n, [[3, 0, 7], [7, 1, 0]])
    flatnonzero(n), argwhere(n), argwhere(one), compress([1, 0, 1], m, 1), extract(m > 0, m)
    select([m > 1, m > 0], [m, 2], -1), select([n > 3], [n], 0.5), select([k > 1], [1])
    ix_(k, v > 1, [1]), unravel_index(k, (2, 3)), unravel_index(n, (2, 2, 2), "F")
    ravel_multi_index((k, 1), (5, 3)), ravel_multi_index(n, (8, 9), order="F")
    fill_diagonal(m, 0), m, fill_diagonal(n, k), n, fill_diagonal(cube[:, :3, :3], [1, 2]), cube
    fill_diagonal(m.T, v, True), m
    rollaxis(cube, 2), rollaxis(cube, 0, 3), rollaxis(cube, 0, -1), pad(m > 1, 1, "mean")
    vander(v), vander(n[0], 5, True), vander(m[0], 3), vander(z[0], 2)
    partition(m, 2)[:, 2], argpartition(m, -2, None)[-2]
    lexsort((v[::-1], k)), lexsort(cube > 0, 0)
    union1d(n, k), intersect1d(k, n), intersect1d(few, few), setdiff1d(n, k), setdiff1d([9, 1], k)
    put_along_axis(m, argsort(m)[:, :2], 0, 1), m
    put_along_axis(n, array([[1, 0, 1]]), k[:3], 0), n
    copyto(m, v, where=m > 0), m, copyto(n[0], 5), n, nan_to_num(few, False), few
    copyto(split(v, 2)[1], 0), v, copyto(rot90(m)[0], 1), m, copyto(atleast_2d(k), 3), k
    (d := diagonal(m)), copyto(m, 2), d
    copyto(pad(v, 0), 0), copyto(delete(v, []), 0), copyto(hstack([v]), 0), v
    copyto(nan_to_num(k), 0), k
    """.strip().split("\n    "),
]


def evaluate(expression, module, convert):
    names = compile(expression, "", "eval").co_names
    scope = {name: getattr(module, name, getattr(np, name)) for name in names if hasattr(np, name)}
    scope |= {name: convert(ARRAYS[name]) for name in names if name in ARRAYS}
    return eval(expression, scope)


def check(got, expected):
    if isinstance(expected, tuple | list):
        assert type(got) is type(expected)
        for pair in zip(got, expected, strict=True):
            check(*pair)
    elif isinstance(expected, bool | None):
        assert got is expected
    else:
        tolerance = 1e-5 if expected.dtype == "float32" else 1e-7
        np.testing.assert_allclose(
            np.asarray(got), expected, tolerance, tolerance / 10, strict=True
        )


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_as_numpy(client, expression):
    with warnings.catch_warnings(action="ignore"):
        expected = evaluate(expression, np, np.copy)
    before = client.stats().bytes_received
    got = evaluate(expression, np, client.put)
    # A shape that depends on the data, or the answer to a question, is a few numbers.
    waits = ("bincount", "allclose", "array_equal", "flatnonzero", "ix_", "union1d")
    assert client.stats().bytes_received - before <= 100 * expression.startswith(waits)
    check(got, expected)


def test_they_are_functions_of_einwire_and_of_the_namespace(client):
    expression = "kron(pad(n, 1), nanmean(m)), lib.stride_tricks.sliding_window_view(v, 2)"
    expected = evaluate(expression, np, np.copy)
    for module, convert in [(einwire, np.copy), (einwire, client.put), (client.xp, client.put)]:
        check(evaluate(expression, module, convert), expected)


@pytest.mark.parametrize(
    "expression",
    ["identity(3, 'i1')", "tri(3, 4, -1)", "indices((2, 3))", "indices((4,), 'f4', True)[0]"],
)
def test_made_on_the_server(client, expression):
    made = evaluate(expression, client.xp, None)
    check(made.numpy(), evaluate(expression, np, None))


@pytest.mark.parametrize(
    "expression",
    """
    nanargmax(holes, 0)
    average(m, 0, v)
    quantile(m, 2)
    bincount(k - 1)
    bincount(v)
    digitize(v, k)
    histogram(few)
    split(v, 4)
    vsplit(v, 2)
    block([[v], v])
    delete(v, 6)
    pad(v, -1)
    pad(v, 1.5)
    pad(none, 1, "edge")
    diag(cube)
    partition(v, 6)
    interp(m, v, k[1:])
    gradient(v[:1])
    copyto(n, m[:2, :3])
    copyto(diagonal(m), 0)
    unravel_index(k, (2, 2))
    ravel_multi_index((k, -1), (5, 3))
    """.strip().split("\n    "),
)
def test_what_numpy_refuses(client, expression):
    with pytest.raises((ValueError, TypeError, IndexError)) as refusal:
        evaluate(expression, np, np.copy)
    with pytest.raises(refusal.type):
        np.asarray(evaluate(expression, np, client.put)[0])
    client.sync()


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        ("pad(v, 1, 'linear_ramp')", "linear_ramp"),
        ("pad(v, 1, 'reflect', reflect_type='odd')", "reflect_type"),
        ("quantile(v, 0.5, method='hazen')", "hazen"),
        ("histogram(v, 'auto')", "auto"),
        ("delete(v, k)", "obj cannot be a RemoteTensor"),
        ("copyto(zeros(6), v)", "would download"),
    ],
)
def test_what_is_missing_is_named(client, expression, words):
    with pytest.raises((einwire.InvalidArgument, TypeError), match=words):
        evaluate(expression, np, client.put)
