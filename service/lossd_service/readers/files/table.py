"""What every format looks like from outside: named columns, read a piece at a time."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from lossd.errors import InvalidInput, brief, listing
from lossd.tensors import Array
from lossd_service.readers.files import cells, names
from lossd_service.readers.files.cells import Cells, Fault

T = TypeVar("T")

SAMPLE_ROWS = 1000
PIECE_BYTES = 8 << 20
BARE = "array"  # the name of the one column of a file that names none


@dataclass(frozen=True, slots=True)
class Piece:
    """Some rows of some columns."""

    columns: Mapping[str, Cells]
    place: Callable[[int], str]  # where the row at an offset is: "a.csv, line 7"
    decimal: str = "."

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def between(self, start: int, stop: int) -> "Piece":
        columns = {name: column[start:stop] for name, column in self.columns.items()}
        return Piece(columns, lambda offset: self.place(start + offset), self.decimal)

    def read(self, name: str, convert: Callable[[Cells], T]) -> T:
        try:
            return convert(self.columns[name])
        except Fault as fault:
            where = self.place(fault.offset)
            raise InvalidInput(f"{where}: {brief(name)} {fault.cause}.") from None
        except cells.UNREADABLE as error:
            where = self.place(0)
            raise InvalidInput(f"{where} or later: {brief(name)} is damaged.") from error

    def numbers(self, name: str) -> Array:
        return self.read(name, lambda column: cells.numbers(column, self.decimal))

    def matrix(self, columns: Sequence[str]) -> Array:
        """Several columns as (rows, columns); one as it is."""
        if len(columns) == 1:
            return self.numbers(columns[0])

        def floats(name: str) -> Cells:
            if cells.are_floats(column := self.columns[name]):
                return column
            if (values := self.numbers(name)).ndim > 1:
                raise InvalidInput(f"{self.place(0)}: {brief(name)} holds a list, not a number.")
            return cells.from_array(values.astype(np.float64, copy=False))

        return cells.matrix([floats(name) for name in columns])


@dataclass(frozen=True)
class Column:
    """A column, as far as its first rows show it."""

    name: str
    sample: Cells
    decimal: str

    @cached_property
    def is_list(self) -> bool:
        return cells.is_list(self.sample)

    @cached_property
    def numbers(self) -> Array | None:
        return None if self.is_list else cells.lenient_numbers(self.sample, self.decimal)

    @cached_property
    def is_whole(self) -> bool:
        return (
            self.numbers is not None and not (np.abs(self.numbers - self.numbers.round()) > 0).any()
        )

    @property
    def is_fractional(self) -> bool:
        return self.numbers is not None and not self.is_whole


class Table(ABC):
    def __init__(self, name: str, header: Sequence[str], sample: Sequence[Cells]) -> None:
        self.name = name
        self.named = True  # whether the columns' names are the file's own
        self.stated: dict[str, Any] = {}  # options that the file carries
        self.remark = ""  # how it was parsed, where that is not the usual way
        self._header = header
        self._sample = sample

    decimal = "."

    @abstractmethod
    def pieces(
        self, columns: Sequence[str], numeric: Collection[str] = ()
    ) -> Iterator[Callable[[], Piece]]:
        """Every row, for any thread to parse. `numeric` columns are expected to hold numbers."""

    @cached_property
    def columns(self) -> dict[str, Column]:
        return {
            name: Column(name, cells.plain(sample), self.decimal)
            for name, sample in zip(self._header, self._sample, strict=True)
        }

    @property
    def has_rows(self) -> bool:
        return any(map(len, self._sample))

    def has(self, name: str) -> bool:
        return self._spellings.find(names.tidy(name)) is not None

    def find(self, name: str) -> str:
        """The column that a user, or another file, calls `name`."""
        found = self._spellings.find(names.tidy(name))
        if found is None:
            raise InvalidInput(f"{self.name} has no column {brief(name)}. {self.contents}")
        if self._counts[found] > 1:
            raise InvalidInput(f"{self.name} has several columns named {brief(found)}.")
        return found

    @property
    def contents(self) -> str:
        if self.named:
            return f"Its columns are {listing(self.columns, 20)}."
        return "It has no header with the names of columns."

    @cached_property
    def _spellings(self) -> names.Spellings:
        return names.Spellings(self._header)

    @cached_property
    def _counts(self) -> Counter[str]:
        return Counter(self._header)


def by_row(name: str, start: int) -> Callable[[int], str]:
    """Places in a file that has no lines."""
    return lambda offset: f"{name}, row {start + offset} (counted from 0)"


def ready(piece: Piece) -> Callable[[], Piece]:
    return lambda: piece
