"""Compiles the contract for the SDK and the service: `python proto/generate.py [DIRECTORY]`.

The output is plain descriptors. Unlike generated modules, they name no version of protobuf or
grpcio, and cannot clash with stubs that a user generates from the same files.
"""

import sys
import tempfile
from importlib.resources import files
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

SOURCES = Path(__file__).resolve().parent
DESCRIPTORS = SOURCES.parent / "client/lossd/transports/grpc/descriptors"


def generate(directory: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        compiled = Path(scratch, "set")
        includes = [f"-I{SOURCES}", f"-I{files('grpc_tools') / '_proto'}"]
        sources = sorted(map(str, SOURCES.glob("lossd/v1/*.proto")))
        if protoc.main(["protoc", *includes, f"-o{compiled}", *sources]):
            sys.exit("The contract does not compile.")
        described = FileDescriptorSet.FromString(compiled.read_bytes()).file
    for stale in directory.glob("*.binpb"):
        stale.unlink()
    for file in described:
        (directory / f"{Path(file.name).stem}.binpb").write_bytes(file.SerializeToString())


if __name__ == "__main__":
    generate(Path(sys.argv[1]) if sys.argv[1:] else DESCRIPTORS)
