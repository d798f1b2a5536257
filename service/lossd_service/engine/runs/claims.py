"""The ids that a batch claims, and the index that finds those which a run has."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lossd.tensors import Array
from lossd_service.engine.runs.chunks import Chunk, IdArray, as_text, is_text, joined_ids

NUMBER_BITS = 28  # so a run has at most 268 million ids
_NUMBER = np.uint64((1 << NUMBER_BITS) - 1)
_HASH = ~_NUMBER
_ODD = np.uint64(0x9E3779B97F4A7C15)
_LEVEL_RATIO = 8
_LARGEST_LEVEL = 1 << 24


@dataclass(frozen=True, slots=True)
class Claims:
    """Ids, each with what must be the same when it comes again."""

    ids: IdArray
    labels: Array  # uint64: of one row, its label + 1; of several, a hash of their labels in order

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, at: Array | slice) -> "Claims":
        return Claims(self.ids[at] if isinstance(at, slice) else self.ids.take(at), self.labels[at])

    def as_text(self) -> "Claims":
        return replace(self, ids=as_text(self.ids))

    @classmethod
    def joined(cls, parts: Sequence["Claims"]) -> "Claims":
        return cls(joined_ids([p.ids for p in parts]), np.concatenate([p.labels for p in parts]))


def claims_in(chunks: Iterable[Chunk], rows_per_id: int) -> Iterator[tuple[Array, Claims]]:
    """The places in the batch's ids that have rows which count, and their claims."""
    held: tuple[Array, Claims] | None = None  # its last id may go on in the next chunk
    held_rows = 0
    for chunk in chunks:
        assert chunk.ids is not None
        places, labels = chunk.records.row // rows_per_id, (chunk.records.label + 1).view(np.uint64)
        if rows_per_id == 1:
            yield places, Claims(chunk.ids.of(), labels)
            continue
        first = np.diff(places, prepend=-1) != 0
        starts = np.flatnonzero(first)
        position = np.arange(len(places)) - starts[first.cumsum() - 1]
        goes_on = held is not None and held[0][-1] == places[0]
        if goes_on:
            position[places == places[0]] += held_rows
        labels = np.add.reduceat(labels * (2 * _mixed(position.view(np.uint64)) + 1), starts)
        if held is not None:
            if goes_on:
                labels[:1] += held[1].labels[-1:]
                held = held[0][:-1], held[1][:-1]
            if len(held[0]):
                yield held
        held, held_rows = (places[starts], Claims(chunk.ids.of(starts), labels)), position[-1] + 1
    if held is not None:
        yield held


def without_repeats(chunks: Iterable[Chunk], places: Array, rows_per_id: int) -> Iterator[Chunk]:
    """Numbered as if the rows at these places in the batch's ids had never been sent."""
    for chunk in chunks:
        if not len(places):
            yield chunk
            continue
        own = chunk.records.row // rows_per_id
        kept = chunk[np.flatnonzero(places.take(places.searchsorted(own), mode="clip") != own)]
        numbers = {
            name: rows - rows_per_id * places.searchsorted(rows // rows_per_id)
            for name in ("row", "sample")
            if (rows := getattr(kept.records, name)) is not None
        }
        if len(kept):
            yield replace(kept, records=replace(kept.records, **numbers))


def hashes_of(ids: IdArray) -> Array:
    """In the upper bits of a uint64. Those of text differ between processes, so none is stored."""
    if not is_text(ids):
        return _mixed(ids.to_numpy().view(np.uint64)) & _HASH
    return np.fromiter(map(hash, ids.to_numpy(False)), np.int64, len(ids)).view(np.uint64) & _HASH


def _mixed(values: Array) -> Array:
    """Scrambles every bit, and leaves 0 as it is."""
    for _ in range(2):
        values = (values ^ (values >> np.uint64(32))) * _ODD
    return values


@dataclass(frozen=True, slots=True)
class IdIndex:
    """Where ids may be among a run's first `count`, at 8 bytes each. It never changes.

    An entry is an id's hash above its number. Entries lie in a few sorted levels of falling size,
    so that adding some costs about what they bring. Only the id itself confirms a match.
    """

    levels: tuple[Array, ...] = ()
    count: int = 0

    def extended(self, hashes: Array) -> "IdIndex":
        """With the run's next ids."""
        if not len(hashes):
            return self
        count = self.count + len(hashes)
        levels = list(self.levels)
        parts, size = [hashes | np.arange(self.count, count, dtype=np.uint64)], len(hashes)
        parts[0].sort()
        while levels and len(levels[-1]) <= min(_LEVEL_RATIO * size, _LARGEST_LEVEL - size):
            parts.append(levels.pop())
            size += len(parts[-1])
        level = np.concatenate(parts)
        level.sort(kind="stable")  # which merges the sorted parts
        return IdIndex((*levels, level), count)

    def candidates(self, hashes: Array) -> tuple[Array, Array]:
        """Pairs of a position in `hashes` and the number of an id that has the same hash."""
        found: list[tuple[Array, Array]] = [(np.empty(0, np.int64), np.empty(0, np.int64))]
        order = hashes.argsort() if self.levels else np.empty(0, np.int64)
        ordered = hashes[order]  # neighbours share their way through a level
        for level in self.levels:
            asking, wanted, at = order, ordered, level.searchsorted(ordered)
            while len(at):
                entries = level.take(at, mode="clip")
                hit = np.flatnonzero(((entries & _HASH) == wanted) & (at < len(level)))
                asking, wanted, at = asking[hit], wanted[hit], at[hit] + 1
                found.append((asking, (entries[hit] & _NUMBER).view(np.int64)))
        positions, numbers = map(np.concatenate, zip(*found, strict=True))
        return positions, numbers
