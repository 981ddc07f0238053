"""Einsum notation: from what a user wrote to numbered modes with checked sizes."""

import operator
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from types import EllipsisType
from typing import Any, NamedTuple, TypeAlias

from . import limits
from .errors import InvalidArgument, InvalidType, counted, quoted

Label: TypeAlias = str | int | EllipsisType
Term: TypeAlias = tuple[Label, ...]

_NOT_A_LABEL = re.compile(r"[^A-Za-z\x80-\U0010ffff]")


class Notation(NamedTuple):
    """The labels of each operand, and of the output unless that is implicit."""

    inputs: tuple[Term, ...]
    output: Term | None


@dataclass(frozen=True, slots=True)
class Equation:
    """A contraction whose modes are numbered from 0, with no ellipsis left.

    An operand's axis has its mode's size, or size 1 to broadcast.
    """

    inputs: tuple[tuple[int, ...], ...]
    output: tuple[int, ...]
    sizes: tuple[int, ...]
    # What the user called each mode.
    labels: tuple[str, ...] = field(compare=False)

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of the result."""
        return tuple(self.sizes[mode] for mode in self.output)


@dataclass(frozen=True, slots=True)
class _BroadcastAxis:
    """One of the axes that an ellipsis stands for, counted from the last."""

    position: int

    def __str__(self) -> str:
        return f"...[{-self.position}]"


def parse(subscripts: str) -> Notation:
    """Split an equation such as "ij,jk->ik" into labels."""
    if len(subscripts) > limits.EQUATION_LENGTH:
        raise InvalidArgument(
            f"the equation has {len(subscripts)} characters, past the limit of "
            f"{limits.EQUATION_LENGTH}"
        )
    left, arrow, right = subscripts.replace(" ", "").partition("->")
    inputs = tuple(parse_term(text, f"operand {i}") for i, text in enumerate(left.split(",")))
    return Notation(inputs, parse_term(right, "the output") if arrow else None)


def parse_term(text: str, what: str) -> Term:
    """Split one tensor's subscripts into labels."""
    before, ellipsis, after = text.partition("...")
    if stray := _NOT_A_LABEL.search(before + after):
        if stray[0] == ".":
            hint = "a term may have one ellipsis, written '...'"
        elif stray[0] in "->":
            hint = "an equation may have one arrow, written '->'"
        else:
            hint = "labels are letters or non-ASCII characters"
        raise InvalidArgument(
            f"{what}: {stray[0]!r} is not allowed in the subscripts {quoted(text)}; {hint}"
        )
    return (*before, ..., *after) if ellipsis else tuple(before)


def parse_sublist(labels: Any, what: str) -> Term:
    """Check one list of labels from NumPy's interleaved form."""
    try:
        term = tuple(label if label is ... else operator.index(label) for label in labels)
    except TypeError:
        raise InvalidType(
            f"{what}: labels must be a sequence of integers and Ellipsis, not {quoted(labels)}"
        ) from None
    if term.count(...) > 1:
        raise InvalidArgument(f"{what}: a list of labels may have only one Ellipsis")
    for label in term:
        if label is not ... and label < 0:
            raise InvalidArgument(f"{what}: label {label} is negative; labels start at 0")
    return term


def check_operand_count(count: int) -> None:
    """Refuse an einsum of no operands, or of too many."""
    if count == 0:
        raise InvalidArgument("at least one operand is needed")
    if count > limits.OPERAND_COUNT:
        raise InvalidArgument(f"{count} operands are past the limit of {limits.OPERAND_COUNT}")


def resolve(
    notation: Notation, shapes: Sequence[Sequence[int]], names: Sequence[str] | None = None
) -> Equation:
    """Match labels with the operands' shapes, by NumPy's rules. `names` are for messages."""
    check_operand_count(len(shapes))
    if len(notation.inputs) != len(shapes):
        raise InvalidArgument(
            f"the equation names {counted(len(notation.inputs), 'operand')}, "
            f"but the call has {len(shapes)}"
        )
    names = names or [f"operand {i}" for i in range(len(shapes))]
    inputs = [
        _input_labels(term, len(shape), name)
        for term, shape, name in zip(notation.inputs, shapes, names, strict=True)
    ]
    sizes = _sizes(inputs, shapes, names)
    output = _output_labels(notation, sizes)
    number = {label: mode for mode, label in enumerate(sizes)}
    return Equation(
        inputs=tuple(tuple(number[label] for label in labels) for labels in inputs),
        output=tuple(number[label] for label in output),
        sizes=tuple(sizes.values()),
        labels=tuple(map(str, sizes)),
    )


def _expand(term: Term, broadcast_rank: int) -> tuple[object, ...]:
    if ... not in term:
        return term
    at = term.index(...)
    axes = map(_BroadcastAxis, range(broadcast_rank, 0, -1))
    return (*term[:at], *axes, *term[at + 1 :])


def _input_labels(term: Term, rank: int, name: str) -> tuple[object, ...]:
    named = len(term) - (... in term)
    if named > rank or (named < rank and ... not in term):
        raise InvalidArgument(
            f"{name} has {counted(rank, 'axis', 'axes')}, but its subscripts {_show(term)} "
            f"have {counted(named, 'label')}"
        )
    return _expand(term, rank - named)


def _sizes(
    inputs: Sequence[tuple[object, ...]], shapes: Sequence[Sequence[int]], names: Sequence[str]
) -> dict[object, int]:
    sizes: dict[object, int] = {}
    source: dict[object, str] = {}
    for labels, shape, name in zip(inputs, shapes, names, strict=True):
        own: dict[object, int] = {}
        for label, size in zip(labels, shape, strict=True):
            if own.setdefault(label, size) != size:
                raise InvalidArgument(
                    f"{name} repeats {_describe(label)} on axes of sizes {own[label]} and {size}; "
                    "a diagonal needs equal sizes"
                )
            if sizes.get(label, 1) == 1:
                sizes[label], source[label] = size, name
            elif size not in (1, sizes[label]):
                raise InvalidArgument(
                    f"{_describe(label)} has size {sizes[label]} in {source[label]} "
                    f"but size {size} in {name}"
                )
    return sizes


def _output_labels(notation: Notation, sizes: dict[object, int]) -> tuple[object, ...]:
    broadcast_rank = sum(isinstance(label, _BroadcastAxis) for label in sizes)
    term = notation.output
    if term is None:
        uses: Counter[Any] = Counter(label for term in notation.inputs for label in term)
        term = (..., *sorted(label for label, n in uses.items() if n == 1 and label is not ...))
    elif broadcast_rank and ... not in term:
        raise InvalidArgument(
            f"the operands' ellipsis covers {counted(broadcast_rank, 'axis', 'axes')}, "
            "so the output needs '...' too"
        )
    output = _expand(term, broadcast_rank)
    for label, count in Counter(output).items():
        if label not in sizes:
            raise InvalidArgument(f"the output has {_describe(label)}, which is in no operand")
        if count > 1:
            raise InvalidArgument(f"the output has {_describe(label)} more than once")
    if len(output) > limits.RANK:
        raise InvalidArgument(
            f"the output's rank {len(output)} is past the limit of {limits.RANK} axes"
        )
    return output


def _describe(label: object) -> str:
    if isinstance(label, _BroadcastAxis):
        return f"axis {-label.position} of the ellipsis"
    return f"label {quoted(label)}"


def _show(term: Term) -> str:
    if any(isinstance(label, int) for label in term):
        return quoted(list(term))
    return quoted("".join("..." if label is ... else str(label) for label in term))
