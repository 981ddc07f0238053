"""Averages, quantiles, covariances and counts."""

from typing import Any

import numpy as np

from ..._transport.handle import Handle
from ...tensor import dtypes
from ...tensor.errors import InvalidArgument, InvalidType, quoted
from ..dispatch import axes_of, in_place_of
from .common import check_here, in_rows, inexact, on_server, operand, unless

# For each method of `quantile`, where it reads between two elements.
_METHODS: dict[str, Any] = {
    "linear": np.positive,
    "midpoint": lambda place: (np.floor(place) + np.ceil(place)) / 2,
    "lower": np.floor,
    "higher": np.ceil,
    "nearest": np.round,
}


@in_place_of(np.average)
def average(
    a: Any, axis: Any = None, weights: Any = None, returned: bool = False, *, keepdims: bool = False
) -> Any:
    """Return the weighted mean along axes. Weights that add up to 0 give NaN or an infinity."""
    a = operand(a)
    if weights is None:
        result = np.mean(a, axis, keepdims=keepdims)
        total = np.full_like(result, a.size / max(result.size, 1))
    else:
        weights, axes = operand(weights), axes_of("average", axis, a.ndim)
        if weights.shape != a.shape:
            if axis is None or weights.shape != tuple(a.shape[each] for each in axes):
                kind = InvalidType if axis is None else InvalidArgument
                raise kind(f"average: weights {weights.shape} do not fit axis {axis} of {a.shape}")
            shape = [size if each in axes else 1 for each, size in enumerate(a.shape)]
            weights = weights.transpose(np.argsort(axes)).reshape(shape)
        dtype = np.result_type(a, weights, *[float] * dtypes.is_exact(a.dtype))
        weights = weights.astype(dtype, copy=False)
        total = np.sum(weights, axis, keepdims=keepdims)
        result = np.sum(a * weights, axis, keepdims=keepdims) / total
    return (result, np.ones_like(result) * total) if returned else result


@in_place_of(np.ptp)
def ptp(a: Any, axis: Any = None, out: None = None, keepdims: bool = False) -> Any:
    """Return the greatest less the least, along axes."""
    return np.max(a, axis, keepdims=keepdims) - np.min(a, axis, keepdims=keepdims)


def _neighbours(rows: Any, q: Any, method: str, skips_nan: bool) -> tuple[Any, Any, Any]:
    """Return each row's elements on either side of each quantile, and how far between it is."""
    rows = np.sort(
        rows if rows.shape[1] else np.full_like(rows, np.nan, float, shape=(len(rows), 1))
    )
    last = rows.shape[1] - 1
    if not dtypes.is_exact(rows.dtype):
        # NaN comes last, so a row that has one gives NaN if it is read there.
        count = np.sum(~np.isnan(rows), 1, keepdims=True)
        place = np.maximum(count - 1, 0) * q
        place = place if skips_nan else np.where(count > last, place, last)
    else:
        place = np.full_like(rows, last, np.int64, shape=(len(rows), 1)) * q
    place = _METHODS[method](place)
    below, above = (side(place).astype(np.int64) for side in (np.floor, np.ceil))
    return np.take_along_axis(rows, below, 1), np.take_along_axis(rows, above, 1), place - below


def _median(a: Any, axis: Any, keepdims: bool, *, skips_nan: bool) -> Any:
    rows, shape = in_rows("median", a, axis, keepdims)
    below, above, share = _neighbours(inexact(rows), 0.5, "linear", skips_nan)
    return np.where(share == 0, below, np.mean(np.stack([below, above]), 0)).reshape(shape)


