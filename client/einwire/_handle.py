"""A reference to a tensor on the server. `RemoteTensor` adds NumPy's interface to it."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from .tensor.descriptor import Descriptor
from .tensor.dtypes import Array, DType
from .tensor.errors import InvalidType
from .wire import arrays

if TYPE_CHECKING:
    from ._executor import Executor
    from ._transport.session import Session


class Handle:
    """A tensor's place in a session, and its shape and type."""

    __slots__ = ("__weakref__", "_descriptor", "_executor", "_id", "_session")

    def __init__(
        self, executor: "Executor", session: "Session", number: int, descriptor: Descriptor
    ) -> None:
        self._executor, self._session, self._descriptor = executor, session, descriptor
        # 0 once it is freed.
        self._id = number

    @property
    def shape(self) -> tuple[int, ...]:
        """The length of each axis."""
        return self._descriptor.sizes

    @property
    def dtype(self) -> DType:
        """The type of the elements."""
        return self._descriptor.dtype

    @property
    def ndim(self) -> int:
        """The number of axes."""
        return len(self._descriptor.sizes)

    def __del__(self) -> None:
        number, self._id = self._id, 0
        if number:
            self._session.free(number)


class Constant(np.ndarray[Any, Any]):
    """An array that stands for an argument, such as the 2 in `t * 2`, and not for users' data."""


Operand: TypeAlias = Array | Handle


def as_operand(value: Any, what: str) -> Operand:
    """Convert what a user passed. A tensor on the server stays there."""
    if isinstance(value, Handle | Constant):
        return value
    if isinstance(value, list | tuple) and _holds_handle(value):
        raise InvalidType(f"{what} is a list that holds RemoteTensors; join them with stack()")
    return arrays.as_array(value, what)


def _holds_handle(values: Iterable[Any]) -> bool:
    try:
        return first_handle(values) is not None
    except RecursionError:  # A list that holds itself, which NumPy refuses in its turn.
        return False


def first_handle(values: Iterable[Any]) -> Handle | None:
    """Return the first tensor on a server among these values, or in lists of them."""
    for value in values:
        found = first_handle(value) if isinstance(value, list | tuple) else value
        if isinstance(found, Handle):
            return found
    return None
