"""Named arrays, the form in which summaries and rows are stored and sent."""

import json
from collections.abc import Mapping

import numpy as np

from lossd.tensors import Array


def prefixed(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    return {f"{prefix}.{name}": array for name, array in arrays.items()}


def under(prefix: str, arrays: Mapping[str, Array]) -> dict[str, Array]:
    """Undoes `prefixed`."""
    start = f"{prefix}."
    return {name[len(start) :]: array for name, array in arrays.items() if name.startswith(start)}


def json_array(value: object) -> Array:
    return np.frombuffer(json.dumps(value).encode(), np.uint8)
