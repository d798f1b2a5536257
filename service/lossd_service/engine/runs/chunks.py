"""Rows that count, with their ids and slices, some tens of thousands at a time."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from lossd.models.base import Name
from lossd.tags import MISSING
from lossd.tensors import Array
from lossd_service.engine.report.ranking import Ranking
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.summary import Grown, Slicing, Summary
from lossd_service.engine.report.tally import Groups, distinct

IdArray: TypeAlias = Any  # a pyarrow array of int64 or of large_string

CHUNK_ROWS = 1 << 16


def as_text(ids: IdArray) -> IdArray:
    """7 and "7" are one id."""
    return ids.cast(pa.large_string())


def is_text(ids: IdArray) -> bool:
    return bool(ids.type == pa.large_string())


def text_arrays(ids: IdArray) -> tuple[Array, Array]:
    """Text ids as their bytes end to end, and the offsets at which each starts and ends."""
    _, offsets, text = ids.buffers()
    offsets = np.frombuffer(offsets, np.int64)[ids.offset : ids.offset + len(ids) + 1]
    return np.frombuffer(text, np.uint8)[offsets[0] : offsets[-1]], offsets - offsets[0]


def text_ids(text: Array, offsets: Array) -> IdArray:
    """Undoes `text_arrays`."""
    buffers = pa.py_buffer(offsets.astype(np.int64)), pa.py_buffer(text)
    return pa.LargeStringArray.from_buffers(len(offsets) - 1, *buffers)


def joined_ids(parts: Sequence[IdArray]) -> IdArray:
    if any(map(is_text, parts)):
        parts = list(map(as_text, parts))
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)


@dataclass(frozen=True, slots=True)
class Ids:
    """`values[codes[i]]` is the id of record i."""

    values: IdArray
    codes: Array

    def of(self, records: Array | slice = slice(None)) -> IdArray:
        return self.values.take(self.codes[records])


@dataclass(frozen=True, slots=True)
class Chunk:
    records: Records
    ids: Ids | None = None
    slices: Mapping[str, Slicing] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.records)

    def __getitem__(self, at: Array | slice) -> "Chunk":
        """Slices keep only the values that still occur."""
        slices = {}
        for name, slicing in self.slices.items():
            used, codes = distinct(slicing.codes[at])
            slices[name] = Slicing([slicing.values[code] for code in used.tolist()], codes)
        return Chunk(
            self.records[at], self.ids and Ids(self.ids.values, self.ids.codes[at]), slices
        )

    def slicing(self, name: str) -> Slicing:
        return self.slices.get(name) or Slicing([MISSING], np.zeros(len(self), np.int64))

    def moved(self, by: int) -> "Chunk":
        """The same rows, numbered further on."""
        row, sample = self.records.row, self.records.sample
        records = replace(
            self.records, row=row + by, sample=None if sample is None else sample + by
        )
        return replace(self, records=records)

    @classmethod
    def joined(cls, chunks: Sequence["Chunk"]) -> "Chunk":
        if len(chunks) == 1:
            return chunks[0]
        names = dict.fromkeys(name for chunk in chunks for name in chunk.slices)
        ids = [chunk.ids for chunk in chunks if chunk.ids]
        return cls(
            _joined_records([chunk.records for chunk in chunks]),
            _joined_ids(ids) if ids else None,
            {name: _joined_slicing([chunk.slicing(name) for chunk in chunks]) for name in names},
        )


def coalesced(chunks: Iterable[Chunk], rows: int = CHUNK_ROWS) -> Iterator[Chunk]:
    """Small chunks joined until they have half of `rows`, and empty ones left out."""
    waiting: list[Chunk] = []
    count = 0
    for chunk in filter(len, chunks):
        waiting.append(chunk)
        count += len(chunk)
        if 2 * count >= rows:
            yield Chunk.joined(waiting)
            waiting, count = [], 0
    if waiting:
        yield Chunk.joined(waiting)


def summarise(scheme: Scheme, chunks: Iterable[Chunk], grown: Grown) -> Summary:
    """Of chunks in the order of their rows. The worst rows have their ids."""
    summary = None
    known: dict[int, Name] = {}
    for chunk in filter(len, chunks):
        part = Summary(scheme, chunk.records, chunk.slices)
        if summary is None:
            summary = part
        else:
            summary.merge(part)
        grown(summary)
        if chunk.records.sample is not None:
            summary.close_samples(int(chunk.records.sample[-1]))
        if chunk.ids:
            known = _name_worst(summary, chunk.records.row, chunk.ids, known)
    if summary is None:
        return Summary(scheme)
    summary.close_samples()
    return summary


def rank(summary: Summary, chunks: Iterable[Chunk], grown: Grown) -> None:
    """Gives a binary task's summary the log-odds of its rows, which exact AUROC needs."""
    whole = summary.whole.ranking = Ranking(Records.none(), Groups())
    for sliced in summary.slices.values():
        sliced.sums.ranking = Ranking(Records.none(), Groups())
    for chunk in chunks:
        whole.merge(Ranking(chunk.records, Groups()))
        for name, slicing in chunk.slices.items():
            groups, ranking = summary.slices[name].groups, summary.slices[name].sums.ranking
            codes = np.array([groups[value] for value in slicing.values])[slicing.codes]
            assert ranking is not None
            ranking.merge(Ranking(chunk.records, Groups(codes, len(groups))))
        grown(summary)


def _name_worst(
    summary: Summary, rows: Array, ids: Ids, known: Mapping[int, Name]
) -> dict[int, Name]:
    """Each of the worst rows is among `rows` or `known`. Returns them all, by row."""
    named: dict[int, Name] = {}

    def ids_of(worst: Array) -> list[Name]:
        new = worst[worst >= rows[0]]
        named.update(zip(new.tolist(), ids.of(rows.searchsorted(new)).to_pylist(), strict=True))
        named.update((row, known[row]) for row in worst[worst < rows[0]].tolist())
        return list(map(named.__getitem__, worst.tolist()))

    for sums in summary.all_sums():
        sums.worst.name(ids_of)
    return named


def filled(records: Records, name: str) -> Array:
    """A column that some batches lack, with the values that its absence stands for."""
    column: Array | None = getattr(records, name)
    if column is not None:
        return column
    if name == "sample":
        return records.row
    return np.full(len(records), {"weight": 1.0, "soft": False}[name])


def _joined_records(parts: Sequence[Records]) -> Records:
    names = [f.name for f in fields(Records) if any(getattr(p, f.name) is not None for p in parts)]
    return Records(**{name: np.concatenate([filled(p, name) for p in parts]) for name in names})


def _joined_ids(parts: Sequence[Ids]) -> Ids:
    """An id that goes on from one part into the next keeps its code."""
    values: list[IdArray] = []
    codes, count, last = [], 0, None
    for ids in (part for part in parts if len(part.codes)):
        low, high = int(ids.codes.min()), int(ids.codes.max())
        goes_on = ids.values[low].as_py() == last
        values.append(ids.values[low + goes_on : high + 1])
        codes.append(ids.codes + (count - goes_on - low))
        count, last = count + len(values[-1]), ids.values[high].as_py()
    return Ids(joined_ids(values), np.concatenate(codes)) if values else parts[0]


def _joined_slicing(parts: Sequence[Slicing]) -> Slicing:
    numbers: dict[str, int] = {}
    codes = []
    for part in parts:
        renumbered = [numbers.setdefault(value, len(numbers)) for value in part.values]
        codes.append(np.array(renumbered, np.int64)[part.codes])
    return Slicing(list(numbers), np.concatenate(codes))
