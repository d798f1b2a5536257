"""Class names: which ones the score columns have, and how labels and entries match them."""

import re
from collections.abc import Sequence
from functools import cached_property
from os.path import commonprefix

import numpy as np

from lossd.errors import InvalidInput, brief, listing
from lossd.models.base import Name
from lossd.models.scoring import ScoreOptions
from lossd.tensors import Array
from lossd_service.engine.kernels.rows import IGNORED

UNKNOWN = -2  # the index of a label that is no class

_INTEGER = re.compile(r"[+-]?[0-9]{1,18}(\.0*)?")


class Classes:
    """Names in column order. Across requests and entries, 7 and "7" are one name."""

    def __init__(self, names: Sequence[Name]) -> None:
        self.names = names
        self.are_integers = isinstance(names[0], int)

    def __len__(self) -> int:
        return len(self.names)

    @cached_property
    def indices(self) -> dict[str, int]:
        return {str(name): index for index, name in enumerate(self.names)}

    def indices_of_values(self, values: Array) -> Array:
        """For integer classes, the column of each value, or UNKNOWN."""
        ordered, order = self._sorted
        nearest = np.searchsorted(ordered, values).clip(max=len(ordered) - 1)
        return np.where(ordered[nearest] == values, order[nearest], UNKNOWN)

    @cached_property
    def _sorted(self) -> tuple[Array, Array]:
        values = np.array(self.names, np.int64)
        order = values.argsort()
        return values[order], order

    @cached_property
    def resemble_other_indices(self) -> bool:
        """Whether an integer label could mean one class as a name and another as an index.

        A few numerals among many words, as in a tokenizer's vocabulary, are not a numbering.
        """
        numerals = {
            index: int(name.partition(".")[0])
            for name, index in self.indices.items()
            if _INTEGER.fullmatch(name)
        }
        clash = any(0 <= value < len(self) and value != index for index, value in numerals.items())
        return clash and 2 * len(numerals) >= len(self)

    def order_in(self, other: "Classes", entry: str) -> Array | None:
        """Where each of these classes is in an entry's; None if they are in the same order."""
        if other is self or other.names == self.names:
            return None
        only_here = [name for name in self.indices if name not in other.indices]
        only_there = [name for name in other.indices if name not in self.indices]
        if only_here or only_there:
            raise InvalidInput(
                f"The classes do not match those of {entry}. Only in the scores: "
                f"{listing(only_here) or 'none'}. Only in {entry}: {listing(only_there) or 'none'}."
            )
        return np.array([other.indices[name] for name in self.indices])

    def of_header(self, header: Sequence[Name], table: str) -> Array | None:
        """The class of each column of a table; None if its header gives no other order.

        The header may put the same text around each name, as in "p_cat" or "cat_score". One that
        names no class at all is read by position, but one that names only some is a mismatch.
        """
        columns = [str(name) for name in header]
        before, after = np.subtract(_shared_ends(columns), _shared_ends(list(self.indices)))
        names = [column[before : len(column) - after] for column in columns]
        if len(names) == len(self) and set(names) == self.indices.keys():
            order = np.array([self.indices[name] for name in names])
            return None if (order == np.arange(len(order))).all() else order
        if set(map(_loosely, columns)).isdisjoint(map(_loosely, self.indices)):
            return None
        raise InvalidInput(
            f"The columns of the {table} ({listing(columns)}) do not match the classes "
            f"({listing(self.names)}). Rename them, or pass a plain array in class order."
        )


def column_classes(options: ScoreOptions, of_entries: Classes | None, width: int) -> Classes | None:
    """The names of the score columns: given, else a table's header, else an entry's."""
    named = Classes(options.classes) if options.classes else of_entries
    if not options.column_names:
        return named
    if width == 1:
        if named is not None and len(named) == 2:
            _refuse_negative_class(options.column_names[0], named)
        return named
    if named is None:
        header = Classes([str(name) for name in options.column_names])
        words = {name for name in options.label_names or () if isinstance(name, str)}
        distinct = len(header.indices) == len(header)
        return header if distinct and (not words or words & header.indices.keys()) else None
    if (order := named.of_header(options.column_names, "scores")) is None:
        return named
    if options.classes:
        raise InvalidInput(
            f"classes ({listing(named.names)}) are in another order than the table's columns "
            f"({listing(options.column_names)}). Reorder the table, or leave classes out."
        )
    return Classes([named.names[index] for index in order])


def _refuse_negative_class(column: Name, classes: Classes) -> None:
    negative, positive = classes.names
    if _loosely(str(column)) == _loosely(str(negative)) != _loosely(str(positive)):
        raise InvalidInput(
            f"A lone score is that of the second class, {brief(positive)}, but its column is named "
            f"{brief(column)}. Pass classes=[{brief(positive)}, {brief(negative)}]."
        )


def ignored_column(ignore_index: int, classes: Classes | None, class_count: int) -> int:
    """The real class that `ignore_index` stands for, or IGNORED if none."""
    if classes is not None and classes.are_integers:
        return classes.indices.get(str(ignore_index), IGNORED)
    return ignore_index if 0 <= ignore_index < class_count else IGNORED


def _shared_ends(texts: list[str]) -> tuple[int, int]:
    """How many characters all of the texts start with, and how many they all end with."""
    return len(commonprefix(texts)), len(commonprefix([text[::-1] for text in texts]))  # noqa: RUF071


def _loosely(name: str) -> str:
    return name.strip().casefold()
