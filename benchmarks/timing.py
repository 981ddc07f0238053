"""What the benchmarks share: taking turns, best times, and printing a figure beside its target."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

# Long enough for the last contender's idle threads to stop spinning and leave the cores free.
_SETTLE_S = 0.08


def best_times(
    contenders: Mapping[str, Callable[[], Any]],
    check: Callable[[str, Any], None],
    *,
    rounds: int,
    repeats: int,
) -> dict[str, float]:
    """Return each contender's best time. They take turns, and each turn's warm-up is checked."""
    best = dict.fromkeys(contenders, math.inf)
    for _ in range(rounds):
        for name, contender in contenders.items():
            check(name, contender())
            for _ in range(repeats):
                start = time.perf_counter()
                result = contender()
                best[name] = min(best[name], time.perf_counter() - start)
                del result
            time.sleep(_SETTLE_S)
    return best


def report(what: str, figure: float, target: float | None = None) -> None:
    """Print a speed ratio, and whether it reaches its target."""
    verdict = (
        "" if target is None else f"  target {target:g}: {'met' if figure >= target else 'MISSED'}"
    )
    print(f"{what:58}{figure:7.2f}{verdict}")
