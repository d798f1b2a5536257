"""Files that define similarities and class weights, as the arguments that store them."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from lossd.errors import InvalidInput, brief, listing
from lossd.models.base import Name
from lossd.tensors import Array
from lossd_service.readers.files import cells, names
from lossd_service.readers.files.defined import Defined
from lossd_service.readers.files.formats import format_of, open_table
from lossd_service.readers.files.records import JsonTable, read_document
from lossd_service.readers.files.source import Source
from lossd_service.readers.files.table import Piece, Table
from lossd_service.settings import Settings

_CLASSES = "class", "classes", "class_name", "name", "label", "fine_name", "fine"
_VALUES = {
    "groups": ("group", "groups", "superclass", "coarse_name", "coarse", "parent", "category"),
    "values": ("weight", "weights", "value", "values"),
    "counts": ("count", "counts", "n", "support", "frequency"),
}
_EXPECTED = {*_CLASSES, *(name for usual in _VALUES.values() for name in usual), "child"}


class EntryFile:
    """`what` is the SDK's name for the values: matrix, vectors, groups, edges, values or counts."""

    def __init__(
        self,
        source: Source,
        what: str,
        settings: Settings,
        class_column: str | None = None,
        column: str | None = None,
    ) -> None:
        self._what, self._settings = what, settings
        self._class_column, self._column = class_column, column
        expected = _EXPECTED | {names.key(name) for name in (class_column, column) if name}
        if format_of(source) == "json":
            self._table = _from_json(source.name, read_document(source, settings), what)
        else:
            self._table = open_table(source, settings, expected=expected, options=["classes"])
        table = self._table
        self._lists = [name for name, column in table.columns.items() if column.is_list]
        columns = self._lists[:1] if what in ("matrix", "vectors") else []
        columns += [name for name in table.columns if name not in self._lists]
        self._pieces = self._whole([table.find(name) for name in columns or self._lists[:1]])
        if not self._pieces:
            raise InvalidInput(f"{table.name} has no rows.")
        self._names = [
            name
            for name in self._pieces[0].columns
            if name in self._lists
            or names.key(name) in _CLASSES
            or any(self._texts(name, blank=True, first=True))
        ]
        self._read = [f"file: {table.remark}"] if table.remark else []

    def rows(self) -> Defined:
        """A matrix or vectors: one row for each class."""
        table = self._table
        single = [name for name in self._names if name not in self._lists]
        words = {name for name in single if table.columns[name].numbers is None}
        heads = [n for n in single if names.key(n) in _CLASSES or names.means_row_numbers(n)]
        heads = [name for name in heads if name in words or name == single[0]]
        named = self._chosen(self._class_column) or [n for n in heads if n in words]
        named = named or [name for name in single if name in words] or heads
        others = {*named, *heads, *words}
        numeric = self._lists or [name for name in single if name not in others]
        if len(self._lists) > 1 or not numeric:
            raise InvalidInput(f"{table.name} must hold one array of numbers. {table.contents}")
        values = np.concatenate([piece.matrix(numeric) for piece in self._pieces])
        values = values.reshape(len(values), -1)
        classes = self._texts(named[0]) if named else None
        if self._what == "matrix" and table.named and not self._lists:
            values, classes = self._aligned(values, classes, numeric)
        self._read.append(f"{self._what}: {' × '.join(map(str, values.shape))}")
        return self._defined(values, classes)

    def per_class(self) -> Defined:
        """Groups, weights or counts: one value for each class."""
        column = self._value_column()
        values: Any = self._texts(column) if self._what == "groups" else self._amounts(column)
        self._read.append(f"{self._what}: {brief(column)}")
        if self._what == "groups":
            _refuse_near_twins(self._table.name, values)
        _, classes, order = self._classes(column)
        return self._defined([values[at] for at in order], classes)

    def edges(self) -> Defined:
        if self._names == self._lists:
            pairs = [p for piece in self._pieces for p in piece.columns[self._names[0]].to_pylist()]
            return self._defined(pairs, None)
        by_key = {names.key(name): name for name in self._names}
        columns = [by_key[key] for key in ("parent", "child") if key in by_key]
        if len(columns) == 1 and len(self._names) == 2:
            other = next(name for name in self._names if name not in columns)
            columns = [*columns, other] if "parent" in by_key else [other, *columns]
        if len(columns := columns if len(columns) == 2 else self._names) != 2:
            raise InvalidInput(
                f"{self._table.name} needs two columns, parent and child. {self._table.contents}"
            )
        self._read.append(f"parent and child: {listing(columns)}")
        return self._defined(list(zip(*map(self._texts, columns), strict=True)), None)

    def class_list(self) -> Defined:
        """The classes in order. `values` are their ids, where the file has those too."""
        ids, classes, _ = self._classes(None)
        return self._defined(ids, classes or ids)

    def _defined(self, values: Any, classes: Sequence[str] | None) -> Defined:
        found: list[Name] | None = self._table.stated.get("classes")
        if classes is not None and list(classes) != [str(at) for at in range(len(classes))]:
            found = names.as_names(classes)
        if classes and self._what != "groups" and _ends_in_total(classes, values):
            raise InvalidInput(f"{self._table.name}: remove the row {brief(classes[-1])}, a sum.")
        return Defined(values, found, self._read, square=self._what == "matrix")

    def _whole(self, columns: list[str]) -> list[Piece]:
        pieces, nbytes = [], 0
        for load in self._table.pieces(columns) if columns else ():
            pieces.append(piece := load())
            nbytes += sum(column.nbytes for column in piece.columns.values())
            self._settings.enforce("max_entry_bytes", nbytes, f"bytes in {self._table.name}")
        return [piece for piece in pieces if len(piece)]

    def _chosen(self, name: str | None) -> list[str]:
        return [] if name is None else [self._table.find(name)]

    def _texts(self, name: str, *, blank: bool = False, first: bool = False) -> list[str]:
        texts = []
        for piece in self._pieces[: 1 if first else None]:
            codes, distinct = piece.read(
                name, lambda c: cells.coded(c if blank else cells.filled(c))
            )
            distinct = [re.sub(r"^(-?\d+)[.,]0+$", r"\1", text) for text in distinct]
            texts += [distinct[code] for code in codes]
        return texts

    def _amounts(self, name: str) -> list[float]:
        for piece in self._pieces if self._what == "counts" else ():
            for offset, text in enumerate(piece.read(name, cells.text).to_pylist()):
                if re.fullmatch(r"[1-9]\d{0,2}[.,]\d{3}", text):
                    raise InvalidInput(
                        f"{piece.place(offset)}: {brief(text)} could be a fraction or thousands. "
                        "Write counts without separators."
                    )
        values = np.concatenate([piece.numbers(name) for piece in self._pieces])
        return list(values.tolist())

    def _value_column(self) -> str:
        table = self._table
        found = self._chosen(self._column)
        others = [name for name in self._names if name not in self._chosen(self._class_column)]
        by_key = {names.key(name): name for name in others}
        found = found or [by_key[key] for key in _VALUES[self._what] if key in by_key][:1]
        if not found and self._what == "groups":
            found = [name for name in others if not _distinct(self._texts(name, blank=True))]
            if len({tuple(_partition(self._texts(name, blank=True))) for name in found}) == 1:
                found = sorted(found, key=lambda name: table.columns[name].numbers is None)[-1:]
        if not found and len(others) <= 2:
            found = [name for name in others if names.key(name) not in _CLASSES][-1:] or others[-1:]
        if len(found) != 1:
            raise InvalidInput(
                f"{table.name}: cannot tell which column holds the {self._what}. {table.contents} "
                "Name it with --column."
            )
        return found[0]

    def _classes(self, beside: str | None) -> tuple[list[str] | None, list[str] | None, list[int]]:
        """The classes' ids and names in class order, and the row that each comes from."""
        table = self._table
        texts = {name: self._texts(name, blank=True) for name in self._names if name != beside}
        numbered = [name for name in texts if table.columns[name].is_whole]
        words = [name for name in texts if table.columns[name].numbers is None]
        usual = [name for key in _CLASSES for name in texts if names.key(name) == key][:1]
        found = self._chosen(self._class_column) or [name for name in usual if name in words]
        found = found or [name for name in words if _distinct(texts[name])] or words or usual
        count = sum(map(len, self._pieces))
        ids = [
            name
            for name in numbered
            if name and (not table.named or name in usual or names.means_row_numbers(name))
            if any(set(texts[name]) == set(map(str, range(at, at + count))) for at in (0, 1))
        ]
        found = found or ids[:1] or numbered
        if len(found) > 1:
            raise InvalidInput(
                f"{table.name}: the classes could be any of {listing(found)}. "
                "Choose with --class-column."
            )
        order = list(range(count))
        if ids:
            order.sort(key=lambda at: int(texts[ids[0]][at]))
        how = f"in the order of {brief(ids[0])}" if ids else "in the file's order"
        self._read += [f"classes: {brief(name)}, {how}" for name in found]
        in_order = [
            None if not columns else list(map(self._texts(columns[0]).__getitem__, order))
            for columns in (ids, found)
        ]
        return in_order[0], in_order[1], order

    def _aligned(
        self, values: Array, rows: list[str] | None, header: list[str]
    ) -> tuple[Array, list[str]]:
        """The columns in the order of the rows."""
        if rows is None or rows == [str(at) for at in range(len(header))] != sorted(header):
            return values, header
        spellings = names.Spellings(header)
        matches = [spellings.find(name) for name in rows]
        if header == [str(at) for at in range(len(rows))] and not all(matches):
            return values, rows
        if set(matches) != set(header):
            unmatched = [name for name, match in zip(rows, matches, strict=True) if match is None]
            raise InvalidInput(
                f"{self._table.name}: rows and columns must name the same classes. Only rows: "
                f"{listing(unmatched) or 'none'}. Only columns: "
                f"{listing([name for name in header if name not in matches]) or 'none'}."
            )
        places = {name: at for at, name in enumerate(header)}
        return values[:, [places[str(match)] for match in matches]], rows


