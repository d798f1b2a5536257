"""JSON Lines, and JSON in the shapes that people and pandas write."""

import json
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pydantic_core

from lossd.errors import InvalidInput, listing
from lossd_service.readers import json as json_body
from lossd_service.readers.files import cells, names
from lossd_service.readers.files.cells import Cells
from lossd_service.readers.files.source import Lines, Source, blocks_of_lines
from lossd_service.readers.files.table import (
    BARE,
    PIECE_BYTES,
    SAMPLE_ROWS,
    Piece,
    Table,
    by_row,
    ready,
)
from lossd_service.settings import Settings

_NAMING_RECORDS = 16  # the keys of these are the columns
_PIECE_ROWS = 1 << 18


class JsonLinesTable(Table):
    def __init__(self, source: Source, settings: Settings) -> None:
        self.name = source.name
        self._blocks = partial(blocks_of_lines, source, settings, quoted=False)
        first = next((lines for lines in self._blocks() if lines.text.strip()), Lines(b"", 1, 0))
        records = list(self._records(first, SAMPLE_ROWS).values())
        header = _keys(records)
        super().__init__(source.name, header, [_column(records, name) for name in header])
        self.named = header != [BARE]

    def pieces(
        self, columns: Sequence[str], numeric: Collection[str] = ()
    ) -> Iterator[Callable[[], Piece]]:
        def load(lines: Lines) -> Piece:
            by_line = self._records(lines)
            records, numbers = list(by_line.values()), list(by_line)
            found = {name: _column(records, name) for name in columns}
            return Piece(found, lambda offset: f"{self.name}, line {numbers[offset]}")

        return (partial(load, lines) for lines in self._blocks())

    def _records(self, lines: Lines, most: int | None = None) -> dict[int, dict[str, Any]]:
        records: dict[int, dict[str, Any]] = {}
        for number, line in enumerate(lines.text.splitlines(), lines.first):
            if line.strip() and len(records) != most:
                try:
                    records[number] = _flat(pydantic_core.from_json(line, allow_inf_nan=True))
                except ValueError as error:
                    cause = str(error).replace("line 1 ", "")
                    raise InvalidInput(
                        f"{self.name}, line {number}: this is not valid JSON: {cause}."
                    ) from None
        return records


class JsonTable(Table):
    """A document, which can only be parsed whole. `options` are the keys that are not columns."""

    def __init__(self, name: str, document: Any, options: Collection[str] = ()) -> None:
        stated: dict[str, Any] = {}
        self._cells = _columns_of(name, document, options, stated)
        super().__init__(name, list(self._cells), [c[:SAMPLE_ROWS] for c in self._cells.values()])
        self.named = list(self._cells) != [BARE]
        self.stated = stated

    def pieces(
        self, columns: Sequence[str], numeric: Collection[str] = ()
    ) -> Iterator[Callable[[], Piece]]:
        count = common_length(self.name, {name: len(self._cells[name]) for name in columns})
        whole = Piece({name: self._cells[name] for name in columns}, by_row(self.name, 0))
        for start in range(0, count, _PIECE_ROWS):
            yield ready(whole.between(start, start + _PIECE_ROWS))


def common_length(name: str, lengths: Mapping[str, int]) -> int:
    first, count = next(iter(lengths.items()))
    for other, length in lengths.items():
        if length != count:
            raise InvalidInput(
                f"{name}: {listing([first, other])} have {count:,} and {length:,} rows."
            )
    return count


def read_document(source: Source, settings: Settings) -> Any:
    what = f"bytes of JSON in {source.name} (JSON Lines may be of any size)"
    text = bytearray()
    with source.unpacked() as file:
        while piece := file.read(PIECE_BYTES):
            settings.enforce("max_json_bytes", len(text) + len(piece), what)
            source.reserve(json_body.MEMORY_PER_BYTE * len(piece))
            text += piece
    try:
        return json_body.parse(np.frombuffer(text, np.uint8))
    except InvalidInput as error:
        raise InvalidInput(str(error).replace("The body", source.name)) from None


def _columns_of(
    name: str, document: Any, options: Collection[str], stated: dict[str, Any]
) -> dict[str, Cells]:
    match document:
        case list():
            records = [_flat(record) for record in document]
            return {key: _column(records, key) for key in _keys(records)}
        case {"columns": list(header), "data": list(rows)} if all(type(r) is list for r in rows):
            records = [dict(zip(map(str, header), row, strict=False)) for row in rows]
            return _columns_of(name, records, options, stated)
        case dict():
            return _columns_of_object(name, document, options, stated)
    raise InvalidInput(f"{name} holds one JSON value, not a list or an object.")


def _columns_of_object(
    name: str, document: dict[str, Any], options: Collection[str], stated: dict[str, Any]
) -> dict[str, Cells]:
    fields = {key: value for key, value in document.items() if value is not None}
    if isinstance(fields.get("slices"), dict):  # as in a request's body
        stated["slice_columns"] = list(fields["slices"])
        fields |= fields.pop("slices")
    stated |= {key: fields.pop(key) for key in list(fields) if key in options}
    labels = [value for key, value in fields.items() if names.key(key) in names.LABELS]
    if labels and all(isinstance(value, str | int | float) for value in labels):
        return _columns_of(name, [fields], options, stated)
    many = {key: v for key, v in fields.items() if isinstance(v, list | dict | np.ndarray)}
    records = [v for v in many.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
    if len(records) == 1 and not labels:
        return _columns_of(name, records[0], options, stated)
    # pandas writes each column as an object, keyed by its index.
    index = max((value for value in many.values() if isinstance(value, dict)), key=len, default=())
    return {
        names.tidy(key): _cells(list(map(value.get, index)) if isinstance(value, dict) else value)
        for key, value in many.items()
    }


def _flat(record: Any, prefix: str = "") -> dict[str, Any]:
    """{"probs": {"rose": 1}} has the column probs.rose."""
    if not isinstance(record, dict):
        return {BARE: record}
    flat: dict[str, Any] = {}
    for key, value in record.items():
        if isinstance(value, dict):
            flat |= _flat(value, f"{prefix}{key}.")
        else:
            flat[names.tidy(prefix + key)] = value
    return flat


def _keys(records: Sequence[Mapping[str, Any]]) -> list[str]:
    return list(dict.fromkeys(key for record in records[:_NAMING_RECORDS] for key in record))


def _column(records: Sequence[Mapping[str, Any]], name: str) -> Cells:
    return _cells([record.get(name) for record in records])


def _cells(values: Any) -> Cells:
    if isinstance(values, np.ndarray) and values.size:
        return cells.from_array(values)
    try:
        return cells.plain(pa.array(list(values)))
    except (pa.ArrowException, OverflowError):  # mixed types, which read as they do in CSV
        return pa.array([v if v is None or isinstance(v, str) else json.dumps(v) for v in values])
