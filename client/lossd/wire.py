"""The safetensors format: a header's length, a JSON header, then each tensor's bytes."""

import json
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lossd.errors import InvalidInput, brief
from lossd.tensors import BFLOAT16, Array, Shape, Tensor

PREFIX_BYTES = 8
MAX_HEADER_BYTES = 100_000_000  # the format's own limit
MAX_AXES = 16
_CHUNK_BYTES = 4 << 20

DTYPES: Mapping[str, np.dtype[Any]] = {
    "BOOL": np.dtype(bool),
    "BF16": BFLOAT16,
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    **{f"I{8 * size}": np.dtype(f"<i{size}") for size in (1, 2, 4, 8)},
    **{f"U{8 * size}": np.dtype(f"<u{size}") for size in (1, 2, 4, 8)},
}
DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}


class Body:
    """Tensors in the order given, as bytes that can be sent any number of times."""

    def __init__(self, tensors: Mapping[str, Tensor], metadata: Mapping[str, str]) -> None:
        header: dict[str, Any] = {"__metadata__": metadata}
        end = 0
        for name, tensor in tensors.items():
            start, end = end, end + tensor.nbytes
            dtype = DTYPE_NAMES[tensor.dtype]
            header[name] = {"dtype": dtype, "shape": tensor.shape, "data_offsets": (start, end)}
        text = json.dumps(header).encode()
        text += b" " * (-len(text) % 8)
        self._head = len(text).to_bytes(PREFIX_BYTES, "little") + text
        self._tensors = tensors
        self.nbytes = len(self._head) + end

    def __iter__(self) -> Iterator[memoryview]:
        yield memoryview(self._head)
        for tensor in self._tensors.values():
            for chunk in tensor.chunks(_CHUNK_BYTES):
                yield chunk.view(np.uint8).data


@dataclass(frozen=True, slots=True)
class Slot:
    """Where one tensor lies in the bytes after the header."""

    name: str
    dtype: np.dtype[Any]
    shape: Shape
    start: int
    stop: int


@dataclass(frozen=True, slots=True)
class Header:
    metadata: Mapping[str, str]
    slots: list[Slot]  # in the order of their bytes

    @property
    def data_bytes(self) -> int:
        return self.slots[-1].stop if self.slots else 0


def header_length(prefix: bytes) -> int:
    length = int.from_bytes(prefix, "little")
    if not 2 <= length <= MAX_HEADER_BYTES:
        raise _malformed(f"its first 8 bytes claim a header of {length:,} bytes")
    return length


def parse_header(text: bytes) -> Header:
    try:
        fields = json.loads(text.decode(), object_pairs_hook=_without_repeats)
    except InvalidInput:
        raise
    except (ValueError, RecursionError):
        raise _malformed("its header is not JSON") from None
    if not isinstance(fields, dict):
        raise _malformed("its header is not a JSON object")
    metadata = fields.pop("__metadata__", None) or {}
    if not (isinstance(metadata, dict) and all(type(text) is str for text in metadata.values())):
        raise _malformed("__metadata__ must map names to strings")
    slots = sorted((_slot(*field) for field in fields.items()), key=lambda s: (s.start, s.stop))
    end = 0
    for slot in slots:
        if slot.start != end:
            raise _malformed(f"tensor {brief(slot.name)} starts at {brief(slot.start)}, not {end}")
        end = slot.stop
    return Header(metadata, slots)


def load(data: Array) -> tuple[dict[str, Array], Mapping[str, str]]:
    """The arrays of a whole body, as views of its bytes, and its metadata."""
    start = PREFIX_BYTES + header_length(data[:PREFIX_BYTES].tobytes())
    header = parse_header(data[PREFIX_BYTES:start].tobytes())
    arrays = {
        slot.name: data[start + slot.start : start + slot.stop].view(slot.dtype).reshape(slot.shape)
        for slot in header.slots
    }
    return arrays, header.metadata


def is_possible(shape: Shape) -> bool:
    """For a shape that is merely claimed: an empty tensor has no bytes to bound its other axes."""
    within = len(shape) <= MAX_AXES and min(shape, default=0) >= 0
    return within and math.prod(filter(None, shape)) < 2**56


def _slot(name: str, field: Any) -> Slot:
    match field:
        case {"dtype": str(dtype), "shape": [*shape], "data_offsets": [start, stop]} if all(
            type(number) is int and 0 <= number < 2**63 for number in (*shape, start, stop)
        ):
            return _checked_slot(name, dtype, tuple(shape), start, stop)
    raise _malformed(f"tensor {brief(name)} needs a dtype, a shape and two data_offsets")


def _checked_slot(name: str, dtype: str, shape: Shape, start: int, stop: int) -> Slot:
    if dtype not in DTYPES:
        raise InvalidInput(
            f"Tensor {brief(name)} has dtype {brief(dtype)}; use one of {', '.join(DTYPES)}."
        )
    if not is_possible(shape):
        raise _malformed(f"tensor {brief(name)} has the impossible shape {brief(shape)}")
    nbytes = math.prod(shape) * DTYPES[dtype].itemsize
    if stop - start != nbytes:
        raise _malformed(
            f"tensor {brief(name)} spans {stop - start:,} bytes, but {dtype} of shape "
            f"{brief(shape)} takes {nbytes:,}"
        )
    return Slot(name, DTYPES[dtype], shape, start, stop)


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        raise _malformed("its header gives one name twice")
    return fields


def _malformed(cause: str) -> InvalidInput:
    return InvalidInput(f"The body is not valid safetensors: {cause}.")
