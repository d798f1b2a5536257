"""The rows with the highest losses, among those of a class, a confusion or a slice."""

from collections.abc import Sequence

import numpy as np

from lossd.calls import Call
from lossd.errors import InvalidInput, brief, listing
from lossd.models.base import Name
from lossd.models.runs import WorstOptions
from lossd.models.tables import Worst
from lossd.tensors import Array
from lossd_service.engine.report import tables
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.worst import highest_first
from lossd_service.operations.context import Context
from lossd_service.operations.runs.views import viewing

_SHOWN = ("row", "loss", "label", "prediction", "confidence")


def get_worst(context: Context, call: Call[WorstOptions]) -> Worst:
    wanted = call.options
    with viewing(context, call.address["name"]) as [view]:
        scheme, pieces = view.scheme, view.kept()
        view.known_slices(wanted.where)
        classes = {
            field: _among(scheme, field, names)
            for field in ("label", "prediction")
            if (names := getattr(wanted, field)) is not None and view.count
        }
        best = {name: np.empty(0, np.int64) for name in (*_SHOWN, "id")}
        for chunk, id_numbers in pieces:
            records = chunk.records
            # Later rows lose ties, so only a higher loss can take a place.
            bar = best["loss"][-1] if len(best["loss"]) == wanted.limit else -np.inf
            at = np.flatnonzero(records.loss > bar)
            for field, is_wanted in classes.items():
                at = at[is_wanted[getattr(records, field)[at]]]
            if wanted.mistakes:
                at = at[records.label[at] != records.prediction[at]]
            for name, value in wanted.where.items():
                slicing = chunk.slicing(name)
                at = at[np.array([each == value for each in slicing.values])[slicing.codes[at]]]
            found = {name: getattr(records, name)[at] for name in _SHOWN}
            found["id"] = at if id_numbers is None else id_numbers[at]
            both = {name: np.concatenate([best[name], found[name]]) for name in best}
            order = highest_first(both["loss"], wanted.limit)
            best = {name: column[order] for name, column in both.items()}
        numbers = best["id"]
        named = view.has_ids and len(numbers)
        ids = view.ids_of(numbers).to_pylist() if named else [None] * len(numbers)
    return tables.worst(scheme, best | {"id": np.array(ids, object)})


def _among(scheme: Scheme, field: str, names: Sequence[Name]) -> Array:
    """For each class, whether it is one of `names`, which are read as labels are."""
    classes, chosen = scheme.classes, np.zeros(scheme.class_count, bool)
    for name in names:
        column = classes.indices.get(str(name)) if classes else None
        is_index = (
            isinstance(name, int) if classes else str(name).isdecimal() and len(str(name)) < 9
        )
        if column is None and is_index and not (classes and classes.are_integers):
            column = int(name)
        if column is None or not 0 <= column < scheme.class_count:
            known = listing(classes.names) if classes else f"0 to {scheme.class_count - 1}"
            raise InvalidInput(f"{field}: {brief(name)} is not one of the classes ({known}).")
        chosen[column] = True
    return chosen
