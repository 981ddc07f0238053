"""From the arguments of a call to its checked request. These are cached, so a repeat is cheap."""

import copy
import dataclasses
import functools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from .._transport.handle import Constant, Operand
from .._transport.request import Request
from ..graph import rows, table
from ..tensor import contraction, dtypes, precision, subscripts
from ..tensor.contraction import Contraction
from ..tensor.descriptor import Descriptor, check_addressable
from ..tensor.dtypes import Array, Casting, DType
from ..tensor.errors import InvalidArgument
from ..tensor.path import Path, Search
from ..tensor.subscripts import Notation
from ..tensor.units import parse_bytes
from ..wire import arrays
from . import arguments

# An array's type, shape and strides in bytes; or a descriptor, for an operand that is not sent.
Layout: TypeAlias = tuple[DType, tuple[int, ...], tuple[int, ...]] | Descriptor
# Alpha, beta, and whether to conjugate A and B.
Scaling: TypeAlias = tuple[complex, complex | None, tuple[bool, bool]]


class Options(NamedTuple):
    """What the user asked of a contraction."""

    dtype: DType | None = None
    compute: str | None = None
    memory_limit_bytes: int = 0
    # "K" for any layout, "C", "F", or the result's axes from outermost to innermost.
    order: str | tuple[int, ...] = "K"
    out_dtype: DType | None = None
    out_shape: tuple[int, ...] = ()
    casting: Casting = "safe"
    optimize: Search | Path = Search.AUTO


_USUAL = Options()


def read_options(dtype: Any, compute: Any, limit: Any, out: Any, order: str = "K") -> Options:
    """Check the options that all contractions have."""
    options = Options(
        None if dtype is None else dtypes.canonical(dtype),
        precision.compute_name(compute),
        0 if limit is None else parse_bytes(limit),
        order,
    )
    if out is None:
        return options
    arguments.check_out(out)
    layout = arrays.memory_order(out.strides)
    return options._replace(order=layout, out_dtype=out.dtype, out_shape=out.shape)


def read_scaling(alpha: Any, beta: Any, conj_a: Any, conj_b: Any) -> Scaling:
    """Check the scalars of `Client.contract`."""
    beta = None if beta is None else precision.read_scalar(beta, "beta")
    return precision.read_scalar(alpha, "alpha"), beta, (bool(conj_a), bool(conj_b))


def layouts(operands: Sequence[Any]) -> tuple[Layout, ...]:
    """Return what a request depends on, of its operands."""
    return tuple(
        [
            (x.dtype, x.shape, x.strides)
            if isinstance(x, np.ndarray)
            else getattr(x, "_descriptor", x)
            for x in operands
        ]
    )


def identity(operand: Operand) -> tuple[Request, list[Operand]]:
    """Return the call that uploads or downloads a tensor."""
    return apply("identity", layouts([operand]), (), None), [operand]


@functools.lru_cache(maxsize=1024)
def apply(
    function: str, given: tuple[Layout, ...], integers: tuple[int, ...], dtype: DType | None
) -> Request:
    """Check an operation other than a contraction."""
    packings, types = _packed(given)
    return Request(table.check(function, types, rows.Parameters(integers, dtype)), packings)


def einsum(
    given: Sequence[Any],
    dtype: Any = None,
    compute: Any = None,
    optimize: Any = "auto",
    memory_limit: int | str | None = None,
    out: Array | None = None,
    order: Any = "K",
    casting: Casting = "safe",
    *,
    described: bool = False,
) -> tuple[Request, Sequence[Any], Array | None]:
    """Return the call of `Client.einsum`. If `described`, operands may be descriptors too."""
    notation, operands = arguments.split_operands(given)
    operands, options = arguments.as_operands(operands, described=described), _USUAL
    is_usual = type(optimize) is str and (optimize, order, casting) == ("auto", "K", "safe")
    if not (is_usual and dtype is compute is memory_limit is None and out is None):
        dtypes.check_casting(casting)
        options = read_options(
            dtype, compute, memory_limit, out, arguments.read_order(order, operands)
        )
        options = options._replace(casting=casting, optimize=arguments.read_optimize(optimize))
    if options.dtype is not None:
        operands = [
            arguments.cast_if_unsendable(operand, options.dtype, casting, f"operand {i}")
            for i, operand in enumerate(operands)
        ]
    return _einsum(notation, layouts(operands), options), operands, out


@functools.lru_cache(maxsize=1024)
def _einsum(notation: str | Notation, given: tuple[Layout, ...], options: Options) -> Request:
    if isinstance(notation, str):
        notation = subscripts.parse(notation)
    (packings, types), dtype = _packed(given), options.dtype
    if dtype is None and options.out_dtype is not None:
        out_dtype = dtypes.canonical(options.out_dtype, "out")
        dtype = dtypes.promote([*(operand.dtype for operand in types), out_dtype])
    asked = contraction.einsum(notation, types, dtype, options.compute, options.optimize)
    for number, layout in enumerate(given):
        source = layout.dtype if isinstance(layout, Descriptor) else layout[0]
        dtypes.check_cast(source, asked.precision.result, options.casting, f"operand {number}")
    return _request("einsum", asked, packings, types, options)


