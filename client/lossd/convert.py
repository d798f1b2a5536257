"""What users hold (lists, numpy, pandas, torch) as tensors, without importing their libraries."""

import math
import re
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from lossd.errors import InvalidInput, brief
from lossd.tensors import (
    BFLOAT16,
    ColumnsTensor,
    DeviceTensor,
    HostTensor,
    Tensor,
    from_torch,
)

_MAX_AXES = 16
_SURROGATE = re.compile("[\ud800-\udfff]")
_UNREADABLE = (ValueError, TypeError, OverflowError, RuntimeError)  # the last is torch's


def is_a(value: object, module: str, name: str) -> bool:
    """`isinstance` for a library that is only relevant if the caller has imported it."""
    # Another thread may be halfway through importing it.
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def as_numbers(field: str, value: Any) -> Tensor:
    """An array of numbers. Lists are read as float64."""
    if (tensor := _as_typed(field, value)) is not None:
        return tensor
    nested = value.tolist() if hasattr(value, "tolist") else value
    try:
        return HostTensor(np.array(nested, np.float64))
    except _UNREADABLE:
        raise _irregular(field, value, "a number") from None


def as_labels(value: Any) -> tuple[Tensor, list[str | int] | None]:
    """Labels as numbers, or as positions in the list of names that is returned with them."""
    if (tensor := _as_typed("labels", value)) is not None:
        return tensor, None
    try:
        cells = np.array(value.tolist() if hasattr(value, "tolist") else value, object)
        labels = cells.ravel().tolist()
        kinds = set(map(type, labels))
        if all(issubclass(kind, int | np.integer | np.bool_) for kind in kinds):
            return HostTensor(cells.astype(np.int64)), None
        if all(issubclass(kind, int | float | np.number) for kind in kinds):
            return HostTensor(cells.astype(np.float64)), None
        positions = {label: position for position, label in enumerate(dict.fromkeys(labels))}
        names = [as_name(label) for label in positions]
    except _UNREADABLE:
        raise _irregular("labels", value, "a class name or index") from None
    codes = np.fromiter(map(positions.__getitem__, labels), np.int32, len(labels))
    return HostTensor(codes.reshape(cells.shape)), names


def as_name(value: Any) -> str | int:
    """A class's name: text, or an integer in any of its spellings (2, 2.0, True)."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, str):
        if not value.isascii() and _SURROGATE.search(value):  # could be stored, but never shown
            raise ValueError(f"{brief(value)} is not valid Unicode")
        return str.__str__(value)
    whole = isinstance(value, int) or (isinstance(value, float) and value.is_integer())
    if whole and abs(value) < 2**63:
        return int(value)
    raise ValueError(f"{brief(value)} is neither text nor a 64-bit integer")


def as_names(values: list[Any]) -> list[str | int]:
    """`as_name` of each. A vocabulary has many, and mostly they are fine as they are."""
    kinds = set(map(type, values))
    if kinds == {str} and not _SURROGATE.search("".join(values)):
        return values
    if kinds == {int} and max(map(abs, values)) < 2**63:
        return values
    return [as_name(value) for value in values]


def _as_typed(field: str, value: Any) -> Tensor | None:
    """The value as a tensor, if it already is an array of numbers."""
    if isinstance(value, Tensor):
        return value
    if isinstance(value, list | tuple):
        if not (value and all(is_a(row, "torch", "Tensor") for row in value)):
            return None
        if len({(row.shape, row.device) for row in value}) > 1:
            raise InvalidInput(f"{field} is a list of unlike tensors; join them with torch.cat.")
        value = sys.modules["torch"].stack(value)
    if is_a(value, "torch", "Tensor"):
        return _from_torch(field, value)
    if is_a(value, "pandas", "DataFrame") and value.size:
        columns = [column.to_numpy() for _, column in value.items()]
        if all(column.dtype.kind in "biuf" and column.itemsize <= 8 for column in columns):
            return ColumnsTensor(columns)
    if is_a(value, "numpy.ma", "MaskedArray") and np.ma.is_masked(value):
        raise InvalidInput(f"{field} has masked values; say what they are with .filled(...).")
    if is_a(value, "scipy.sparse", "spmatrix") or is_a(value, "scipy.sparse", "sparray"):
        value = value.toarray()  # such as scikit-learn's one-hot labels
    if not hasattr(value, "__array__"):
        return None
    array = np.asarray(value)
    if array.dtype.kind in "OUT":
        rows_are_tensors = array.ndim == 1 and array.size and is_a(array[0], "torch", "Tensor")
        return _as_typed(field, list(array)) if rows_are_tensors else None
    if array.dtype.kind == "V" and (array.dtype == BFLOAT16 or array.dtype.name == "bfloat16"):
        return HostTensor(array.view(BFLOAT16))
    if array.dtype.kind == "S":
        raise InvalidInput(f"{field} holds bytes; decode them, as with .astype(str).")
    if array.dtype.kind not in "biuf":
        raise InvalidInput(f"{field} must hold real numbers, not {array.dtype}.")
    return HostTensor(array.astype(np.float64) if array.itemsize > 8 else array)


def _from_torch(field: str, tensor: Any) -> Tensor:
    if tensor.is_complex() or tensor.is_meta or tensor.is_nested or tensor.is_quantized:
        raise InvalidInput(f"{field} must be a tensor of real numbers with one fixed shape.")
    if tensor.layout != sys.modules["torch"].strided:
        tensor = tensor.to_dense()
    if tensor.is_floating_point() and tensor.element_size() == 1:
        tensor = tensor.bfloat16()  # holds every float8 value exactly
    return HostTensor(from_torch(tensor)) if tensor.is_cpu else DeviceTensor(tensor)


def _irregular(field: str, value: Any, expected: str) -> InvalidInput:
    """Finds what keeps nested lists from being an array."""
    if not _is_nested(value):
        return InvalidInput(f"{field} must be an array or a list, not {brief(value)}.")
    rows = np.asarray(value, object).tolist() if hasattr(value, "__array__") else value
    shape: list[int] = []
    first = rows[0]
    while _is_nested(first) and len(shape) < _MAX_AXES:
        shape.append(len(first))
        first = first[0] if len(first) else None
    for number, row in enumerate(rows):
        if fault := _fault(row, shape, field == "labels", expected):
            return InvalidInput(f"{field}, row {number}: {fault}.", number)
    return InvalidInput(f"{field} is not a regular array.")


def _fault(value: Any, shape: list[int], named: bool, expected: str) -> str | None:
    if not shape:
        return None if _is_cell(value, named) else f"{brief(value)} is not {expected}"
    if not _is_nested(value):
        return f"found {brief(value)} where row 0 has {shape[0]} values"
    if len(value) != shape[0]:
        return f"found {len(value)} values where row 0 has {shape[0]}"
    return next(filter(None, (_fault(item, shape[1:], named, expected) for item in value)), None)


def _is_cell(value: Any, named: bool) -> bool:
    try:
        if not named:
            return not _is_nested(value) and np.float64(value) is not None
        return (isinstance(value, float) and math.isfinite(value)) or as_name(value) is not None
    except _UNREADABLE:
        return False


def _is_nested(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def as_list(value: Any) -> Any:
    """An array-like option as plain lists. Anything else is left for validation to judge."""
    if isinstance(value, set | frozenset):
        raise ValueError("a set has no order; pass a list")
    if is_a(value, "pandas", "DataFrame"):
        value = value.to_numpy()
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, str | bytes | Mapping) or not hasattr(value, "__iter__"):
        return value
    return list(value)
