"""Plain-text tables, and the values in them."""

from collections.abc import Sequence


def table(rows: Sequence[Sequence[object]]) -> str:
    """Align rows in columns."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def format_seconds(seconds: float) -> str:
    """Write a time such as "1.25 ms"."""
    for unit, length in (("h", 3600), ("s", 1), ("ms", 1e-3)):
        if seconds >= length:
            return f"{float(f'{seconds / length:.3g}'):g} {unit}"
    return f"{seconds * 1e6:.0f} us"


def format_modes(modes: Sequence[str]) -> str:
    """Write labels as "ijk", or as "0,10,2" if they are not all single letters."""
    letters = all(len(mode) == 1 and not mode.isdigit() for mode in modes)
    return ("" if letters else ",").join(modes)
