"""How a file of delimited text is written: its separator, decimal mark and header."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from typing import NamedTuple

from lossd.errors import InvalidInput
from lossd_service.readers.files import names
from lossd_service.readers.files.cells import NUMBER

HEAD_ROWS = 60
_DELIMITERS = "\t;,|"  # of two that fit, the first: commas also turn up in numbers and text
_NUMBER = re.compile(NUMBER, re.IGNORECASE)
_GROUPED = re.compile(r"[+-]?[1-9]\d{0,2}[.,]\d{3}")  # 1,234 says nothing about the decimal mark

csv.field_size_limit(2**31 - 1)  # a cell may hold a list of scores; lines have their own limit


class Row(NamedTuple):
    cells: list[str]
    start: int  # lines before it
    stop: int

    @property
    def extent(self) -> int:
        """Its width without the empty cells that spreadsheets pad it with."""
        return len(self.cells) - sum(1 for _ in takewhile("".__eq__, reversed(self.cells)))


@dataclass(frozen=True, slots=True)
class Dialect:
    delimiter: str
    decimal: str
    width: int
    header: list[str] | None
    skipped: int  # lines before the data
    titled: bool  # some of which are not the header


def rows_in(lines: Sequence[bytes], delimiter: str) -> Iterator[Row]:
    """The rows that hold anything. For headers and messages: Arrow parses the data."""
    reader = csv.reader((line.decode(errors="replace") for line in lines), delimiter=delimiter)
    start = 0
    for found in reader:
        if any(cells := [cell.strip() for cell in found]):
            yield Row(cells, start, reader.line_num)
        start = reader.line_num


def find_dialect(name: str, lines: Sequence[bytes], expected: Collection[str]) -> Dialect:
    """From a file's first lines. `expected` are the keys of names that mark the header."""
    delimiter, rows = _split(lines, spaces=not re.search(r"\.[ct]sv(\.gz)?$", name.lower()))
    if not rows:
        raise InvalidInput(f"{name} is empty.")
    extent = _usual([row.extent for row in rows])
    at = _first_of_table(rows, extent, expected)
    first, above, below = rows[at], rows[:at], rows[at + 1 :]
    decimal = _decimal_mark(rows[at:])
    if _is_header(first, below[:5], expected):
        header, skipped = first.cells, first.stop
    elif above and len(above[-1].cells) == len(first.cells) - 1 > 1:  # R names no row names
        header, skipped = ["", *above[-1].cells], above.pop().stop
    else:
        # Without a header nothing above is safely a title, so a short row stays, and is refused.
        return Dialect(delimiter, decimal, len(first.cells), None, 0, False)
    if any("\ufffd" in cell for cell in header):
        raise InvalidInput(f"{name}, line {skipped}: this is not UTF-8; save the file as UTF-8.")
    header = [names.tidy(cell).removeprefix("# ") for cell in header]
    header = [cell or f"Unnamed: {at}" for at, cell in enumerate(header)]  # as pandas calls them
    return Dialect(delimiter, decimal, len(header), header, skipped, bool(above))


def _split(lines: Sequence[bytes], spaces: bool) -> tuple[str, list[Row]]:
    """By the separator that gives the most rows of one width."""

    def agreeing(rows: list[Row]) -> int:
        widths = [len(row.cells) for row in rows]
        return widths.count(usual) if (usual := _usual(widths)) > 1 else 0

    split = {mark: list(islice(rows_in(lines, mark), HEAD_ROWS)) for mark in _DELIMITERS + " "}
    best = max(_DELIMITERS, key=lambda mark: agreeing(split[mark]))
    if not agreeing(split[best]):
        best = " " if spaces and agreeing(split[" "]) == len(split[" "]) else ","
    return best, split[best]


def _usual(widths: list[int]) -> int:
    counts = Counter(widths)
    return max(counts, key=lambda width: (counts[width], width), default=0)


def _first_of_table(rows: list[Row], extent: int, expected: Collection[str]) -> int:
    """Titles are narrower than the table, unless a row with a known name shows otherwise."""
    least = extent - (extent > 3)  # a header may leave its last column without a name
    wide = [at for at, row in enumerate(rows) if row.extent >= least and len(row.cells) >= extent]
    for at in wide[:5]:
        if _has_expected(rows[at], expected):
            return at
        if 2 * sum(map(_is_number, rows[at].cells)) > extent:
            break
    return wide[0]


def _is_header(row: Row, below: list[Row], expected: Collection[str]) -> bool:
    if _has_expected(row, expected):
        return True
    data = [cell for other in below for cell in other.cells]
    counted = [cell for cell in row.cells if cell]
    if len(counted) > 1 and counted == [str(at) for at in range(len(counted))]:
        return not all(cell.isdigit() for cell in data)  # as pandas numbers its columns
    columns = zip(row.cells, *(other.cells for other in below), strict=False)
    words = [
        top for top, *rest in columns if rest and not _is_number(top) and all(map(_is_number, rest))
    ]
    numbers = [cell for cell in row.cells if _is_number(cell)]
    # Classes may be named by integers. Beside fractions, a word is a broken cell and no name.
    return bool(words) and all(names.whole(cell) is not None for cell in numbers)


def _has_expected(row: Row, expected: Collection[str]) -> bool:
    keys = map(names.key, row.cells)
    return any(key in expected and key != "true" for key in keys)  # True is more often a value


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.match(cell.replace(",", ".")))


def _decimal_mark(rows: list[Row]) -> str:
    cells = (cell for row in rows for cell in row.cells[:200])
    sure = "".join(cell for cell in cells if _is_number(cell) and not _GROUPED.fullmatch(cell))
    return "," if sure.count(",") > sure.count(".") else "."
