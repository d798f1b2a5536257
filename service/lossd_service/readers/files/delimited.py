"""CSV, TSV and their kin."""

import csv
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import islice

import pyarrow as pa
import pyarrow.csv

from lossd.errors import InvalidInput
from lossd_service.readers.files.dialect import HEAD_ROWS, find_dialect, rows_in
from lossd_service.readers.files.source import Lines, Source, blocks_of_lines
from lossd_service.readers.files.table import SAMPLE_ROWS, Piece, Table
from lossd_service.settings import Settings

_HEAD_BLOCKS = 3


class DelimitedTable(Table):
    def __init__(self, source: Source, expected: Collection[str], settings: Settings) -> None:
        self.name = source.name
        self._blocks = partial(blocks_of_lines, source, settings, quoted=True)
        head: list[bytes] = []
        for block in islice(self._blocks(), _HEAD_BLOCKS):
            head += block.text.splitlines(keepends=True)
            if len(head) > HEAD_ROWS:
                break
        self._dialect = dialect = find_dialect(source.name, head[:SAMPLE_ROWS], expected)
        settings.enforce("max_classes", dialect.width - 1, f"columns in {source.name}")
        self._preamble = sum(map(len, head[: dialect.skipped]))
        header = dialect.header or [f"column {at + 1}" for at in range(dialect.width)]
        self._fields = {name: str(at) for at, name in enumerate(header)}
        self._blank = re.compile(rf'(^|[\r\n])(?:[ \t{dialect.delimiter}]|"")+(?![^\r\n])'.encode())

        rest = head[dialect.skipped :]
        last = min(len(rest), SAMPLE_ROWS)
        if len(rest) > last and any(b'"' in line for line in rest[:last]):  # it may end in a quote
            last = max((row.start for row in rows_in(rest[:last], dialect.delimiter)), default=0)
            last = last or len(rest)
        first_rows = Lines(b"".join(rest[:last]), dialect.skipped + 1, last)
        sample = self._parse(first_rows, [str(at) for at in range(dialect.width)], ())
        super().__init__(source.name, header, sample.columns)
        self.named = dialect.header is not None
        self.decimal = dialect.decimal
        remarks = {
            "no header": not self.named,
            f"header on line {dialect.skipped}": dialect.titled,
            "decimal commas": dialect.decimal == ",",
        }
        self.remark = ", ".join(remark for remark, holds in remarks.items() if holds)

    @property
    def has_rows(self) -> bool:
        first = list(self.columns)[:1]
        return super().has_rows or any(len(load()) for load in self.pieces(first))

    def pieces(
        self, columns: Sequence[str], numeric: Collection[str] = ()
    ) -> Iterator[Callable[[], Piece]]:
        fields = [self._fields[name] for name in columns]
        floats = {self._fields[name] for name in numeric if not self.columns[name].is_list}

        def load(lines: Lines) -> Piece:
            parsed = self._parse(lines, fields, floats).combine_chunks().columns
            arrays = [c.chunk(0) if c.num_chunks else c.combine_chunks() for c in parsed]
            place = partial(self._place, lines)
            return Piece(dict(zip(columns, arrays, strict=True)), place, self.decimal)

        preamble, first_line = self._preamble, self._dialect.skipped + 1
        for lines in self._blocks():
            text, first = lines.text[preamble:], max(lines.first, first_line)
            preamble = max(preamble - len(lines.text), 0)
            if text:
                yield partial(load, Lines(text, first, lines.ends - (first - lines.first)))

    def _parse(self, lines: Lines, fields: list[str], floats: Collection[str]) -> pa.Table:
        """Straight to floats if that works. Otherwise as text, in which a fault can be shown."""
        try:
            table = self._by_arrow(lines.text, fields, floats) if floats else None
        except pa.ArrowInvalid:
            table = None
        if table is None:
            try:
                table = self._by_arrow(self._blank.sub(rb"\1", lines.text) + b"\n", fields, ())
            except pa.ArrowInvalid as error:
                self._check_quotes(lines)
                raise self._misshapen(lines) from error
        if len(table) < lines.ends + (lines.text[-1:] not in b"\r\n") and b'"' in lines.text:
            self._check_quotes(lines)
        return table

    def _by_arrow(self, text: bytes, fields: list[str], floats: Collection[str]) -> pa.Table:
        dialect = self._dialect
        return pyarrow.csv.read_csv(
            pa.BufferReader(text),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(text) + 1,
                column_names=[str(at) for at in range(dialect.width)],
            ),
            pyarrow.csv.ParseOptions(delimiter=dialect.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                include_columns=fields,
                column_types={f: pa.float64() if f in floats else pa.binary() for f in fields},
                null_values=[],
                decimal_point=dialect.decimal,
            ),
        )

    def _check_quotes(self, lines: Lines) -> None:
        """A quote that is never closed would swallow the rows after it."""
        text = (line.decode(errors="replace") for line in lines.text.splitlines(keepends=True))
        reader = csv.reader(text, delimiter=self._dialect.delimiter, strict=True)
        done = 0
        try:
            for _ in reader:
                done = reader.line_num
        except csv.Error:
            raise InvalidInput(
                f"{self.name}, line {lines.first + done}: a quoted value is not closed properly."
            ) from None

    def _misshapen(self, lines: Lines) -> InvalidInput:
        delimiter, width = self._dialect.delimiter, self._dialect.width
        for row in rows_in(lines.text.splitlines(keepends=True), delimiter):
            if len(row.cells) != width:
                return InvalidInput(
                    f"{self.name}, line {lines.first + row.start}: there are {width} columns "
                    f"separated by {delimiter!r}, but this row has {len(row.cells)}."
                )
        return InvalidInput(f"{self.name}: a row after line {lines.first} is not {width} wide.")

    def _place(self, lines: Lines, offset: int) -> str:
        rows = rows_in(lines.text.splitlines(keepends=True), self._dialect.delimiter)
        row = next(islice(rows, offset, None), None)
        return f"{self.name}, line {lines.first + (row.start if row else offset)}"
