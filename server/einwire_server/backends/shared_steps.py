"""What steps have in common on the CPU and on a GPU."""

from types import ModuleType
from typing import Any

from einwire.tensor.errors import InvalidArgument, InvalidIndex


def check_exponent(exponent: int) -> None:
    """Refuse a negative power of an integer."""
    if exponent < 0:
        raise InvalidArgument("integers cannot be raised to negative powers")


def check_index(index: int, size: int) -> None:
    """Refuse an index that an axis lacks."""
    if not -size <= index < size:
        raise InvalidIndex(f"index {index} is outside an axis of size {size}")


def scale(library: ModuleType, alpha: complex, *arrays: Any) -> None:
    """Carry out a SCALE step, without a temporary."""
    source, *addend, target = arrays
    # Multiplying a complex infinity by 1 would make its other part NaN.
    if alpha != 1 or not addend:
        library.multiply(source, target.dtype.type(alpha), out=target)
        source = target
    if addend:
        library.add(source, *addend, out=target)
