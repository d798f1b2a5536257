"""Parquet."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet

from lossd_service.readers.files import cells, names
from lossd_service.readers.files.cells import Cells
from lossd_service.readers.files.source import Source
from lossd_service.readers.files.table import PIECE_BYTES, SAMPLE_ROWS, Piece, Table, by_row, ready
from lossd_service.settings import Settings

_BUFFER_BYTES = 64 << 10  # for each column; without one, a row group is read whole
_HELD_BYTES_PER_COLUMN = 3 << 20  # by Arrow: the column's dictionary, and a page
_MOST_PIECE_ROWS = 1 << 18


class ParquetTable(Table):
    """All of a file, or only its `row_groups`."""

    def __init__(self, source: Source, settings: Settings, row_groups: range | None = None) -> None:
        self._source = source
        with source.opened() as file:
            self._metadata = metadata = pyarrow.parquet.read_metadata(file)
            groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
            self._groups = range(len(groups)) if row_groups is None else row_groups
            self._start = sum(group.num_rows for group in groups[: self._groups.start])
            sizes = [(_unpacked_bytes(groups[at]), groups[at].num_rows) for at in self._groups]
            row_bytes = max((size // rows for size, rows in sizes if rows), default=0)
            settings.enforce("max_row_bytes", row_bytes, f"bytes in a row of {source.name}")
            total = sum(size for size, _ in sizes)
            settings.enforce("max_unpacked_bytes", total, f"bytes in {source.name}")
            source.reserve(max((_held_bytes(groups[at]) for at in self._groups), default=0))
            # Arrow itself holds so much that pieces are small, unless rows are long.
            fitting = PIECE_BYTES // (row_bytes + 1) + 1
            self._piece_rows = min(max(fitting // 2, min(fitting, 1024)), _MOST_PIECE_ROWS)
            self._coded = _coded_text([groups[at] for at in self._groups])
            parquet = self._open(file)
            batches = self._batches(parquet, min(self._piece_rows, SAMPLE_ROWS), None)
            first = next(batches, None) or parquet.schema_arrow.empty_table()
        leaves = list(_leaves(first))
        self._roots = {name: root for root, name, _ in leaves}
        super().__init__(source.name, [name for _, name, _ in leaves], [c for _, _, c in leaves])

    def pieces(
        self, columns: Sequence[str], numeric: Collection[str] = ()
    ) -> Iterator[Callable[[], Piece]]:
        roots = list(dict.fromkeys(self._roots[name] for name in columns))
        start = self._start
        with self._source.opened() as file:
            for batch in self._batches(self._open(file), self._piece_rows, roots):
                found = {name: column for _, name, column in _leaves(batch)}
                yield ready(Piece({n: found[n] for n in columns}, by_row(self.name, start)))
                start += len(batch)

    def _batches(self, parquet: Any, rows: int, roots: list[str] | None) -> Iterator[Any]:
        for group in self._groups:  # one at a time, or Arrow keeps those that it has been through
            pa.default_memory_pool().release_unused()
            # Each of Arrow's threads would keep a heap of its own.
            yield from parquet.iter_batches(rows, [group], roots, use_threads=False)

    def _open(self, file: IO[bytes]) -> Any:
        return pyarrow.parquet.ParquetFile(
            file,
            metadata=self._metadata,
            read_dictionary=self._coded,
            buffer_size=_BUFFER_BYTES,
            pre_buffer=False,
        )


def _coded_text(groups: Sequence[Any]) -> list[str]:
    """Columns that may repeat one long text. They stay coded until their size is known."""
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    texts = [chunk for chunk in chunks if chunk.physical_type == "BYTE_ARRAY"]
    deltas = {c.path_in_schema for c in texts if any("DELTA" in name for name in c.encodings)}
    return sorted({c.path_in_schema for c in texts if c.has_dictionary_page} - deltas)


def row_group_sizes(source: Source) -> list[tuple[int, int]]:
    """The rows and the unpacked bytes of each."""
    with source.opened() as file:
        metadata = pyarrow.parquet.read_metadata(file)
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        return [(group.num_rows, _unpacked_bytes(group)) for group in groups]


def _unpacked_bytes(group: Any) -> int:
    """A run of equal values takes no room in the file, so they are counted too."""
    chunks = map(group.column, range(group.num_columns))
    return sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)


def _held_bytes(group: Any) -> int:
    chunks = map(group.column, range(group.num_columns))
    return sum(min(3 * chunk.total_uncompressed_size, _HELD_BYTES_PER_COLUMN) for chunk in chunks)


def _leaves(batch: Any) -> Iterator[tuple[str, str, Cells]]:
    """Each column under its root's name and its own: a struct's fields are columns."""
    for root, column in zip(batch.schema.names, batch.columns, strict=True):
        if pa.types.is_struct(column.type):
            for field, child in zip(column.type, column.flatten(), strict=True):
                yield root, names.tidy(f"{root}.{field.name}"), cells.plain(child)
        else:
            yield root, names.tidy(root), cells.plain(column)
