"""From the arguments of the client's methods to calls that are ready to send."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import _arguments, _requests
from ._call import Call
from ._requests import Layout, Output, Request, Scaling
from .tensor import contraction, dtypes, precision, subscripts
from .tensor.descriptor import Descriptor
from .tensor.dtypes import Array, Casting
from .tensor.errors import InvalidArgument
from .tensor.subscripts import Notation, Term
from .tensor.units import parse_bytes
from .wire import arrays


def einsum(
    arguments: Sequence[Any],
    *,
    dtype: Any,
    compute: Any,
    optimize: Any,
    memory_limit: int | str | None,
    out: Array | None,
    order: Any,
    casting: Casting,
) -> Call:
    """Prepare `Client.einsum`."""
    notation, given = _arguments.split_operands(arguments)
    dtypes.check_casting(casting)
    operands = [arrays.as_array(operand, f"operand {i}") for i, operand in enumerate(given)]
    output = _output(dtype, compute, memory_limit, out, _arguments.read_order(order, operands))
    if output.dtype is not None:
        operands = [
            _arguments.cast_if_unsendable(operand, output.dtype, casting, f"operand {i}")
            for i, operand in enumerate(operands)
        ]
    optimize = _arguments.read_optimize(optimize)
    request = _requests.einsum(notation, _layouts(operands), output, casting, optimize)
    return Call(request, operands, out)


def explain(
    arguments: Sequence[Any],
    *,
    dtype: Any,
    compute: Any,
    optimize: Any,
    memory_limit: int | str | None,
    order: Any,
    casting: Casting,
) -> Request:
    """Prepare `Client.explain`, whose operands may be descriptors."""
    notation, given = _arguments.split_operands(arguments)
    dtypes.check_casting(casting)
    operands = [
        operand if isinstance(operand, Descriptor) else arrays.as_array(operand, f"operand {i}")
        for i, operand in enumerate(given)
    ]
    order = _arguments.read_order(order, [x for x in operands if not isinstance(x, Descriptor)])
    layouts = tuple(x if isinstance(x, Descriptor) else _layouts([x])[0] for x in operands)
    output = _output(dtype, compute, memory_limit, None, order)
    return _requests.einsum(notation, layouts, output, casting, _arguments.read_optimize(optimize))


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
    operands = [arrays.as_array(x, name) for (x, _), name in zip(tensors, names, strict=False)]
    terms = tuple(_term(modes, name) for (_, modes), name in zip(tensors, names, strict=False))
    scaling = Scaling(
        precision.read_scalar(alpha, "alpha"),
        None if beta is None else precision.read_scalar(beta, "beta"),
        bool(conj_a),
        bool(conj_b),
    )
    output = _output(dtype, compute, memory_limit, out, "K")
    return _contract(Notation(terms, _term(d_modes, "D")), operands, names, output, scaling, out)


def multiply_add(matrix: Any, vector: Any, bias: Any, *, dtype: Any, compute: Any) -> Call:
    """Prepare `Client.multiply_add`."""
    names = contraction.MULTIPLY_ADD_NAMES
    operands = list(map(arrays.as_array, (matrix, vector, bias), names))
    notation = contraction.multiply_add_notation(*(operand.shape for operand in operands))
    output = _output(dtype, compute, None, None, "C")
    return _contract(notation, operands, names, output, Scaling(), None)


def _contract(
    notation: Notation,
    operands: Sequence[Array],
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


def _layouts(operands: Sequence[Array]) -> tuple[Layout, ...]:
    return tuple([(operand.dtype, operand.shape, operand.strides) for operand in operands])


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
