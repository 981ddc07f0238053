"""What a server says about itself."""

from dataclasses import dataclass, fields
from typing import Any

from ..tensor import dtypes, precision
from ..tensor.units import format_bytes
from ..v1 import capabilities_pb2 as pb
from ..wire import messages
from .tables import table

_LEVELS = {pb.SUPPORT_LEVEL_NATIVE: "native", pb.SUPPORT_LEVEL_WIDENED: "widened"}


@dataclass(frozen=True, slots=True)
class Device:
    """A processor. `kind` is "cpu", "cuda" or "rocm"; `libraries` maps names to versions."""

    kind: str
    name: str
    memory_bytes: int
    libraries: dict[str, str]


@dataclass(frozen=True, slots=True)
class Support:
    """How a large product of some types would run. It is true unless they are unsupported.

    Attributes:
        level: "native", "widened" or "unsupported".
        engine: The engine that would run it.
        compute: The precision that it would have.
        dtype: The name of the result's type.
        reason: If it is unsupported, why.
    """

    level: str
    engine: str = ""
    compute: str = ""
    dtype: str = ""
    reason: str = ""

    def __bool__(self) -> bool:
        return self.level != "unsupported"


@dataclass(frozen=True, slots=True)
class Combination:
    """A product that an engine has natively, and the rate that estimates assume for it."""

    engine: str
    inputs: str
    output: str
    compute: str
    flops_per_second: float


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
class Usage:
    """What a server holds for all clients. Views of one buffer count its bytes once."""

    resident_bytes: int
    resident_tensors: int


@dataclass(frozen=True, slots=True, repr=False)
class Capabilities:
    """What a server can do. It prints as a table.

    Attributes:
        version: The server's einwire version.
        devices: What it computes on.
        dtypes: For each type's name, how two operands of that type are contracted.
        combinations: The products that its engines have natively.
        limits: The largest requests that it accepts.
        notes: What is missing or was withdrawn, and why.
        functions: What it can apply to resident tensors, besides contractions.
    """

    version: str
    devices: tuple[Device, ...]
    dtypes: dict[str, Support]
    combinations: tuple[Combination, ...]
    limits: Limits
    notes: tuple[str, ...]
    functions: tuple[str, ...]

    def __repr__(self) -> str:
        heading = [f"einwire {self.version}"]
        for device in self.devices:
            libraries = ", ".join(map(" ".join, device.libraries.items()))
            heading.append(
                f"{device.kind}: {device.name}, {format_bytes(device.memory_bytes)} ({libraries})"
            )
        types = [(name, s.level, s.engine, s.compute, s.dtype) for name, s in self.dtypes.items()]
        products = [
            (c.engine, c.inputs, c.output, c.compute, f"{c.flops_per_second / 1e9:,.0f}")
            for c in self.combinations
        ]
        limits = [
            (
                name.removesuffix("_bytes").replace("_", " "),
                format_bytes(value) if name.endswith("_bytes") else value,
            )
            for name in (field.name for field in fields(Limits))
            if (value := getattr(self.limits, name))
        ]
        return "\n\n".join(
            [
                "\n".join([*heading, *self.notes]),
                table([("type", "support", "engine", "compute", "result"), *types]),
                table([("engine", "operands", "output", "compute", "GFLOP/s"), *products]),
                table([("limit", "value"), *limits]),
            ]
        )


def support_request(a: Any, b: Any, dtype: Any, compute: Any) -> pb.CheckSupportRequest:
    """Encode a question about types."""
    given = {"a": a, "b": a if b is None else b, **({} if dtype is None else {"dtype": dtype})}
    return pb.CheckSupportRequest(
        compute=messages.encode_compute(precision.compute_name(compute)),
        **{what: messages.encode_dtype(dtypes.canonical(t, what)) for what, t in given.items()},
    )


def decode_support(support: pb.Support) -> Support:
    """Convert the answer."""
    return Support(
        _LEVELS.get(support.level, "unsupported"),
        support.engine,
        messages.COMPUTE_BY_CODE.get(support.compute, ""),
        messages.dtype_name(support.dtype),
        support.reason,
    )


def decode_capabilities(reply: pb.GetCapabilitiesResponse) -> Capabilities:
    """Convert the reply, leaving out the types of a newer server that this client lacks."""
    return Capabilities(
        version=reply.version,
        devices=tuple(
            Device(d.kind, d.name, d.memory_bytes, dict(sorted(d.libraries.items())))
            for d in reply.devices
        ),
        dtypes={
            name: decode_support(entry.support)
            for entry in reply.dtypes
            if (name := messages.dtype_name(entry.dtype))
        },
        combinations=tuple(
            Combination(
                c.engine,
                messages.dtype_name(c.inputs),
                messages.dtype_name(c.output),
                messages.COMPUTE_BY_CODE.get(c.compute, ""),
                c.flops_per_second,
            )
            for c in reply.combinations
            if messages.dtype_name(c.inputs) and messages.dtype_name(c.output)
        ),
        limits=Limits(*(getattr(reply.limits, field.name) for field in fields(Limits))),
        notes=tuple(reply.notes),
        functions=tuple(reply.functions),
    )