@in_place_of(np.median)
def median(
    a: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    """Return the middle along axes. A NaN spreads."""
    return _median(a, axis, keepdims, skips_nan=False)


@in_place_of(np.nanmedian)
def nanmedian(
    a: Any,
    axis: Any = None,
    out: None = None,
    overwrite_input: bool = False,
    keepdims: bool = False,
) -> Any:
    """Return the middle along axes of what is not NaN."""
    return _median(a, axis, keepdims, skips_nan=True)


def _quantile_function(original: Any, whole: int, *, skips_nan: bool) -> Any:
    def function(
        a: Any,
        q: Any,
        axis: Any = None,
        out: None = None,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Any:
        name = original.__name__
        check_here(name, q=q)
        if method not in _METHODS:
            raise InvalidArgument(
                f"{name} has no method {quoted(method)} on a server; it has {', '.join(_METHODS)}"
            )
        # NumPy checks q, and has a rule of its own for the type.
        dtype = original(np.zeros(1, a.dtype), q, method=method).dtype
        rows, shape = in_rows(name, a, axis, keepdims)
        below, above, share = _neighbours(
            rows, np.ravel(q).astype(float) / whole, method, skips_nan
        )
        if method in ("linear", "midpoint"):
            below, above = inexact(below), inexact(above)
            gap = above - below
            below = np.where(share < 0.5, below + gap * share, above - gap * (1 - share))
        return below.astype(dtype).T.reshape(np.shape(q) + shape)

    function.__name__ = function.__qualname__ = original.__name__
    function.__doc__ = f"`numpy.{original.__name__}`, without weights."
    return in_place_of(original)(function)


quantile = _quantile_function(np.quantile, 1, skips_nan=False)
percentile = _quantile_function(np.percentile, 100, skips_nan=False)
nanquantile = _quantile_function(np.nanquantile, 1, skips_nan=True)
nanpercentile = _quantile_function(np.nanpercentile, 100, skips_nan=True)


@in_place_of(np.cov)
def cov(
    m: Any,
    y: Any = None,
    rowvar: bool = True,
    bias: bool = False,
    ddof: int | None = None,
    fweights: Any = None,
    aweights: Any = None,
    *,
    dtype: Any = None,
) -> Any:
    """Return the covariance of each pair of variables."""
    m, y, fweights, aweights = on_server(m, y, fweights, aweights)
    parts = [m] if y is None else [m, y]
    if max(x.ndim for x in parts) > 2:
        raise InvalidArgument("cov takes tensors of at most 2 axes")
    dtype = np.result_type(*parts, np.float64) if dtype is None else dtype
    x = np.vstack([x if rowvar else x.T for x in parts]).astype(dtype, copy=False)
    lost = int(not bias) if ddof is None else ddof
    if fweights is None and aweights is None:
        weighted = x = x - np.mean(x, 1, keepdims=True)
        freedom = max(x.shape[1] - lost, 0)
    else:
        frequency, trust = (1.0 if w is None else w.astype(float) for w in (fweights, aweights))
        weights = frequency * trust
        x = x - average(x, 1, weights, keepdims=True)
        weighted, total = x * weights, np.sum(weights)
        freedom = np.maximum(total - lost * np.sum(weights * trust) / total, 0)
    return np.squeeze(x @ weighted.T.conj() / freedom)


@in_place_of(np.corrcoef)
def corrcoef(x: Any, y: Any = None, rowvar: bool = True, *, dtype: Any = None) -> Any:
    """Return Pearson's correlation of each pair of variables."""
    c = cov(x, y, rowvar, dtype=dtype)
    if not c.ndim:
        return c / c
    spread = np.sqrt(np.diagonal(c).real)
    c = c / spread[:, None] / spread
    real = np.clip(c.real, -1, 1)
    return real + 1j * np.clip(c.imag, -1, 1) if c.dtype.kind == "c" else real


def _totals(labels: Any, weights: Any, length: int) -> Any:
    """Return the count, or the weight, of each label below `length`."""
    order = None if weights is None else np.argsort(labels)
    labels = np.sort(labels) if order is None else labels[order]
    ends = np.searchsorted(labels, np.arange(length + 1))
    counts = ends[1:] - ends[:-1]
    if weights is None or not labels.size:
        return counts if weights is None else counts.astype(weights.dtype)
    # A running sum within each label, by doubling, so that no label's rounding reaches another.
    sums = weights[order]
    for step in (1 << power for power in range((labels.size - 1).bit_length())):
        earlier = np.where(labels[step:] == labels[:-step], sums[:-step], 0)
        sums = np.concatenate([sums[:step], sums[step:] + earlier])
    return np.where(counts > 0, sums[ends[1:] - 1], 0)


@in_place_of(np.bincount)
def bincount(x: Any, /, weights: Any = None, minlength: int = 0) -> Any:
    """Count, or add up the weights of, each integer from 0. It waits to learn the greatest."""
    x, weights = on_server(x, weights)
    if not dtypes.is_exact(x.dtype):
        raise InvalidType(f"bincount counts integers, not {x.dtype}")
    if x.ndim != 1 or minlength < 0 or (weights is not None and weights.shape != x.shape):
        raise InvalidArgument(
            "bincount takes one axis, weights like it, and a minlength of 0 or more"
        )
    x = x.astype(np.int64, copy=False)
    greatest = int(np.where(np.min(x) < 0, -2, np.max(x))) if x.size else -1
    if greatest < -1:
        raise InvalidArgument("bincount: an element is negative")
    return _totals(
        x, None if weights is None else weights.astype(float), max(greatest + 1, minlength)
    )


@in_place_of(np.digitize)
def digitize(x: Any, bins: Any, right: bool = False) -> Any:
    """Return the bin that each element is in. `bins` may rise or fall."""
    x, bins = on_server(x, bins)
    side: Any = "left" if right else "right"
    rising = np.searchsorted(bins, x, side)
    if len(bins) < 2:
        return rising
    is_unordered = np.any(bins[1:] < bins[:-1]) & np.any(bins[1:] > bins[:-1])
    falling = len(bins) - np.searchsorted(bins[::-1], x, side)
    return unless(is_unordered, np.where(bins[0] > bins[-1], falling, rising))


@in_place_of(np.histogram)
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool | None = None, weights: Any = None
) -> Any:
    """Return what falls in each bin, and the bins' edges. `bins` is a count, or those edges."""
    if isinstance(bins, str):
        raise InvalidArgument(f"histogram of a RemoteTensor cannot choose bins by {quoted(bins)}")
    check_here("histogram", range=range)
    if np.shape(a) != np.shape(a if weights is None else weights):
        raise InvalidArgument("histogram: the weights must have the shape of the elements")
    if np.ndim(bins) or range is not None or not np.size(a):
        here = np.zeros(0, operand(a).dtype)
        edges = (
            bins
            if isinstance(bins, Handle) and bins.ndim
            else np.histogram_bin_edges(here, bins, range)
        )
        a, edges, weights = on_server(a, edges, weights)
    else:
        a, weights = on_server(a, weights)
        low, high = inexact(np.min(a)), inexact(np.max(a))
        low, high = np.where(low == high, low - 0.5, low), np.where(low == high, high + 0.5, high)
        steps = np.arange(len(np.histogram_bin_edges([], bins)) - 1, dtype=low.dtype)
        edges = unless(
            ~np.isfinite(high - low), np.append(steps * ((high - low) / len(steps)) + low, high)
        )
    a, count = a.ravel(), len(edges) - 1
    labels = np.where(a == edges[-1], count, np.searchsorted(edges, a, "right")) - 1
    totals = _totals(labels, None if weights is None else weights.ravel(), count)
    return totals / np.diff(edges).astype(float) / np.sum(totals) if density else totals, edges
