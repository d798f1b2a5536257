"""Finding each of the baseline's rows among the candidate's, in bounded memory."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from io import BufferedIOBase
from itertools import chain, groupby, islice
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from lossd.tensors import Array
from lossd_service.engine.compare import loops
from lossd_service.engine.compare.rows import KeyedRows

Map: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
Scratch: TypeAlias = Callable[[], BufferedIOBase]  # an empty file, which its maker closes

_ROWS_IN_A_PART = 1 << 17
_PIECES_DEALT_AT_ONCE = 3  # so that a part is read back in fewer steps
_MOST_PARTS = 256  # so that a byte numbers them
_KEYS = ("key", "check")


@dataclass(frozen=True, slots=True)
class Piece:
    """Whole samples. `pairs` holds the same rows twice, the baseline's first; `alone` the rest."""

    pairs: tuple[KeyedRows, KeyedRows]
    alone: tuple[KeyedRows | None, KeyedRows | None] = (None, None)


class _Cursor:
    def __init__(self, pieces: Iterator[KeyedRows]) -> None:
        self._pieces = pieces
        self.ahead = next(pieces, None)

    def skip(self, count: int) -> None:
        assert self.ahead is not None
        self.ahead = self.ahead[count:] if count < len(self.ahead) else next(self._pieces, None)

    def rest(self) -> Iterator[KeyedRows]:
        return chain([self.ahead] if self.ahead else [], self._pieces)


def by_order(
    baseline: Iterator[KeyedRows], candidate: Iterator[KeyedRows]
) -> Iterator[Callable[[], Piece]]:
    """For runs of one length. Pieces come as work still to do, for any thread."""
    return _in_step((_Cursor(baseline), _Cursor(candidate)), same=())


def by_id(
    baseline: Iterator[KeyedRows],
    candidate: Iterator[KeyedRows],
    rows: int,
    each: Map,
    scratch: Scratch,
) -> Iterator[Callable[[], Piece]]:
    """While the runs list the same ids, they are read side by side. The rest of each is then
    dealt by id into parts, small enough to join in the processor's cache."""
    cursors = _Cursor(baseline), _Cursor(candidate)
    yield from _in_step(cursors, same=_KEYS)
    if any(cursor.ahead for cursor in cursors):
        parts = min(rows // _ROWS_IN_A_PART + 1, _MOST_PARTS)
        ours, theirs = _Shelf(scratch(), parts), _Shelf(scratch(), parts)
        left = {ours: cursors[0].rest(), theirs: cursors[1].rest()}
        for shelf, dealt in each(_deal, _by_turns(left)):
            shelf.dealt.append(dealt)
        for part in range(parts):
            yield partial(_joined, ours, theirs, part)


def _in_step(
    cursors: tuple[_Cursor, _Cursor], same: Iterable[str]
) -> Iterator[Callable[[], Piece]]:
    while (ours := cursors[0].ahead) and (theirs := cursors[1].ahead):
        count = min(len(ours), len(theirs))
        ours, theirs = ours[:count], theirs[:count]
        if not all(np.array_equal(ours.column(name), theirs.column(name)) for name in same):
            return
        yield partial(Piece, (ours, theirs))
        for cursor in cursors:
            cursor.skip(count)


class _Dealt(NamedTuple):
    dtype: np.dtype[Any]
    bounds: list[int]  # where in the file each part starts, and the last one ends


class _Shelf:
    """One run's rows in a file, to be read a part at a time."""

    def __init__(self, file: BufferedIOBase, parts: int) -> None:
        self._file, self._parts, self._lock = file, parts, threading.Lock()
        self.dealt: list[_Dealt] = []  # in the order of the run's rows

    def deal(self, rows: KeyedRows) -> _Dealt:
        part = loops.scatter(rows.columns["key"], self._parts)
        packed = rows.packed().take(part.astype(np.uint8).argsort(kind="stable"))
        ends = np.bincount(part, minlength=self._parts).cumsum() * packed.itemsize
        with self._lock:
            start = self._file.tell()
            self._file.write(packed.view(np.uint8).data)
            self._file.flush()
        return _Dealt(packed.dtype, [start, *(start + ends).tolist()])

    def part(self, part: int) -> Array:
        """Packed."""
        found = []
        for dtype, alike in groupby(self.dealt, lambda dealt: dealt.dtype):
            spans = [dealt.bounds[part : part + 2] for dealt in alike]
            data, end = np.empty(sum(stop - start for start, stop in spans), np.uint8), 0
            room = data.data
            for start, stop in spans:
                end += os.preadv(self._file.fileno(), [room[end : end + stop - start]], start)
            found.append(data.view(dtype))
        if len(found) > 1:  # as when only some batches have weights
            return KeyedRows.joined(list(map(KeyedRows.unpacked, found))).packed()
        return found[0] if found else np.empty(0, [("key", np.uint64)])


def _deal(work: tuple[_Shelf, list[KeyedRows]]) -> tuple[_Shelf, _Dealt]:
    shelf, pieces = work
    return shelf, shelf.deal(KeyedRows.joined(pieces))


def _by_turns(left: dict[_Shelf, Iterator[KeyedRows]]) -> Iterator[tuple[_Shelf, list[KeyedRows]]]:
    """Two files can be written at once, and one cannot."""
    while left:
        for shelf, pieces in list(left.items()):
            if some := list(islice(pieces, _PIECES_DEALT_AT_ONCE)):
                yield shelf, some
            else:
                del left[shelf]


def _joined(baseline: _Shelf, candidate: _Shelf, part: int) -> Piece:
    ours, packed = KeyedRows.unpacked(baseline.part(part)), candidate.part(part)
    theirs = KeyedRows.unpacked(packed, only=_KEYS)
    partner = loops.partners(*(rows.column(name) for rows in (ours, theirs) for name in _KEYS))
    if (found := partner >= 0).all() and len(ours) == len(theirs):
        return Piece((ours, KeyedRows.unpacked(packed.take(partner))))
    left = np.ones(len(theirs), bool)
    left[partner[found]] = False
    pairs = ours[found], KeyedRows.unpacked(packed.take(partner[found]))
    return Piece(pairs, (ours[~found], KeyedRows.unpacked(packed[left])))
