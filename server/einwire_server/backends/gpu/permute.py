"""Copies that reorder axes, as launches of the kernel in permute.cu."""

import functools
import itertools
from collections.abc import Sequence
from importlib import resources

import cupy
import numpy as np

from einwire.tensor.dtypes import Array

from ...plan.kernels import permute
from ...plan.layout import count
from ...plan.steps import Step
from .functions import by_value

_THREAD_COUNT = 256
# A tensor of 2**30 elements has fewer than 32 axes that are longer than 1.
_SHAPE_LENGTH = 10 + 3 * 32
_WORDS = {1: "char", 2: "short", 4: "int", 8: "long long"}


def source(itemsize: int) -> str:
    """Return the kernel for elements of this size, which it moves without looking at them."""
    word_bytes = min(itemsize, 8)
    return (
        f"#define WORDS {itemsize // word_bytes}\n#define SIDE {permute.side_for(itemsize)}\n"
        f"typedef {_WORDS[word_bytes]} Word;\n"
        + resources.files(__package__).joinpath("permute.cu").read_text()
    )


def launch(step: Step, addresses: Sequence[int]) -> None:
    """Launch a step, from the first address to the second."""
    tile_count, shape = _arguments(step)
    kernel = _kernel(step.target.dtype.itemsize)
    kernel((tile_count,), (_THREAD_COUNT,), (*map(np.uint64, addresses), shape))


@functools.cache
def _kernel(itemsize: int) -> cupy.RawKernel:
    return cupy.RawKernel(source(itemsize), "einwire_permute")


@functools.lru_cache(1024)
def _arguments(step: Step) -> tuple[int, Array]:
    copy = permute.as_permute(step)
    assert copy is not None
    groups = (copy.rows, copy.columns, copy.planes)
    ends = itertools.pairwise(itertools.accumulate(map(len, groups), initial=0))
    numbers = [
        copy.turns,
        *(n for span, group in zip(ends, groups, strict=True) for n in (*span, count(group))),
        *(n for group in groups for axis in group for n in axis[:3]),
    ]
    return copy.tile_count, by_value(numbers, _SHAPE_LENGTH)
