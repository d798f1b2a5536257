"""The OpenAPI description. Routes read their own bodies, so FastAPI cannot derive it."""

from collections.abc import Collection
from typing import Any

from pydantic import BaseModel
from pydantic.json_schema import JsonSchemaMode, models_json_schema

from lossd.api import Operation
from lossd.models.base import ARRAY_SCHEMA, Nothing, Options
from lossd.models.runs import EXPORT_TYPES, Export
from lossd.transports.http_format import JSON, PROBLEM, SAFETENSORS, Problem
from lossd_service.http.media import OCTETS, TAKE_FILES

_BINARY = {"type": "string", "contentMediaType": SAFETENSORS}
_FILE = {
    "type": "string",
    "contentMediaType": OCTETS,
    "description": "A file of predictions, with the options of /v1/evaluate/file in the query.",
}
_ADDRESS = {"type": "string", "minLength": 1, "examples": ["example"]}
_VALUES = [{"type": ["array", "string", "number", "boolean"]}]
_OTHER_FORMS: dict[str, list[dict[str, Any]]] = {
    "labels": _VALUES,
    "ids": _VALUES,
    "slices": [{"type": "object", "additionalProperties": {"type": "array"}}],
}
_REQUIRED_ARRAYS = {"labels", "matrix", "vectors"}


def describe(document: dict[str, Any], operations: Collection[Operation[Any, Any]]) -> None:
    """Adds the operations, and the models that they use, to an OpenAPI document."""
    for operation in operations:
        methods = document["paths"].setdefault(operation.path, {})
        methods[operation.method.lower()] = _operation(operation)
    requests = {form for o in operations if o.has_body for form in _forms(o.options)}
    results = {Problem} | {operation.result for operation in operations} - {Nothing}
    modes: list[tuple[type[BaseModel], JsonSchemaMode]] = [(m, "validation") for m in requests]
    modes += [(model, "serialization") for model in results]
    _, found = models_json_schema(modes, ref_template="#/components/schemas/{model}")
    for model in requests:
        _add_arrays(found["$defs"][model.__name__], model)
    token = {"type": "http", "scheme": "bearer", "description": "Needed if the server has a token."}
    document["components"] = {"schemas": found["$defs"], "securitySchemes": {"token": token}}
    document["security"] = [{}, {"token": []}]


def _operation(operation: Operation[Any, Any]) -> dict[str, Any]:
    problem = {PROBLEM: {"schema": _reference(Problem)}}
    success: dict[str, Any] = {"204": {"description": "Done."}}
    if operation.result is not Nothing:
        content = {JSON: {"schema": _reference(operation.result)}, SAFETENSORS: {"schema": _BINARY}}
        description = "JSON, unless the result holds arrays and Accept names safetensors."
        if operation.result is Export:
            content = {kind: {} for kind in (*EXPORT_TYPES.values(), SAFETENSORS)}
            description = "The file itself, unless Accept names safetensors."
        success = {"200": {"description": description, "content": content}}
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": _ADDRESS}
        for name in operation.address
    ]
    if not operation.options.forms():
        parameters += _query_parameters(operation.options)
    return {
        "operationId": operation.name,
        "summary": operation.summary,
        "tags": [operation.path.split("/")[2]],
        "parameters": parameters,
        **({"requestBody": _request_body(operation)} if operation.has_body else {}),
        "responses": {
            **success,
            "4XX": {"description": "Refused, with nothing changed.", "content": problem},
            "503": {"description": "Try again later.", "content": problem},
        },
    }


def _request_body(operation: Operation[Any, Any]) -> dict[str, Any]:
    forms = _forms(operation.options)
    schema = _reference(forms[0]) if len(forms) == 1 else {"anyOf": list(map(_reference, forms))}
    arrays = ", ".join(name for form in forms for name in form.arrays) or "none"
    layout = f"A safetensors file. Tensors: {arrays}. Options go in its metadata or the query."
    if operation.batch:
        schema = {
            "type": "object",
            "properties": {"requests": {"type": "array", "items": schema}},
            "required": ["requests"],
            "additionalProperties": False,
        }
        layout += " Request n's tensors and metadata are prefixed with n, as in 0.logits."
    examples = {title: {"value": value} for title, value in operation.examples.items()}
    return {
        "required": True,
        "content": {
            JSON: {"schema": schema, "examples": examples},
            SAFETENSORS: {"schema": {**_BINARY, "description": layout}},
            **({OCTETS: {"schema": _FILE}} if operation in TAKE_FILES else {}),
        },
    }


def _forms(model: type[Options]) -> list[type[Options]]:
    return list(model.forms().values()) or [model]


def _reference(model: type[BaseModel]) -> dict[str, Any]:
    return {"$ref": f"#/components/schemas/{model.__name__}"}


def _add_arrays(schema: dict[str, Any], model: type[Options]) -> None:
    options = schema["properties"]
    arrays = {}
    for name, description in model.arrays.items():
        forms = [*ARRAY_SCHEMA["anyOf"], *options.pop(name, {}).get("anyOf", [])]
        forms = _OTHER_FORMS.get(name, forms)
        arrays[name] = {"anyOf": forms, "description": description}
    schema["properties"] = arrays | options
    required = _REQUIRED_ARRAYS & arrays.keys() if len(arrays) > 1 else arrays.keys() - {"weights"}
    schema["required"] = sorted({*schema.get("required", []), *required})


def _query_parameters(model: type[Options]) -> list[dict[str, Any]]:
    parameters = []
    for name, schema in model.model_json_schema()["properties"].items():
        description = schema.pop("description", "")
        [form, *_] = schema.get("anyOf", [schema])  # an option is left out, never null
        is_json = form.get("type") in ("array", "object")
        value = {"content": {JSON: {"schema": form}}} if is_json else {"schema": form}
        parameters.append({"name": name, "in": "query", "description": description, **value})
    return parameters
