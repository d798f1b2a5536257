"""The OpenAPI document against the server that it describes."""

import os
import subprocess
import sys

import jsonschema
import pytest
import schemathesis

from lossd_service.operations import HANDLERS
from tests.servers import Server

CHECKS = [
    "not_a_server_error",
    "status_code_conformance",
    "content_type_conformance",
    "response_schema_conformance",
]
WITH_BODY = [operation for operation in HANDLERS if operation.has_body]


@pytest.fixture(scope="module")
def document(http):
    return http.get("/openapi.json").json()


def test_the_document_is_valid_openapi(document):
    schemathesis.openapi.from_dict(document).validate()


@pytest.mark.parametrize("operation", WITH_BODY, ids=lambda operation: operation.name)
def test_both_body_types_are_described_and_the_examples_run(http, document, operation, name):
    described = document["paths"][operation.path][operation.method.lower()]
    content = described["requestBody"]["content"]
    assert "application/x-safetensors" in content
    examples = content["application/json"]["examples"].values()
    assert examples

    def validate(value, schema):
        jsonschema.validate(value, {**schema, "components": document["components"]})

    for example in examples:
        validate(example["value"], content["application/json"]["schema"])
        path = operation.path.format_map(dict.fromkeys(operation.address, name))
        if "batch_id" in operation.address:
            http.put(f"/v1/runs/{name}", json={})
        response = http.request(operation.method, path, json=example["value"])
        assert response.status_code == 200, response.text
        assert '"error":{' not in response.text
        validate(
            response.json(), described["responses"]["200"]["content"]["application/json"]["schema"]
        )


def test_generated_requests_meet_no_server_error_and_no_mismatch(tmp_path):
    with Server(tmp_path) as server:  # its own, since generated requests delete things
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{server.url}/openapi.json"]
        command += ["--checks", ",".join(CHECKS), "--phases", "examples,fuzzing", "--seed", "1"]
        command += ["--max-examples", os.environ.get("SCHEMATHESIS_EXAMPLES", "10")]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
