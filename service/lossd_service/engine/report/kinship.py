"""What a similarity's kind says about its classes, beyond the matrix."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from lossd.models.registry import Definition, EntrySummary, GroupSimilarity, TreeSimilarity
from lossd.tensors import Array
from lossd_service.engine.ranges import RangeMaximum
from lossd_service.engine.taxonomy import read_taxonomy


@dataclass(frozen=True, slots=True)
class Kinship:
    kind: Literal["ordinal", "groups", "tree"] | None = None
    # Of each class: its position in the order, its group, or its position among the leaves.
    places: Array = field(default_factory=lambda: np.empty(0, np.int64))
    heights: RangeMaximum | None = None  # of the lowest common ancestor of two leaves

    def reordered(self, order: Array) -> "Kinship":
        return replace(self, places=self.places[order]) if self.kind else self

    @property
    def nbytes(self) -> int:
        return self.places.nbytes + (self.heights.nbytes if self.heights else 0)


def build_kinship(entry: EntrySummary, definition: Callable[[], Definition]) -> Kinship:
    """The definition is only fetched for the kinds that need it."""
    if entry.kind == "ordinal":
        return Kinship("ordinal", np.arange(entry.class_count))
    match definition() if entry.kind in ("groups", "tree") else None:
        case GroupSimilarity(groups=groups):
            last_member = {str(group): member for member, group in enumerate(groups)}
            return Kinship("groups", np.array([last_member[str(group)] for group in groups]))
        case TreeSimilarity(edges=edges, classes=classes):
            taxonomy = read_taxonomy(edges, classes)
            heights = RangeMaximum(taxonomy.meeting_heights.astype(np.int32))
            return Kinship("tree", taxonomy.positions, heights)
    return Kinship()
