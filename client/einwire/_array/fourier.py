"""Fourier transforms. One over several axes takes them in turn."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from ..graph.library import FFT_NORMS
from ..tensor import dtypes
from ..tensor.errors import InvalidArgument, InvalidType, quoted
from .arguments import as_operand
from .data_types import converted
from .devices import executor_for
from .dispatch import apply, axes_of, in_place_of, integers
from .manipulation import roll
from .ordering import iota


def _scaling(norm: str | None) -> int:
    if norm is not None and norm not in FFT_NORMS:
        raise InvalidArgument(f"norm must be one of {', '.join(FFT_NORMS)}, not {quoted(norm)}")
    return FFT_NORMS.index(norm or "backward")


def _swapped(norm: str | None) -> str:
    return FFT_NORMS[-1 - _scaling(norm)]


def _along(function: str, a: Any, n: Any, axis: Any, norm: str | None) -> Any:
    a = as_operand(a, "the operand")
    (axis,) = axes_of(function, [axis], a.ndim)
    if n is None:
        n = 2 * (a.shape[axis] - 1) if function == "irfft" else a.shape[axis]
    return apply(function, [a], [axis, *integers(function, [n]), _scaling(norm)])


def _over(last: str, others: str, a: Any, s: Any, axes: Any, norm: str | None) -> Any:
    """Apply one transform to the last of the axes, and another to the others."""
    a, name = as_operand(a, "the operand"), f"{last}n"
    if axes is None:
        axes = range(a.ndim) if s is None else range(-len(s), 0)
    axes = [axes_of(name, axis, a.ndim)[0] for axis in integers(name, axes)]
    if s is None:
        s = [None if at == len(axes) - 1 else -1 for at in range(len(axes))]
    if len(s) != len(axes):
        raise InvalidArgument(f"{name}: s has {len(s)} entries, and axes has {len(axes)}")
    if not axes:
        if last != others:
            raise InvalidArgument(f"{name} needs at least one axis")
        return a.copy()
    lengths = [a.shape[axis] if n == -1 else n for n, axis in zip(s, axes, strict=True)]
    passes = [*zip([*[others] * (len(axes) - 1), last], lengths, axes, strict=True)]
    for function, n, axis in passes if last == "irfft" else reversed(passes):
        a = _along(function, a, n, axis, norm)
    return a


@in_place_of(np.fft.fft)
def fft(
    a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
) -> Any:
    """Transform along an axis, which is first cut or padded with zeros to length `n`."""
    return _along("fft", a, n, axis, norm)


@in_place_of(np.fft.ifft)
def ifft(
    a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
) -> Any:
    """Invert `fft`."""
    return _along("ifft", a, n, axis, norm)


@in_place_of(np.fft.rfft)
def rfft(
    a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
) -> Any:
    """Transform real numbers, and return only the frequencies that are not negative."""
    return _along("rfft", a, n, axis, norm)


@in_place_of(np.fft.irfft)
def irfft(
    a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
) -> Any:
    """Invert `rfft`. `n` is the result's length, which by default is even."""
    return _along("irfft", a, n, axis, norm)


@in_place_of(np.fft.hfft)
def hfft(
    a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
) -> Any:
    """Transform a Hermitian signal, given its first half. The result is real."""
    return _along("irfft", np.conj(a), n, axis, _swapped(norm))


@in_place_of(np.fft.ihfft)
def ihfft(
    a: Any, n: int | None = None, axis: int = -1, norm: str | None = None, out: Any = None
) -> Any:
    """Invert `hfft`."""
    return np.conj(_along("rfft", a, n, axis, _swapped(norm)))


@in_place_of(np.fft.fftn)
def fftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
    """Transform over several axes, which are first cut or padded to the lengths `s`."""
    return _over("fft", "fft", a, s, axes, norm)


@in_place_of(np.fft.ifftn)
def ifftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
    """Invert `fftn`."""
    return _over("ifft", "ifft", a, s, axes, norm)


@in_place_of(np.fft.rfftn)
def rfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
    """As `fftn` of real numbers, with only half of the last of the axes."""
    return _over("rfft", "fft", a, s, axes, norm)


@in_place_of(np.fft.irfftn)
def irfftn(a: Any, s: Any = None, axes: Any = None, norm: Any = None, out: Any = None) -> Any:
    """Invert `rfftn`."""
    return _over("irfft", "ifft", a, s, axes, norm)


@in_place_of(np.fft.fft2)
def fft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None) -> Any:
    """As `fftn`, by default over the last two axes."""
    return _over("fft", "fft", a, s, axes, norm)


@in_place_of(np.fft.ifft2)
def ifft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None) -> Any:
    """As `ifftn`, by default over the last two axes."""
    return _over("ifft", "ifft", a, s, axes, norm)


@in_place_of(np.fft.rfft2)
def rfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None) -> Any:
    """As `rfftn`, by default over the last two axes."""
    return _over("rfft", "fft", a, s, axes, norm)


@in_place_of(np.fft.irfft2)
def irfft2(a: Any, s: Any = None, axes: Any = (-2, -1), norm: Any = None, out: Any = None) -> Any:
    """As `irfftn`, by default over the last two axes."""
    return _over("irfft", "ifft", a, s, axes, norm)


def _shifted(x: Any, axes: Any, sign: int) -> Any:
    x = as_operand(x, "the operand")
    given = range(x.ndim) if axes is None else integers("fftshift", axes)
    shifts = [sign * (x.shape[axes_of("fftshift", axis, x.ndim)[0]] // 2) for axis in given]
    return roll(x, shifts, tuple(given)) if given else x.copy()


@in_place_of(np.fft.fftshift)
def fftshift(x: Any, axes: int | Sequence[int] | None = None) -> Any:
    """Move the zero frequency to the middle."""
    return _shifted(x, axes, 1)


@in_place_of(np.fft.ifftshift)
def ifftshift(x: Any, axes: int | Sequence[int] | None = None) -> Any:
    """Invert `fftshift`."""
    return _shifted(x, axes, -1)


def _frequencies(function: str, n: Any, d: Any, device: Any, dtype: Any) -> Any:
    (n,), dtype = (
        integers(function, [n]),
        dtypes.FLOAT64 if dtype is None else dtypes.canonical(dtype),
    )
    if n < 1:
        raise InvalidArgument(f"{function}: n must be positive, not {n}")
    if dtypes.is_exact(dtype):
        raise InvalidType(f"{function}: dtype must be a floating type, not {dtypes.name(dtype)}")
    numbers = iota(executor_for(device, d), n if function == "fftfreq" else n // 2 + 1)
    if function == "fftfreq":
        numbers = np.where(numbers < (n + 1) // 2, numbers, numbers - n)
    return converted(numbers * (1.0 / (n * d)), dtype)


def _with_dtype(original: Any) -> Any:
    """Give one of NumPy's functions the standard's `dtype`."""
    return lambda *given, dtype=None, **named: np.asarray(original(*given, **named), dtype)


@in_place_of(np.fft.fftfreq, on_host=_with_dtype(np.fft.fftfreq))
def fftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Any:
    """Return the frequencies of `fft`'s results, for samples that are `d` apart."""
    return _frequencies("fftfreq", n, d, device, dtype)


@in_place_of(np.fft.rfftfreq, on_host=_with_dtype(np.fft.rfftfreq))
def rfftfreq(n: int, d: Any = 1.0, *, dtype: Any = None, device: Any = None) -> Any:
    """Return the frequencies of `rfft`'s results, for samples that are `d` apart."""
    return _frequencies("rfftfreq", n, d, device, dtype)
