"""Pairing orders, in the form of `numpy.einsum_path`."""

import enum
from typing import TypeAlias

from .errors import InvalidArgument, counted, quoted

# Each step names positions in the current list of operands. Those leave the list, and their
# product joins its end.
Path: TypeAlias = tuple[tuple[int, ...], ...]


class Search(enum.IntEnum):
    """How hard to look for a pairing order. The values are those of `einwire.v1.PathSearch`."""

    AUTO = 0
    GREEDY = 1
    OPTIMAL = 2


def check_path(path: Path, operand_count: int) -> None:
    """Refuse a path that does not contract all operands into one."""
    if len(path) > 2 * operand_count:
        raise InvalidArgument(
            f"the path has {len(path)} steps, past the limit of 2 for each operand"
        )
    remaining = operand_count
    for number, step in enumerate(path):
        if not step or len(set(step)) != len(step):
            raise InvalidArgument(
                f"step {number} of the path must name distinct operands, not {quoted(step)}"
            )
        for position in step:
            if not 0 <= position < remaining:
                raise InvalidArgument(
                    f"step {number} of the path names operand {position}, but only "
                    f"{counted(remaining, 'operand')} remain by then"
                )
        remaining -= len(step) - 1
    if remaining != 1:
        raise InvalidArgument(
            f"the path is incomplete: it leaves {remaining} of {operand_count} operands unpaired"
        )
