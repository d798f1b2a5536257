"""The two runs, and what they have in common."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from lossd.errors import InvalidInput, listing
from lossd.models.base import Name
from lossd.tensors import Array
from lossd_service.engine.report.metrics import metrics_of
from lossd_service.engine.report.metrics.kinds import Basis, Metric
from lossd_service.engine.report.scheme import Scheme
from lossd_service.engine.report.summary import Summary
from lossd_service.engine.runs.chunks import Chunk


class Reader(Protocol):
    def __call__(self, *, ids: bool, slices: Sequence[str]) -> Iterator[Chunk]: ...


@dataclass(frozen=True, slots=True)
class Matrix:
    """What tells one similarity from another, whatever they are called."""

    content_hash: str
    by_name: bool  # else it goes by the position of the columns


@dataclass(frozen=True, slots=True)
class Side:
    name: str
    scheme: Scheme
    count: int
    has_ids: bool
    slice_names: Sequence[str]
    matrix: Matrix | None
    summary: Callable[[Sequence[str]], Summary]  # with these slices
    chunks: Reader | None  # None where the rows were not kept


class Common:
    """The classes of both runs, the baseline's first, and the metrics that they share."""

    def __init__(self, baseline: Side, candidate: Side) -> None:
        self.sides = baseline, candidate
        self.notes: dict[str, str] = {}
        self.names, self._columns = self._match_classes()
        theirs = {metric.name: metric for metric in metrics_of(candidate.scheme)}
        ours = {metric.name: metric for metric in metrics_of(baseline.scheme)}
        self.shown = [metric for name, metric in ours.items() if name in theirs]
        self.compared: list[Metric] = []
        for metric in self.shown:
            if obstacle := next(filter(None, map(self._obstacle, metric.depends_on)), None):
                self.notes[metric.name] = f"Not compared: {obstacle}."
            else:
                self.compared.append(metric)
        for side, own, others in ((baseline, ours, theirs), (candidate, theirs, ours)):
            note = f"Not compared: only {side.name} has it."
            self.notes |= {name: note for name in own if name not in others}

    def classes(self, side: int, columns: Array) -> Array:
        """One side's columns as positions in `names`."""
        return columns if side == 0 or self._columns is None else self._columns[columns]

    def _match_classes(self) -> tuple[Sequence[Name], Array | None]:
        baseline, candidate = self.sides
        ours, theirs = baseline.scheme.classes, candidate.scheme.classes
        counts = baseline.scheme.class_count, candidate.scheme.class_count
        sizes = f"{baseline.name} has {counts[0]:,} classes and {candidate.name} has {counts[1]:,}"
        if not (ours and theirs):
            named = ours or theirs
            if counts[0] != counts[1]:
                if named:
                    raise InvalidInput(f"{sizes}, and only one of them names its classes.")
                self.notes["classes"] = f"{sizes}; they are matched by position."
            return named.names if named else range(max(counts)), None
        extra = [name for name in theirs.names if str(name) not in ours.indices]
        if len(extra) == len(theirs):
            raise InvalidInput(
                f"The runs have no class in common: {baseline.name} has {listing(ours.names)}, "
                f"and {candidate.name} has {listing(theirs.names)}."
            )
        lacking = [name for name in ours.names if str(name) not in theirs.indices]
        if extra or lacking:
            self.notes["classes"] = (
                f"Only in {baseline.name}: {listing(lacking) or 'none'}. "
                f"Only in {candidate.name}: {listing(extra) or 'none'}."
            )
        places = ours.indices | {str(name): len(ours) + at for at, name in enumerate(extra)}
        columns = np.array([places[name] for name in theirs.indices])
        unmoved = np.array_equal(columns, np.arange(len(columns)))
        return [*ours.names, *extra], None if unmoved else columns

    def _obstacle(self, basis: Basis) -> str | None:
        baseline, candidate = (side.scheme for side in self.sides)
        if basis in ("bins", "epsilon"):
            ours, theirs = (getattr(scheme.options, basis) for scheme in (baseline, candidate))
            return None if ours == theirs else f"the runs differ in {basis} ({ours} and {theirs})"
        if self._same_matrix() or (basis == "kinship" and self._same_kinship()):
            return None
        if baseline.similarity_ref == candidate.similarity_ref:
            return f"{baseline.similarity_ref} names no classes, and the runs' columns differ"
        return (
            "the runs have different similarities "
            f"({baseline.similarity_ref} and {candidate.similarity_ref})"
        )

    def _same_matrix(self) -> bool:
        ours, theirs = (side.matrix for side in self.sides)
        return ours is not None and ours == theirs and (ours.by_name or self._columns is None)

    def _same_kinship(self) -> bool:
        """Whether the order, the groups or the tree is the same, however alike it makes classes."""
        ours, theirs = (side.scheme.kinship for side in self.sides)
        if ours.kind != theirs.kind or not len(ours.places) == len(theirs.places) == len(
            self.names
        ):
            return False
        places = ours.places[self.classes(1, np.arange(len(theirs.places)))]
        if ours.kind == "groups":
            pairs = np.unique(places * len(places) + theirs.places)
            return len(pairs) == len(np.unique(places)) == len(np.unique(theirs.places))
        if ours.heights and theirs.heights:
            leaves = np.arange(len(places) - 1)
            was, now = (
                heights.between(leaves, leaves + 1) for heights in (ours.heights, theirs.heights)
            )
            return np.array_equal(was, now) and np.array_equal(places, theirs.places)
        return np.array_equal(places, theirs.places)
