"""A run's rows as plain columns, with keys that find them in the other run.

The rows of a sample lie together and share a `key`: the sample's id, half of the fingerprint of
an id that is text, or without ids the sample's number. `check` tells apart the rows of one key.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from lossd.models.base import Name
from lossd.tensors import Array
from lossd_service.engine.compare import loops
from lossd_service.engine.compare.sides import Side
from lossd_service.engine.report.records import Records
from lossd_service.engine.runs.chunks import Chunk, Ids, as_text, filled, text_arrays

_NEEDED = [field.name for field in fields(Records) if field.name not in ("loss", "sample", "soft")]
_DEFAULTS = {"weight": 1, "check": 0}
_NARROWED = ("row", "label", "prediction", "rank")


@dataclass(frozen=True, slots=True)
class KeyedRows:
    columns: Mapping[str, Array]

    def __len__(self) -> int:
        return len(self.columns["key"])

    def __getitem__(self, rows: Array | slice) -> "KeyedRows":
        return KeyedRows({name: column[rows] for name, column in self.columns.items()})

    def column(self, name: str) -> Array:
        if name in self.columns:
            return self.columns[name]
        return np.full(len(self), _DEFAULTS[name], np.uint64 if name == "check" else np.float64)

    def slicing(self, name: str) -> Array | None:
        return self.columns.get(f"slices.{name}")

    def records(self) -> Records:
        found = {name: self.columns[name] for name in _NEEDED if name in self.columns}
        return Records(**found, loss=found["cross_entropy"])

    @classmethod
    def joined(cls, parts: Sequence["KeyedRows"]) -> "KeyedRows":
        if len(parts) == 1:
            return parts[0]
        names = dict.fromkeys(name for part in parts for name in part.columns)
        return cls({name: np.concatenate([part.column(name) for part in parts]) for name in names})

    def packed(self) -> Array:
        """As one array of small records, which move far quicker than a column at a time."""
        packed = np.empty(len(self), [_field(*column) for column in self.columns.items()])
        for name, column in self.columns.items():
            packed[name] = column
        return packed

    @classmethod
    def unpacked(cls, packed: Array, only: Sequence[str] = ()) -> "KeyedRows":
        return cls(
            {
                name: np.array(packed[name], np.int64 if _is_index(name) else None)
                for name in packed.dtype.names or ()
                if name in only or not only
            }
        )


def _field(name: str, column: Array) -> tuple[str, np.dtype[Any]]:
    if not _is_index(name):
        return name, column.dtype
    # Pieces of one type are read back as one, so the first rows get the width of later ones.
    return name, np.min_scalar_type(column.max(initial=1 << 16 if name == "row" else 0))


def _is_index(column: str) -> bool:
    return column in _NARROWED or column.startswith("slices.")


class SliceValues:
    """Numbers the values of each slice, alike for every chunk of both runs."""

    def __init__(self) -> None:
        self.of: dict[str, dict[str, int]] = {}

    def codes(self, name: str, values: Iterable[str]) -> Array:
        known = self.of.setdefault(name, {})
        return np.array([known.setdefault(value, len(known)) for value in values], np.int64)


def rows_of(chunks: Iterable[Chunk], values: SliceValues, textual: bool) -> Iterator[KeyedRows]:
    """In pieces of whole samples. Where ids are `textual`, the id 7 has the key of "7"."""
    for chunk in _whole_samples(chunks):
        found = {name: getattr(chunk.records, name) for name in _NEEDED} | _keys(chunk, textual)
        for name, slicing in chunk.slices.items():
            found[f"slices.{name}"] = values.codes(name, slicing.values)[slicing.codes]
        yield KeyedRows(
            {k: np.require(v, requirements=("C", "A")) for k, v in found.items() if v is not None}
        )


def _whole_samples(chunks: Iterable[Chunk]) -> Iterator[Chunk]:
    held: list[Chunk] = []  # of a sample that may go on
    for chunk in chunks:
        samples = chunk.records.sample
        whole = len(chunk) if samples is None else int(samples.searchsorted(samples[-1]))
        if held and not whole and _samples(held[0])[0] != _samples(chunk)[0]:
            yield Chunk.joined(held)
            held = []
        if whole:
            first = chunk if whole == len(chunk) else chunk[:whole]
            yield Chunk.joined([*held, first]) if held else first
            held = []
        if whole < len(chunk):
            held.append(chunk[whole:])
    if held:
        yield Chunk.joined(held)


def _samples(chunk: Chunk) -> Array:
    return filled(chunk.records, "sample")


def _keys(chunk: Chunk, textual: bool) -> dict[str, Array | None]:
    if chunk.ids is None:
        return {"key": _samples(chunk).view(np.uint64)}
    key, check = _fingerprints(chunk.ids, textual)
    if chunk.records.sample is None:
        return {"key": key, "check": check}
    # Tokens are counted among those of their id that count, so padding does not matter.
    place = np.arange(len(chunk)) - _first_of_run(chunk.ids.codes)
    of_sample = key[_first_of_run(chunk.records.sample)]
    within = key - of_sample + place.view(np.uint64)
    return {"key": of_sample, "check": within if check is None else within + check}


def _fingerprints(ids: Ids, textual: bool) -> tuple[Array, Array | None]:
    if not textual:
        return ids.values.to_numpy().view(np.uint64)[ids.codes], None
    halves = loops.fingerprints(*text_arrays(as_text(ids.values)))
    return halves[0][ids.codes], halves[1][ids.codes]


def _first_of_run(values: Array) -> Array:
    starts = np.flatnonzero(np.diff(values, prepend=-1))
    return starts.repeat(np.diff(starts, append=len(values)))


def ids_of(side: Side, parts: Sequence[KeyedRows], keyed_by_id: bool) -> list[Name | None]:
    """Where the key is not the id itself, this reads the run's ids again."""
    naming = ("key", "check", "row")
    parts = [KeyedRows({k: v for k, v in p.columns.items() if k in naming}) for p in parts if p]
    if not (side.has_ids and side.chunks and parts):
        return [None] * sum(map(len, parts))
    rows = KeyedRows.joined(parts)
    if keyed_by_id and "check" not in rows.columns:
        return list(rows.columns["key"].view(np.int64).tolist())
    wanted, found = np.unique(rows.columns["row"]), dict[int, Name | None]()
    for chunk in side.chunks(ids=True, slices=()):
        assert chunk.ids is not None
        held = chunk.records.row
        here = wanted[(held[0] <= wanted) & (wanted <= held[-1])]
        ids = chunk.ids.of(held.searchsorted(here))
        found.update(zip(here.tolist(), ids.to_pylist(), strict=True))
        if len(found) == len(wanted):
            break
    return [found[row] for row in rows.columns["row"].tolist()]
