"""A run's rows as a Parquet or a CSV file."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv, parquet

from lossd.calls import Call
from lossd.models.runs import EXPORT_TYPES, Export, ExportOptions
from lossd.tags import SLICE_PREFIX
from lossd_service.engine.report.records import Records
from lossd_service.engine.runs.chunks import Chunk, Ids, filled
from lossd_service.operations.context import Context
from lossd_service.operations.runs.views import RunView, viewing

_READ_BYTES = 4 << 20

# What a spreadsheet would run, or turn into a date or a number that is spelled otherwise.
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_CHANGED = (
    r"(?i)^[\s\pZ]*[=+\-@'\x{FF1D}\x{FF0B}\x{FF0D}\x{FF20}]|^[\t\r\n]"
    r"|^[\d\s.,:/()%$€£+\-]*\d[\d\s.,:/()%$€£+\-]*(e[+\-]?\d+|[ap]m?)?$"
    rf"|^(\d+[ /\-]?)?{_MONTH}[ /\-]?\d+$|^\d+[ /\-]?{_MONTH}$"
)
_PLAIN_NUMBER = r"^(0|-?[1-9]\d{0,10}|-?(0|[1-9]\d{0,4})\.\d{0,3}[1-9])$"


def export_rows(context: Context, call: Call[ExportOptions]) -> Export:
    options = call.options
    with viewing(context, call.address["name"]) as [view], context.scratch() as file:
        names = (
            view.slice_names
            if options.slice_columns is None
            else view.known_slices(options.slice_columns)
        )
        tables = _tables(view, names, view.chunks(True, names, options.start, options.stop))
        write = _write_parquet if options.format == "parquet" else _write_csv
        write(file, tables, options)
        size = file.tell()
        file.seek(0)
        pieces = (
            np.frombuffer(data, np.uint8) for data in iter(partial(file.read, _READ_BYTES), b"")
        )
        return Export(
            data=context.collect((size,), np.dtype(np.uint8), pieces),
            media_type=EXPORT_TYPES[options.format],
            run_created_at=view.run.head.created_at,
        )


def _tables(view: RunView, slices: Sequence[str], chunks: Iterable[Chunk]) -> Iterator[Any]:
    """First an empty one, which has every column."""
    scheme = view.scheme
    classes = pa.array(scheme.classes.names) if scheme.classes else None
    figures = ["confidence", "loss", "cross_entropy", "brier"]
    figures += ["simloss"] * (scheme.similarity is not None)
    figures += ["rps"] * (scheme.kinship.kind == "ordinal")
    figures += ["log_odds"] * (scheme.class_count == 2)

    def table(chunk: Chunk) -> Any:
        records = chunk.records
        columns = {"row": records.row} | ({"id": chunk.ids.of()} if chunk.ids else {})
        for name in ("label", "prediction"):
            column = getattr(records, name)
            columns[name] = column if classes is None else classes.take(column)
        columns["rank"] = records.rank
        columns |= {name: filled(records, name) for name in (*figures, "weight", "sample")}
        for name in slices:
            slicing = chunk.slicing(name)
            columns[SLICE_PREFIX + name] = pa.array(slicing.values, pa.string()).take(slicing.codes)
        return pa.table(columns)

    id_type = pa.large_string() if view.run.head.progress.id_type == "text" else pa.int64()
    no_ids = Ids(pa.array([], id_type), np.empty(0, np.int64)) if view.has_ids else None
    yield table(Chunk(Records.none(), no_ids))
    yield from map(table, chunks)


def _write_parquet(file: IO[bytes], tables: Iterator[Any], options: ExportOptions) -> None:
    schema = next(tables).schema
    repetitive = [name for name in schema.names if name.startswith(("label", "pred", SLICE_PREFIX))]
    with parquet.ParquetWriter(
        file, schema, use_dictionary=[*repetitive, "rank", "weight"]
    ) as writer:
        for table in tables:
            writer.write_table(table)


def _write_csv(file: IO[bytes], tables: Iterator[Any], options: ExportOptions) -> None:
    empty = next(tables)
    if not options.start:
        file.write("\N{ZERO WIDTH NO-BREAK SPACE}".encode())  # without which Excel misreads UTF-8
        csv.write_csv(empty, file)
    for table in tables:
        columns = {name: _as_typed(name, table[name]) for name in table.column_names}
        csv.write_csv(pa.table(columns), file, csv.WriteOptions(include_header=False))


def _as_typed(name: str, column: Any) -> Any:
    """Ids and names that a spreadsheet would change start with an apostrophe."""
    if name not in ("id", "label", "prediction") and not name.startswith(SLICE_PREFIX):
        return column
    if (
        pa.types.is_integer(column.type)
        and max(map(abs, pc.min_max(column).as_py().values())) < 1e11
    ):
        return column
    coded = column.combine_chunks().cast(pa.large_string()).dictionary_encode()
    text = coded.dictionary
    changed = pc.and_not(
        pc.match_substring_regex(text, _CHANGED), pc.match_substring_regex(text, _PLAIN_NUMBER)
    )
    return pc.if_else(changed, pc.utf8_replace_slice(text, 0, 0, "'"), text).take(coded.indices)
