"""Choosing where to cut a contraction, by halving one mode after another."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from ..layout import Modes, Sizes, volume
from ..path import pairs as pairing
from ..path.pairs import WRITE_COST, Pairs

# Starting a step takes about as long as this many multiply-adds.
_STEP_COST = 500_000
# Each mode whose last piece is shorter doubles the plans that must be made.
_RAGGED_OPERANDS = 64
_MOST_RAGGED = 3


class Node(NamedTuple):
    """One product. The factors are numbered from 0, and each product takes the next number."""

    inputs: tuple[int, ...]
    modes: frozenset[int]
    kept: frozenset[int]


class CutNetwork:
    """A network with an order of pairing, and the extent of a slice along each mode."""

    def __init__(
        self,
        terms: Sequence[Mapping[int, int]],
        output: Modes,
        sizes: Sizes,
        pairs: Pairs,
        streamed: frozenset[int],
    ) -> None:
        """Each term has a factor's stride along each mode that really varies in it."""
        self.terms, self.output, self.sizes, self._streamed = terms, output, sizes, streamed
        uses = Counter(mode for term in (*terms, output) for mode in term)
        self.extents = {mode: sizes[mode] for mode in uses}
        # What is left of each factor once the modes that it alone has are summed.
        self.linked = [tuple(mode for mode in term if uses[mode] > 1) for term in terms]
        self.follow(pairs)

    def follow(self, pairs: Pairs) -> None:
        """Take this order."""
        self.pairs = pairs
        self.kept = [frozenset(term) for term in self.linked]
        self.nodes: list[Node] = []
        for step in pairing.pairings(self.linked, self.output, self.sizes, pairs):
            modes = self.kept[step.left] | self.kept[step.right]
            self.nodes.append(Node((step.left, step.right), modes, step.kept))
            self.kept.append(step.kept)
        if not pairs:
            self.nodes.append(Node((0,), self.kept[0], self.kept[0]))
            self.kept.append(self.kept[0])
        self.kept[-1] = frozenset(self.output)

    def parts(self, mode: int) -> int:
        """Return how many pieces a mode is cut into."""
        return -(-self.sizes[mode] // self.extents[mode])

    @property
    def cut_modes(self) -> list[int]:
        """The modes that are cut."""
        return [mode for mode, extent in self.extents.items() if extent < self.sizes[mode]]

    @property
    def slice_count(self) -> int:
        """How many slices there are."""
        return math.prod(map(self.parts, self.cut_modes))

    def varying(self) -> list[bool]:
        """Say for each tensor whether it is made anew in each slice."""
        cut = set(self.cut_modes)
        varies = [
            not cut or not cut.isdisjoint(term) or number in self._streamed
            for number, term in enumerate(self.terms)
        ]
        for node in self.nodes:
            varies.append(any(varies[number] for number in node.inputs))
        varies[-1] = True
        return varies

    def _touches(self) -> Iterator[tuple[frozenset[int] | Mapping[int, int], int, int]]:
        """Yield each cost of one slice: the modes that it spans, its amount, and its tensor."""
        extents, count = self.extents, len(self.terms)
        for number, node in enumerate(self.nodes, count):
            yield node.modes, volume(node.modes, extents), number
            yield frozenset(), _STEP_COST, number
            for tensor in (*node.inputs, number):
                modes = self.terms[tensor] if tensor < count else self.kept[tensor]
                yield modes, WRITE_COST // 2 * volume(modes, extents), number

    def cost(self, workers: int = 1) -> int:
        """Return the whole work in multiply-adds. Each worker repeats what slices share."""
        varies, count = self.varying(), self.slice_count
        return sum(
            amount * (count if varies[tensor] else workers) for _, amount, tensor in self._touches()
        )

    def peak_elements(self) -> int:
        """Estimate what intermediates and streamed pieces hold at once, copies aside."""
        count, varies = len(self.terms), self.varying()
        own = [0] * count + [volume(modes, self.extents) for modes in self.kept[count:]]
        peaks, shared, before = [0] * count, 0, 0
        for number, node in enumerate(self.nodes, count):
            held = peak = 0
            for tensor in node.inputs:
                if varies[number] and not varies[tensor]:
                    shared, before = shared + own[tensor], max(before, peaks[tensor])
                else:
                    peak, held = max(peak, held + peaks[tensor]), held + own[tensor]
            peaks.append(max(peak, held + own[number]))
        pieces = sum(volume(self.terms[i], self.extents) for i in self._streamed if i < count)
        total = own[-1] if any(mode not in self.output for mode in self.cut_modes) else 0
        return shared + max(before, peaks[-1] + total + 2 * pieces)

    def cut_for_memory(self, *, copies: bool) -> bool:
        """Halve the mode that frees most for what it adds. `copies` counts the operands' pieces."""
        count = len(self.terms)
        held = [t for i, t in enumerate(self.terms) if copies or i in self._streamed]
        freed: Counter[int] = Counter()
        for modes in (*held, *self.kept[count:]):
            # Squared, because only the largest tensors decide the peak.
            freed.update(dict.fromkeys(modes, volume(modes, self.extents) ** 2))
        repeated, whole = self._repeated()
        return self._halve_best(freed, lambda mode: freed[mode] / (whole / 8 + repeated(mode)))

    def cut_for_workers(self) -> bool:
        """Halve the mode that adds the least work."""
        repeated, whole = self._repeated()
        # Among cuts that cost about the same, outer ones leave the pieces whole in memory.
        return self._halve_best(self.extents, lambda mode: -(64 * repeated(mode) // whole))

    def _repeated(self) -> tuple[Callable[[int], int], int]:
        """Return what halving each mode would have to be done twice, and the cost of one slice."""
        spanned: Counter[int] = Counter()
        whole = 0
        for modes, amount, _ in self._touches():
            spanned.update(dict.fromkeys(modes, amount))
            whole += amount
        return lambda mode: whole - spanned[mode], whole

    def _halve_best(self, modes: Mapping[int, int], merit: Callable[[int], float]) -> bool:
        def rank(mode: int) -> tuple[float, int]:
            strides = (term[mode] for term in self.terms if mode in term)
            return merit(mode), min(strides, default=1) * self.extents[mode]

        mode = max((m for m in modes if self.extents[m] > 1), key=rank, default=None)
        if mode is not None:
            self.halve(mode)
        return mode is not None

    def halve(self, mode: int) -> None:
        """About halve a mode's extent; to a divisor of its size, if there is one near."""
        size = self.sizes[mode]
        least = -(-size // -(-self.extents[mode] // 2))
        ragged = sum(1 for m in self.cut_modes if m != mode and self.sizes[m] % self.extents[m])
        may_be_ragged = ragged < _MOST_RAGGED and len(self.terms) << ragged < _RAGGED_OPERANDS
        most = min(least + least // 2 if may_be_ragged else size, least + 100_000)
        parts = next((parts for parts in range(least, most + 1) if size % parts == 0), least)
        self.extents[mode] = -(-size // parts)
