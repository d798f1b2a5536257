"""Writing a run's rows to a file, a part at a time."""

import os
import uuid
from collections.abc import Callable, Iterator
from importlib import import_module
from pathlib import Path
from typing import BinaryIO

from lossd.errors import Conflict, InvalidInput, brief
from lossd.models.runs import Export, RunInfo
from lossd.tensors import Array

_ROWS_AT_ONCE = 1 << 19


def write_export(
    path: str | os.PathLike[str], format: str | None, run: RunInfo, fetch: Callable[..., Export]
) -> int:
    """The file appears whole or not at all. Rows only ever join a run's end, so parts agree."""
    path = Path(path)
    format = format or path.suffix.lower().removeprefix(".")
    if format not in ("parquet", "csv"):
        raise InvalidInput(f"Name the file .parquet or .csv, not {brief(path.name)}.")

    def parts() -> Iterator[Array]:
        for start in range(0, max(run.count, 1), _ROWS_AT_ONCE):
            stop = min(start + _ROWS_AT_ONCE, run.count)
            part = fetch(format=format, start=start, stop=stop, slice_columns=run.slices)
            if part.run_created_at != run.created_at:
                raise Conflict(f"Run {run.name!r} was deleted while it was being exported.")
            yield part.data

    unfinished = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with unfinished.open("wb") as file:
            if format == "parquet" and run.count > _ROWS_AT_ONCE:
                _join_parquet(file, parts())
            else:
                file.writelines(part.data for part in parts())
        unfinished.replace(path)
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror or error}.") from error
    finally:
        unfinished.unlink(missing_ok=True)
    return run.count


def _join_parquet(file: BinaryIO, parts: Iterator[Array]) -> None:
    try:
        arrow, parquet = import_module("pyarrow"), import_module("pyarrow.parquet")
    except ModuleNotFoundError:
        raise InvalidInput(
            f"A Parquet file of over {_ROWS_AT_ONCE:,} rows needs pyarrow. Install it, or use .csv."
        ) from None
    tables = (parquet.ParquetFile(arrow.BufferReader(part)).read() for part in parts)
    first = next(tables)
    with parquet.ParquetWriter(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            if table.schema != first.schema:
                raise Conflict("The run's ids became text during the export; export it again.")
            writer.write_table(table)
