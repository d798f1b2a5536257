"""What a similarity's kind says about its classes, beyond the matrix."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from lossd.models.registry import Definition, GroupSimilarity, OrdinalSimilarity, TreeSimilarity
from lossd.tensors import Array
from lossd_service.engine.definitions import declared_classes
from lossd_service.engine.ranges import RangeMaximum
from lossd_service.engine.taxonomy import read_taxonomy


@dataclass(frozen=True, slots=True)
class Kinship:
    kind: Literal["ordinal", "groups", "tree"] | None = None
    # Of each class: its position in the order, its group, or its position among the leaves.
    places: Array = field(default_factory=lambda: np.empty(0, np.int64))
    heights: RangeMaximum | None = None  # of the lowest common ancestor of two leaves

    def reordered(self, order: Array) -> "Kinship":
        return replace(self, places=self.places[order])

    @property
    def nbytes(self) -> int:
        return self.places.nbytes + (self.heights.nbytes if self.heights else 0)


def build_kinship(definition: Definition) -> Kinship:
    match definition:
        case OrdinalSimilarity():
            return Kinship("ordinal", np.arange(declared_classes(definition) or 0))
        case GroupSimilarity(groups=groups):
            last_member = {str(group): member for member, group in enumerate(groups)}
            return Kinship("groups", np.array([last_member[str(group)] for group in groups]))
        case TreeSimilarity(edges=edges):
            taxonomy = read_taxonomy(edges, definition.classes)
            heights = RangeMaximum(taxonomy.meeting_heights.astype(np.int32))
            return Kinship("tree", taxonomy.positions, heights)
    return Kinship()
