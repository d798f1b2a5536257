"""A call's ids and slices, read for a few rows at a time."""

import math
from typing import Any

import numpy as np
import pyarrow as pa

from lossd.calls import Call
from lossd.errors import InvalidInput, brief
from lossd.layout import Layout
from lossd.models.base import Name
from lossd.models.scoring import ScoreOptions
from lossd.tags import SLICE_PREFIX, Tag, slice_value, tag_of
from lossd.tensors import Array, Shape, Tensor, widen
from lossd_service.engine.report.summary import (
    MOST_SLICE_VALUES,
    MOST_SLICES,
    Slicing,
    check_slice_size,
)
from lossd_service.engine.report.tally import distinct

_LONGEST_NAME = 200
_LONGEST_TEXT_BYTES = 4096
_AT_ONCE = 1 << 17


class Tags:
    """Rows are counted within the call. Under shift, a row has the tags of its label."""

    def __init__(self, call: Call[ScoreOptions], layout: Layout) -> None:
        keys = dict.fromkeys(filter(None, map(tag_of, call.tensors)))
        if len(keys) - ("ids" in keys) > MOST_SLICES:
            raise InvalidInput(f"There are more than {MOST_SLICES} slices.")
        columns = {key: Column(key, call, layout.rows) for key in keys}
        self.ids = columns.pop("ids", None)
        self._slices = {key.removeprefix(SLICE_PREFIX): column for key, column in columns.items()}
        for name in self._slices:
            if not (0 < len(name) <= _LONGEST_NAME and name.isprintable() and "=" not in name):
                raise InvalidInput(
                    f"{brief(name)} cannot name a slice: use 1 to {_LONGEST_NAME} printable "
                    "characters other than '='."
                )

    def slices(self, rows: Array) -> dict[str, Slicing]:
        """For rows that lie close together."""
        return {name: column.slicing(name, rows) for name, column in self._slices.items()}


class Column:
    def __init__(self, key: str, call: Call[ScoreOptions], rows: Shape) -> None:
        self._field = key if key == "ids" else f"slices[{brief(key.removeprefix(SLICE_PREFIX))}]"
        tag = Tag.among(call.tensors, key)
        self._numbers, self._shift = tag.numbers, int(call.options.shift)
        self._text = None
        if tag.text is not None or tag.offsets is not None:
            self._text = _Text(self._field, tag.text, tag.offsets)
        shape: Shape = (self._text.count,) if self._text else ()
        if self._numbers is not None:
            shape = self._numbers.shape
            if (self._text or key == "ids") and self._numbers.dtype.kind not in "iu":
                raise InvalidInput(f"{self._field} must be integers, not {self._numbers.dtype}.")
        self.rows_per_value = _rows_per_value(self._field, shape, rows)

    def values(self, rows: Array) -> list[Name]:
        """For rows that may lie anywhere."""
        found = np.empty(len(rows), object)
        _, parts = distinct(rows // _AT_ONCE)
        for part in range(parts.max(initial=-1) + 1):
            numbers = self._read(rows[parts == part]).tolist()
            if self._text:
                found[parts == part] = np.array(list(map(self._text.at, numbers)), object)
            else:  # results hold signed integers
                found[parts == part] = np.array(
                    [n if n < 2**63 else str(n) for n in numbers], object
                )
        return list(found)

    def arrow(self, rows: Array) -> Any:
        """`values` for rows that lie close together, as int64 or large_string."""
        numbers = self._read(rows)
        if self._text:
            return self._text.arrow(numbers)
        signed = int(numbers.max(initial=0)) < 2**63
        return (
            pa.array(numbers.astype(np.int64)) if signed else pa.array(numbers).cast("large_string")
        )

    def slicing(self, name: str, rows: Array) -> Slicing:
        numbers, codes = distinct(self._read(rows))
        if self._text is None:
            check_slice_size(name, len(numbers))
            values = list(map(slice_value, numbers))
        else:
            values = list(map(self._text.at, numbers.tolist()))
        groups = {value: group for group, value in enumerate(dict.fromkeys(values))}
        if len(groups) < len(values):
            codes = np.array([groups[value] for value in values])[codes]
        return Slicing(list(groups), codes)

    def _read(self, rows: Array) -> Array:
        at = rows + self._shift if self.rows_per_value == 1 else rows // self.rows_per_value
        if self._numbers is None or not len(at):
            return at
        first = int(at.min())
        numbers: Array = widen(self._numbers.read(first, int(at.max()) + 1))[at - first]
        return numbers


class _Text:
    def __init__(self, field: str, text: Tensor | None, offsets: Tensor | None) -> None:
        if text is None or offsets is None or text.dtype != np.uint8 or not offsets.size:
            raise InvalidInput(f"{field} as text needs its bytes, as uint8, and their offsets.")
        if offsets.dtype.kind not in "iu":
            raise InvalidInput(f"The offsets of {field} must be integers, not {offsets.dtype}.")
        self._field, self._text, self._offsets = field, text, offsets
        self.count = offsets.size - 1
        self._known: dict[int, str] = {}  # a slice asks for the same few in every block
        for start in range(0, self.count, _AT_ONCE):
            part = offsets.read(start, min(start + _AT_ONCE + 1, offsets.size))
            if part[0] < 0 or int(part[-1]) > text.size or (part[1:] < part[:-1]).any():
                raise InvalidInput(f"The offsets of {field} must rise, and lie within its text.")
            if int(np.diff(part).max()) > _LONGEST_TEXT_BYTES:
                raise InvalidInput(f"{field} has a value of over {_LONGEST_TEXT_BYTES:,} bytes.")

    def at(self, position: int) -> str:
        if (text := self._known.get(position)) is None:
            text = self._read(position)
            if len(self._known) < MOST_SLICE_VALUES:
                self._known[position] = text
        return text

    def arrow(self, positions: Array) -> Any:
        if not len(positions):
            return pa.array([], pa.large_string())
        first, last = int(positions.min()), int(positions.max())
        self.at(first), self.at(last)  # which refuse a position that is out of range
        offsets = self._offsets.read(first, last + 2).astype(np.int64)
        text = self._text.read(int(offsets[0]), int(offsets[-1]))
        buffers = [None, pa.py_buffer(offsets - offsets[0]), pa.py_buffer(text)]
        span = pa.Array.from_buffers(pa.large_binary(), last + 1 - first, buffers)
        try:
            return span.take(positions.astype(np.int64) - first).cast(pa.large_string())
        except pa.ArrowInvalid:  # it does not say which
            return pa.array(map(self.at, positions.tolist()), pa.large_string())

    def _read(self, position: int) -> str:
        if not 0 <= position < self.count:
            raise InvalidInput(
                f"{self._field}: {position} is not a position in its {self.count:,} strings."
            )
        start, stop = self._offsets.read(position, position + 2).tolist()
        try:
            return self._text.read(start, stop).tobytes().decode() if stop > start else ""
        except UnicodeDecodeError:
            raise InvalidInput(f"{self._field}: string {position} is not UTF-8.") from None


def _rows_per_value(field: str, given: Shape, rows: Shape) -> int:
    count = math.prod(given)
    flat = count == max(given, default=1) or not count
    squeezed = [[length for length in shape if length != 1] for shape in (given, rows)]
    if count == math.prod(rows) and (flat or squeezed[0] == squeezed[1]):
        return 1
    if flat and (count,) == rows[:1]:
        return math.prod(rows[1:])
    raise InvalidInput(
        f"{field} has shape {given}, but the rows have shape {rows}: give one value for each "
        "sample on the leading axis, or one for each row."
    )
