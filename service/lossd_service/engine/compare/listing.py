"""The rows that a comparison names: those that flipped, and those that have no pair."""

from dataclasses import dataclass, field
from itertools import islice

import numpy as np

from lossd.models.base import Name
from lossd.models.comparison import Flips, Unmatched
from lossd.tensors import Array
from lossd_service.engine.compare.rows import KeyedRows, ids_of
from lossd_service.engine.compare.sides import Common

_NAMING = ("key", "check", "row", "label")


@dataclass(slots=True)
class Leaders:
    """Counts rows, and keeps the first few by their `order` column, and then by row."""

    most: int
    count: int = 0
    rows: KeyedRows = field(default_factory=lambda: KeyedRows({"key": np.empty(0, np.uint64)}))

    @classmethod
    def among(cls, most: int, rows: KeyedRows, at: Array, order: Array, **more: Array) -> "Leaders":
        """Of the rows `at`, for which `order` is given. `more` are columns of all rows."""
        first = _first(order, rows.columns["row"][at], most)
        columns = {name: rows.columns[name] for name in _NAMING if name in rows.columns} | more
        return cls(
            most,
            len(at),
            KeyedRows({**KeyedRows(columns)[at[first]].columns, "order": order[first]}),
        )

    def merge(self, other: "Leaders") -> None:
        self.count += other.count
        if other.rows:
            rows = KeyedRows.joined([self.rows, other.rows]) if self.rows else other.rows
            self.rows = rows[_first(rows.columns["order"], rows.columns["row"], self.most)]

    def column(self, name: str) -> Array:
        return self.rows.columns.get(name, np.empty(0, np.int64))


def _first(order: Array, rows: Array, most: int) -> Array:
    near = np.arange(len(order))
    if len(order) > most:
        near = np.flatnonzero(order <= np.partition(order, most)[most])
    return near[np.lexsort((rows[near], order[near]))[:most]]


class Listing:
    def __init__(self, common: Common, most: int) -> None:
        self._common, self._most = common, most
        self.broken, self.fixed, self.relabelled = (Leaders(most) for _ in range(3))
        self.alone = [Leaders(most), Leaders(most)]

    def note_flips(self, baseline: KeyedRows, candidate: KeyedRows) -> None:
        was, now = baseline.columns, candidate.columns
        right = [columns["label"] == columns["prediction"] for columns in (was, now)]
        more = {"was": was["prediction"], "now": now["prediction"]}
        more |= {"loss_was": was["cross_entropy"], "loss_now": now["cross_entropy"]}
        for leaders, sign, flipped in (
            (self.broken, -1, right[0] > right[1]),
            (self.fixed, 1, right[0] < right[1]),
        ):
            at = np.flatnonzero(flipped)
            rise = np.nan_to_num(more["loss_now"][at] - more["loss_was"][at])
            leaders.merge(Leaders.among(self._most, candidate, at, sign * rise, **more))

    def note_relabelled(self, baseline: KeyedRows, candidate: KeyedRows) -> None:
        self.relabelled.merge(self._earliest(candidate, was=baseline.columns["label"]))

    def note_alone(self, side: int, rows: KeyedRows) -> None:
        self.alone[side].merge(self._earliest(rows))

    def merge(self, other: "Listing") -> None:
        for ours, theirs in zip(self._all(), other._all(), strict=True):
            ours.merge(theirs)

    def without_flips(self) -> "Listing":
        self.broken, self.fixed = Leaders(self._most), Leaders(self._most)
        return self

    def tables(self) -> tuple[Flips, Flips, Unmatched]:
        """The broken rows, the fixed ones and the unmatched ones."""
        baseline, candidate = self._common.sides
        relabelled, (lost, new) = self.relabelled, self.alone
        by_id = baseline.has_ids and candidate.has_ids
        theirs = [leaders.rows for leaders in (self.broken, self.fixed, relabelled, new)]
        ids = iter(ids_of(candidate, theirs, by_id))
        broken, fixed, *unmatched = (list(islice(ids, len(rows))) for rows in theirs)
        return (
            self._flips(self.broken, broken),
            self._flips(self.fixed, fixed),
            Unmatched(
                id=[*unmatched[0], *ids_of(baseline, [lost.rows], by_id), *unmatched[1]],
                baseline_label=[
                    *self._names(0, relabelled, "was"),
                    *self._names(0, lost, "label"),
                    *[None] * len(new.rows),
                ],
                candidate_label=[
                    *self._names(1, relabelled, "label"),
                    *[None] * len(lost.rows),
                    *self._names(1, new, "label"),
                ],
            ),
        )

    def _all(self) -> list[Leaders]:
        return [self.broken, self.fixed, self.relabelled, *self.alone]

    def _earliest(self, rows: KeyedRows, **more: Array) -> Leaders:
        return Leaders.among(self._most, rows, np.arange(len(rows)), rows.columns["row"], **more)

    def _flips(self, leaders: Leaders, ids: list[Name | None]) -> Flips:
        return Flips(
            id=ids,
            row=leaders.column("row").tolist(),
            label=self._names(1, leaders, "label"),
            baseline=self._names(0, leaders, "was"),
            candidate=self._names(1, leaders, "now"),
            baseline_loss=leaders.column("loss_was").tolist(),
            candidate_loss=leaders.column("loss_now").tolist(),
        )

    def _names(self, side: int, leaders: Leaders, column: str) -> list[Name]:
        classes = self._common.classes(side, leaders.column(column))
        return [self._common.names[at] for at in classes.tolist()]
