"""The replies to capability queries, from the table that the planner reads."""

import einwire
from einwire.graph import table
from einwire.tensor import dtypes, precision
from einwire.tensor.errors import Error
from einwire.v1 import capabilities_pb2 as pb
from einwire.wire import messages

from ..backends.base import Backend
from ..plan import support
from ..plan.engine import Engine


def describe(backend: Backend, limits: pb.Limits) -> pb.GetCapabilitiesResponse:
    """Describe a server."""
    device, engine = backend.device, backend.engine
    return pb.GetCapabilitiesResponse(
        version=einwire.__version__,
        devices=[
            pb.Device(
                kind=device.kind,
                name=device.name,
                memory_bytes=device.memory_bytes,
                libraries=device.libraries,
            )
        ],
        dtypes=[
            pb.TypeSupport(dtype=code, support=check(pb.CheckSupportRequest(a=code), engine))
            for code in map(messages.encode_dtype, dtypes.ALL)
        ],
        combinations=[
            pb.Combination(
                engine=kind.library,
                inputs=messages.encode_dtype(kind.inputs),
                output=messages.encode_dtype(kind.output),
                compute=messages.encode_compute(kind.compute),
                flops_per_second=kind.flops_per_s * engine.threads,
            )
            for kind in support.distinct_products(engine)
        ],
        limits=limits,
        notes=backend.notes,
        functions=[name for name in table.FUNCTIONS if name not in backend.withdrawn],
    )


def check(request: pb.CheckSupportRequest, engine: Engine) -> pb.Support:
    """Say how a contraction of these types would run, by the rules that would then apply."""
    try:
        a = messages.decode_dtype(request.a, "A")
        b = messages.decode_dtype(request.b or request.a, "B")
        dtype = messages.decode_dtype(request.dtype, "D") if request.dtype else None
        types = precision.of_contract(a, b, None, dtype, messages.decode_compute(request.compute))
        found = support.of_product(a, b, types, engine)
    except Error as refusal:
        return pb.Support(level=pb.SUPPORT_LEVEL_UNSUPPORTED, reason=str(refusal))
    return pb.Support(
        level=pb.SUPPORT_LEVEL_NATIVE if found.native else pb.SUPPORT_LEVEL_WIDENED,
        engine=found.engine,
        compute=messages.encode_compute(found.compute),
        dtype=messages.encode_dtype(types.result),
    )
