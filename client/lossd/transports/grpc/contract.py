"""The compiled contract, and the methods that it has for each operation."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import PurePosixPath
from typing import Any, TypeAlias

from google.protobuf import any_pb2, timestamp_pb2
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import GetMessageClass

from lossd.api import Operation

Message: TypeAlias = Any  # the classes are made at run time

MAX_MESSAGE_BYTES = 4 << 20  # what gRPC libraries take by default

# Not the default pool, where a user's own stubs of the same files would clash with these.
POOL = DescriptorPool()


def _load() -> list[ServiceDescriptor]:
    for module in (any_pb2, timestamp_pb2):
        POOL.AddSerializedFile(module.DESCRIPTOR.serialized_pb)
    directory = files(__package__) / "descriptors"

    @cache
    def add(stem: str) -> list[ServiceDescriptor]:
        compiled = (directory / f"{stem}.binpb").read_bytes()
        for dependency in FileDescriptorProto.FromString(compiled).dependency:
            if dependency.startswith("lossd/"):
                add(PurePosixPath(dependency).stem)
        return list(POOL.AddSerializedFile(compiled).services_by_name.values())

    names = sorted(file.name for file in directory.iterdir() if file.name.endswith(".binpb"))
    return [service for name in names for service in add(name.removesuffix(".binpb"))]


SERVICES = _load()
_METHODS = {method.name: method for service in SERVICES for method in service.methods}


def message_class(name: str) -> Any:
    return GetMessageClass(POOL.FindMessageTypeByName(f"lossd.v1.{name}"))


@dataclass(frozen=True)
class Method:
    service: str
    name: str
    request: Any  # the class of the request; where that comes in parts, of their head
    result: Any
    takes_parts: bool
    gives_parts: bool

    @property
    def path(self) -> str:
        return f"/{self.service}/{self.name}"


@cache
def methods_of(operation: Operation[Any, Any]) -> tuple[Method, ...]:
    """`get_matrix` is GetMatrix and then, if the contract has it, GetMatrixStream."""
    name = operation.name.title().replace("_", "")
    return tuple(_method(_METHODS[each]) for each in (name, f"{name}Stream") if each in _METHODS)


def _method(method: MethodDescriptor) -> Method:
    sides = (
        (method.input_type, method.client_streaming),
        (method.output_type, method.server_streaming),
    )
    request, result = (
        GetMessageClass(message.fields_by_name["head"].message_type if in_parts else message)
        for message, in_parts in sides
    )
    service = method.containing_service.full_name
    return Method(
        service, method.name, request, result, method.client_streaming, method.server_streaming
    )
