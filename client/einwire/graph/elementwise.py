"""The element-wise rows."""

import numpy as np

from ..tensor.promotion import loop_types
from .rows import Kind, Operation, Results, Row, broadcast


def _elementwise(call: Operation) -> Results:
    shape = broadcast(call.name, [operand.sizes for operand in call.operands])
    types = loop_types(call.name, [operand.dtype for operand in call.operands])
    return [(dtype, shape) for dtype in types[len(call.operands) :]]


# Each has this name in NumPy and in CuPy, so adding one here is all that it takes.
UFUNCS: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in (
        *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "power"),
        *("negative", "positive", "absolute", "conjugate", "square", "reciprocal"),
        *("exp", "log", "log1p", "log10", "sqrt", "tanh", "sin", "cos", "isnan", "isfinite"),
        *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
        *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "maximum", "minimum"),
        *("logical_and", "logical_or", "logical_not"),
    )
}

ROWS = {
    **{name: Row(Kind.ELEMENTWISE, ufunc.nin, _elementwise) for name, ufunc in UFUNCS.items()},
    "divmod": Row(Kind.ELEMENTWISE, 2, _elementwise, parts=("floor_divide", "remainder")),
    "where": Row(Kind.ELEMENTWISE, 3, _elementwise),
    "real": Row(Kind.ELEMENTWISE, 1, _elementwise),
    "imag": Row(Kind.ELEMENTWISE, 1, _elementwise),
}
