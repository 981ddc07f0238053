"""Making tensors. Those that follow a rule are made on the server, so nothing large is sent."""

import math
from typing import Any

import numpy as np

from .._transport.handle import Constant, Handle
from ..tensor import dtypes
from ..tensor.errors import InvalidArgument, InvalidType, quoted
from . import ordering, views
from .arguments import as_operand, executor_of
from .data_types import converted, result_type
from .devices import device_of, executor_for
from .dispatch import elementwise, in_place_of, integers
from .manipulation import broadcast_arrays, broadcast_to, moveaxis, read_shape, reshape, stack
from .placing import as_tensor, constant, copy_in_order, filled, lies_in_order, placed


def _on_host(value: Any, dtype: Any) -> Any:
    """Read what holds no RemoteTensor. Python's numbers go straight to `dtype`."""
    array: Any = as_operand(value, "the array")
    if dtype is None or array.dtype == dtype:
        return array
    if dtypes.is_extension(dtype) and array.dtype.kind in "iufO":
        return dtypes.rounded(array, dtype)
    try:
        return np.asarray(value if isinstance(value, list | tuple | int | float) else array, dtype)
    except (OverflowError, TypeError, ValueError) as error:
        raise InvalidArgument(f"the array cannot be read as {dtype}: {error}") from None


def _gathered(value: Any, dtype: Any, executor: Any) -> Any:
    """Read a nest of lists, and join the RemoteTensors in it on the server."""
    if isinstance(value, Handle):
        return converted(placed(value, executor), value.dtype if dtype is None else dtype)
    if executor_of([value]):
        return stack([_gathered(item, dtype, executor) for item in value])
    return _on_host(value, dtype)


@in_place_of(np.asarray, np.asanyarray)
def asarray(
    a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: bool | None = None
) -> Any:
    """Return a tensor as it is, if it has this type and device; or else convert or upload it."""
    executor, dtype = executor_for(device, a), None if dtype is None else dtypes.canonical(dtype)
    is_there = isinstance(a, Handle) and a._executor is executor
    if copy is False and not (is_there and (dtype is None or dtype == a.dtype)):
        raise InvalidArgument("copy is False, but another type or device takes a copy")
    result = placed(_gathered(a, dtype, executor), executor)
    if order in (None, "K", "A") or lies_in_order(result, order):
        return copy_in_order(result, order) if copy and result is a else result
    if copy is False:
        raise InvalidArgument(f"copy is False, but order {quoted(order)} takes a copy")
    return copy_in_order(result, order)


@in_place_of(np.array)
def array(
    object: Any,
    dtype: Any = None,
    *,
    copy: bool | None = True,
    order: Any = "K",
    ndmin: int = 0,
    device: Any = None,
) -> Any:
    """As `asarray`, but a copy by default."""
    result = asarray(object, dtype, order, device=device, copy=copy)
    missing = ndmin - result.ndim
    return reshape(result, (1,) * missing + result.shape) if missing > 0 else result