def contract(
    tensors: Sequence[tuple[Any, Any]], d_modes: Any, scaling: Scaling, options: Options
) -> tuple[Request, list[Operand]]:
    """Return the call of `Client.contract`. `tensors` holds A, B and C, each with its modes."""
    names, (c, c_modes) = contraction.CONTRACT_NAMES, tensors[2]
    if c is None and c_modes is not None:
        raise InvalidArgument("c_modes is given, but c is not")
    tensors = [*tensors[:2], *([] if c is None else [(c, d_modes if c_modes is None else c_modes)])]
    operands = list(map(arguments.as_operand, [x for x, _ in tensors], names))
    terms = tuple(map(arguments.read_modes, [modes for _, modes in tensors], names))
    d_term = arguments.read_modes(d_modes, "D")
    if {str, int} <= {type(label) for term in (*terms, d_term) for label in term}:
        raise InvalidArgument("give all modes as letters or all as integers; the two never match")
    return _scaled(Notation(terms, d_term), operands, names, scaling, options)


def multiply_add(
    matrix: Any, vector: Any, bias: Any, dtype: Any, compute: Any
) -> tuple[Request, list[Operand]]:
    """Return the call of `Client.multiply_add`."""
    names = contraction.MULTIPLY_ADD_NAMES
    operands = list(map(arguments.as_operand, (matrix, vector, bias), names))
    notation = contraction.multiply_add_notation(*(operand.shape for operand in operands))
    options = read_options(dtype, compute, None, None, "C")
    return _scaled(notation, operands, names, (1, None, (False, False)), options)


def _scaled(
    notation: Notation,
    operands: list[Operand],
    names: tuple[str, ...],
    scaling: Scaling,
    options: Options,
) -> tuple[Request, list[Operand]]:
    request = _contract(notation, layouts(operands), names, scaling, options)
    dtype = request.operation.results[0].dtype
    if len(operands) > 2 and not request.operation.attributes.update.beta:
        # C is not read, so zeros of its shape stand in for it, which take one element to send.
        stays = request.has_handles
        operands[2] = np.broadcast_to(np.zeros((), dtype), operands[2].shape).view(Constant)
        request = _contract(
            notation, layouts(operands), names, scaling, options._replace(dtype=dtype)
        )
        if stays and not request.has_handles:
            request = copy.copy(request)
            request.has_handles = True
    if dtype.kind not in "cb" and any(x.dtype.kind == "c" for x in operands):
        message = f"dtype {dtype} discards the imaginary part"
        warnings.warn(message, np.exceptions.ComplexWarning, stacklevel=4)
    return request, operands


@functools.lru_cache(maxsize=256)
def _contract(
    notation: Notation,
    given: tuple[Layout, ...],
    names: tuple[str, ...],
    scaling: Scaling,
    options: Options,
) -> Request:
    (packings, types), (alpha, beta, conjugate) = _packed(given, names), scaling
    asked = contraction.contract(
        notation,
        types,
        names,
        alpha=alpha,
        beta=beta,
        conjugate=conjugate,
        dtype=options.dtype,
        compute=options.compute,
    )
    return _request("contract", asked, packings, types, options)


def _packed(
    given: Sequence[Layout], names: Sequence[str] = ()
) -> tuple[list[arrays.Packing | None], list[Descriptor]]:
    """Return how each operand is sent, or None if it is not, and its descriptor."""
    packings: list[arrays.Packing | None] = []
    types = []
    for number, layout in enumerate(given):
        name = names[number] if names else f"operand {number}"
        if isinstance(layout, Descriptor):
            check_addressable(layout, name)
            packings.append(None)
            types.append(layout)
        else:
            packings.append(
                packing := arrays.packing(dtypes.canonical(layout[0], name), *layout[1:])
            )
            types.append(packing.descriptor)
    return packings, types


def _request(
    name: str,
    asked: Contraction,
    packings: list[arrays.Packing | None],
    types: list[Descriptor],
    options: Options,
) -> Request:
    """Check `out`, and ask for the result's axes in the order that gives the right layout."""
    shape, room = asked.equation.shape, options.out_shape
    if options.out_dtype is not None:
        if dtypes.canonical(options.out_dtype, "out") == dtypes.INT8X4:
            raise InvalidArgument("out cannot be int8x4, which is only for operands")
        what = "the result, to go into out,"
        dtypes.check_cast(asked.precision.result, options.out_dtype, options.casting, what)
        # As in NumPy, an axis of size 1 broadcasts into a longer one.
        sizes = zip(shape, room, strict=False)
        if len(shape) != len(room) or any(size not in (1, due) for size, due in sizes):
            raise InvalidArgument(f"out has shape {room}, but the result has shape {shape}")
    natural = axes = tuple(range(len(shape)))
    if options.order == "F" or isinstance(options.order, tuple):
        axes = options.order if isinstance(options.order, tuple) else natural[::-1]
    output = tuple(asked.equation.output[axis] for axis in axes)
    asked = asked._replace(
        equation=dataclasses.replace(asked.equation, output=output),
        memory_limit_bytes=options.memory_limit_bytes,
    )
    operation = table.check(name, types, asked, any_layout=options.order == "K")
    return Request(
        operation, packings, None if axes == natural else tuple(map(axes.index, natural))
    )
