"""A client as the array API standard's device, and `client.xp`, the namespace that creates on it.

Clients, namespaces and tensors hold their executor, and it holds none of them. So it closes as
soon as the last is dropped, and a tensor that outlives its client gets an equivalent one.
"""

import functools
import inspect
import sys
import weakref
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any, Self

from .._transport.executor import Executor
from ..tensor.errors import InvalidType, quoted
from .arguments import executor_of

_PACKAGE = __name__.partition(".")[0]
# Apart from its classes, these are the package's only names that are not about arrays.
_NOT_IN_NAMESPACE = ("aio", "connect", "local")


class Device:
    """What the blocking client and asyncio's have in common."""

    _executor: Executor

    def _attach(self, executor: Executor) -> None:
        self._executor = executor
        _devices[executor], _classes[executor] = self, type(self)

    @classmethod
    def _around(cls, executor: Executor) -> Self:
        """Return a client in place of one that was dropped."""
        device = cls.__new__(cls)
        device._attach(executor)
        return device

    def _opened(self) -> Executor:
        return self._executor

    @functools.cached_property
    def xp(self) -> ModuleType:
        """The array API standard's namespace: einwire's functions, creating on this client."""
        return namespace_of(self._opened())


_devices: weakref.WeakValueDictionary[Executor, Device] = weakref.WeakValueDictionary()
_namespaces: weakref.WeakValueDictionary[Executor, ModuleType] = weakref.WeakValueDictionary()
_classes: weakref.WeakKeyDictionary[Executor, type[Device]] = weakref.WeakKeyDictionary()


def device_of(executor: Executor) -> Any:
    """Return the client that has this executor."""
    return _devices.get(executor) or _classes[executor]._around(executor)


def namespace_of(executor: Executor) -> ModuleType:
    """Return the namespace that creates with this executor."""
    return _namespaces.get(executor) or _namespaces.setdefault(
        executor, _bound_module(sys.modules[_PACKAGE], f"{_PACKAGE}.xp", executor)
    )


def executor_for(device: Any, *values: Any) -> Any:
    """Read a `device` argument. None stands for that of the first RemoteTensor among `values`."""
    if isinstance(device, Device):
        return device._opened()
    if device is None and (executor := executor_of(values)):
        return executor
    raise InvalidType(
        f"device must be an einwire client, not {quoted(device)}; numpy() downloads a tensor"
    )


@functools.cache
def takes_device(function: Callable[..., Any]) -> bool:
    """Say whether a function has a `device` parameter."""
    return "device" in inspect.signature(function).parameters


def creating_on(executor: Executor, function: Callable[..., Any]) -> Callable[..., Any]:
    """Give a function a default `device`, for calls that have no RemoteTensor to follow."""

    @functools.wraps(function)
    def bound(*arguments: Any, **keywords: Any) -> Any:
        if keywords.get("device") is not None:
            # Or "cpu" would reach NumPy, and give a host array.
            executor_for(keywords["device"])
        elif not executor_of([*arguments, *keywords.values()]):
            keywords["device"] = device_of(executor)
        return function(*arguments, **keywords)

    return bound


def _bound_module(source: ModuleType, name: str, executor: Executor) -> ModuleType:
    module = ModuleType(name, source.__doc__)
    names = [key for key in source.__all__ if key not in _NOT_IN_NAMESPACE]
    members = vars(module)
    for key in names:
        value = getattr(source, key)
        if isinstance(value, ModuleType):
            value = _bound_module(value, f"{name}.{key}", executor)
        elif isinstance(value, FunctionType) and takes_device(value):
            value = creating_on(executor, value)
        if not (key[0].isupper() and source.__name__ == _PACKAGE):
            members[key] = value
    members["__all__"] = [key for key in names if key in members]
    return module
