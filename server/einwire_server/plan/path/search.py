"""Looking for a good pairing order in a large network, and where to slice it, with cotengra.

Only its pure-Python parts are used. Its optimizer classes would by default call cotengrust, which
is AGPL, if that were installed.
"""

import contextlib
import itertools
import math
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from cotengra import ContractionTree
from cotengra.pathfinders import path_basic
from cotengra.slicer import SliceFinder

from einwire.tensor.errors import ResourceExhausted
from einwire.tensor.path import Search

from ..layout import Modes, Sizes, volume
from . import pairs as pairing
from .pairs import WORTH_SEARCHING, Pairs

# Effort is counted in multiply-adds, and not in seconds, so that plans are repeatable. These are
# what each search usually takes, at about 4e10 multiply-adds a second.
_TRIAL_COST_PER_OPERAND = 3_000_000
_SUBTREE_COST = 200_000_000
_MOST_EFFORT = 100_000_000_000
_MOST_TRIALS = 128
# Large networks, with their short axes and many copies, run about this far below that rate.
_SLOWDOWN = 6
# A network of many-ended modes takes far longer than usual, so a clock stands behind the counts.
_LONGEST_SEARCH_S = 4.0
# No improvement of subtrees would bring an order that is this bad within reach.
_HOPELESS_MULTIPLY_ADDS = 1 << 72
_SUBTREES_AT_A_TIME = 32
_SLICE_TRIALS = 4
_NEIGHBOURS_TRIED = 8
# In a large network nearly every intermediate is permuted as well as written and read. A slice is
# small and has short axes, so its copies weigh more still.
_WRITE_COST, _SLICE_WRITE_COST = 64, 128


class _GiveUp(Exception):
    """A trial cannot win."""


class _GreedyPairing(path_basic.ContractionProcessor):  # type: ignore[misc]
    """One greedy pass that can be stopped between any two contractions."""

    checkpoint: Callable[[], None]

    def contract_nodes(self, *arguments: Any, **keywords: Any) -> Any:
        self.checkpoint()
        if self.flops > self.flops_limit:
            raise _GiveUp
        return super().contract_nodes(*arguments, **keywords)

    def absorb_small(self) -> None:
        """Merge each vector or matrix into a neighbour that it does not enlarge."""
        waiting = list(self.nodes)
        while waiting:
            node = waiting.pop()
            if node not in self.nodes or len(self.nodes[node]) > 2:
                continue
            for other in itertools.islice(self.neighbors(node), _NEIGHBOURS_TRIED):
                legs = self.nodes[other]
                merged = path_basic.compute_contracted(self.nodes[node], legs, self.appearances)
                if path_basic.compute_size(merged, self.sizes) <= path_basic.compute_size(
                    legs, self.sizes
                ):
                    waiting.append(self.contract_nodes(node, other))
                    break


