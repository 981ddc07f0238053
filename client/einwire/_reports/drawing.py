"""A contraction tree as SVG, with the operands at the left and the result at the right."""

import html
from collections.abc import Sequence
from typing import NamedTuple

from .tables import format_modes

_MOST_OPERANDS = 128
_LONGEST_LABEL = 14
_COLUMN, _ROW = 130, 30


class _Node(NamedTuple):
    modes: tuple[str, ...]
    title: str
    depth: int
    children: tuple["_Node", ...] = ()


def contraction_tree(
    inputs: Sequence[tuple[str, ...]], output: tuple[str, ...], path: Sequence[Sequence[int]]
) -> str:
    """Draw a pairing order, with the modes that each product keeps."""
    if len(inputs) > _MOST_OPERANDS:
        return f"<p>The tree of {len(inputs)} operands is too large to draw.</p>"
    live = [_Node(term, f"{i}: ", 0) for i, term in enumerate(inputs)]
    for step in path:
        children = tuple(live.pop(at) for at in sorted(step, reverse=True))[::-1]
        needed = {*output, *(mode for node in live for mode in node.modes)}
        kept = dict.fromkeys(mode for node in children for mode in node.modes if mode in needed)
        depth = 1 + max(node.depth for node in children)
        live.append(_Node(tuple(kept) if live else output, "", depth, children))

    shapes: list[str] = []
    rows = iter(range(len(inputs)))

    def draw(node: _Node) -> tuple[float, float]:
        ends = [draw(child) for child in node.children]
        x = 4 + node.depth * _COLUMN
        y = sum(y for _, y in ends) / len(ends) if ends else (next(rows) + 0.5) * _ROW
        whole = node.title + (format_modes(node.modes) or "scalar")
        text = whole if len(whole) <= _LONGEST_LABEL else f"{whole[: _LONGEST_LABEL - 1]}…"
        width = 12 + 7.3 * len(text)
        shapes.extend(f'<path d="M{a} {b} H{x - 10} V{y} H{x}"/>' for a, b in ends)
        shapes.append(
            f'<g><title>{html.escape(whole)}</title><rect x="{x}" y="{y - 10}" width="{width}" '
            f'height="20" rx="4"/><text x="{x + 6}" y="{y + 4}" fill="currentColor" '
            f'stroke="none">{html.escape(text)}</text></g>'
        )
        return x + width, y

    right, _ = draw(live[0])
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" aria-label="contraction tree" '
        f'width="{right + 4}" height="{len(inputs) * _ROW}" fill="none" stroke="currentColor" '
        f'font-family="monospace" font-size="12">{"".join(shapes)}</svg>'
    )
