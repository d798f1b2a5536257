"""Per-class values that carry their own class names: dicts and pandas objects."""

from collections.abc import Mapping
from typing import Any

from lossd.convert import as_list, as_name, is_a
from lossd.errors import InvalidInput, listing


def in_class_order(field: str, values: Any, classes: Any) -> tuple[Any, Any]:
    """The values in the order of `classes`, and those classes: the values' own, if none are given.

    Position alone would be wrong without a sign: `value_counts()` sorts by frequency.
    """
    if isinstance(values, Mapping):
        keys = list(values)
    elif is_a(values, "pandas", "Series") or is_a(values, "pandas", "DataFrame"):
        keys = values.index.tolist()
    else:
        return values, classes
    try:
        keys = [as_name(key) for key in keys]
        classes = as_list(classes)
        names = [as_name(name) for name in classes] if isinstance(classes, list) else None
    except ValueError as error:
        raise InvalidInput(f"The class names of {field} are unusable: {error}.") from None

    indices = list(range(len(keys)))
    if set(keys) == set(indices) and set(keys) != set(names or ()):
        names = list(indices)
    elif names is None:
        if getattr(values, "name", None) in ("count", "proportion"):
            raise InvalidInput(
                f"{field} come from value_counts(), whose order is not the score columns'. "
                "Pass classes=[...] in column order."
            )
        names = classes = keys
    positions = {str(key): position for position, key in enumerate(keys)}
    if len(keys) != len(names) or positions.keys() != set(map(str, names)):
        raise InvalidInput(
            f"{field} has the keys {listing(keys)}, but classes are {listing(names)}."
        )
    order = [positions[str(name)] for name in names]
    if isinstance(values, Mapping):
        listed = list(values.values())
        return [listed[position] for position in order], classes
    return values.iloc[order].to_numpy(), classes


def square_in_class_order(matrix: Any, classes: Any) -> tuple[Any, Any]:
    """The same for a data frame whose columns, and perhaps whose rows, are named."""
    if not is_a(matrix, "pandas", "DataFrame") or matrix.shape[0] != matrix.shape[1]:
        return matrix, classes
    unnamed = list(range(len(matrix)))
    if list(matrix.columns) == unnamed:
        matrix = matrix.set_axis(matrix.index, axis="columns")
    elif list(matrix.index) == unnamed:
        matrix = matrix.set_axis(matrix.columns, axis="index")
    _, classes = in_class_order("matrix", matrix.columns.to_series(), classes)
    rows, _ = in_class_order("matrix", matrix, classes)
    columns, _ = in_class_order("matrix", type(matrix)(rows.T, index=matrix.columns), classes)
    return columns.T, classes
