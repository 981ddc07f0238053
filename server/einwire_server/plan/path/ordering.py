"""The order in which operands are paired. The searching is done by opt_einsum and cotengra."""

from collections import Counter
from collections.abc import Callable, Sequence

from opt_einsum import paths

from einwire.tensor.path import Path, Search

from ..layout import Modes, Sizes
from .pairs import WORTH_SEARCHING, WRITE_COST, Pairs, cost, from_linear

# Dynamic programming is exhaustive, and takes up to 3**n steps.
_EXHAUSTIVE_OPERANDS = 9


def choose_pairs(
    terms: Sequence[Modes],
    output: Modes,
    sizes: Sizes,
    how: Search | Path,
    checkpoint: Callable[[], None],
) -> Pairs:
    """Return the pairs to contract. A step of a given path that joins many is searched within."""
    if isinstance(how, Search):
        return _search(terms, output, sizes, how, checkpoint)
    pairs: Pairs = []
    live = list(enumerate(terms))
    uses = Counter(mode for term in (*terms, output) for mode in term)
    for step in how:
        checkpoint()
        taken = [live.pop(position) for position in sorted(step, reverse=True)]
        numbers, group = zip(*reversed(taken), strict=True)
        uses.subtract(mode for term in group for mode in term)
        kept = tuple({mode: None for term in group for mode in term if uses[mode]})
        uses.update(kept)
        known = list(numbers)
        for left, right in _search(group, kept, sizes, Search.AUTO, checkpoint):
            known.append(len(terms) + len(pairs))
            pairs.append((known[left], known[right]))
        live.append((known[-1], kept))
    return pairs


def _search(
    terms: Sequence[Modes], output: Modes, sizes: Sizes, how: Search, checkpoint: Callable[[], None]
) -> Pairs:
    if len(terms) <= 2:
        return [(0, 1)][: len(terms) - 1]
    sizes = {mode: sizes[mode] for term in terms for mode in term}
    if len(terms) > _EXHAUSTIVE_OPERANDS:
        from .search import search  # Importing cotengra would add a third of a second to start-up.

        return search(terms, output, sizes, how, checkpoint)
    network = ([frozenset(term) for term in terms], frozenset(output), sizes)
    best = from_linear(paths.greedy(*network), len(terms))
    found = cost(terms, output, sizes, best)
    if how is Search.GREEDY or found < WORTH_SEARCHING:
        return best
    exhaustive = paths.DynamicProgramming(f"combo-{WRITE_COST}", search_outer=len(terms) <= 6)
    other = from_linear(exhaustive(*network), len(terms))
    return other if cost(terms, output, sizes, other) < found else best
