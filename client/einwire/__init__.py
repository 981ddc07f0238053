"""`numpy.einsum` as a gRPC service.

>>> with einwire.local() as client:  # or einwire.connect("host:50051")
...     c = client.einsum("ij,jk->ik", a, b)
"""

from ._call import Run
from ._capabilities import Capabilities, Support
from ._client import Client, connect, local
from ._plan import Plan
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
    "ResourceExhausted",
    "Run",
    "Support",
    "Unauthenticated",
    "Unavailable",
    "Unsupported",
    "__version__",
    "connect",
    "int8x4",
    "local",
]
