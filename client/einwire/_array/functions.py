"""NumPy's functions for RemoteTensors, under the names that array libraries look up."""

import builtins
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._transport.handle import Handle, Operand
from ..graph.rows import Kind
from ..graph.table import TABLE
from ..tensor import dtypes, subscripts
from ..tensor.errors import InvalidArgument, InvalidIndex, InvalidType
from . import requests, views
from .arguments import as_operand, as_operands, executor_of
from .dispatch import OVERRIDES, apply, axes_of, elementwise, in_place_of, integers, refuse_out


def _einsum_here(*operands: Any, **options: Any) -> Any:
    """Call NumPy, with any labels that it lacks replaced by numbers."""
    if operands and isinstance(operands[0], str) and not operands[0].isascii():
        arrays = operands[1:]
        equation = subscripts.resolve(subscripts.parse(operands[0]), list(map(np.shape, arrays)))
        operands = (
            *(x for pair in zip(arrays, equation.inputs, strict=True) for x in pair),
            equation.output,
        )
    return np.einsum(*operands, **options)


@in_place_of(np.einsum, on_host=_einsum_here)
def einsum(
    *operands: Any,
    keep: bool | None = None,
    timeout: float | None = None,
    progress: bool = False,
    **options: Any,
) -> Any:
    """`Client.einsum`, on the client that the operands belong to."""
    call = requests.einsum(operands, **options)
    executor = executor_of(operands) or executor_of(options.values())
    return executor.submit(*call, keep=keep, timeout=timeout, progress=progress)


@in_place_of(np.tensordot)
def tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    """Sum products over pairs of axes."""
    a, b = as_operands([a, b])
    if not np.iterable(axes):
        (count,) = integers("tensordot", axes)
        axes = range(-count, 0), range(count)
    left, right = axes
    left, right = axes_of("tensordot", left, a.ndim), axes_of("tensordot", right, b.ndim)
    if [a.shape[axis] for axis in left] != [b.shape[axis] for axis in right]:
        raise InvalidArgument(
            f"tensordot: axes {left} of {a.shape} do not match axes {right} of {b.shape}"
        )
    shared = dict(zip(right, left, strict=True))
    b_modes = [shared.get(axis, a.ndim + axis) for axis in range(b.ndim)]
    output = [mode for mode in (*range(a.ndim), *b_modes) if mode not in left]
    return einsum(a, range(a.ndim), b, b_modes, output)


@in_place_of(np.matmul)
def matmul(a: Any, b: Any, /) -> Any:
    """Multiply matrices, or stacks of them."""
    a, b = as_operands([a, b])
    if not (a.ndim and b.ndim and a.shape[-1] == b.shape[-builtins.min(b.ndim, 2)]):
        raise InvalidArgument(f"matmul: shapes {a.shape} and {b.shape} do not match")
    rows, columns = "m" * (a.ndim > 1), "n" * (b.ndim > 1)
    return einsum(f"...{rows}k,...k{columns}->...{rows}{columns}", a, b)


@in_place_of(np.dot)
def dot(a: Any, b: Any) -> Any:
    """Sum products over the last axis of `a` and the second to last of `b`."""
    a, b = as_operands([a, b])
    return tensordot(a, b, (-1, -builtins.min(b.ndim, 2)) if a.ndim and b.ndim else 0)


@in_place_of(np.transpose)
def transpose(a: Any, axes: Any = None) -> Any:
    """Reorder the axes; by default, reverse them."""
    a = as_operand(a, "the operand")
    order = axes_of("transpose", axes, a.ndim)
    return views.transpose(a, order[::-1] if axes is None else order)


@in_place_of(np.swapaxes)
def swapaxes(a: Any, axis1: int, axis2: int) -> Any:
    """Exchange two axes."""
    a = as_operand(a, "the operand")
    (first,), (second,) = axes_of("swapaxes", axis1, a.ndim), axes_of("swapaxes", axis2, a.ndim)
    return transpose(a, [{first: second, second: first}.get(axis, axis) for axis in range(a.ndim)])


