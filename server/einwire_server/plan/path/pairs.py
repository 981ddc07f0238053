"""Pairing orders: what they cost, and the forms in which libraries write them."""

import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from einwire.tensor.path import Path

from ..layout import Modes, Sizes, volume

# Operands are numbered from 0, and each pair's product takes the next number.
Pairs: TypeAlias = list[tuple[int, int]]

# Writing an element to memory and reading it back takes about as long as this many multiply-adds.
WRITE_COST = 20
# Below this cost, any search takes longer than it could save.
WORTH_SEARCHING = 100_000


class Pairing(NamedTuple):
    """One pairwise contraction."""

    left: int
    right: int
    kept: frozenset[int]
    multiply_adds: int


def pairings(
    terms: Sequence[Modes], output: Modes, sizes: Sizes, pairs: Pairs
) -> Iterator[Pairing]:
    """Follow an order, and say which modes each product keeps."""
    live = [frozenset(term) for term in terms]
    uses = Counter(mode for term in (*terms, output) for mode in term)
    for left, right in pairs:
        modes = live[left] | live[right]
        uses.subtract(live[left] & live[right])
        live.append(frozenset(mode for mode in modes if uses[mode] > 1))
        yield Pairing(left, right, live[-1], volume(modes, sizes))


def cost(
    terms: Sequence[Modes], output: Modes, sizes: Sizes, pairs: Pairs, write_cost: int = WRITE_COST
) -> int:
    """Return an order's cost in multiply-adds, its writes included."""
    return sum(
        pairing.multiply_adds + write_cost * volume(pairing.kept, sizes)
        for pairing in pairings(terms, output, sizes, pairs)
    )


def from_linear(path: Iterable[Sequence[int]], count: int) -> Pairs:
    """Convert a path whose steps give positions in a shrinking list."""
    live = list(range(count))
    numbered = []
    for number, step in enumerate(path, count):
        numbered.append([live.pop(position) for position in sorted(step, reverse=True)])
        live.append(number)
    return from_numbered(numbered, count)


def from_numbered(path: Iterable[Sequence[int]], count: int) -> Pairs:
    """Convert a path whose steps take any number of tensors, and each make a new number."""
    pairs: Pairs = []
    ours = list(range(count))
    for first, *others in path:
        product = ours[first]
        for other in others:
            pairs.append((min(product, ours[other]), max(product, ours[other])))
            product = count + len(pairs) - 1
        ours.append(product)
    return pairs


def with_scalars(pairs: Pairs, count: int, scalar_count: int) -> Pairs:
    """Extend an order over scalars that are numbered after its operands. They multiply last."""
    extended = [
        (left + scalar_count * (left >= count), right + scalar_count * (right >= count))
        for left, right in pairs
    ]
    for scalar in range(count, count + scalar_count):
        extended.append((count + scalar_count + len(extended) - 1 if extended else 0, scalar))
    return extended


def as_path(pairs: Pairs, count: int) -> Path:
    """Write an order as NumPy does."""
    live, path = list(range(count)), []
    for number, pair in enumerate(pairs, count):
        first, second = sorted(bisect.bisect_left(live, tensor) for tensor in pair)
        path.append((first, second))
        del live[second], live[first]
        live.append(number)
    return tuple(path)
