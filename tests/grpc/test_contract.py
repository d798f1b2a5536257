"""The proto, the compiled descriptors, the operations and the models all say the same."""

import subprocess
import sys
from pathlib import Path
from typing import Literal

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from pydantic import create_model

from lossd.models.registry import DEFINITIONS
from lossd.models.scoring import Score, ScoreOptions
from lossd.transports.grpc.contract import POOL, SERVICES, message_class, methods_of
from lossd.transports.grpc.forms import Form, form_of, kinds_of, literals_of
from lossd.transports.grpc.parts import Part
from lossd.wire import DTYPES
from lossd_service.operations import HANDLERS
from tests.grpc import drift

ROOT = Path(__file__).parents[2]


def compiled_in(directory):
    files = directory.glob("*.binpb")
    return {file.name: FileDescriptorProto.FromString(file.read_bytes()) for file in files}


def test_the_descriptors_are_not_stale(tmp_path):
    subprocess.run([sys.executable, ROOT / "proto/generate.py", tmp_path], check=True)
    kept = compiled_in(ROOT / "client/lossd/transports/grpc/descriptors")
    assert kept == compiled_in(tmp_path) != {}, "run python proto/generate.py"


def test_every_method_is_an_operation():
    declared = [f"/{s.full_name}/{method.name}" for s in SERVICES for method in s.methods]
    served = [method.path for operation in HANDLERS for method in methods_of(operation)]
    assert sorted(declared) == sorted(served)


def holds_tensors(message, seen=()):
    inner = {field.message_type for field in message.fields} - {None, message, *seen}
    return form_of(message) is Form.TENSOR or any(holds_tensors(m, (*seen, message)) for m in inner)


@pytest.mark.parametrize("operation", HANDLERS, ids=lambda operation: operation.name)
def test_an_operation_matches_its_messages(operation):
    assert methods_of(operation), "add its method to proto/lossd/v1/"
    unary, *streams = methods_of(operation)
    request, result = unary.request.DESCRIPTOR, unary.result.DESCRIPTOR
    assert not unary.takes_parts
    assert not unary.gives_parts
    assert streams or not (holds_tensors(request) or holds_tensors(result)), "add its Stream method"
    for stream in streams:
        assert (stream.request, stream.result) == (unary.request, unary.result)
        assert (stream.takes_parts, stream.gives_parts) == (operation.has_body, True)
    if operation.batch:
        [requests] = request.fields
        assert (requests.name, requests.number, requests.is_repeated) == ("requests", 1, True)
        request = requests.message_type
    assert list(drift.in_request(operation.options, request, operation.address)) == []
    assert list(drift.in_result(operation.result, result)) == []


def test_parts_have_the_fields_that_are_read_by_hand():
    methods = [method for service in SERVICES for method in service.methods]
    parts = {method.input_type for method in methods if method.client_streaming}
    parts |= {method.output_type for method in methods if method.server_streaming}
    for part in parts:
        head, *others = part.fields
        fields = [(field.name.upper(), field.number) for field in part.fields]
        assert fields == [(kind.name, kind.value) for kind in Part][: max(len(fields), 2)]
        assert {field.type for field in others} == {head.TYPE_BYTES}
        assert len(part.oneofs_by_name["part"].fields) == len(fields)
        # An entry shows only the shapes of its arrays.
        if head.message_type.name != "Entry" and holds_tensors(head.message_type):
            assert "data" in part.fields_by_name


def test_dtypes_and_definitions_are_complete():
    dtypes = literals_of(POOL.FindEnumTypeByName("lossd.v1.DType")).values()
    assert {dtype.upper() for dtype in dtypes} == set(DTYPES)

    def kinds(name):
        return {k: f.message_type for k, f in kinds_of(message_class(name).DESCRIPTOR).items()}

    assert kinds("Definition") == kinds("PutSimilarityRequest") | kinds("PutWeightsRequest")
    assert set(kinds("Definition")) == {k for model in DEFINITIONS.values() for k in model.forms()}


@pytest.mark.parametrize(
    ("message", "base"),
    [
        ("EvaluateRequest", "ScoreRequest"),
        ("EvaluateFileRequest", "EvaluateRequest"),
        ("Report", "ScoreResult"),
        ("FileReport", "Report"),
        ("Entry", "EntrySummary"),
    ],
)
def test_a_message_that_extends_another_keeps_its_numbers(message, base):
    fields = message_class(message).DESCRIPTOR.fields_by_number
    for field in message_class(base).DESCRIPTOR.fields:
        assert fields.get(field.number, field).name == field.name


@pytest.mark.parametrize(
    ("base", "change"),
    [
        (ScoreOptions, {"temperature": (float, 1.0)}),
        (ScoreOptions, {"epsilon": (int, 0)}),
        (ScoreOptions, {"epsilon": (float, 1e-8)}),
        (ScoreOptions, {"reduction": (Literal["mean", "sum", "none", "max"], "mean")}),
        (ScoreOptions, {"similarity": (str | list[str] | None, None)}),
        (ScoreOptions, {"classes": (list[float] | None, None)}),
        (Score, {"count": (int | None, ...)}),
        (Score, {"losses": (list[float] | None, None)}),
        (Score, {"seconds": (float, ...)}),
    ],
)
def test_drift_is_noticed(base, change):
    changed = create_model("Changed", __base__=base, **change)
    if base is Score:
        [fault] = drift.in_result(changed, message_class("ScoreResult").DESCRIPTOR)
    else:
        [fault] = drift.in_request(changed, message_class("ScoreRequest").DESCRIPTOR)
    assert f".{next(iter(change))}:" in fault
