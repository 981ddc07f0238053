"""From the arguments of the client's methods to calls that are ready to send."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from . import _arguments, _requests
from ._call import Call
from ._handle import Handle, Operand, as_operand
from ._requests import Layout, Output, Scaling
from .tensor import contraction, dtypes, precision, subscripts
from .tensor.descriptor import Descriptor
from .tensor.dtypes import Array, Casting, DType
from .tensor.errors import InvalidArgument
from .tensor.subscripts import Notation, Term
from .tensor.units import parse_bytes
from .wire import arrays


def einsum(
    arguments: Sequence[Any],
    *,
    dtype: Any = None,
    compute: Any = None,
    optimize: Any = "auto",
    memory_limit: int | str | None = None,
    out: Array | None = None,
    order: Any = "K",
    casting: Casting = "safe",
    convert: Callable[[Any, str], Any] = as_operand,
) -> Call:
    """Prepare `Client.einsum`."""
    notation, given = _arguments.split_operands(arguments)
    dtypes.check_casting(casting)
    operands = [convert(operand, f"operand {i}") for i, operand in enumerate(given)]
    output = _output(dtype, compute, memory_limit, out, _arguments.read_order(order, operands))
    if output.dtype is not None:
        operands = [
            _arguments.cast_if_unsendable(operand, output.dtype, casting, f"operand {i}")
            for i, operand in enumerate(operands)
        ]
    optimize = _arguments.read_optimize(optimize)
    request = _requests.einsum(notation, _layouts(operands), output, casting, optimize)
    return Call(request, operands, out)


def explain(arguments: Sequence[Any], **options: Any) -> Call:
    """Prepare `Client.explain`, whose operands may be descriptors too."""

    def convert(operand: Any, what: str) -> Any:
        return operand if isinstance(operand, Descriptor) else as_operand(operand, what)

    return einsum(arguments, convert=convert, **options)


def apply(
    function: str, operands: Sequence[Operand], parameters: tuple[int, ...], dtype: DType | None
) -> Call:
    """Prepare a function of the table."""
    return Call(_requests.apply(function, _layouts(operands), parameters, dtype), operands, None)


def contract(
    tensors: Sequence[tuple[Any, Any]],
    d_modes: Any,
    *,
    alpha: Any,
    beta: Any,
    dtype: Any,
    compute: Any,
    conj_a: bool,
    conj_b: bool,
    memory_limit: int | str | None,
    out: Array | None,
) -> Call:
    """Prepare `Client.contract`. `tensors` holds A, B and C, each with its modes."""
    names = contraction.CONTRACT_NAMES
    c, c_modes = tensors[2]
    if c is None and c_modes is not None:
        raise InvalidArgument("c_modes is given, but c is not")
    tensors = [*tensors[:2], *([] if c is None else [(c, d_modes if c_modes is None else c_modes)])]
    operands = [as_operand(x, name) for (x, _), name in zip(tensors, names, strict=False)]
    terms = tuple(_term(modes, name) for (_, modes), name in zip(tensors, names, strict=False))
    d_term = _term(d_modes, "D")
    if {str, int} <= {type(label) for term in (*terms, d_term) for label in term}:
        raise InvalidArgument("give all modes as letters or all as integers; the two never match")
    scaling = Scaling(
        precision.read_scalar(alpha, "alpha"),
        None if beta is None else precision.read_scalar(beta, "beta"),
        bool(conj_a),
        bool(conj_b),
    )
    output = _output(dtype, compute, memory_limit, out, "K")
    return _contract(Notation(terms, d_term), operands, names, output, scaling, out)


def multiply_add(matrix: Any, vector: Any, bias: Any, *, dtype: Any, compute: Any) -> Call:
    """Prepare `Client.multiply_add`."""
    names = contraction.MULTIPLY_ADD_NAMES
    operands = list(map(as_operand, (matrix, vector, bias), names))
    notation = contraction.multiply_add_notation(*(operand.shape for operand in operands))
    output = _output(dtype, compute, None, None, "C")
    return _contract(notation, operands, names, output, Scaling(), None)


def _contract(
    notation: Notation,
    operands: Sequence[Operand],
    names: tuple[str, ...],
    output: Output,
    scaling: Scaling,
    out: Array | None,
) -> Call:
    request = _requests.contract(notation, _layouts(operands), names, output, scaling)
    used = operands[: len(request.packings)]
    if request.result.dtype.kind not in "cb" and any(x.dtype.kind == "c" for x in used):
        message = f"dtype {request.result.dtype} discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=4)
    return Call(request, operands, out)


def _term(modes: Any, name: str) -> Term:
    if (
        isinstance(modes, list | tuple)
        and modes
        and all(isinstance(m, str) and len(m) == 1 for m in modes)
    ):
        modes = "".join(modes)
    if isinstance(modes, str):
        return subscripts.parse_term(modes.replace(" ", ""), name)
    return subscripts.parse_sublist(modes, name)


def _layouts(operands: Sequence[Operand | Descriptor]) -> tuple[Layout, ...]:
    return tuple(
        [
            (x.dtype, x.shape, x.strides)
            if isinstance(x, np.ndarray)
            else x._descriptor
            if isinstance(x, Handle)
            else x
            for x in operands
        ]
    )


def _output(
    dtype: Any, compute: Any, memory_limit: int | str | None, out: Array | None, order: str
) -> Output:
    if out is not None:
        _arguments.check_out(out)
    return Output(
        dtype=None if dtype is None else dtypes.canonical(dtype),
        compute=precision.compute_name(compute),
        memory_limit_bytes=0 if memory_limit is None else parse_bytes(memory_limit),
        order=order if out is None else arrays.memory_order(out.strides),
        out_dtype=None if out is None else out.dtype,
        out_shape=None if out is None else out.shape,
    )
