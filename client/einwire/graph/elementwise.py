"""The element-wise rows."""

import numpy as np

from ..tensor.promotion import loop_types
from .rows import Kind, Operation, Results, Row, broadcast


def _elementwise(call: Operation) -> Results:
    shape = broadcast(call.name, [operand.sizes for operand in call.operands])
    types = loop_types(call.name, [operand.dtype for operand in call.operands])
    return [(dtype, shape) for dtype in types[len(call.operands) :]]


# Each has this name in NumPy and in CuPy, so a server needs no code for it.
UFUNCS: dict[str, np.ufunc] = {
    name: getattr(np, name)
    for name in (
        *("add", "subtract", "multiply", "divide", "floor_divide", "remainder", "fmod"),
        *("negative", "positive", "absolute", "fabs", "conjugate", "square", "reciprocal"),
        *("power", "float_power", "sqrt", "cbrt", "hypot", "gcd", "lcm"),
        *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "logaddexp", "logaddexp2"),
        *("sin", "cos", "tan", "arcsin", "arccos", "arctan", "arctan2", "deg2rad", "rad2deg"),
        *("sinh", "cosh", "tanh", "arcsinh", "arccosh", "arctanh"),
        *("ceil", "floor", "trunc", "rint", "sign", "heaviside", "copysign", "nextafter", "ldexp"),
        *("isnan", "isinf", "isfinite", "signbit", "maximum", "minimum", "fmax", "fmin"),
        *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
        *("bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"),
        *("logical_and", "logical_or", "logical_xor", "logical_not"),
    )
}

ROWS = {
    **{name: Row(Kind.ELEMENTWISE, ufunc.nin, _elementwise) for name, ufunc in UFUNCS.items()},
    "divmod": Row(Kind.ELEMENTWISE, 2, _elementwise, parts=("floor_divide", "remainder")),
    "where": Row(Kind.ELEMENTWISE, 3, _elementwise),
    "real": Row(Kind.ELEMENTWISE, 1, _elementwise),
    "imag": Row(Kind.ELEMENTWISE, 1, _elementwise),
}
