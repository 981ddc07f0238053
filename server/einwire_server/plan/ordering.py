"""The order in which operands are paired. The searching is done by opt_einsum and cotengra."""

import bisect
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, TypeAlias

from opt_einsum import paths

from einwire.tensor.path import Path, Search

from .layout import Modes, Sizes, volume

# Operands are numbered from 0, and each pair's product takes the next number.
Pairs: TypeAlias = list[tuple[int, int]]

# Writing an element to memory and reading it back takes about as long as this many multiply-adds.
_WRITE_COST = 20
# Search effort is counted in these units too, and not in seconds, so that plans are repeatable.
# The figures are what each search takes, at about 4e10 multiply-adds a second.
_TRIAL_COST_PER_OPERAND = 3_000_000
_SUBTREE_COST = 200_000_000
_MOST_EFFORT = 150_000_000_000
_WORTH_SEARCHING = 100_000
# Dynamic programming is exhaustive, and takes up to 3**n steps.
_EXHAUSTIVE_OPERANDS = 9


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


def choose_pairs(terms: Sequence[Modes], output: Modes, sizes: Sizes, how: Search | Path) -> Pairs:
    """Return the pairs to contract. A step of a given path that joins many is searched within."""
    if isinstance(how, Search):
        return _search(terms, output, sizes, how)
    pairs: Pairs = []
    live = list(enumerate(terms))
    uses = Counter(mode for term in (*terms, output) for mode in term)
    for step in how:
        numbers, group = zip(*(live.pop(i) for i in sorted(step, reverse=True)), strict=True)
        uses.subtract(mode for term in group for mode in term)
        kept = tuple({mode: None for term in group for mode in term if uses[mode]})
        uses.update(kept)
        known = list(numbers)
        for left, right in _search(group, kept, sizes, Search.AUTO):
            known.append(len(terms) + len(pairs))
            pairs.append((known[left], known[right]))
        live.append((known[-1], kept))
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


def _search(terms: Sequence[Modes], output: Modes, sizes: Sizes, search: Search) -> Pairs:
    if len(terms) <= 2:
        return [(0, 1)][: len(terms) - 1]
    if len(terms) > _EXHAUSTIVE_OPERANDS:
        return _search_large(terms, output, sizes, search)
    network = ([frozenset(term) for term in terms], frozenset(output), dict(sizes))
    best = _from_linear(paths.greedy(*network), len(terms))
    found = _cost(terms, output, sizes, best)
    if search is Search.GREEDY or found < _WORTH_SEARCHING:
        return best
    exhaustive = paths.DynamicProgramming(f"combo-{_WRITE_COST}", search_outer=len(terms) <= 6)
    other = _from_linear(exhaustive(*network), len(terms))
    return other if _cost(terms, output, sizes, other) < found else best


def _search_large(terms: Sequence[Modes], output: Modes, sizes: Sizes, search: Search) -> Pairs:
    """Run random greedy trials and then improve subtrees, for as long as the work repays."""
    # Imported late, as it doubles the server's start-up time. These functions are pure Python;
    # cotengra's optimizer classes would by default use cotengrust, which is AGPL, if installed.
    from cotengra import ContractionTree
    from cotengra.pathfinders import path_basic

    def judge(path: Iterable[Sequence[int]]) -> tuple[int, Pairs]:
        pairs = _from_numbered(path, len(terms))
        return _cost(terms, output, sizes, pairs), pairs

    def allowance(found: int) -> int:
        return _MOST_EFFORT if search is Search.OPTIMAL else min(found, _MOST_EFFORT)

    network = (terms, output, dict(sizes))
    best = judge(path_basic.optimize_greedy(*network, use_ssa=True))
    if search is Search.GREEDY or best[0] < _WORTH_SEARCHING:
        return best[1]

    trial_cost = _TRIAL_COST_PER_OPERAND * len(terms)
    for seed in range(128):
        if seed * trial_cost > allowance(best[0]) // 2:
            break
        path, _ = path_basic.optimize_random_greedy_track_flops(*network, seed=seed, use_ssa=True)
        best = min(best, judge(path))

    if subtrees := min(allowance(best[0]) // 2 // _SUBTREE_COST, 4 * len(terms)):
        minimize = f"combo-{_WRITE_COST}"
        tree = ContractionTree.from_path(*network, ssa_path=best[1]).subtree_reconfigure(
            maxiter=subtrees,
            minimize=minimize,
            optimize=path_basic.OptimalOptimizer(minimize=minimize, accel=False),
            seed=0,
            inplace=True,
        )
        best = min(best, judge(tree.get_ssa_path()))
    return best[1]


def _cost(terms: Sequence[Modes], output: Modes, sizes: Sizes, pairs: Pairs) -> int:
    return sum(
        pairing.multiply_adds + _WRITE_COST * volume(pairing.kept, sizes)
        for pairing in pairings(terms, output, sizes, pairs)
    )


def _from_linear(path: Iterable[Sequence[int]], count: int) -> Pairs:
    """Convert a path whose steps give positions in a shrinking list."""
    live = list(range(count))
    numbered = []
    for number, step in enumerate(path, count):
        numbered.append([live.pop(position) for position in sorted(step, reverse=True)])
        live.append(number)
    return _from_numbered(numbered, count)


def _from_numbered(path: Iterable[Sequence[int]], count: int) -> Pairs:
    """Convert a path whose steps take any number of tensors, and each make a new number."""
    pairs: Pairs = []
    ours = list(range(count))
    for first, *others in path:
        product = ours[first]
        for other in others:
            pairs.append((product, ours[other]))
            product = count + len(pairs) - 1
        ours.append(product)
    return pairs
