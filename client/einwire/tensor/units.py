"""Amounts of memory and time, as people write them."""

import operator
import re
from fractions import Fraction
from typing import SupportsIndex

from . import limits
from .errors import InvalidArgument, quoted

_AMOUNT = re.compile(r"(\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})\s*(%|b|[kmgt](?:ib?|b)?)?", re.I)
_PREFIXES = "kmgt"


def parse_bytes(amount: SupportsIndex | float | str, *, whole: int | None = None) -> int:
    """Read 1024, "8GiB", "8 GB", "512m" or, as a share of `whole`, "75%".

    "GB" is decimal. "GiB", "Gi" and a bare "g" are binary, the last as in Docker.
    """
    count: Fraction | float
    if isinstance(amount, str | float):
        count = _parse_text(amount, whole) if isinstance(amount, str) else amount
    elif isinstance(amount, SupportsIndex) and not isinstance(amount, bool):
        count = operator.index(amount)
    else:
        count = 0
    if not 0 < count <= limits.INT64_MAX or count % 1:
        cause = ", as it has a fraction of a byte" if count % 1 > 0 else ""
        share = ", or a share up to 100%" if whole else ""
        raise InvalidArgument(
            f"{quoted(amount)} is not an amount of memory{cause}; give a positive whole number of "
            f"bytes, or a size with a unit such as 8GiB or 512MB{share}"
        )
    return int(count)


def _parse_text(text: str, whole: int | None) -> Fraction | int:
    match = _AMOUNT.fullmatch(text.strip())
    if not match:
        return 0
    number, unit = Fraction(match[1]), (match[2] or "b").lower()
    if unit == "%":
        return int(number * whole / 100) if whole and number <= 100 else 0
    base = 1000 if unit[1:] == "b" else 1024
    return number if unit == "b" else int(number * base ** (_PREFIXES.index(unit[0]) + 1))


def format_bytes(count: float) -> str:
    """Write an amount such as "1.5 GiB"."""
    if count < 1024:
        return f"{count:.0f} bytes"
    power = min((int(count).bit_length() - 1) // 10, 6)
    if count >= 1024**7:
        return f"about 2^{int(count).bit_length() - 1} bytes"
    return f"{count / 1024**power:.4g} {'KMGTPE'[power - 1]}iB"


def format_seconds(seconds: float) -> str:
    """Write a timeout as it was given, although a moment of it has been used since."""
    return f"{float(f'{seconds:.3g}'):g} s"
