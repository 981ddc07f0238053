"""The many forms in which `numpy.einsum` takes its arguments, each reduced to one."""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from .tensor import dtypes, subscripts
from .tensor.dtypes import Array, Casting, DType
from .tensor.errors import InvalidArgument, InvalidType, quoted
from .tensor.path import Path, Search
from .tensor.subscripts import Notation
from .wire.arrays import as_array

# NumPy's and opt_einsum's names for their searches, each with the nearest that the server has.
_SEARCHES = {
    **dict.fromkeys(("auto", "random-greedy", "branch-1", "branch-2"), Search.AUTO),
    **dict.fromkeys(("greedy", "eager", "opportunistic"), Search.GREEDY),
    **dict.fromkeys(
        ("optimal", "dp", "dynamic-programming", "auto-hq", "branch-all", "random-greedy-128"),
        Search.OPTIMAL,
    ),
}


def split_operands(arguments: Sequence[Any]) -> tuple[str | Notation, Sequence[Any]]:
    """Separate the equation from the operands, in either of NumPy's forms."""
    if arguments and isinstance(arguments[0], str | bytes):
        equation, operands = arguments[0], arguments[1:]
        subscripts.check_operand_count(len(operands))
        if isinstance(equation, bytes):
            try:
                equation = equation.decode()
            except UnicodeDecodeError:
                raise InvalidArgument(f"the equation {quoted(equation)} is not UTF-8") from None
        return equation, operands
    if len(arguments) < 2:
        raise InvalidArgument(
            "einsum takes an equation and its operands, or operands each followed by its labels"
        )
    subscripts.check_operand_count(len(arguments) // 2)
    inputs = tuple(
        subscripts.parse_sublist(labels, f"operand {i}") for i, labels in enumerate(arguments[1::2])
    )
    output = subscripts.parse_sublist(arguments[-1], "the output") if len(arguments) % 2 else None
    return Notation(inputs, output), arguments[: 2 * len(inputs) : 2]


def cast_if_unsendable(array: Array, dtype: DType, casting: Casting, what: str) -> Array:
    """Apply `dtype` here to Python objects and long doubles, which have no form on the wire."""
    if array.dtype.char not in "OgG":
        return array
    dtypes.check_cast(array.dtype, dtype, casting, what)
    try:
        return dtypes.rounded(array, dtype)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidType(f"{what} cannot be cast to {dtype}: {error}") from error


def read_optimize(optimize: Any) -> Search | Path:
    """Return the search or the explicit path that `optimize` asks for."""
    if optimize is None or isinstance(optimize, bool | np.bool_):
        # The order of pairing changes nothing but rounding, so False need not be slow.
        return Search.AUTO
    if isinstance(optimize, list | tuple):
        match optimize:
            case ["einsum_path", *steps]:
                return _read_path(steps)
            case [str(name), numbers.Real()]:
                # NumPy's cap on intermediates trades speed for memory; memory_limit does that here.
                optimize = name
            case _:
                return _read_path(optimize)
    if isinstance(optimize, str) and optimize in _SEARCHES:
        return _SEARCHES[optimize]
    raise InvalidType(
        f"optimize must be a bool, 'auto', 'greedy', 'optimal' or a path, not {quoted(optimize)}"
    )


def _read_path(steps: Sequence[Any]) -> Path:
    try:
        return tuple(tuple(map(operator.index, step)) for step in steps)
    except TypeError:
        raise InvalidType(
            f"a path is a list of tuples of operand positions, not {quoted(steps)}"
        ) from None


def read_order(order: Any, operands: Sequence[Any]) -> str:
    """Return "C", "F" or "K"."""
    name = "K" if order is None else order.upper() if isinstance(order, str) else None
    if name == "A":
        is_f = all(isinstance(x, np.ndarray) and x.flags.f_contiguous for x in operands)
        return "F" if is_f else "C"
    if name not in ("C", "F", "K"):
        raise InvalidArgument(f"order must be 'C', 'F', 'A' or 'K', not {quoted(order)}")
    return name


def check_out(out: Any) -> None:
    """Refuse an `out` that cannot be written to."""
    if not isinstance(out, np.ndarray):
        raise InvalidType(f"out must be a NumPy array, not {type(out).__name__}")
    as_array(out, "out")
    if not out.flags.writeable:
        raise InvalidArgument("out is read-only")


def read_timeout(timeout: Any) -> float | None:
    """Return a number of seconds, or None for no limit."""
    if timeout is None or timeout == math.inf:
        return None
    if not isinstance(timeout, numbers.Real) or not float(timeout) >= 0:
        raise InvalidArgument(f"timeout must be a number of seconds or None, not {quoted(timeout)}")
    # Longer than this overflows the clocks of gRPC and of threading.
    return min(float(timeout), 1e8)
