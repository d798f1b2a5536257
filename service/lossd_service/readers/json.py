"""A JSON body, with its arrays of numbers read without becoming Python objects."""

import codecs
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import pydantic_core
import simdjson

from lossd.calls import Call, OptionsT, make_call
from lossd.errors import InvalidInput, LossdError, attempt
from lossd.models.scoring import SCORE_KINDS
from lossd.tensors import Array
from lossd_service.readers.buffers import ByteSource, borrow
from lossd_service.readers.spool import Spool
from lossd_service.settings import Settings

MEMORY_PER_BYTE = 12  # that parsing takes, where numbers are short

_PIECE_BYTES = 1 << 20
_FEWEST_FAST_BYTES = 4096  # below this, setting the fast parser up costs more than it saves
_NUMBER_FIELDS = {*SCORE_KINDS, "labels", "sample_weights", "matrix", "vectors"}
_DECLINED = (ValueError, TypeError, RuntimeError)
_MASK = -1.0203e308

# A third of a new parser's time goes to page faults, so one of modest size is kept.
_MOST_SPARE_BYTES = 32 << 20
_spare_parser: deque[simdjson.Parser] = deque(maxlen=1)


class JsonBody:
    def __init__(
        self, source: ByteSource, length: int | None, spool: Spool, settings: Settings
    ) -> None:
        self._settings = settings
        self._fields = parse(_read_all(source, length, spool, settings))

    def call(self, model: type[OptionsT], query: Mapping[str, Any]) -> Call[OptionsT]:
        return _call(model, self._fields, query)

    def calls(
        self, model: type[OptionsT], query: Mapping[str, Any]
    ) -> Iterator[Call[OptionsT] | LossdError]:
        match self._fields:
            case {"requests": list(requests), **others} if not others:
                self._settings.enforce("max_batch_requests", len(requests), "requests in a batch")
                return (attempt(_call, model, fields, query) for fields in requests)
        raise InvalidInput('A batch is {"requests": [...]}, with one object for each request.')


def _call(model: type[OptionsT], fields: Any, query: Mapping[str, Any]) -> Call[OptionsT]:
    return make_call(model, {**fields, **query} if isinstance(fields, dict) else fields)


def _read_all(source: ByteSource, length: int | None, spool: Spool, settings: Settings) -> Array:
    if length is not None:
        settings.enforce("max_json_bytes", length, "bytes of JSON")
        text = borrow(length)
        return text[: source.readinto(text.data)]
    pieces, piece = bytearray(), borrow(_PIECE_BYTES).data
    while count := source.readinto(piece):
        settings.enforce("max_json_bytes", len(pieces) + count, "bytes of JSON")
        spool.reserve(MEMORY_PER_BYTE * count)
        pieces += piece[:count]
    return np.frombuffer(pieces, np.uint8)


def parse(text: Array) -> Any:
    if text[:3].tobytes() == codecs.BOM_UTF8:
        text = text[3:]
    if len(text) >= _FEWEST_FAST_BYTES:
        # What these two decline is NaN or a fault, which the general parser reads or names.
        with suppress(*_DECLINED):
            return _FastReader().read(text)
        with suppress(*_DECLINED):
            return _read_masked(text.tobytes())
    try:
        return pydantic_core.from_json(text.tobytes(), allow_inf_nan=True)
    except ValueError as error:
        raise InvalidInput(f"The body is not valid JSON: {error}.") from None


def _read_masked(text: bytes) -> Any:
    """Masked logits, with a stand-in for the -Infinity that simdjson does not know."""
    if not (masks := text.count(b"-Infinity")):
        raise ValueError("no masks")
    for spelling in (b'"-Infinity"', b"-Infinity"):
        text = text.replace(spelling, repr(_MASK).encode())
    reader = _FastReader()
    fields = reader.read(np.frombuffer(text, np.uint8))
    for array in reader.scores:
        masked = array == _MASK
        masks -= int(np.count_nonzero(masked))
        array[masked] = -np.inf
    if masks:
        raise ValueError("a stand-in went somewhere else, such as into a class's name")
    return fields


class _FastReader:
    """simdjson flattens nested arrays whatever their shape, so regularity is checked here."""

    def __init__(self) -> None:
        self._brackets = 0
        self.scores: list[Array] = []

    def read(self, text: Array) -> Any:
        try:
            parser = _spare_parser.pop()
        except IndexError:
            parser = simdjson.Parser()
        fields = self._object(parser.parse(text.data))
        if len(text) <= _MOST_SPARE_BYTES:
            _spare_parser.append(parser)
        # Row lengths cannot show an array where a number belongs; the count of brackets does.
        brackets = sum(
            np.count_nonzero(text[start : start + _PIECE_BYTES] == ord("["))
            for start in range(0, len(text), _PIECE_BYTES)
        )
        if brackets != self._brackets:
            raise ValueError("irregular nesting")
        return fields

    def _object(self, node: Any) -> dict[str, Any]:
        if not isinstance(node, simdjson.Object) or len(set(node)) < len(node):
            raise TypeError("not an object with distinct keys")
        return {name: self._field(name, node[name]) for name in node}

    def _field(self, name: str, node: Any) -> Any:
        if isinstance(node, simdjson.Array):
            if name == "requests":
                self._brackets += 1
                return [self._object(item) for item in node]
            if name in _NUMBER_FIELDS and (array := self._numbers(node, name)) is not None:
                return array
        if isinstance(node, simdjson.Array | simdjson.Object):
            self._brackets += node.mini.count(b"[")  # type: ignore[arg-type]
            return node.as_list() if isinstance(node, simdjson.Array) else node.as_dict()
        self._brackets += node.count("[") if isinstance(node, str) else 0
        return node

    def _numbers(self, node: Any, name: str) -> Array | None:
        for code in "id" if name == "labels" else "d":
            try:
                flat = np.frombuffer(
                    node.as_buffer(of_type=code), np.int64 if code == "i" else np.float64
                )
            except TypeError:
                continue
            shape, first = [], node
            while isinstance(first, simdjson.Array):
                shape.append(len(first))
                first = first[0] if shape[-1] else None
            self._check_lengths(node, shape)
            if name in SCORE_KINDS:
                self.scores.append(flat)
            return flat.reshape(shape)
        return None

    def _check_lengths(self, node: Any, shape: list[int]) -> None:
        if len(node) != shape[0]:
            raise ValueError("ragged")
        self._brackets += 1
        if len(shape) == 2:
            if set(map(len, node)) != {shape[1]}:
                raise ValueError("ragged")
            self._brackets += shape[0]
        elif len(shape) > 2:
            for child in node:
                self._check_lengths(child, shape[1:])
