"""The steps that read the same in NumPy and in CuPy. Each takes its sources and then its target."""

from types import ModuleType
from typing import Any

import numpy as np

from einwire.tensor.errors import InvalidArgument, InvalidIndex


def scale(library: ModuleType, alpha: complex, *arrays: Any) -> None:
    """Carry out a SCALE step, without a temporary."""
    source, *addend, target = arrays
    # Multiplying a complex infinity by 1 would make its other part NaN.
    if alpha != 1 or not addend:
        library.multiply(source, target.dtype.type(alpha), out=target)
        source = target
    if addend:
        library.add(source, *addend, out=target)


def elementwise(library: ModuleType, function: str, *arrays: Any) -> None:
    """Carry out a MAP step."""
    *sources, target = arrays
    if function == "where":
        condition, chosen, otherwise = sources
        library.copyto(target, otherwise)
        library.copyto(target, chosen, where=condition)
    elif function in ("real", "imag"):
        library.copyto(target, getattr(sources[0], function))
    elif function == "power" and target.dtype.kind == "i" and int(sources[1].min()) < 0:
        raise InvalidArgument("integers cannot be raised to negative powers")
    else:
        getattr(library, function)(*sources, out=target)


def take(library: ModuleType, source: Any, indices: Any, target: Any) -> None:
    """Carry out a TAKE step. A GPU would not check the indices, so this does."""
    size = source.shape[1]
    for index in (int(indices.min()), int(indices.max())):
        if not -size <= index < size:
            raise InvalidIndex(f"index {index} is outside an axis of size {size}")
    if indices.shape == (1,):
        library.copyto(target[:, 0], source[:, index])
    elif 0 not in target.shape:
        # In its default mode NumPy would go through a temporary. CuPy always wraps.
        source.take(indices, axis=1, out=target, **({"mode": "wrap"} if library is np else {}))
