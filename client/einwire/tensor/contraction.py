"""The rules of einsum, of D = alpha·A·B + beta·C, and of its special case, the multiply-add."""

from collections.abc import Sequence
from typing import NamedTuple

from . import precision, subscripts
from .descriptor import Descriptor
from .dtypes import DType
from .errors import InvalidArgument, quoted
from .path import Path, Search, check_path
from .precision import Precision
from .subscripts import Equation, Notation

CONTRACT_NAMES = ("A", "B", "C")
MULTIPLY_ADD_NAMES = ("the matrix", "the vector", "the bias")


class Update(NamedTuple):
    """What turns the factors' product into alpha·A·B + beta·C. C is the operand after them."""

    alpha: complex = 1
    beta: complex = 0
    # One for each factor.
    conjugate: tuple[bool, ...] = (False, False)


class Contraction(NamedTuple):
    """The checked attributes of a contraction."""

    equation: Equation
    precision: Precision
    # The compute type that was asked for.
    compute: str | None
    optimize: Search | Path = Search.AUTO
    update: Update | None = None
    # 0 means the server's limit.
    memory_limit_bytes: int = 0


def einsum(
    notation: Notation,
    operands: Sequence[Descriptor],
    dtype: DType | None,
    compute: str | None,
    optimize: Search | Path,
) -> Contraction:
    """Check an einsum's modes, types and path."""
    equation = subscripts.resolve(notation, [operand.sizes for operand in operands])
    types = precision.of_einsum([operand.dtype for operand in operands], dtype, compute)
    if not isinstance(optimize, Search):
        check_path(optimize, len(operands))
    return Contraction(equation, types, compute, optimize)


def contract(
    notation: Notation,
    operands: Sequence[Descriptor],
    names: Sequence[str],
    *,
    alpha: complex = 1,
    beta: complex | None = None,
    conjugate: tuple[bool, bool] = (False, False),
    dtype: DType | None,
    compute: str | None,
) -> Contraction:
    """Check the modes, types and scalars of a contraction of A, B and perhaps C."""
    shapes = [operand.sizes for operand in operands]
    equation = subscripts.resolve(notation, shapes, names[: len(operands)])
    a_modes, b_modes, *rest = equation.inputs
    for mode in equation.output:
        if mode not in a_modes + b_modes:
            raise InvalidArgument(f"D has mode {equation.labels[mode]!r}, which A and B lack")
    for mode in rest[0] if rest else ():
        if mode not in equation.output:
            raise InvalidArgument(
                f"C has mode {equation.labels[mode]!r}, which D lacks; C may have only D's modes, "
                f"{quoted([equation.labels[mode] for mode in equation.output])}"
            )
    if beta is None:
        beta = 1 if rest else 0
    elif beta and not rest:
        raise InvalidArgument(f"beta is {quoted(beta)} but there is no C; give C, or a beta of 0")
    a, b, *c = (operand.dtype for operand in operands)
    types = precision.of_contract(a, b, c[0] if c else None, dtype, compute, (alpha, beta))
    alpha = precision.held_scalar(alpha, types, "alpha")
    beta = precision.held_scalar(beta, types, "beta")
    return Contraction(equation, types, compute, update=Update(alpha, beta, conjugate))


def multiply_add_notation(
    matrix: tuple[int, ...], vector: tuple[int, ...], bias: tuple[int, ...]
) -> Notation:
    """Return the modes of a multiply-add with operands of these shapes."""
    if len(matrix) != 2:
        raise InvalidArgument(f"the matrix must have 2 axes, but its shape is {matrix}")
    if vector[-1:] != matrix[1:]:
        raise InvalidArgument(
            f"the matrix has shape {matrix}, so the vector's last axis must have size {matrix[1]}, "
            f"but its shape is {vector}"
        )
    shape = (*vector[:-1], matrix[0])
    aligned = zip(bias[::-1], shape[::-1], strict=False)
    if len(bias) > len(shape) or any(size not in (1, due) for size, due in aligned):
        raise InvalidArgument(f"the bias has shape {bias}, which does not broadcast to {shape}")
    batch = tuple(f"b{axis}" for axis in range(len(vector) - 1))
    output = (*batch, "m")
    return Notation((("m", "k"), (*batch, "k"), output[len(output) - len(bias) :]), output)
