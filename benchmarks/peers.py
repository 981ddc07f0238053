"""Calls of other einsum libraries on the CPU, each with a row-major result."""

from collections.abc import Callable
from typing import Any

import numpy as np
import opt_einsum

from cases import UNCAPPED

NAMES = ("numpy", "opt_einsum", "torch", "cotengra", "pytblis")


def call(name: str, equation: str, operands: list[np.ndarray]) -> Callable[[], np.ndarray]:
    """Return a call of one library, with its planning done beforehand where it offers that."""
    if name == "torch":
        import torch

        tensors = [torch.from_numpy(operand) for operand in operands]
        return lambda: torch.einsum(equation, *tensors).contiguous().numpy()
    if name == "cotengra":
        import cotengra

        return lambda: np.asarray(cotengra.einsum(equation, *operands), order="C")
    if name == "opt_einsum":
        expression = opt_einsum.contract_expression(equation, *(x.shape for x in operands))
        return lambda: np.asarray(expression(*operands), order="C")
    path = np.einsum_path(equation, *operands, optimize=UNCAPPED)[0]
    library: Any = np
    if name == "pytblis":
        import pytblis as library
    return lambda: np.asarray(library.einsum(equation, *operands, optimize=path), order="C")
