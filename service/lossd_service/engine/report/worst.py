"""The rows with the highest losses in each group. Among equals, the earliest."""

import json
from collections.abc import Callable, Mapping

import numpy as np

from lossd.models.base import Name
from lossd.tensors import Array
from lossd_service.engine.report.arrays import json_array
from lossd_service.engine.report.records import Records
from lossd_service.engine.report.tally import Groups

_COLUMNS = ("row", "loss", "label", "prediction", "confidence")


class WorstRows:
    """Holds candidates, and sorts them only once they are twice as many as it has to keep."""

    def __init__(self, most: int, records: Records, groups: Groups) -> None:
        self._most = most
        kept: Array | slice = slice(None) if most else slice(0)
        if groups.codes is None and 0 < most < len(records):
            kept = _highest(records.loss, records.row, most)
        columns = {name: getattr(records, name)[kept] for name in _COLUMNS}
        columns["group"] = (
            np.zeros(len(columns["row"]), np.int64) if groups.codes is None else groups.codes[kept]
        )
        self._pieces = [columns]
        self._sorted = False
        # The loss and row of each group's last place, once all of its places are taken.
        self._bar, self._bar_row = np.empty(0), np.empty(0, np.int64)

    def merge(self, other: "WorstRows", regroup: Array | None = None) -> None:
        for piece in other._pieces:
            group = piece["group"] if regroup is None else regroup[piece["group"]]
            kept = np.arange(len(group))
            if len(group) and group.max() < len(self._bar):
                kept = np.flatnonzero(piece["loss"] >= self._bar[group])
                tied = piece["loss"][kept] == self._bar[group[kept]]
                kept = kept[~tied | (piece["row"][kept] <= self._bar_row[group[kept]])]
            if len(kept):
                self._pieces.append(_take(piece | {"group": group}, kept))
                self._sorted = False
        sizes = [len(piece["row"]) for piece in self._pieces]
        if sum(sizes) > 2 * sizes[0]:
            self._sort()

    def name(self, ids_of: Callable[[Array], list[Name]]) -> None:
        """Gives every row its id."""
        columns = self._sort()
        columns["id"] = np.array(ids_of(columns["row"]), object)

    def move(self, by: int) -> None:
        """Numbers every row further on."""
        columns = self._sort()
        columns["row"] = columns["row"] + by
        self._bar_row += by

    def group(self, group: int) -> dict[str, Array]:
        columns = self._sort()
        return _take(columns, slice(*columns["group"].searchsorted([group, group + 1])))

    def to_arrays(self) -> dict[str, Array]:
        columns = self._sort()
        return columns | {"id": json_array(columns["id"].tolist())}

    def load(self, arrays: Mapping[str, Array]) -> None:
        ids = np.array(json.loads(arrays["id"].tobytes()), object)
        self._pieces, self._sorted = [{**arrays, "id": ids}], False
        self._sort()

    def _sort(self) -> dict[str, Array]:
        if not self._sorted:
            pieces = [{"id": np.full(len(piece["row"]), None)} | piece for piece in self._pieces]
            columns = {name: np.concatenate([p[name] for p in pieces]) for name in pieces[0]}
            order = np.lexsort((columns["row"], -columns["loss"], columns["group"]))
            group = columns["group"][order]
            place = np.arange(len(group)) - group.searchsorted(group)
            self._pieces, self._sorted = [_take(columns, order[place < self._most])], True
            last = _take(columns, order[place == self._most - 1])
            self._bar = np.full(group.max(initial=0) + 1, -np.inf)
            self._bar_row = np.zeros(len(self._bar), np.int64)
            self._bar[last["group"]], self._bar_row[last["group"]] = last["loss"], last["row"]
        return self._pieces[0]


def _highest(values: Array, keys: Array, most: int) -> Array:
    """Where the `most` highest values are. Among equals, the lowest keys win."""
    bar = np.partition(values, -most)[-most]
    candidates = np.flatnonzero(values >= bar)
    if len(candidates) == most:
        return candidates
    tied = values[candidates] == bar
    above, ties = candidates[~tied], candidates[tied]
    places = most - len(above)
    return np.concatenate([above, ties[np.argpartition(keys[ties], places - 1)[:places]]])


def highest_first(values: Array, most: int) -> Array:
    """Where the `most` highest values are, in order. Among equals, the earliest come first."""
    at = np.arange(len(values) if most else 0)
    if most < len(at):
        at = _highest(values, at, most)
    return at[np.lexsort((at, -values[at]))]


def _take(columns: Mapping[str, Array], at: Array | slice) -> dict[str, Array]:
    return {name: column[at] for name, column in columns.items()}
