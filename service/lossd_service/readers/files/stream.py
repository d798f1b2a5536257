"""A file's rows, a batch at a time."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, TypeAlias

from lossd.errors import InvalidInput, brief, listing
from lossd.tags import SLICE_PREFIX
from lossd.tensors import Array, HostTensor, Tensor
from lossd_service.readers.files import cells, names, tags
from lossd_service.readers.files.batch import Batch
from lossd_service.readers.files.labels import LabelReader
from lossd_service.readers.files.reading import Reading
from lossd_service.readers.files.shard import Shard
from lossd_service.readers.files.table import Piece, Table

Map: TypeAlias = Callable[[Callable[[Any], Any], Iterable[Any]], Iterator[Any]]
"""As the builtin, which a pool of threads may stand in for."""


def batches(shard: Shard, reading: Reading, map_: Map = map) -> Generator[Batch, None, None]:
    table, labelled = shard.scores, shard.labels or shard.scores
    scores = [table.find(name) for name in reading.scores]
    labels = [labelled.find(name) for name in reading.labels]
    others = [name for name in (reading.ids, reading.weights, *reading.slices) if name is not None]
    found = {name: shard.holder(name).find(name) for name in others}
    _refuse_new_columns(table, reading, {*scores, *labels, *found.values()})
    keys = _shared_keys(shard)
    label_reader = LabelReader(labels, reading.classes, reading.label_names)

    def needed(holder: Table, own: list[str]) -> list[str]:
        extra = [column for name, column in found.items() if shard.holder(name) is holder]
        return list(dict.fromkeys([*own, *extra, *map(holder.find, keys)]))

    def parsed(load: Callable[[], Piece]) -> tuple[Piece, Array]:
        piece = load()
        return piece, piece.matrix(scores)

    columns = needed(table, scores if shard.labels else scores + labels)
    numeric = set(scores) - {found[name] for name in reading.slices}
    pieces = (pair for pair in map_(parsed, table.pieces(columns, numeric)) if len(pair[0]))
    joined: Iterable[tuple[Piece, Array, Piece]] = ((p, values, p) for p, values in pieces)
    if shard.labels:
        apart = (load() for load in labelled.pieces(needed(labelled, labels)))
        joined = _side_by_side(shard, pieces, filter(len, apart))
    for piece, values, beside in joined:
        for key in keys:
            _require_same(piece, table.find(key), beside, labelled.find(key))
        held = {n: (piece if shard.holder(n) is table else beside, found[n]) for n in others}
        extras = _extras(reading, held)
        yield Batch(reading, values, *label_reader.read(beside), extras, piece.place, beside.place)


def _extras(reading: Reading, held: Mapping[str, tuple[Piece, str]]) -> dict[str, Tensor]:
    extras: dict[str, Tensor] = {}
    if reading.ids is not None:
        piece, column = held[reading.ids]
        extras |= piece.read(column, tags.ids).tensors("ids")
    for name in reading.slices:
        piece, column = held[name]
        extras |= piece.read(column, partial(tags.slice_tensors, name.removeprefix(SLICE_PREFIX)))
    if reading.weights is not None:
        piece, column = held[reading.weights]
        extras["sample_weights"] = HostTensor(piece.numbers(column))
    return extras


def _refuse_new_columns(table: Table, reading: Reading, used: set[str]) -> None:
    before = names.Spellings(reading.passed_over)
    unused = (column for name, column in table.columns.items() if name and name not in used)
    new = [c.name for c in unused if before.find(c.name) is None and c.is_fractional]
    if new and reading.closed:
        raise InvalidInput(
            f"{table.name} has {listing(new)}, which the first file lacks and which may be scores. "
            "Name the scores with --score-columns."
        )


def _shared_keys(shard: Shard) -> list[str]:
    """Ids that both files have, which show whether their rows belong together."""
    if shard.labels is None:
        return []
    keys = (name for name in shard.scores.columns if names.means_ids(name))
    return [n for n in keys if shard.labels.has(n) and not shard.scores.columns[n].is_list]


def _require_same(piece: Piece, name: str, beside: Piece, other: str) -> None:
    here, there = piece.read(name, cells.text), beside.read(other, cells.text)
    if not here.equals(there):
        pairs = enumerate(zip(here.to_pylist(), there.to_pylist(), strict=True))
        offset, (one, two) = next((at, pair) for at, pair in pairs if pair[0] != pair[1])
        raise InvalidInput(
            f"{piece.place(offset)} has {brief(name)} {brief(one)}, but {beside.place(offset)} has "
            f"{brief(two)}. Rows are paired in order, so sort both files alike."
        )


def _side_by_side(
    shard: Shard, pieces: Iterable[tuple[Piece, Array]], apart: Iterator[Piece]
) -> Iterator[tuple[Piece, Array, Piece]]:
    """Two files' pieces, cut wherever either one ends."""
    assert shard.labels is not None
    both = f"{shard.scores.name} and {shard.labels.name} must have as many rows"
    labels, used = None, 0
    for piece, values in pieces:
        start = 0
        while start < len(piece):
            if labels is None or used == len(labels):
                if (labels := next(apart, None)) is None:
                    raise InvalidInput(f"{piece.place(start)} has no label: {both}.")
                used = 0
            count = min(len(piece) - start, len(labels) - used)
            stop = start + count
            yield piece.between(start, stop), values[start:stop], labels.between(used, used + count)
            start, used = stop, used + count
    if labels is None or used == len(labels):
        labels, used = next(apart, None), 0
    if labels is not None:
        hint = "" if shard.labels.named else " If its first line is a header, make it 'label'."
        raise InvalidInput(f"{labels.place(used)} has no scores: {both}.{hint}")
