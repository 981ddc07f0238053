from einwire.v1 import tensor_pb2 as _tensor_pb2
from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from typing import ClassVar as _ClassVar, Iterable as _Iterable, Mapping as _Mapping, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class PathSearch(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
    __slots__ = ()
    PATH_SEARCH_UNSPECIFIED: _ClassVar[PathSearch]
    PATH_SEARCH_GREEDY: _ClassVar[PathSearch]
    PATH_SEARCH_OPTIMAL: _ClassVar[PathSearch]
PATH_SEARCH_UNSPECIFIED: PathSearch
PATH_SEARCH_GREEDY: PathSearch
PATH_SEARCH_OPTIMAL: PathSearch

class PathStep(_message.Message):
    __slots__ = ("operands",)
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    operands: _containers.RepeatedScalarFieldContainer[int]
    def __init__(self, operands: _Optional[_Iterable[int]] = ...) -> None: ...

class EinsumRequest(_message.Message):
    __slots__ = ("subscripts", "operands", "output_modes", "dtype", "allow_any_layout", "path_search", "path", "memory_limit_bytes")
    SUBSCRIPTS_FIELD_NUMBER: _ClassVar[int]
    OPERANDS_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_MODES_FIELD_NUMBER: _ClassVar[int]
    DTYPE_FIELD_NUMBER: _ClassVar[int]
    ALLOW_ANY_LAYOUT_FIELD_NUMBER: _ClassVar[int]
    PATH_SEARCH_FIELD_NUMBER: _ClassVar[int]
    PATH_FIELD_NUMBER: _ClassVar[int]
    MEMORY_LIMIT_BYTES_FIELD_NUMBER: _ClassVar[int]
    subscripts: str
    operands: _containers.RepeatedCompositeFieldContainer[_tensor_pb2.Tensor]
    output_modes: _containers.RepeatedScalarFieldContainer[int]
    dtype: _tensor_pb2.DataType
    allow_any_layout: bool
    path_search: PathSearch
    path: _containers.RepeatedCompositeFieldContainer[PathStep]
    memory_limit_bytes: int
    def __init__(self, subscripts: _Optional[str] = ..., operands: _Optional[_Iterable[_Union[_tensor_pb2.Tensor, _Mapping]]] = ..., output_modes: _Optional[_Iterable[int]] = ..., dtype: _Optional[_Union[_tensor_pb2.DataType, str]] = ..., allow_any_layout: bool = ..., path_search: _Optional[_Union[PathSearch, str]] = ..., path: _Optional[_Iterable[_Union[PathStep, _Mapping]]] = ..., memory_limit_bytes: _Optional[int] = ...) -> None: ...

class EinsumResponse(_message.Message):
    __slots__ = ("result",)
    RESULT_FIELD_NUMBER: _ClassVar[int]
    result: _tensor_pb2.Tensor
    def __init__(self, result: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class GetCapabilitiesRequest(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class GetCapabilitiesResponse(_message.Message):
    __slots__ = ("version", "devices", "dtypes", "limits")
    VERSION_FIELD_NUMBER: _ClassVar[int]
    DEVICES_FIELD_NUMBER: _ClassVar[int]
    DTYPES_FIELD_NUMBER: _ClassVar[int]
    LIMITS_FIELD_NUMBER: _ClassVar[int]
    version: str
    devices: _containers.RepeatedCompositeFieldContainer[Device]
    dtypes: _containers.RepeatedScalarFieldContainer[_tensor_pb2.DataType]
    limits: Limits
    def __init__(self, version: _Optional[str] = ..., devices: _Optional[_Iterable[_Union[Device, _Mapping]]] = ..., dtypes: _Optional[_Iterable[_Union[_tensor_pb2.DataType, str]]] = ..., limits: _Optional[_Union[Limits, _Mapping]] = ...) -> None: ...

class Device(_message.Message):
    __slots__ = ("kind", "name", "memory_bytes")
    KIND_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    MEMORY_BYTES_FIELD_NUMBER: _ClassVar[int]
    kind: str
    name: str
    memory_bytes: int
    def __init__(self, kind: _Optional[str] = ..., name: _Optional[str] = ..., memory_bytes: _Optional[int] = ...) -> None: ...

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

class Operation(_message.Message):
    __slots__ = ("einsum",)
    EINSUM_FIELD_NUMBER: _ClassVar[int]
    einsum: EinsumRequest
    def __init__(self, einsum: _Optional[_Union[EinsumRequest, _Mapping]] = ...) -> None: ...

class Batch(_message.Message):
    __slots__ = ("operations", "timeout_seconds")
    OPERATIONS_FIELD_NUMBER: _ClassVar[int]
    TIMEOUT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    operations: _containers.RepeatedCompositeFieldContainer[Operation]
    timeout_seconds: float
    def __init__(self, operations: _Optional[_Iterable[_Union[Operation, _Mapping]]] = ..., timeout_seconds: _Optional[float] = ...) -> None: ...

class ExchangeRequest(_message.Message):
    __slots__ = ("batch", "chunk")
    BATCH_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    batch: Batch
    chunk: bytes
    def __init__(self, batch: _Optional[_Union[Batch, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...

class Result(_message.Message):
    __slots__ = ("tensor",)
    TENSOR_FIELD_NUMBER: _ClassVar[int]
    tensor: _tensor_pb2.Tensor
    def __init__(self, tensor: _Optional[_Union[_tensor_pb2.Tensor, _Mapping]] = ...) -> None: ...

class ExchangeResponse(_message.Message):
    __slots__ = ("result", "chunk")
    RESULT_FIELD_NUMBER: _ClassVar[int]
    CHUNK_FIELD_NUMBER: _ClassVar[int]
    result: Result
    chunk: bytes
    def __init__(self, result: _Optional[_Union[Result, _Mapping]] = ..., chunk: _Optional[bytes] = ...) -> None: ...
