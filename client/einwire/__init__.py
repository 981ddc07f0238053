"""`numpy.einsum` as a gRPC service.

>>> with einwire.local() as client:  # or einwire.connect("host:50051")
...     c = client.einsum("ij,jk->ik", a, b)
"""

from . import aio
from ._call import Run
from ._capabilities import Capabilities, Support, Usage
from ._client import Client, connect, local
from ._connection import Stats
from ._functions import (
    abs,
    add,
    astype,
    concatenate,
    conj,
    divide,
    dot,
    einsum,
    exp,
    imag,
    log,
    log10,
    matmul,
    max,
    maximum,
    mean,
    min,
    minimum,
    multiply,
    power,
    real,
    reshape,
    sqrt,
    stack,
    subtract,
    sum,
    swapaxes,
    take,
    tanh,
    tensordot,
    transpose,
    where,
)
from ._plan import Plan
from ._remote import RemoteTensor
from ._version import __version__
from .tensor.descriptor import Descriptor
from .tensor.dtypes import INT8X4 as int8x4
from .tensor.errors import (
    Cancelled,
    DeadlineExceeded,
    Error,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    Unauthenticated,
    Unavailable,
    Unsupported,
)

__all__ = [
    "Cancelled",
    "Capabilities",
    "Client",
    "DeadlineExceeded",
    "Descriptor",
    "Error",
    "InvalidArgument",
    "NotFound",
    "Plan",
    "RemoteTensor",
    "ResourceExhausted",
    "Run",
    "Stats",
    "Support",
    "Unauthenticated",
    "Unavailable",
    "Unsupported",
    "Usage",
    "__version__",
    "abs",
    "add",
    "aio",
    "astype",
    "concatenate",
    "conj",
    "connect",
    "divide",
    "dot",
    "einsum",
    "exp",
    "imag",
    "int8x4",
    "local",
    "log",
    "log10",
    "matmul",
    "max",
    "maximum",
    "mean",
    "min",
    "minimum",
    "multiply",
    "power",
    "real",
    "reshape",
    "sqrt",
    "stack",
    "subtract",
    "sum",
    "swapaxes",
    "take",
    "tanh",
    "tensordot",
    "transpose",
    "where",
]
