"""The many forms in which `numpy.einsum` takes its arguments, each reduced to one."""

import numbers
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._transport.handle import Constant, Handle, Operand
from ..tensor import dtypes, subscripts
from ..tensor.descriptor import Descriptor
from ..tensor.dtypes import Array, Casting, DType
from ..tensor.errors import InvalidArgument, InvalidType, quoted
from ..tensor.path import Path, Search
from ..tensor.subscripts import Notation
from ..wire import arrays

# NumPy's and opt_einsum's names for their searches, each with the nearest that the server has.
_SEARCHES = {
    **dict.fromkeys(("auto", "random-greedy", "branch-1", "branch-2"), Search.AUTO),
    **dict.fromkeys(("greedy", "eager", "opportunistic"), Search.GREEDY),
    **dict.fromkeys(
        ("optimal", "dp", "dynamic-programming", "auto-hq", "branch-all", "random-greedy-128"),
        Search.OPTIMAL,
    ),
}


def as_operand(value: Any, what: str) -> Operand:
    """Convert what a user passed. A tensor on the server stays there."""
    if isinstance(value, Handle | Constant):
        return value
    if isinstance(value, list | tuple) and _holds_handle(value):
        raise InvalidType(f"{what} is a list that holds RemoteTensors; join them with stack()")
    return arrays.as_array(value, what)


def as_operands(values: Iterable[Any], *, described: bool = False) -> list[Any]:
    """Convert a call's operands. If `described`, they may be descriptors too."""
    ready = (Handle, Descriptor) if described else Handle
    return [
        x if isinstance(x, ready) or type(x) is np.ndarray else as_operand(x, f"operand {i}")
        for i, x in enumerate(values)
    ]


def _holds_handle(values: Iterable[Any]) -> bool:
    try:
        return executor_of(values) is not None
    except RecursionError:  # A list that holds itself, which NumPy refuses in its turn.
        return False


def executor_of(values: Iterable[Any]) -> Any:
    """Return what the first RemoteTensor among these values, or in a list of them, belongs to."""
    for value in values:
        if isinstance(value, Handle):
            return value._executor
        if isinstance(value, (list, tuple)) and (found := executor_of(value)):
            return found
    return None


def split_operands(arguments: Sequence[Any]) -> tuple[str | Notation, Sequence[Any]]:
    """Separate the equation from the operands, in either of NumPy's forms."""
    if arguments and isinstance(arguments[0], (str, bytes)):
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


def read_modes(modes: Any, name: str) -> subscripts.Term:
    """Return one tensor's modes in `Client.contract`."""
    is_listed = isinstance(modes, list | tuple) and modes
    if is_listed and all(isinstance(mode, str) and len(mode) == 1 for mode in modes):
        modes = "".join(modes)
    if isinstance(modes, str):
        return subscripts.parse_term(modes.replace(" ", ""), name)
    return subscripts.parse_sublist(modes, name)


def check_out(out: Any) -> None:
    """Refuse an `out` that cannot be written to."""
    if not isinstance(out, np.ndarray):
        raise InvalidType(f"out must be a NumPy array, not {type(out).__name__}")
    arrays.as_array(out, "out")
    if not out.flags.writeable:
        raise InvalidArgument("out is read-only")
