"""Element-wise functions: CuPy's own where they agree with NumPy's, and otherwise a line of C++."""

import functools
from collections.abc import Callable, Sequence
from importlib import resources

import cupy
import numpy as np

from einwire.tensor.dtypes import Array, DType

PREAMBLE = resources.files(__package__).joinpath("numpy.cu").read_text()

# For a function, and the kinds of its first operand's type: its value in terms of a, b and c.
# {zero} is what NumPy gives for operands of 0, where that depends on the host's processor.
OVERRIDES = {
    # Dividing the least integer by -1 is undefined in C++.
    "floor_divide": {"f": "np::floor_divide(a, b)", "i": "b == -1 ? -a : _floor_divide(a, b)"},
    "remainder": {
        "f": "np::remainder(a, b)",
        "i": "b == 0 || b == -1 ? 0 : a - _floor_divide(a, b) * b",
    },
    "fmod": {"i": "b == 0 || b == -1 ? 0 : a % b", "u": "b ? a % b : 0"},
    "divide": {"c": "np::divide(a, b)"},
    "reciprocal": {"c": "np::reciprocal(a)", "iu": "a ? 1 / a : {zero}"},
    "power": {"c": "np::power(a, b)"},
    "float_power": {"c": "np::power(a, b)"},
    "gcd": {"i": "np::gcd(a, b)"},
    "lcm": {"i": "a && b ? np::magnitude(a) / np::gcd(a, b) * np::magnitude(b) : 0"},
    "left_shift": {"iu": "b < 0 || b >= 8 * sizeof(A) ? 0 : a << b"},
    "right_shift": {"iu": "b < 0 || b >= 8 * sizeof(A) ? -(a < 0) : a >> b"},
    "nextafter": {"f": "np::next_after(a, b)"},
    "sign": {"c": "np::sign(a)"},
    "exp2": {"c": "exp(a * A::value_type(np::LN_2))"},
    "expm1": {"c": "np::expm1(a)"},
    "log": {"c": "np::log(a)"},
    "log2": {"c": "np::log(a) / A::value_type(np::LN_2)"},
    "log10": {"c": "np::log(a) / A::value_type(2.302585092994045684)"},
    "log1p": {"c": "np::log1p(a)"},
    "tan": {"c": "np::tan(a)"},
    "tanh": {"c": "np::tanh(a)"},
    "arccosh": {"c": "np::acosh(a)"},
    "maximum": {"c": "np::maximum(a, b)"},
    "minimum": {"c": "np::minimum(a, b)"},
    "less": {"c": "np::less(a, b)"},
    "less_equal": {"c": "np::less(a, b) || a == b"},
    "greater": {"c": "np::less(b, a)"},
    "greater_equal": {"c": "np::less(b, a) || a == b"},
    "logical_and": {"c": "a != A(0) && b != B(0)"},
    "logical_or": {"c": "a != A(0) || b != B(0)"},
    "logical_xor": {"c": "(a != A(0)) != (b != B(0))"},
    "logical_not": {"c": "a == A(0)"},
    # CuPy has no ufunc for these.
    "where": {"b": "a ? b : c"},
    "real": {"c": "a.real()", "biuf": "a"},
    "imag": {"c": "a.imag()", "biuf": "0"},
}


@functools.cache
def function(name: str, dtype: DType, source_count: int) -> Callable[..., object]:
    """Return a function of the sources and then the target. The first source has this type."""
    values = (value for kinds, value in OVERRIDES.get(name, {}).items() if dtype.kind in kinds)
    if (value := next(values, None)) is None:
        return getattr(cupy, name)  # type: ignore[no-any-return]
    if "{zero}" in value:
        with np.errstate(all="ignore"):
            zero = getattr(np, name)(*np.zeros((source_count, 1), dtype))
        value = value.format(zero=f"Y({int(zero[0]) % 2**64}ULL)")
    sources = ", ".join(["A a", "B b", "C c"][:source_count])
    kernel: Callable[..., object] = cupy.ElementwiseKernel(
        sources, "Y y", f"y = {value}", f"einwire_{name}", preamble=PREAMBLE
    )
    return kernel


def by_value(numbers: Sequence[int], length: int) -> Array:
    """Return a kernel's argument: a struct of 64-bit integers, which starts with these."""
    record = np.zeros(1, [("numbers", np.int64, length)])
    record["numbers"][0, : len(numbers)] = numbers
    return record
