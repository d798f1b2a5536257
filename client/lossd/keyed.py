"""Per-class values that carry their own class names: dicts and pandas objects."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from lossd.convert import as_list, as_names, is_a
from lossd.errors import InvalidInput, listing
from lossd.models.base import Name


def in_class_order(field: str, values: Any, classes: Any) -> tuple[Any, Any]:
    """The values in the order of `classes`, and those classes: the values' own, if none are given.

    Position alone would be wrong without a sign: `value_counts()` sorts by frequency.
    """
    is_table = is_a(values, "pandas", "Series") or is_a(values, "pandas", "DataFrame")
    if not (is_table or isinstance(values, Mapping)):
        return values, classes
    if is_table and is_a(classes, "pandas", "Series") and classes.index.equals(values.index):
        return values.to_numpy(), classes  # two columns of one table, however it was sorted

    keys = _names(field, values.index.tolist() if is_table else list(values))
    classes = classes if classes is None else _listed(classes)
    names = _names(field, classes) if isinstance(classes, list) else None
    series_name = values.name if is_a(values, "pandas", "Series") else None
    is_tally = isinstance(values, Counter) or series_name in ("count", "proportion")
    if is_table and not is_tally and values.index.name is None:
        _refuse_row_numbers(field, keys, names)

    if _are_indices(keys) and set(keys) != set(names or ()):
        names = list(range(len(keys)))
    elif names is None:
        if is_tally:
            raise InvalidInput(
                f"{field} are a tally, whose order is not the score columns'. "
                "Pass classes=[...] in column order."
            )
        if classes not in (None, len(keys)):
            raise InvalidInput(f"classes is {classes!r}, but {field} has the keys {listing(keys)}.")
        names = classes = keys
    order = _order(field, keys, names)
    if is_table:
        return values.to_numpy()[order], classes
    listed = list(values.values())
    return [listed[position] for position in order], classes


def square_in_class_order(matrix: Any, classes: Any) -> tuple[Any, Any]:
    """The same for a data frame whose columns, or rows, or both, are named."""
    if not is_a(matrix, "pandas", "DataFrame") or matrix.shape[0] != matrix.shape[1]:
        return matrix, classes
    rows, columns = (_names("matrix", axis.tolist()) for axis in matrix.axes)
    unnamed = list(range(len(matrix)))
    if not (_are_indices(rows) and _are_indices(columns)):
        rows, columns = (
            columns if rows == unnamed else rows,
            rows if columns == unnamed else columns,
        )
    in_columns, classes = in_class_order("matrix", {name: name for name in columns}, classes)
    by_row = matrix.to_numpy()[_order("matrix", rows, in_columns)]
    return by_row[:, _order("matrix", columns, in_columns)], classes


def _listed(classes: Any) -> Any:
    try:
        return as_list(classes)
    except ValueError as error:
        raise InvalidInput(f"classes: {error}.") from None


def _names(field: str, keys: list[Any]) -> list[Name]:
    try:
        return as_names(keys)
    except ValueError as error:
        raise InvalidInput(f"The class names of {field} are unusable: {error}.") from None


def _are_indices(keys: Sequence[Name]) -> bool:
    return set(keys) == set(range(len(keys)))


def _order(field: str, keys: Sequence[Name], names: Sequence[Name]) -> list[int]:
    """Where each of `names` is among the keys."""
    positions = {str(key): position for position, key in enumerate(keys)}
    if len(keys) != len(names) or positions.keys() != set(map(str, names)):
        raise InvalidInput(
            f"{field} has the keys {listing(keys)}, but classes are {listing(names)}."
        )
    return [positions[str(name)] for name in names]


def _refuse_row_numbers(field: str, keys: list[Name], names: list[Name] | None) -> None:
    """Sorting or filtering a table leaves its old row numbers, which look just like classes."""
    if keys == names or not all(isinstance(key, int) for key in keys):
        return
    untouched, match = keys == list(range(len(keys))), set(keys) == set(names or ())
    if untouched == match:
        raise InvalidInput(
            f"The index of {field} ({listing(keys)}) could be classes or row numbers. "
            "Pass .to_dict() to read it by its index, or .to_numpy() to read it by position."
        )
