"""Random numbers from the generator in random.cu. CuPy's own would need a state for each key."""

import functools
from importlib import resources
from typing import Any

import cupy
import numpy as np

from einwire.tensor.errors import InvalidArgument

from .. import library

PREAMBLE = resources.files(__package__).joinpath("random.cu").read_text()

_KEYED = "uint64 key0, uint64 key1, int64 count"
_FLOATS = {
    name: cupy.ElementwiseKernel(_KEYED, "Y y", operation, f"einwire_{name}", preamble=PREAMBLE)
    for name, operation in {
        "random_uniform": "y = uniform<Y>(Philox(key0, key1, i % count).a)",
        "random_normal": "y = normal(Philox(key0, key1, i % count))",
    }.items()
}
_INTEGERS = cupy.ElementwiseKernel(
    f"{_KEYED}, L low, H high, bool is_open, int64 least, uint64 most",
    "Y y, raw int32 fault",
    """
    const Word last = Word(high) - is_open;
    if (is_below(low, least) || (high > 0 && last > most)) fault[0] = 1;
    else if (is_open ? !is_below(low, high) : is_below(high, low)) fault[0] = 2;
    else y = Y(Word(low) + up_to(last - Word(low), key0, key1, i % count))
    """,
    "einwire_random_integers",
    preamble=PREAMBLE,
)


def _floats(name: str, xp: Any, keys: Any, out: Any, count: int) -> None:
    _FLOATS[name](keys[..., :1], keys[..., 1:], count, out)


def _integers(xp: Any, keys: Any, low: Any, high: Any, out: Any, count: int, endpoint: int) -> None:
    limits = (0, 1) if out.dtype.kind == "b" else (np.iinfo(out.dtype).min, np.iinfo(out.dtype).max)
    least, most, fault = np.int64(limits[0]), np.uint64(limits[1]), cupy.zeros(1, np.int32)
    _INTEGERS(keys[..., :1], keys[..., 1:], count, low, high, not endpoint, least, most, out, fault)
    if code := fault.item():
        empty = "low > high" if endpoint else "low >= high"
        reason = f"low or high is out of bounds for {out.dtype}" if code == 1 else empty
        raise InvalidArgument(f"integers: {reason}")


FUNCTIONS: dict[str, library.Function] = {
    **{name: functools.partial(_floats, name) for name in _FLOATS},
    "random_integers": _integers,
}
