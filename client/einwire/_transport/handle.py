"""A reference to a tensor on the server. `RemoteTensor` adds NumPy's interface to it."""

from typing import Any, TypeAlias

import numpy as np

from ..tensor.descriptor import Descriptor
from ..tensor.dtypes import Array, DType
from .session import Session


class Handle:
    """A tensor's place in a session, and its shape and type."""

    __slots__ = ("__weakref__", "_descriptor", "_executor", "_id", "_session")

    def __init__(self, executor: Any, session: Session, descriptor: Descriptor) -> None:
        self._executor, self._session, self._descriptor = executor, session, descriptor
        # 0 once it is freed.
        self._id = session.claim(self)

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

    def _free(self) -> None:
        number, self._id = self._id, 0
        self._session.free(number)


class Constant(np.ndarray[Any, Any]):
    """An array that stands for an argument, such as the 2 in `t * 2`, and not for users' data."""


Operand: TypeAlias = Array | Handle
