"""The element types, and the rules for mixing and converting them."""

from collections.abc import Iterable
from typing import Any, Literal, TypeAlias, get_args

import ml_dtypes
import numpy as np

from .errors import InvalidArgument, InvalidType, quoted

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = np.ndarray[Any, Any]
Casting: TypeAlias = Literal["no", "equiv", "safe", "same_kind", "unsafe"]

BOOL: DType = np.dtype("bool")
UINT8: DType = np.dtype("uint8")
INT32: DType = np.dtype("int32")
INT64: DType = np.dtype("int64")
FLOAT16: DType = np.dtype("float16")
BFLOAT16: DType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: DType = np.dtype("float32")
FLOAT64: DType = np.dtype("float64")
COMPLEX64: DType = np.dtype("complex64")
COMPLEX128: DType = np.dtype("complex128")

INTEGERS: tuple[DType, ...] = tuple(
    np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)
)
ALL = (BOOL, *INTEGERS, FLOAT16, BFLOAT16, FLOAT32, FLOAT64, COMPLEX64, COMPLEX128)
_CANONICAL = {dtype: dtype for dtype in ALL}


def canonical(dtype: object, what: str = "dtype") -> DType:
    """Return the supported type that `dtype` names, in this machine's byte order."""
    try:
        found: DType = np.dtype(dtype)  # type: ignore[call-overload]
    except (TypeError, ValueError, SyntaxError):
        name = quoted(dtype)
    else:
        native = found if found.isnative else found.newbyteorder()
        if dtype is not None and native in _CANONICAL:
            return _CANONICAL[native]
        name = "None" if dtype is None else f"{found!s:.60}"
    names = ", ".join(dtype.name for dtype in ALL)
    raise InvalidType(f"{what}: unsupported type {name}; the types are {names}")


def bits(dtype: DType) -> int:
    """Return the width of an element on the wire."""
    return 8 * dtype.itemsize


def is_exact(dtype: DType) -> bool:
    """Say whether arithmetic in this type never rounds: booleans and integers."""
    return dtype.kind in "biu"


def promote(dtypes: Iterable[DType]) -> DType:
    """Return the type of a contraction of operands of these types."""
    distinct = set(dtypes)
    if BFLOAT16 not in distinct:
        return np.result_type(*distinct)
    # NumPy cannot promote bfloat16 with several other types at once. Like float16, it holds the
    # 8-bit integers and nothing wider.
    if FLOAT16 in distinct:
        return np.result_type(FLOAT32, *distinct - {BFLOAT16})
    promoted = np.result_type(FLOAT16, *distinct - {BFLOAT16})
    return BFLOAT16 if promoted == FLOAT16 else promoted


def accumulator(result: DType) -> DType:
    """Return the type in which sums and intermediates are held, for a result of this type."""
    return FLOAT32 if result.itemsize < 4 and not is_exact(result) else result


def check_casting(casting: object) -> None:
    """Refuse a name that is not one of NumPy's casting rules."""
    if casting not in get_args(Casting):
        raise InvalidArgument(
            f"casting must be one of {', '.join(get_args(Casting))}, not {quoted(casting)}"
        )


def check_cast(source: DType, target: DType, casting: Casting, what: str) -> None:
    """Refuse a conversion that the casting rule forbids."""
    if not _can_cast(source, target, casting):
        rule = "same_kind" if _can_cast(source, target, "same_kind") else "unsafe"
        raise InvalidType(
            f"{what} cannot be cast from {source} to {target} under casting={casting!r}; "
            f"casting={rule!r} allows it"
        )


def _can_cast(source: DType, target: DType, casting: Casting) -> bool:
    if casting == "same_kind":
        # ml_dtypes does not tell NumPy that its types are of the floating-point kind.
        source, target = (FLOAT16 if t == BFLOAT16 else t for t in (source, target))
    return np.can_cast(source, target, casting)
