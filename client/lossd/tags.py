"""`ids` and `slices` as tensors, which cannot hold text.

A tag's key is `ids` or `slices.NAME`. Numbers lie under the key itself. Text lies under
`text.KEY`, as UTF-8 end to end, with `offsets.KEY` giving where each string starts and the last
one ends. Beside text, the numbers under the key are positions in it; without them, it is in order.
"""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import PurePath
from typing import Any
from uuid import UUID

import numpy as np

from lossd.convert import as_name, as_numbers, is_a
from lossd.errors import InvalidInput, brief
from lossd.tensors import Array, HostTensor, Tensor, widen

TAG_ARGUMENTS = ("ids", "slices")
SLICE_PREFIX = "slices."
MISSING = "(missing)"  # the slice of rows whose value is None or NaN

_TENSOR_NAME = re.compile(r"(?:text\.|offsets\.)?(ids|slices\..*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Tag:
    """One tag's tensors. `make_call` takes it as it is, for ids or for a slice's values."""

    numbers: Tensor | None = None
    text: Tensor | None = None
    offsets: Tensor | None = None

    @classmethod
    def among(cls, tensors: Mapping[str, Tensor], key: str) -> "Tag":
        return cls(*map(tensors.get, _tensor_names(key)))

    def tensors(self, key: str) -> dict[str, Tensor]:
        parts = zip(_tensor_names(key), (self.numbers, self.text, self.offsets), strict=True)
        return {name: tensor for name, tensor in parts if tensor is not None}


def _tensor_names(key: str) -> tuple[str, str, str]:
    return key, f"text.{key}", f"offsets.{key}"


def tag_of(tensor_name: str) -> str | None:
    """The key of the tag that a tensor is part of, if any."""
    match = _TENSOR_NAME.fullmatch(tensor_name)
    return match[1] if match else None


def tag_tensors(argument: str, value: Any) -> dict[str, Tensor]:
    if argument == "ids":
        return _as_ids(value).tensors("ids")
    if not (isinstance(value, Mapping) or is_a(value, "pandas", "DataFrame")):
        raise InvalidInput('slices must give each slice a name, as in {"fold": folds}.')
    tensors: dict[str, Tensor] = {}
    for name, values in value.items():
        if not isinstance(name, str):
            raise InvalidInput(f"A slice's name must be text, not {brief(name)}.")
        tensors |= _as_slice(f"slices[{brief(name)}]", values).tensors(SLICE_PREFIX + name)
    return tensors


def slice_value(value: Any) -> str:
    """The text that a slice goes by, however its value was spelled: 2, 2.0 and "2" are one."""
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, bool | np.bool_):
        return "true" if value else "false"
    if isinstance(value, int | np.integer):
        return str(int(value))
    if isinstance(value, float | np.floating):
        whole = float(value).is_integer() and abs(float(value)) < 2**63
        return MISSING if math.isnan(value) else str(int(value) if whole else value)
    if value is None or type(value).__name__ in ("NAType", "NaTType"):
        return MISSING
    if isinstance(value, date):
        return str(value).removesuffix(" 00:00:00")
    if is_a(value, "pandas", "Interval") or is_a(value, "pandas", "Period"):
        return str(value)  # from pd.cut, and from .dt.to_period
    raise ValueError(f"{brief(value)} is not text, a number, a boolean or a date")


def _as_ids(value: Any) -> Tag:
    if isinstance(value, Tag):
        return value
    if _dtype_kind(value) in "iu":
        return Tag(as_numbers("ids", value))
    cells = _cells("ids", value)
    ids = cells.ravel().tolist()
    if (kinds := set(map(type, ids))) not in ({str}, {int}):
        ids = [_as_id(cell, row) for row, cell in enumerate(ids)]
        kinds = set(map(type, ids))
    if str not in kinds and max(map(abs, ids), default=0) < 2**63:
        return Tag(HostTensor(np.array(ids, np.int64).reshape(cells.shape)))
    positions = None if cells.ndim == 1 else HostTensor(np.arange(cells.size).reshape(cells.shape))
    return _with_text("ids", positions, ids if kinds == {str} else list(map(str, ids)))


def _as_id(value: Any, row: int) -> str | int:
    try:
        return as_name(str(value) if isinstance(value, UUID | PurePath) else value)
    except ValueError as error:
        raise InvalidInput(f"ids, row {row}: {error}.", row) from None


def _as_slice(field: str, value: Any) -> Tag:
    if isinstance(value, Tag):
        return value
    if (kind := _dtype_kind(value)) in "iuf":
        return Tag(as_numbers(field, value))
    distinct: Sequence[Any]
    try:
        if kind == "b":
            codes, distinct = widen(as_numbers(field, value).whole()).view(np.uint8), (False, True)
        elif is_a(value, "pandas", "Series"):
            codes, found = value.factorize(use_na_sentinel=False)
            distinct = list(found)
        elif kind == "M":
            codes, distinct = _factorized(np.asarray(value, "datetime64[us]").astype(object))
        else:
            codes, distinct = _factorized(_cells(field, value))
        return _with_text(field, HostTensor(codes), list(map(slice_value, distinct)))
    except InvalidInput:
        raise
    except ValueError as error:
        raise InvalidInput(f"{field}: {error}.") from None
    except TypeError:
        raise InvalidInput(f"{field} must be a regular array of single values.") from None


def _factorized(cells: Array) -> tuple[Array, list[Any]]:
    values = cells.ravel().tolist()
    if len(kinds := set(map(type, values))) > 1 and kinds & {bool, np.bool_}:
        values = list(map(slice_value, values))  # to a dict, True is 1
    positions = {value: position for position, value in enumerate(dict.fromkeys(values))}
    codes = np.fromiter(map(positions.__getitem__, values), np.int32, len(values))
    return codes.reshape(cells.shape), list(positions)


def _dtype_kind(value: Any) -> str:
    """As numpy spells it; O for whatever is not a plain array."""
    if is_a(value, "torch", "Tensor"):
        return (
            "b" if str(value.dtype) == "torch.bool" else "f" if value.is_floating_point() else "i"
        )
    dtype = getattr(value, "dtype", None)
    return dtype.kind if isinstance(dtype, np.dtype) else "O"


def _cells(field: str, value: Any) -> Array:
    if isinstance(value, Mapping | set | frozenset):
        raise InvalidInput(f"{field} must be an array in the rows' order, not {brief(value)}.")
    if _dtype_kind(value) in "mM":
        raise InvalidInput(f"{field} holds times; pass them as text.")
    try:
        return np.array(value.tolist() if hasattr(value, "tolist") else value, object)
    except ValueError:
        raise InvalidInput(f"{field} is not a regular array.") from None


def _with_text(field: str, positions: Tensor | None, strings: list[str]) -> Tag:
    joined = "".join(strings)
    try:
        text = np.frombuffer(joined.encode(), np.uint8)
    except UnicodeEncodeError:
        raise InvalidInput(f"{field} holds text that is not valid Unicode.") from None
    lengths = map(len, strings) if joined.isascii() else (len(one.encode()) for one in strings)
    offsets = np.zeros(len(strings) + 1, np.int64)
    np.cumsum(np.fromiter(lengths, np.int64, len(strings)), out=offsets[1:])
    return Tag(positions, HostTensor(text), HostTensor(offsets))