def _ends_in_total(classes: Sequence[str], values: Any) -> bool:
    if (
        "total" not in names.key(classes[-1]).split("_")
        or values is None
        or isinstance(values[0], str)
    ):
        return False
    return bool(np.allclose(np.sum(values[:-1], axis=0), values[-1], rtol=0.01, atol=0.01))


def _refuse_near_twins(name: str, groups: Sequence[str]) -> None:
    spelled: dict[str, str] = {}
    for group in groups:
        if (other := spelled.setdefault(names.fold(group).rstrip("."), group)) != group:
            raise InvalidInput(
                f"{name} has the groups {listing([other, group])}. Spell them alike if they are "
                "one, and less alike if they are two."
            )


def _partition(texts: list[str]) -> list[int]:
    """The same for two columns that group the rows alike."""
    codes: dict[str, int] = {}
    return [codes.setdefault(text, len(codes)) for text in texts]


def _distinct(texts: list[str]) -> bool:
    return len(set(texts)) == len(texts)


def _from_json(name: str, document: Any, what: str) -> Table:
    """An object has the values and perhaps the classes, or else is keyed by class."""
    if isinstance(document, dict) and what in document:
        if options := document.keys() & {"lower_bound", "similarity", "scheme", "beta"}:
            raise InvalidInput(f"{name} sets {listing(options)}; give that as an option instead.")
        document = {key: document[key] for key in (what, "classes") if key in document}
    elif isinstance(document, dict):
        document = [
            {"class": key, **(value if isinstance(value, dict) else {what: value})}
            for key, value in document.items()
        ]
    return JsonTable(name, document, ["classes"])
