"""Which column holds the labels, and which class each of its cells means."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np

from lossd.errors import InvalidInput, listing
from lossd.models.base import Name
from lossd.models.reading import ReadOptions
from lossd.tensors import Array
from lossd_service.readers.files import cells, names
from lossd_service.readers.files.table import Piece, Table

_TRUTH = {"false": 0, "true": 1}
_MOST_VALUES = 1_000_000


def find_labels(table: Table, options: ReadOptions, alone: bool) -> list[str]:
    """One column, or several one-hot ones. `alone` says that the file is there for its labels."""
    if options.label_columns:
        return [table.find(name) for name in options.label_columns]
    if options.label_column is not None:
        return [table.find(options.label_column)]
    found = [name for name in table.columns if names.key(name) in names.LABELS]
    # A class may be called "target", too, and then has a column of scores.
    found = [name for name in found if not table.columns[name].is_fractional] or found
    if alone and not found:
        found = [name for name in table.columns if not names.means_row_numbers(name)]
    if len(found) == 1:
        return [table.find(found[0])]
    if found:
        raise InvalidInput(
            f"{table.name}: the labels could be any of {listing(found)}. "
            "Choose with --label-column."
        )
    advice = "Name it with --label-column (--label-columns if one-hot), or give" * table.named
    raise InvalidInput(
        f"{table.name} has no column of labels under a usual name. {table.contents} "
        f"{advice or 'Give'} a file of labels with --labels."
    )


class LabelValues:
    """The classes that occur, which tell a class's column from any other."""

    def __init__(self, table: Table, columns: Sequence[str]) -> None:
        self._table = table
        self._column = columns[0]
        self._plain = len(columns) == 1 and not table.columns[columns[0]].is_list

    @cached_property
    def first(self) -> set[str]:
        """Those in the first rows."""
        sample = self._table.columns[self._column].sample
        with suppress(
            cells.Fault, *cells.UNREADABLE
        ):  # reported with its line once the rows are read
            return self._spelled(cells.coded(sample)[1]) if self._plain else set()
        return set()

    @cached_property
    def all(self) -> set[str]:
        """This reads the file through, as one that is sorted by class needs."""
        found: set[str] = set()
        for load in self._table.pieces([self._column]) if self._plain else ():
            found |= self._spelled(load().read(self._column, cells.coded)[1])
            if len(found) > _MOST_VALUES:
                break
        return found

    def _spelled(self, texts: list[str]) -> set[str]:
        numbers = ((text, _integer(text, self._table.decimal)) for text in texts if text)
        return {text if number is None else str(number) for text, number in numbers}


def are_indices(values: set[str]) -> bool:
    return all(names.whole(value) is not None or value.lower() in _TRUTH for value in values)


class LabelReader:
    """A label is a class's name if it can be, and else its index."""

    def __init__(
        self, columns: Sequence[str], classes: Sequence[Name] | None, listed: list[Name] | None
    ) -> None:
        self._columns = columns
        self._listed = listed
        self._classes = {str(name): name for name in classes or ()}
        self._spellings = names.Spellings(self._classes)
        self._numerals = any(names.whole(name) is not None for name in self._classes)

    def read(self, piece: Piece) -> tuple[Array, list[Name] | None]:
        """Numbers, or positions in the list of names that comes with them."""
        if len(self._columns) > 1:
            return self._one_hot(piece), list(self._classes.values()) or None
        name = self._columns[0]
        column = piece.columns[name]
        if (
            self._listed
            or cells.is_list(column)
            or (cells.is_numeric(column) and not self._numerals)
        ):
            return piece.numbers(name), self._listed
        codes, texts = piece.read(name, lambda column: cells.coded(cells.filled(column)))
        return codes, [self._meaning(text, piece.decimal) for text in texts]

    def _meaning(self, text: str, decimal: str) -> Name:
        if (found := self._spellings.find(text)) is not None:
            return self._classes[found]
        number = _TRUTH.get(text.lower(), _integer(text, decimal))
        return text if number is None else self._classes.get(str(number), number)

    def _one_hot(self, piece: Piece) -> Array:
        rows = piece.matrix(self._columns)
        fine = ((rows == 1).sum(axis=1) == 1) & (np.count_nonzero(rows, axis=1) == 1)
        if not fine.all():
            raise InvalidInput(
                f"{piece.place(offset := int(fine.argmin()))}: exactly one of "
                f"{listing(self._columns)} must be 1 and the others 0, but they are "
                f"{listing(rows[offset].tolist())}."
            )
        return np.asarray(rows.argmax(axis=1))


def _integer(text: str, decimal: str) -> int | None:
    """However it is written: 2, 2.0, or 2.000e+00 as numpy does."""
    text = text.replace(decimal, ".")
    if (number := names.whole(text)) is not None or "e+" not in text.lower():
        return number
    with suppress(ValueError):
        return int(value) if (value := float(text)).is_integer() and abs(value) < 2**53 else None
    return None
