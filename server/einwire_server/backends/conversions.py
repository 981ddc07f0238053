"""Tables that convert floats under 16 bits. ml_dtypes fills them, so every engine agrees with it.

A GPU's own conversions would not: CUDA's saturate where ml_dtypes gives NaN.
"""

import functools

import numpy as np

from einwire.tensor.dtypes import Array, DType

# A narrow float has at most 3 bits of mantissa. So rounding a double to one depends only on its
# sign, exponent and first 4 bits of mantissa, and on whether any later bit is set.
KEY_SHIFT = 47


@functools.cache
def widening(narrow: DType, target: DType) -> Array:
    """Return each code's value as `target`."""
    with np.errstate(all="ignore"):
        return np.arange(256, dtype=np.uint8).view(narrow).astype(np.float32).astype(target)


def narrowing(narrow: DType) -> Array:
    """Return each key's code. A key is a double's top bits, the last set if any lower one is."""
    doubles = (np.arange(1 << 64 - KEY_SHIFT, dtype=np.uint64) << KEY_SHIFT).view(np.float64)
    with np.errstate(all="ignore"):
        return doubles.astype(narrow).view(np.uint8)
