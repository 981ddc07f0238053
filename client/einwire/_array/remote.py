"""RemoteTensor: an array whose elements stay on the server."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NoReturn, Self

import numpy as np

from .._transport.handle import Handle
from ..tensor import dtypes
from ..tensor.dtypes import Array
from ..tensor.errors import InvalidArgument, InvalidType
from . import functions, indexing, requests, views, writing
from .dispatch import OVERRIDES, elementwise


def _operator(function: str, *, reflected: bool = False) -> Callable[..., Any]:
    def method(self: Handle, *other: Any) -> Any:
        # None and text are not numbers to compare with, and other containers have their own rules.
        if other and (
            other[0] is None
            or isinstance(other[0], str)
            or getattr(other[0], "__array_ufunc__", 0) is None
        ):
            return NotImplemented
        operands = (*other, self) if reflected else (self, *other)
        return (
            functions.matmul(*operands)
            if function == "matmul"
            else elementwise(function, *operands)
        )

    return method


def _operators(function: str) -> tuple[Callable[..., Any], Callable[..., Any]]:
    return _operator(function), _operator(function, reflected=True)


def _rebinding(name: str) -> Callable[..., Any]:
    def method(self: Handle, other: Any) -> Any:
        return writing.rebinding(self, getattr(self, f"__{name}__")(other))

    return method


class RemoteTensor(Handle):
    """An array that stays on the server.

    Operators and NumPy's functions on it are queued, and give new RemoteTensors. It is freed when
    it is collected, or when its client closes.
    """

    __slots__ = ()

    def numpy(self, *, timeout: float | None = None, progress: bool = False) -> Array:
        """Wait for the elements, and download them into a new array."""
        return self._download(timeout, progress=progress)

    def free(self) -> None:
        """Release the tensor, once the work already queued on it is done."""
        views.free(self)

    def _download(self, timeout: float | None = None, *, progress: bool = False) -> Array:
        call = requests.identity(self)
        return np.asarray(
            self._executor.submit(*call, keep=False, timeout=timeout, progress=progress)
        )

    @property
    def size(self) -> int:
        """The number of elements."""
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        """The tensor with its axes reversed."""
        return functions.transpose(self)

    real, imag = property(functions.real), property(functions.imag)
    sum, mean, max, min = functions.sum, functions.mean, functions.max, functions.min
    astype, take, dot, swapaxes = (
        functions.astype,
        functions.take,
        functions.dot,
        functions.swapaxes,
    )

    def conj(self) -> Any:
        """Return the complex conjugate."""
        return functions.conj(self) if self.dtype.kind == "c" else self.__copy__()

    conjugate = conj

    def transpose(self, *axes: Any) -> Any:
        """Reorder the axes; by default, reverse them."""
        return functions.transpose(self, axes[0] if len(axes) == 1 else axes or None)

    def reshape(self, *shape: Any, order: str = "C") -> Any:
        """Give the elements another shape."""
        return functions.reshape(self, shape[0] if len(shape) == 1 else shape, order)

    def item(self) -> Any:
        """Download the only element, as a Python number."""
        if self.size != 1:
            raise InvalidType(f"a tensor of shape {self.shape} is not one number")
        return self._download().item()

    __add__, __radd__ = _operators("add")
    __sub__, __rsub__ = _operators("subtract")
    __mul__, __rmul__ = _operators("multiply")
    __truediv__, __rtruediv__ = _operators("divide")
    __floordiv__, __rfloordiv__ = _operators("floor_divide")
    __mod__, __rmod__ = _operators("remainder")
    __divmod__, __rdivmod__ = _operators("divmod")
    __rpow__ = _operator("power", reflected=True)
    __matmul__, __rmatmul__ = _operators("matmul")
    __and__, __rand__ = _operators("bitwise_and")
    __or__, __ror__ = _operators("bitwise_or")
    __xor__, __rxor__ = _operators("bitwise_xor")
    __neg__, __pos__, __abs__, __invert__ = map(
        _operator, ("negative", "positive", "absolute", "invert")
    )
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __lt__, __le__ = _operator("less"), _operator("less_equal")
    __gt__, __ge__ = _operator("greater"), _operator("greater_equal")
    __getitem__, __setitem__ = indexing.index, writing.assign
    __iadd__, __isub__, __imul__, __itruediv__, __ifloordiv__, __imod__ = map(
        _rebinding, ("add", "sub", "mul", "truediv", "floordiv", "mod")
    )
    __ipow__, __imatmul__, __iand__, __ior__, __ixor__, __ilshift__, __irshift__ = map(
        _rebinding, ("pow", "matmul", "and", "or", "xor", "lshift", "rshift")
    )

    def __pow__(self, exponent: Any) -> Any:
        # NumPy's operator takes these short cuts, which differ from power in type and at infinity.
        if type(exponent) is int and exponent == 2:
            return elementwise("square", self)
        if self.dtype.kind in "fc" and (type(exponent), exponent) in ((float, 0.5), (int, -1)):
            return elementwise("sqrt" if exponent > 0 else "reciprocal", self)
        return _operator("power")(self, exponent)

    def __contains__(self, value: Any) -> bool:
        return bool(self.size and elementwise("equal", self, value).max())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __len__(self) -> int:
        if not self.ndim:
            raise InvalidType("a tensor with no axes has no length")
        return self.shape[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __complex__(self) -> complex:
        return complex(self.item())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise InvalidArgument(
                "a RemoteTensor becomes an array only by a download, which copies"
            )
        return np.asarray(self._download(), dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **keywords: Any) -> Any:
        if method != "__call__":
            _refuse(f"numpy.{ufunc.__name__}.{method}")
        if "out" in keywords:
            _refuse(f"numpy.{ufunc.__name__} with out, as in `array += tensor`,")
        if keywords:
            _refuse(f"numpy.{ufunc.__name__} with {' or '.join(keywords)}")
        return _override(ufunc, inputs, {})

    def __array_function__(
        self, function: Any, types: object, arguments: tuple[Any, ...], keywords: dict[str, Any]
    ) -> Any:
        return _override(function, arguments, keywords)

    def __copy__(self) -> Self:
        """Return another handle on the same elements, which can be freed on its own."""
        copy: Self = views.copy(self)
        return copy

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __reduce__(self) -> NoReturn:
        raise InvalidType(
            "a RemoteTensor cannot be pickled; share it with put(name=...) and open()"
        )

    def __repr__(self) -> str:
        freed = "" if self._value or self._view else ", freed"
        return f"RemoteTensor(shape={self.shape}, dtype={dtypes.name(self.dtype)}{freed})"


def _override(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
    if function not in OVERRIDES:
        _refuse(f"{getattr(function, '__module__', 'numpy')}.{function.__name__}")
    return OVERRIDES[function](*arguments, **keywords)


def _refuse(what: str) -> NoReturn:
    raise InvalidType(f"{what} is not available for a RemoteTensor; download it with numpy() first")
