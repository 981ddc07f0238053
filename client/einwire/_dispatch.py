"""Applying a function of the table to operands of which at least one is on a server."""

import functools
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from . import _operations
from ._executor import Executor
from ._handle import Constant, Operand, as_operand, first_handle
from .tensor import dtypes, functions, promotion
from .tensor.dtypes import DType
from .tensor.errors import InvalidArgument, InvalidIndex, InvalidType, counted, quoted

_F = TypeVar("_F", bound=Callable[..., Any])
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")

# NumPy's functions, each with the one that does its work on the server.
OVERRIDES: dict[object, Callable[..., Any]] = {}


def executor_of(values: Iterable[Any]) -> Executor | None:
    """Return what the first RemoteTensor among these values, or in a list of them, belongs to."""
    found = first_handle(values)
    return None if found is None else found._executor


def in_place_of(
    *originals: Callable[..., Any], on_host: Callable[..., Any] | None = None
) -> Callable[[_F], _F]:
    """Make a function NumPy's for RemoteTensors, and leave other calls of it to NumPy.

    Libraries choose their backend from one operand, and then call it with host arrays alone too.
    """

    def register(function: _F) -> _F:
        @functools.wraps(function)
        def dispatch(*arguments: Any, **keywords: Any) -> Any:
            remote = executor_of(arguments) or executor_of(keywords.values())
            return (function if remote else on_host or originals[0])(*arguments, **keywords)

        OVERRIDES.update(dict.fromkeys(originals, function))
        return cast(_F, dispatch)

    return register


def apply(
    function: str,
    operands: Sequence[Operand],
    parameters: Iterable[int] = (),
    dtype: DType | None = None,
) -> Any:
    """Queue a function of the table."""
    executor = executor_of(operands)
    assert executor is not None
    return executor.submit(_operations.apply(function, operands, tuple(parameters), dtype))


def elementwise(function: str, *values: Any) -> Any:
    """Queue an element-wise function. Python's numbers adapt to the other operands, as in NumPy."""
    operands = [
        value if type(value) in (int, float, complex) else as_operand(value, f"operand {i}")
        for i, value in enumerate(values)
    ]
    kinds = [
        dtypes.canonical(x.dtype, f"operand {i}") if hasattr(x, "dtype") else type(x)
        for i, x in enumerate(operands)
    ]
    types = promotion.loop_types(function, kinds)
    return apply(
        function,
        [
            x if hasattr(x, "dtype") else _constant(function, x, dtype)
            for x, dtype in zip(operands, types, strict=False)
        ],
    )


def _constant(function: str, number: Any, dtype: DType) -> Constant:
    try:
        return dtypes.rounded(number, dtype).view(Constant)
    except OverflowError:
        if function in _COMPARISONS and dtypes.is_exact(dtype):
            # It is past every element, as the infinity on its side is.
            return np.array(np.inf if number > 0 else -np.inf).view(Constant)
        raise InvalidArgument(
            f"{function}: {quoted(number)} is outside the range of {dtype}"
        ) from None


def integers(function: str, values: Any) -> tuple[int, ...]:
    """Read one integer, or a sequence of them."""
    try:
        return tuple(map(operator.index, values if np.iterable(values) else [values]))
    except TypeError:
        raise InvalidType(
            f"{function}: {quoted(values)} must be an integer or a sequence of them"
        ) from None


def axes_of(function: str, axis: Any, rank: int) -> tuple[int, ...]:
    """Read an `axis` argument: None for all, and negative ones from the end."""
    given = tuple(range(rank)) if axis is None else integers(function, axis)
    for each in given:
        if not -rank <= each < rank:
            raise InvalidIndex(
                f"{function}: no axis {each} in a tensor of {counted(rank, 'axis', 'axes')}"
            )
    axes = tuple(each % rank for each in given)
    functions.check_axes(function, axes, rank)
    return axes


def refuse_out(function: str, out: object) -> None:
    """Refuse to write a result that stays on the server."""
    if out is not None:
        raise InvalidType(f"{function} of a RemoteTensor takes no out; use numpy() to download")
