"""A run's ids, numbered in the order of their arrival, and the claiming of new ones."""

import threading
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from lossd.tensors import Array
from lossd_service.engine.runs.chunks import IdArray, as_text, is_text, text_arrays, text_ids
from lossd_service.engine.runs.claims import Claims, IdIndex, hashes_of
from lossd_service.store.runs.series import Series, narrowed

_IDS_IN_A_PIECE = 8192  # few, as a whole piece is read to check one id
_INDEXED_AT_ONCE = 1 << 21


def id_arrays(ids: IdArray) -> dict[str, Array]:
    if not is_text(ids):
        return {"ids": narrowed(ids.to_numpy())}
    text, offsets = text_arrays(ids)
    return {"id_text": text, "id_lengths": narrowed(np.diff(offsets))}


def ids_from(arrays: Mapping[str, Array]) -> IdArray:
    if "ids" in arrays:
        return pa.array(arrays["ids"].astype(np.int64))
    return text_ids(arrays["id_text"], np.append(0, arrays["id_lengths"].cumsum(dtype=np.int64)))


class Repeats(NamedTuple):
    at: Array  # among the claims, in order
    first_labels: Array  # what `Claims.labels` was when each id first came


class StoredIds(Series[Claims]):
    """`text` says how they are read: integers become text once any of a run's ids is."""

    small_bytes = 16 << 10
    most_bytes = 96 << 10

    def __init__(self, connection: sa.Connection, run_id: int, text: bool) -> None:
        super().__init__(connection, run_id, "ids")
        self._text = text

    def between(self, start: int, stop: int) -> Claims:
        pieces = self.pieces(start, stop)
        return Claims.joined([p.value[max(start - p.start, 0) : stop - p.start] for p in pieces])

    def take(self, numbers: Array) -> Claims:
        """Reads each piece that has any of them once."""
        order = numbers.argsort()
        ordered, done, parts = numbers[order], 0, []
        while done < len(ordered):
            piece = self.covering(int(ordered[done]))
            stop = int(ordered.searchsorted(piece.stop))
            parts.append(piece.value[ordered[done:stop] - piece.start])
            done = stop
        return Claims.joined(parts)[order.argsort()]

    def indexed(self, index: IdIndex, count: int) -> IdIndex:
        """`index`, extended to the first `count` ids."""
        while index.count < count:
            pieces = self.pieces(index.count, min(index.count + _INDEXED_AT_ONCE, count))
            ids = (p.value.ids[max(index.count - p.start, 0) : count - p.start] for p in pieces)
            index = index.extended(np.concatenate(list(map(hashes_of, ids))))
        return index

    def claim(self, claims: Claims, index: IdIndex) -> tuple[Repeats, IdIndex]:
        """Stores those that neither `index`, which has all stored ids, nor an earlier one has."""
        claims = claims.as_text() if self._text else claims
        hashes = hashes_of(claims.ids)
        firsts = _first_occurrences(claims.ids, hashes)
        repeated, labels = firsts != np.arange(len(claims)), claims.labels[firsts]
        at, numbers = index.candidates(hashes)
        if len(at):
            stored = self.take(numbers)
            same = pc.equal(claims.ids.take(at), stored.ids).to_numpy(False)
            repeated[at[same]], labels[at[same]] = True, stored.labels[same]
        if repeated.any():
            claims, hashes = claims[np.flatnonzero(~repeated)], hashes[~repeated]
        for start in range(0, len(claims), _IDS_IN_A_PIECE):
            part = claims[start : start + _IDS_IN_A_PIECE]
            self.append(index.count + start, index.count + start + len(part), part)
        return Repeats(np.flatnonzero(repeated), labels[repeated]), index.extended(hashes)

    def _encode(self, value: Claims) -> Mapping[str, Array]:
        return id_arrays(value.ids) | {"labels": narrowed(value.labels)}

    def _decode(self, arrays: dict[str, Array]) -> Claims:
        ids = ids_from(arrays)
        return Claims(as_text(ids) if self._text else ids, arrays["labels"].astype(np.uint64))

    def _join(self, values: Sequence[Claims]) -> Claims:
        return Claims.joined(values)


def _first_occurrences(ids: IdArray, hashes: Array) -> Array:
    if np.diff(np.sort(hashes)).all():
        return np.arange(len(ids))
    firsts: Array = pc.index_in(ids, value_set=ids).to_numpy()
    return firsts


class IdIndexes:
    """The indexes of the runs that were last written to. Any can be rebuilt from the store.

    An index that lacks another server's batches is still right as far as it goes.
    """

    def __init__(self, capacity: int) -> None:
        self._most_ids = capacity // 8
        self._lock = threading.Lock()
        self.building = threading.Lock()  # so that workers who return together share one reading
        self._held: OrderedDict[tuple[int, bool], IdIndex] = OrderedDict()

    def get(self, run_id: int, text: bool) -> IdIndex:
        with self._lock:
            return self._held.get((run_id, text), IdIndex())

    def keep(self, run_id: int, text: bool, index: IdIndex) -> None:
        """For an index of committed ids. The latest stays even if it alone is past the capacity."""
        with self._lock:
            held = self._held.pop((run_id, text), index)
            self._held[run_id, text] = max(index, held, key=lambda each: each.count)
            total = sum(each.count + 1024 for each in self._held.values())
            while total > self._most_ids and len(self._held) > 1:
                total -= self._held.popitem(last=False)[1].count + 1024

    def clear(self) -> None:
        with self._lock:
            self._held.clear()

    def forget(self, run_id: int) -> None:
        with self._lock:
            for text in (False, True):
                self._held.pop((run_id, text), None)