@in_place_of(np.reshape)
def reshape(a: Any, /, shape: Any, order: str = "C") -> Any:
    """Give the elements another shape. One size may be -1."""
    a = as_operand(a, "the operand")
    sizes = integers("reshape", shape)
    if order == "F":
        return transpose(reshape(transpose(a), sizes[::-1]))
    if order != "C":
        raise InvalidArgument("reshape: the order must be 'C' or 'F'")
    count, known = math.prod(a.shape), -math.prod(sizes)
    if sizes.count(-1) == 1 and known > 0 and count % known == 0:
        sizes = tuple(count // known if size == -1 else size for size in sizes)
    return views.reshape(a, sizes)


@in_place_of(np.astype)
def astype(x: Any, /, dtype: Any, *, copy: bool = True) -> Any:
    """Convert to another type."""
    x, dtype = as_operand(x, "the operand"), dtypes.canonical(dtype)
    if x.dtype.kind == "c" and dtype.kind not in "cb":
        message = f"casting to {dtype} discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=3)
    if dtype != x.dtype:
        return apply("astype", [x], dtype=dtype)
    return views.copy(x) if copy else views.alias(x)


def _reduced(result: Any, a: Operand, axes: Sequence[int], keepdims: bool) -> Any:
    shape = [1 if axis in axes else size for axis, size in enumerate(a.shape)]
    return reshape(result, shape) if keepdims else result


@in_place_of(np.sum)
def sum(
    a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False
) -> Any:
    """Add up along axes. Booleans and integers are summed in 64 bits, as in NumPy."""
    a = as_operand(a, "the operand")
    refuse_out("sum", out)
    axes = axes_of("sum", axis, a.ndim)
    if dtype is None:
        dtype = {"b": "int64", "i": "int64", "u": "uint64"}.get(a.dtype.kind, a.dtype)
    kept = [mode for mode in range(a.ndim) if mode not in axes]
    return _reduced(
        einsum(a, range(a.ndim), kept, dtype=dtype, casting="unsafe"), a, axes, keepdims
    )


@in_place_of(np.mean)
def mean(
    a: Any, axis: Any = None, dtype: Any = None, out: None = None, keepdims: bool = False
) -> Any:
    """Average along axes. Narrow floats are summed and divided in float32."""
    a = as_operand(a, "the operand")
    refuse_out("mean", out)
    if dtype is None:
        dtype = dtypes.FLOAT64 if dtypes.is_exact(a.dtype) else a.dtype
    dtype = dtypes.canonical(dtype)
    count = math.prod(a.shape[each] for each in axes_of("mean", axis, a.ndim))
    result = elementwise(
        "divide", sum(a, axis, dtypes.accumulator(dtype), keepdims=keepdims), count
    )
    return result if result.dtype == dtype else astype(result, dtype)


def _extremum(function: str, a: Operand, axis: Any, out: None, keepdims: bool) -> Any:
    a = as_operand(a, "the operand")
    refuse_out(function, out)
    axes = axes_of(function, axis, a.ndim)
    return _reduced(apply(function, [a], axes), a, axes, keepdims)


@in_place_of(np.max, np.amax)
def max(a: Any, axis: Any = None, out: None = None, keepdims: bool = False) -> Any:
    """Take the greatest along axes. A NaN spreads."""
    return _extremum("max", a, axis, out, keepdims)


@in_place_of(np.min, np.amin)
def min(a: Any, axis: Any = None, out: None = None, keepdims: bool = False) -> Any:
    """Take the least along axes. A NaN spreads."""
    return _extremum("min", a, axis, out, keepdims)


@in_place_of(np.take)
def take(a: Any, indices: Any, axis: int | None = None) -> Any:
    """Pick elements along an axis, or from the flattened tensor."""
    listed = isinstance(indices, list | tuple) and not indices
    a = as_operand(a, "operand 0")
    indices = np.zeros(0, int) if listed else as_operand(indices, "the indices")
    if axis is None:
        a, axis = reshape(a, -1), 0
    (axis,) = axes_of("take", axis, a.ndim)
    if isinstance(indices, np.ndarray) and indices.dtype.kind in "iu":
        size = a.shape[axis]
        if (outside := indices[(indices < -size) | (indices >= size)]).size:
            raise InvalidIndex(f"take: index {outside[0]} is outside axis {axis}, of size {size}")
        if not indices.ndim:
            return a[(*[slice(None)] * axis, np.asarray(indices))]
        if indices.dtype.char in "LQ":
            indices = indices.astype(np.int64)
    return apply("take", [a, indices], [axis])


@in_place_of(np.concatenate)
def concatenate(arrays: Sequence[Any], /, axis: int | None = 0) -> Any:
    """Join tensors along an existing axis, or flattened."""
    operands = as_operands(arrays)
    if axis is None:
        operands, axis = [reshape(operand, -1) for operand in operands], 0
    return apply("concatenate", operands, axes_of("concatenate", axis, operands[0].ndim))


@in_place_of(np.stack)
def stack(arrays: Sequence[Any], axis: int = 0) -> Any:
    """Join tensors of one shape along a new axis."""
    operands = as_operands(arrays)
    shape = operands[0].shape
    for i, operand in enumerate(operands):
        if operand.shape != shape:
            raise InvalidArgument(
                f"stack: operand {i} has shape {operand.shape}, and operand 0 has shape {shape}"
            )
    (axis,) = axes_of("stack", axis, len(shape) + 1)
    return concatenate([reshape(x, (*shape[:axis], 1, *shape[axis:])) for x in operands], axis)


def _elementwise_function(name: str) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        if len(operands) != (count := TABLE[name].operand_count):
            raise InvalidType(f"{name} of RemoteTensors takes {count} arguments")
        return elementwise(name, *operands)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"`numpy.{name}`, on the server if an operand is there."
    return in_place_of(getattr(np, name))(function)


# Each is registered with NumPy. Those that array libraries look up by name are exported too.
_ELEMENTWISE = {
    name: _elementwise_function(name) for name, row in TABLE.items() if row.kind is Kind.ELEMENTWISE
}
_named = _ELEMENTWISE.__getitem__
add, subtract, multiply, divide, power = map(
    _named, ["add", "subtract", "multiply", "divide", "power"]
)
exp, log, log10, sqrt, tanh = map(_named, ["exp", "log", "log10", "sqrt", "tanh"])
abs, conj, real, imag = map(_named, ["absolute", "conjugate", "real", "imag"])
maximum, minimum, where = map(_named, ["maximum", "minimum", "where"])


def _ask_without_data(query: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    def stand_in(x: Any) -> Any:
        return np.broadcast_to(np.empty((), x.dtype), x.shape) if isinstance(x, Handle) else x

    return query(*map(stand_in, arguments), **{key: stand_in(x) for key, x in keywords.items()})


# These look only at shapes and types.
for _query in (
    np.shape,
    np.ndim,
    np.size,
    np.result_type,
    np.iscomplexobj,
    np.isrealobj,
    np.einsum_path,
):
    OVERRIDES[_query] = functools.partial(_ask_without_data, _query)
