"""Fourier transforms and the error function, against NumPy and SciPy."""

import numpy as np
import pytest
import scipy.special
from test_linalg import close, sample

import einwire
from einwire import fft

ONE_AXIS = ["fft", "ifft", "rfft", "irfft", "hfft", "ihfft"]
MANY_AXES = [f"{name}{suffix}" for name in ONE_AXIS[:4] for suffix in "n2"]


def operand(name, shape, dtype):
    return sample(shape, dtype).real if name.startswith(("r", "ih")) else sample(shape, dtype)


@pytest.mark.parametrize("dtype", ["float32", "complex64", "complex128", "int16"])
@pytest.mark.parametrize("name", ONE_AXIS + MANY_AXES)
def test_as_numpy(client, name, dtype):
    function, x = getattr(np.fft, name), operand(name, (5, 3, 6), dtype)
    t = client.put(x)
    close(getattr(fft, name)(t), function(x))
    if name in ONE_AXIS:
        cases = [(7, 0, "ortho"), (2, -2, "forward"), (13, -1, "backward")]
    else:
        cases = [((4, 7), (2, 0), "ortho"), ((-1, 3), (1, 0), "forward"), (None, [0], None)]
    for arguments in cases:
        close(function(t.T, *arguments), function(x.T, *arguments))


def test_many_lines_are_cut_into_tiles(client):
    x = sample((301, 515))
    close(np.fft.irfft2(np.fft.rfft2(client.put(x)), x.shape), x)
    close(np.fft.fft(client.put(x), axis=0), np.fft.fft(x, axis=0))


def test_empty_operands(client):
    close(fft.fft(client.put(np.zeros((0, 4)))), np.zeros((0, 4), complex))
    close(fft.irfft(client.put(np.zeros((2, 0))), 4), np.zeros((2, 4)))


@pytest.mark.parametrize("n", [1, 4, 7])
def test_frequencies_and_shifts(client, n):
    close(fft.fftfreq(n, 0.3, device=client), np.fft.fftfreq(n, 0.3))
    close(client.xp.fft.rfftfreq(n, dtype="float32"), np.fft.rfftfreq(n).astype("float32"))
    np.testing.assert_array_equal(fft.fftfreq(n), np.fft.fftfreq(n), strict=True)
    x = sample((n, 5))
    for axes in (None, 0, (-1,)):
        close(np.fft.fftshift(client.put(x), axes), np.fft.fftshift(x, axes))
        close(np.fft.ifftshift(client.put(x), axes), np.fft.ifftshift(x, axes))


def test_bad_arguments_are_refused_at_the_line(client):
    t = client.put(np.ones((2, 1), complex))
    for call in (
        lambda: fft.rfft(t),
        lambda: fft.irfft(t),
        lambda: fft.fft(t, 0),
        lambda: fft.fft(t, axis=2),
        lambda: fft.fft(t, norm="none"),
        lambda: fft.fftn(t, s=[2], axes=[0, 1]),
    ):
        with pytest.raises(einwire.InvalidArgument):
            call()


@pytest.mark.parametrize("dtype", ["float32", "float64", "complex128", "int8", "int64"])
def test_scipys_erf_stays_on_the_server(client, dtype):
    x = sample((3, 4), dtype)
    close(scipy.special.erf(client.put(x).T), scipy.special.erf(x.T))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64"])
def test_erf_keeps_the_type_of_floats(client, dtype):
    x = np.array([-np.inf, -0.5, 0, 2, np.nan]).astype(dtype)
    expected = scipy.special.erf(x.astype(float)).astype(dtype)
    for found in (einwire.erf(client.put(x)).numpy(), einwire.erf(x)):
        assert found.dtype == dtype
        np.testing.assert_allclose(found.astype(float), expected.astype(float))