def search(
    terms: Sequence[Modes], output: Modes, sizes: Sizes, how: Search, checkpoint: Callable[[], None]
) -> Pairs:
    """Run greedy trials and then improve subtrees, for about as long as the work would take."""
    network = (terms, output, dict(sizes))
    deadline = time.monotonic() + _LONGEST_SEARCH_S
    best: tuple[int, Pairs] = (_HOPELESS_MULTIPLY_ADDS, [])

    def consider(path: Sequence[Sequence[int]]) -> None:
        nonlocal best
        pairs = pairing.from_numbered(path, len(terms))
        best = min(best, (pairing.cost(terms, output, sizes, pairs, _WRITE_COST), pairs))

    def allows(effort: int, share: float) -> bool:
        if how is Search.GREEDY or best[0] < WORTH_SEARCHING:
            return False
        allowance = min(math.inf if how is Search.OPTIMAL else _SLOWDOWN * best[0], _MOST_EFFORT)
        return effort <= allowance / 2 and deadline - time.monotonic() > share * _LONGEST_SEARCH_S

    draws = random.Random(0)
    for number in range(_MOST_TRIALS):
        if number and not allows(number * _TRIAL_COST_PER_OPERAND * len(terms), 0.5):
            break
        trial = _GreedyPairing(*network, track_flops=True, flops_limit=best[0])
        trial.checkpoint = checkpoint
        bias, temperature = draws.uniform(0.1, 4), math.exp(draws.uniform(-7, 0))
        with contextlib.suppress(_GiveUp):
            trial.simplify()
            if number % 3:
                trial.absorb_small()
            if trial.optimize_greedy(*((bias, temperature) if number else ()), seed=number):
                trial.optimize_remaining_by_size()
                consider(trial.ssa_path)
    if not best[1]:
        raise ResourceExhausted(
            f"this network of {len(terms)} operands is too densely connected: every pairing order "
            "found takes over 2^72 multiply-adds, and more memory than any machine has"
        )

    tree = None
    for done in range(0, 4 * len(terms), _SUBTREES_AT_A_TIME):
        if not allows((done + _SUBTREES_AT_A_TIME) * _SUBTREE_COST, 0):
            break
        checkpoint()
        tree = tree or _tree(*network, best[1])
        _reconfigure(tree, _SUBTREES_AT_A_TIME, _WRITE_COST, seed=done)
    if tree:
        consider(tree.get_ssa_path())
    return best[1]


def modes_to_cut(terms: Sequence[Modes], output: Modes, sizes: Sizes, pairs: Pairs) -> list[int]:
    """Return modes whose halving would halve the largest intermediates most cheaply."""
    kept = [step.kept for step in pairing.pairings(terms, output, sizes, pairs)]
    target = max(volume(modes, sizes) for modes in kept) // 2
    if not target:
        return []
    finder = SliceFinder(
        _tree(terms, output, sizes, pairs),
        target_size=target,
        minimize=f"combo-{_SLICE_WRITE_COST}",
        seed=0,
    )
    sliced, _ = finder.search(_SLICE_TRIALS)
    # cotengra takes a mode away whole, where halving it is enough; so some may not be needed.
    large, chosen = [modes for modes in kept if volume(modes, sizes) > target], []
    while uses := Counter(m for modes in large for m in modes & sliced if sizes[m] > 1):
        chosen.append(max(sorted(uses), key=uses.__getitem__))
        large = [modes for modes in large if chosen[-1] not in modes]
    return chosen


def improved(
    terms: Sequence[Modes],
    output: Modes,
    sizes: Sizes,
    pairs: Pairs,
    effort: int,
    checkpoint: Callable[[], None],
) -> Pairs:
    """Return an order that suits a slice of these sizes. `effort` is the work of all slices."""
    count = min(effort // (_SUBTREE_COST // 2), 2 * _SUBTREES_AT_A_TIME)
    if not count:
        return pairs
    checkpoint()
    tree = _tree(terms, output, sizes, pairs)
    _reconfigure(tree, count, _SLICE_WRITE_COST, seed=count)
    return pairing.from_numbered(tree.get_ssa_path(), len(terms))


def _tree(terms: Sequence[Modes], output: Modes, sizes: Sizes, pairs: Pairs) -> ContractionTree:
    present = {mode: sizes[mode] for term in terms for mode in term}
    output = tuple(mode for mode in output if mode in present)
    tree = ContractionTree.from_path(terms, output, present, ssa_path=pairs)
    # This fills its caches from the leaves up. From the root, a deep tree overflows the stack.
    tree.contract_stats()
    return tree


def _reconfigure(tree: ContractionTree, count: int, write_cost: int, seed: int) -> None:
    minimize = f"combo-{write_cost}"
    tree.subtree_reconfigure(
        maxiter=count,
        # Always taking the subtree with the most flops would never reach those that write most.
        select="random",
        minimize=minimize,
        optimize=path_basic.OptimalOptimizer(minimize=minimize, accel=False),
        seed=seed,
        inplace=True,
    )
