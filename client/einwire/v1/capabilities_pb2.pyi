from einwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class SupportLevel(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    SUPPORT_LEVEL_UNSPECIFIED: _ClassVar[SupportLevel]
    SUPPORT_LEVEL_NATIVE: _ClassVar[SupportLevel]
    SUPPORT_LEVEL_WIDENED: _ClassVar[SupportLevel]
    SUPPORT_LEVEL_UNSUPPORTED: _ClassVar[SupportLevel]
SUPPORT_LEVEL_UNSPECIFIED: SupportLevel
SUPPORT_LEVEL_NATIVE: SupportLevel
SUPPORT_LEVEL_WIDENED: SupportLevel
SUPPORT_LEVEL_UNSUPPORTED: SupportLevel

class GetCapabilitiesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetCapabilitiesResponse(_message.Message):
    __slots__ = ("version", "devices", "dtypes", "limits", "combinations", "notes", "functions")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    DTYPES_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    COMBINATIONS_FIELD_NUMBER: _ClassVar[int]
    NOTES_FIELD_NUMBER: _ClassVar[int]
    FUNCTIONS_FIELD_NUMBER: _ClassVar[int]
    version: str
    devices: _containers.RepeatedCompositeFieldContainer[Device]
    dtypes: _containers.RepeatedCompositeFieldContainer[TypeSupport]
    limits: Limits
    combinations: _containers.RepeatedCompositeFieldContainer[Combination]
    notes: _containers.RepeatedScalarFieldContainer[str]
    functions: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, version: _Optional[str] = ..., devices: _Optional[_Iterable[_Union[Device, _Mapping]]] = ..., dtypes: _Optional[_Iterable[_Union[TypeSupport, _Mapping]]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ..., combinations: _Optional[_Iterable[_Union[Combination, _Mapping]]] = ..., notes: _Optional[_Iterable[str]] = ..., functions: _Optional[_Iterable[str]] = ...) -> None: ...

class Device(_message.Message):
    __slots__ = ("kind", "name", "memory_bytes", "libraries")
    class LibrariesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    LIBRARIES_FIELD_NUMBER: _ClassVar[int]
    kind: str
    name: str
    memory_bytes: int
    libraries: _containers.ScalarMap[str, str]
    def __init__(self, kind: _Optional[str] = ..., name: _Optional[str] = ..., memory_bytes: _Optional[int] = ..., libraries: _Optional[_Mapping[str, str]] = ...) -> None: ...

class Limits(_message.Message):
    __slots__ = ("rank", "operand_count", "equation_length", "unary_bytes", "memory_bytes", "device_memory_bytes")
    RANK_FIELD_NUMBER: _ClassVar[int]
    OPERAND_COUNT_FIELD_NUMBER: _ClassVar[int]
    EQUATION_LENGTH_FIELD_NUMBER: _ClassVar[int]
    UNARY_BYTES_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    DEVICE_MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    rank: int
    operand_count: int
    equation_length: int
    unary_bytes: int
    memory_bytes: int
    device_memory_bytes: int
    def __init__(self, rank: _Optional[int] = ..., operand_count: _Optional[int] = ..., equation_length: _Optional[int] = ..., unary_bytes: _Optional[int] = ..., memory_bytes: _Optional[int] = ..., device_memory_bytes: _Optional[int] = ...) -> None: ...

class Support(_message.Message):
    __slots__ = ("level", "engine", "compute", "dtype", "reason")
    LEVEL_FIELD_NUMBER: _ClassVar[int]
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    level: SupportLevel
    engine: str
    compute: _tensor_pb2.ComputeType
    dtype: _tensor_pb2.DataType
    reason: str
    def __init__(self, level: _Optional[_Union[SupportLevel, str]] = ..., engine: _Optional[str] = ..., compute: _Optional[_Union[_tensor_pb2.ComputeType, str]] = ..., dtype: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., reason: _Optional[str] = ...) -> None: ...

class TypeSupport(_message.Message):
    __slots__ = ("dtype", "support")
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    SUPPORT_FIELD_NUMBER: _ClassVar[int]
    dtype: _tensor_pb2.DataType
    support: Support
    def __init__(self, dtype: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., support: _Optional[_Union[Support, _Mapping]] = ...) -> None: ...

class Combination(_message.Message):
    __slots__ = ("engine", "inputs", "output", "compute", "flops_per_second")
    ENGINE_FIELD_NUMBER: _ClassVar[int]
    INPUTS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_FIELD_NUMBER: _ClassVar[int]
    FLOPS_PER_SECOND_FIELD_NUMBER: _ClassVar[int]
    engine: str
    inputs: _tensor_pb2.DataType
    output: _tensor_pb2.DataType
    compute: _tensor_pb2.ComputeType
    flops_per_second: float
    def __init__(self, engine: _Optional[str] = ..., inputs: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., output: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., compute: _Optional[_Union[_tensor_pb2.ComputeType, str]] = ..., flops_per_second: _Optional[float] = ...) -> None: ...

class CheckSupportRequest(_message.Message):
    __slots__ = ("a", "b", "dtype", "compute")
    A_FIELD_NUMBER: _ClassVar[int]
    B_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    COMPUTE_FIELD_NUMBER: _ClassVar[int]
    a: _tensor_pb2.DataType
    b: _tensor_pb2.DataType
    dtype: _tensor_pb2.DataType
    compute: _tensor_pb2.ComputeType
    def __init__(self, a: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., b: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., dtype: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., compute: _Optional[_Union[_tensor_pb2.ComputeType, str]] = ...) -> None: ...

class CheckSupportResponse(_message.Message):
    __slots__ = ("support",)
    SUPPORT_FIELD_NUMBER: _ClassVar[int]
    support: Support
    def __init__(self, support: _Optional[_Union[Support, _Mapping]] = ...) -> None: ...