@in_place_of(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    """Return a row-major tensor with at least one axis."""
    return array(a, dtype, copy=None, order="C", ndmin=1)


@in_place_of(np.from_dlpack)
def from_dlpack(x: Any, /, *, device: Any = None, copy: bool | None = None) -> Any:
    """Upload another library's array from host memory."""
    if not hasattr(x, "__dlpack__"):
        raise InvalidType(f"a {type(x).__name__} does not offer DLPack")
    return asarray(x, device=device, copy=copy)


@in_place_of(np.full)
def full(
    shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> Any:
    """Return a tensor with this value everywhere."""
    executor, shape = executor_for(device, fill_value, shape), read_shape(shape)
    value = _gathered(fill_value, None if dtype is None else dtypes.canonical(dtype), executor)
    if isinstance(value, Handle) or value.ndim:
        return copy_in_order(broadcast_to(placed(value, executor), shape), order)
    result = filled(executor, shape, value.view(Constant))
    return result if order == "C" else copy_in_order(result, order)


def _or_float(dtype: Any) -> dtypes.DType:
    return dtypes.FLOAT64 if dtype is None else dtypes.canonical(dtype)


@in_place_of(np.zeros)
def zeros(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Any:
    """Return a tensor of zeros."""
    return full(shape, 0, _or_float(dtype), order, device=device)


@in_place_of(np.ones)
def ones(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Any:
    """Return a tensor of ones."""
    return full(shape, 1, _or_float(dtype), order, device=device)


@in_place_of(np.empty)
def empty(shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Any:
    """Return a tensor to be written to. It never shows what the server's memory held before."""
    return zeros(shape, dtype, order, device=device)


@in_place_of(np.full_like)
def full_like(
    a: Any,
    fill_value: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Any:
    """As `full`, by default with another tensor's shape, type and device."""
    device, a = device or device_of(executor_for(None, a, fill_value)), as_operand(a, "the operand")
    shape, dtype = a.shape if shape is None else shape, a.dtype if dtype is None else dtype
    return full(shape, fill_value, dtype, "C" if order == "K" else order, device=device)


def _like(name: str, value: int) -> Any:
    def function(
        a: Any,
        dtype: Any = None,
        order: str = "K",
        subok: bool = True,
        shape: Any = None,
        *,
        device: Any = None,
    ) -> Any:
        return full_like(a, value, dtype, order, subok, shape, device=device)

    function.__name__ = function.__qualname__ = f"{name}_like"
    function.__doc__ = f"As `{name}`, by default with another tensor's shape, type and device."
    return in_place_of(getattr(np, function.__name__))(function)


zeros_like, ones_like, empty_like = _like("zeros", 0), _like("ones", 1), _like("empty", 0)


@in_place_of(np.arange)
def arange(
    start: Any = 0, stop: Any = None, step: Any = 1, dtype: Any = None, *, device: Any = None
) -> Any:
    """Count from `start` up to `stop`, which is left out. A RemoteTensor among them is read."""
    executor = executor_for(device, start, stop, step)
    start, stop = (0, start) if stop is None else (start, stop)
    given = [start, stop, 1 if step is None else step]
    start, stop, step = given = [np.asarray(x)[()] if isinstance(x, Handle) else x for x in given]
    natural = np.result_type(np.int64, *(np.asarray(x).dtype for x in given))
    dtype = dtypes.canonical(natural if dtype is None else dtype)
    if natural.kind == "c" or not step or not math.isfinite(steps := (stop - start) / step):
        raise InvalidArgument(f"arange cannot count from {start} to {stop} in steps of {step}")
    # The quotient may have underflowed.
    count = max(math.ceil(steps), int(stop > start if step > 0 else stop < start))
    firsts = _on_host([start, start + step][:count], dtype)
    if count <= 2:
        return placed(firsts.view(Constant), executor)
    if dtype == dtypes.BOOL:
        raise InvalidType("arange of bool can have at most 2 elements")
    # As in NumPy, the step is the difference of the first two elements, once they are rounded.
    firsts = firsts.astype(dtypes.accumulator(dtype)).view(Constant)
    first, stride = firsts[0, ...], np.diff(firsts)[0, ...]
    result = converted(ordering.iota(executor, count), firsts.dtype)
    result = result if stride == 1 else result * stride
    return converted(result + first if first else result, dtype)


@in_place_of(np.linspace)
def linspace(
    start: Any,
    stop: Any,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
    *,
    device: Any = None,
) -> Any:
    """Return `num` evenly spaced values from `start` to `stop`."""
    executor, (num,) = executor_for(device, start, stop), read_shape(num)
    ends = [
        x if type(x) in (int, float, complex) else as_operand(x, "an end") for x in (start, stop)
    ]
    inner = result_type(*ends, 1.0)
    start, stop = (placed(_gathered(x, inner, executor), executor) for x in ends)
    span, gaps = stop - start, num - 1 if endpoint else num
    places = reshape(ordering.iota(executor, num), (num, *[1] * span.ndim))
    step = span / gaps if gaps > 0 else span * np.nan
    result = converted(places, inner) * (step if gaps > 0 else span) + start
    if endpoint and num > 1:
        result = elementwise("where", places == num - 1, stop, result)
    if dtype is not None:
        dtype = dtypes.canonical(dtype)
        result = converted(elementwise("floor", result) if dtype.kind in "iu" else result, dtype)
    result = moveaxis(result, 0, axis) if axis else result
    return (result, step) if retstep else result


def _against_diagonal(comparison: str, executor: Any, shape: tuple[int, ...], k: int) -> Any:
    """Compare each element's column with that of diagonal `k` in its row."""
    (height, width), (k,) = shape, integers("k", k)
    diagonal = ordering.iota(executor, height) + max(-height - 1, min(k, width + 1))
    return elementwise(comparison, ordering.iota(executor, width), reshape(diagonal, (height, 1)))


@in_place_of(np.eye)
def eye(
    N: int,
    M: int | None = None,
    k: int = 0,
    dtype: Any = None,
    order: str = "C",
    *,
    device: Any = None,
) -> Any:
    """Return a matrix with ones on diagonal `k`, and zeros elsewhere."""
    shape = read_shape((N, N if M is None else M))
    result = _against_diagonal("equal", executor_for(device, N, M), shape, k)
    return result.astype(_or_float(dtype), order)


def _triangle(m: Any, k: int, comparison: str) -> Any:
    m = as_tensor(m, k)
    if not m.ndim:
        raise InvalidType("a tensor with no axes has no triangle")
    kept = _against_diagonal(comparison, m._executor, (m.shape * 2)[-2:], k)
    return elementwise("where", kept, m, constant(0, m.dtype))


@in_place_of(np.tril)
def tril(m: Any, k: int = 0) -> Any:
    """Put zeros above diagonal `k` of each matrix."""
    return _triangle(m, k, "less_equal")


@in_place_of(np.triu)
def triu(m: Any, k: int = 0) -> Any:
    """Put zeros below diagonal `k` of each matrix."""
    return _triangle(m, k, "greater_equal")


@in_place_of(np.meshgrid)
def meshgrid(
    *arrays: Any, copy: bool = True, sparse: bool = False, indexing: str = "xy"
) -> tuple[Any, ...]:
    """Return the coordinates of a grid's points, given those along each axis."""
    if indexing not in ("xy", "ij"):
        raise InvalidArgument(f"indexing must be 'xy' or 'ij', not {quoted(indexing)}")
    axes = [*range(len(arrays))]
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    grids = tuple(
        reshape(as_tensor(x, arrays), [-1 if at == axis else 1 for at in range(len(arrays))])
        for x, axis in zip(arrays, axes, strict=True)
    )
    grids = grids if sparse else broadcast_arrays(*grids)
    return tuple(map(views.copy, grids)) if copy else grids
