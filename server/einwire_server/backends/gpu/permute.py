"""The source and the arguments of the kernel in permute.cu."""

import functools
import itertools
from importlib import resources

import numpy as np

from einwire.tensor.dtypes import Array

from ...plan.kernels import permute
from ...plan.layout import count

NAME = "einwire_permute"
THREAD_COUNT = 256
# A tensor of 2**30 elements has fewer axes than this that are longer than 1.
_MOST_AXES = 32
_SHAPE = np.dtype([("numbers", np.int64, 10 + 3 * _MOST_AXES)])
_WORDS = {1: "char", 2: "short", 4: "int", 8: "long long"}


def source(itemsize: int) -> str:
    """Return the kernel for elements of this size, which it moves without looking at them."""
    word_bytes = min(itemsize, 8)
    return (
        f"#define WORDS {itemsize // word_bytes}\n#define SIDE {permute.side_for(itemsize)}\n"
        f"typedef {_WORDS[word_bytes]} Word;\n"
        + resources.files(__package__).joinpath("permute.cu").read_text()
    )


@functools.lru_cache(1024)
def shape_of(copy: permute.Permute) -> Array:
    """Return the kernel's Shape. CuPy passes an array of one record by value."""
    groups = (copy.rows, copy.columns, copy.planes)
    ends = itertools.pairwise(itertools.accumulate(map(len, groups), initial=0))
    numbers = [
        copy.turns,
        *(n for span, group in zip(ends, groups, strict=True) for n in (*span, count(group))),
        *(n for group in groups for axis in group for n in axis[:3]),
    ]
    shape = np.zeros(1, _SHAPE)
    shape["numbers"][0, : len(numbers)] = numbers
    return shape
