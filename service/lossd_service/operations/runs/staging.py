"""A scored batch, waiting for its transaction."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Self

from lossd_service.engine.report.summary import Summary
from lossd_service.engine.runs.chunks import Chunk
from lossd_service.operations.context import Context
from lossd_service.store.runs.rows import chunk_arrays, chunk_from
from lossd_service.store.runs.series import pack, unpack
from lossd_service.store.runs.tables import Columns

_ROWS_IN_MEMORY = 1 << 18
_ROW_BYTES = 64


@dataclass(frozen=True, slots=True)
class ScoredBatch:
    """All that storing a batch takes, wherever it was scored. Its rows count from 0."""

    fingerprint: str
    columns: Columns | None  # None if it has no rows
    rows: int  # ignored ones included
    count: int
    rows_per_id: int | None  # None without ids
    text_ids: bool
    has_logits: bool
    device: str
    summary: Summary | None  # of the chunks; used up by storing
    chunks: Iterable[Chunk]  # read more than once; may be left out without ids or keep_rows


class Staging:
    """Chunks in order: the first few in memory, and the rest in a file that has no name."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._held: list[Chunk] = []
        self._rows = 0  # with long ids counted as the rows that they outweigh
        self._file: IO[bytes] | None = None
        self._spans: list[tuple[int, int]] = []

    def add(self, chunk: Chunk) -> None:
        self._rows += len(chunk) + (chunk.ids.values.nbytes // _ROW_BYTES if chunk.ids else 0)
        if self._rows <= _ROWS_IN_MEMORY:
            self._held.append(chunk)
            return
        data = pack(chunk_arrays(chunk))
        self._file = self._file or self._context.scratch()
        self._spans.append((len(data), self._file.tell()))
        self._file.write(data)
        self._file.flush()

    def __iter__(self) -> Iterator[Chunk]:
        yield from self._held
        for span in self._spans:
            assert self._file is not None
            yield chunk_from(unpack(os.pread(self._file.fileno(), *span)))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._file is not None:
            self._file.close()
