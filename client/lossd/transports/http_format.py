"""How options, results and errors are spelled in HTTP. The service speaks it from here too."""

import json
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

import numpy as np
import pydantic_core

from lossd import errors, wire
from lossd.api import ResultT
from lossd.errors import LossdError
from lossd.models.base import Failure, Options, Result
from lossd.tensors import Array, HostTensor

JSON = "application/json"
PROBLEM = "application/problem+json"
SAFETENSORS = "application/x-safetensors"

STATUS: Mapping[type[LossdError], int] = {
    errors.Unauthorized: 401,
    errors.NotFound: 404,
    errors.Conflict: 409,
    errors.TooLarge: 413,
    errors.InvalidInput: 422,
    errors.LossdError: 500,
    errors.Unavailable: 503,
}


class Problem(Failure):
    """An error, as RFC 9457 problem details."""

    type: str = "about:blank"
    title: str
    status: int


def options_as_text(options: Options, prefix: str = "") -> dict[str, str]:
    """For a query string or a file's metadata: text and times as they are, all else as JSON."""
    return {
        prefix + name: str(value) if isinstance(value, str | datetime) else json.dumps(value)
        for name in options.model_fields_set
        if (value := getattr(options, name)) is not None
    }


def option_from_text(text: str) -> Any:
    """Only lists need decoding: validation reads numbers and booleans from text."""
    if not text.startswith("["):
        return text
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text  # such as the column "[label]"; where a list is due, validation refuses it


def arrays_in(value: Any, path: str = "") -> Iterator[tuple[str, Array]]:
    """Each array in a result, under a path such as `results.0.score.losses`."""
    if isinstance(value, np.ndarray):
        yield path.removeprefix("."), value
    elif isinstance(value, Result):
        for name, field in value.__dict__.items():
            yield from arrays_in(field, f"{path}.{name}")
    elif isinstance(value, list) and value and isinstance(value[0], Result):
        for position, item in enumerate(value):
            yield from arrays_in(item, f"{path}.{position}")


def pack_result(result: Result) -> wire.Body:
    """A result as safetensors: its arrays as tensors, and the rest as JSON in the metadata."""
    tensors = {path: HostTensor(array) for path, array in arrays_in(result)}
    rest = pydantic_core.to_json(
        result.model_dump(), inf_nan_mode="strings", fallback=lambda array: None
    )
    return wire.Body(tensors, {"result": rest.decode()})


def unpack_result(model: type[ResultT], data: Array) -> ResultT:
    arrays, metadata = wire.load(data)
    fields = json.loads(metadata["result"])
    for path, array in arrays.items():
        *parents, name = path.split(".")
        holder = fields
        for step in parents:
            holder = holder[int(step) if isinstance(holder, list) else step]
        holder[name] = array
    return model.model_validate(fields)
