"""The contractions of contractions.json.

The index patterns of the "tccg" group are those of the TCCG benchmark (github.com/HPAC/tccg),
reversed for row-major order and resized.
"""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import einwire

# NumPy's default caps the size of intermediates, and then falls back to one naive loop.
UNCAPPED = ("greedy", 2**40)


def load(pattern: str = "") -> list[dict[str, Any]]:
    """Return the cases whose group or name matches a regular expression."""
    cases = json.loads(Path(__file__).with_name("contractions.json").read_text())
    return [case for case in cases if re.search(pattern, f"{case['group']} {case['name']}")]


def on_server(
    client: einwire.Client, equation: str, operands: list[np.ndarray]
) -> Callable[[], Any]:
    """Upload operands, and return a call that contracts them and waits for its row-major result."""
    tensors = list(map(client.put, operands))

    def run() -> einwire.RemoteTensor:
        result = client.einsum(equation, *tensors, order="C")
        client.sync()
        return result

    return run


class Instance:
    """A case's operands, and a check of results against one in double precision."""

    def __init__(self, case: dict[str, Any], dtype: str) -> None:
        self.name, self.equation, self._dtype = case["name"], case["subscripts"], dtype
        random = np.random.default_rng(0)
        terms = self.equation.split("->")[0].split(",")
        shapes = [[case["sizes"][label] for label in term] for term in terms]
        part = np.finfo(dtype).dtype
        parts = np.dtype(dtype).itemsize // part.itemsize
        self.operands = [
            random.standard_normal((*s, parts), part).view(dtype)[..., 0] for s in shapes
        ]
        wide = [operand.astype(np.result_type(operand, float)) for operand in self.operands]
        self._expected = np.einsum(self.equation, *wide, optimize=UNCAPPED)
        self._tolerance = 2000 * np.finfo(dtype).eps * np.abs(self._expected).max()

    def check(self, contender: str, result: Any) -> None:
        """Stop the benchmark unless a result is right, and row-major."""
        result = np.asarray(result)
        form = (result.shape, result.dtype, result.flags.c_contiguous)
        if form != (self._expected.shape, self._dtype, True) or not (
            np.abs(result - self._expected).max() <= self._tolerance
        ):
            raise SystemExit(f"{contender} got {self.name} wrong")
