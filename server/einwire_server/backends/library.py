"""The library rows, for a module that is NumPy or follows it.

Each function takes the module, a tile of each operand and of each result, and the row's parameters.
An item's axes are always last, whatever `axis` says. Any array may have any strides.
"""

import functools
from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any, TypeAlias

from einwire.tensor.errors import InvalidArgument

from ..plan.steps import Step

Function: TypeAlias = Callable[..., None]


def bind(functions: Mapping[str, Function], xp: ModuleType, step: Step) -> Function:
    """Return what carries out a CALL, given an array for each of its views."""
    assert step.operation
    function, parameters = functions[step.function], step.operation.attributes.integers
    return lambda *arrays: function(xp, *arrays, *parameters)


def _sort(xp: Any, x: Any, out: Any, axis: int, descending: int, stable: int) -> None:
    if descending:
        # Equal elements keep their order if they are reversed both before and after.
        x, out = x[..., ::-1], out[..., ::-1]
    out[...] = x
    out.sort(-1, kind="stable" if stable else None)


def _argsort(xp: Any, x: Any, out: Any, axis: int, descending: int, stable: int) -> None:
    kind = "stable" if stable else None
    if descending:
        xp.subtract(x.shape[-1] - 1, xp.argsort(x[..., ::-1], -1, kind=kind)[..., ::-1], out=out)
    else:
        out[...] = xp.argsort(x, -1, kind=kind)


def _position(name: str, xp: Any, x: Any, out: Any, axis: int) -> None:
    out[...] = getattr(xp, name)(x, -1)


def _running(name: str, first: int, xp: Any, x: Any, out: Any, axis: int, initial: int) -> None:
    out[..., :initial] = first
    getattr(xp, name)(x, -1, out.dtype, out[..., initial:])


def _prod(xp: Any, x: Any, out: Any, axis: int) -> None:
    xp.prod(x, -1, out.dtype, out)


def _searchsorted(xp: Any, ordered: Any, values: Any, out: Any, right: int) -> None:
    out[...] = xp.searchsorted(ordered, values, "right" if right else "left")


def _nonzero(xp: Any, x: Any, *rest: Any) -> None:
    *outs, count = rest
    # The workspace was sized by the count that the client gave.
    if (found := int(xp.count_nonzero(x))) != count:
        raise InvalidArgument(f"nonzero was told to expect {count} elements, and there are {found}")
    for out, indices in zip(outs, xp.nonzero(x), strict=True):
        out[...] = indices


def _iota(xp: Any, first: Any, out: Any, count: int) -> None:
    """Double what is written so far, which needs no temporary of the result's size."""
    done = min(count, 4096)
    xp.add(xp.arange(done), first, out=out[:done])
    while more := min(done, count - done):
        xp.add(out[:more], done, out=out[done : done + more])
        done += more


FUNCTIONS: dict[str, Function] = {
    "sort": _sort,
    "argsort": _argsort,
    "argmax": functools.partial(_position, "argmax"),
    "argmin": functools.partial(_position, "argmin"),
    "cumulative_sum": functools.partial(_running, "cumsum", 0),
    "cumulative_prod": functools.partial(_running, "cumprod", 1),
    "prod": _prod,
    "searchsorted": _searchsorted,
    "nonzero": _nonzero,
    "iota": _iota,
}
