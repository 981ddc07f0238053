"""Lets `einops.rearrange` and its kin take RemoteTensors, without ever importing einops.

einops looks among the subclasses of its own backend, so one is made once the program has loaded it.
"""

import functools
import sys
from typing import Any

from .._transport.handle import Handle

_BACKENDS = "einops._backends"


def install() -> None:
    """Make the backend now if einops is loaded, and otherwise when it is."""
    if hasattr(sys.modules.get(_BACKENDS), "NumpyBackend"):
        _backend(sys.modules[_BACKENDS].NumpyBackend)
    elif _Watcher not in sys.meta_path:
        sys.meta_path.insert(0, _Watcher)


class _Watcher:
    """Finds no module. It only hears of those that einops imports after its backends."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name.startswith("einops."):
            install()


# The cache also keeps the class alive, which being a subclass does not.
@functools.cache
def _backend(numpy_backend: Any) -> type:
    class Backend(numpy_backend):  # type: ignore[misc]
        framework_name = "einwire"

        def is_appropriate_type(self, tensor: object) -> bool:
            return isinstance(tensor, Handle)

    return Backend
