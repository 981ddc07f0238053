"""What a server says about itself."""

from dataclasses import dataclass, fields

from .v1.service_pb2 import GetCapabilitiesResponse
from .wire import messages


@dataclass(frozen=True, slots=True)
class Device:
    """A processor that runs contractions. `kind` is "cpu" or "cuda"."""

    kind: str
    name: str
    memory_bytes: int


@dataclass(frozen=True, slots=True)
class Limits:
    """The largest requests that a server accepts."""

    rank: int
    operand_count: int
    equation_length: int
    unary_bytes: int
    memory_bytes: int
    device_memory_bytes: int


@dataclass(frozen=True, slots=True)
class Capabilities:
    """A server's version, devices, names of types, and limits."""

    version: str
    devices: tuple[Device, ...]
    dtypes: tuple[str, ...]
    limits: Limits


def decode_capabilities(reply: GetCapabilitiesResponse) -> Capabilities:
    """Convert the reply, leaving out the types of a newer server that this client lacks."""
    known = messages.DTYPES_BY_CODE
    return Capabilities(
        version=reply.version,
        devices=tuple(Device(d.kind, d.name, d.memory_bytes) for d in reply.devices),
        dtypes=tuple(known[code].name for code in reply.dtypes if code in known),
        limits=Limits(*(getattr(reply.limits, field.name) for field in fields(Limits))),
    )
