"""Tells einops and autoray about RemoteTensors, once the program itself has imported them."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any

from .._transport.handle import Handle
from .factorizations import svd

_PACKAGE = __name__.partition(".")[0]


def _for_einops(numpy_backend: Any) -> type:
    """einops looks for a backend among the subclasses of its own."""

    class Backend(numpy_backend):  # type: ignore[misc]
        framework_name = _PACKAGE

        def is_appropriate_type(self, tensor: object) -> bool:
            return isinstance(tensor, Handle)

    return Backend


def _for_autoray(register: Any) -> None:
    """autoray, under quimb, takes `svd` to be the reduced one, and creates `like` a tensor."""
    register(_PACKAGE, "linalg.svd", functools.partial(svd, full_matrices=False))
    with contextlib.suppress(TypeError):  # An older autoray has no such keywords.
        for name in ("empty", "eye", "full", "identity", "ones", "zeros", "array", "asarray"):
            register(_PACKAGE, name, inject_dtype="array" not in name, inject_device=True)


# Each gets the named member of its module.
_ADAPTERS: dict[tuple[str, str], Callable[[Any], object]] = {
    ("einops._backends", "NumpyBackend"): _for_einops,
    ("autoray.autoray", "register_function"): _for_autoray,
}
# What each has made. Being a subclass does not keep a class alive.
_made: dict[str, object] = {}


def install() -> None:
    """Adapt the libraries that are loaded now, and the others when they are."""
    _adapt()
    sys.meta_path.insert(0, _Watcher)


def _adapt() -> None:
    for (module, name), adapter in _ADAPTERS.items():
        if module not in _made and hasattr(sys.modules.get(module), name):
            _made[module] = adapter(getattr(sys.modules[module], name))


class _Watcher:
    """Finds no module. Both libraries import more of themselves after the part that matters."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name.startswith(("einops.", "autoray.")):
            _adapt()
