"""What a similarity's kind says about its classes, beyond the matrix."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from lossd.models.base import Name
from lossd.models.registry import Definition, EntrySummary, GroupSimilarity, TreeSimilarity
from lossd.seriation import MOST_MAPPED, seriate
from lossd.tensors import Array
from lossd_service.engine.ranges import RangeMaximum
from lossd_service.engine.similarities import Similarity
from lossd_service.engine.taxonomy import read_taxonomy

_BYTES_PER_GROUP = 200


@dataclass(frozen=True, slots=True)
class Kinship:
    kind: Literal["ordinal", "groups", "tree"] | None = None
    # Of each class: its position in the order, its group, or its position among the leaves.
    # Without a kind, and where the classes are few: its position in a heat map.
    places: Array = field(default_factory=lambda: np.empty(0, np.int64))
    heights: RangeMaximum | None = None  # of the lowest common ancestor of two leaves
    group_names: Mapping[int, Name] = field(default_factory=dict)  # by place

    def reordered(self, order: Array) -> "Kinship":
        return replace(self, places=self.places[order]) if len(self.places) else self

    def groups_of(self, columns: Array) -> list[Name | None]:
        places = self.places[columns] if self.group_names else columns
        return list(map(self.group_names.get, places.tolist()))

    @property
    def nbytes(self) -> int:
        names = _BYTES_PER_GROUP * len(self.group_names)
        return self.places.nbytes + names + (self.heights.nbytes if self.heights else 0)


def build_kinship(
    entry: EntrySummary, definition: Callable[[], Definition], similarity: Similarity
) -> Kinship:
    """The definition is only fetched for the kinds that need it."""
    if entry.kind == "ordinal":
        return Kinship("ordinal", np.arange(entry.class_count))
    match definition() if entry.kind in ("groups", "tree") else None:
        case GroupSimilarity(groups=groups):
            last_member = {str(group): member for member, group in enumerate(groups)}
            places = np.array([last_member[str(group)] for group in groups])
            return Kinship("groups", places, None, {at: groups[at] for at in last_member.values()})
        case TreeSimilarity(edges=edges, classes=classes):
            taxonomy = read_taxonomy(edges, classes)
            heights = RangeMaximum(taxonomy.meeting_heights.astype(np.int32))
            return Kinship("tree", taxonomy.positions, heights)
    if similarity.size > MOST_MAPPED:
        return Kinship()
    return Kinship(None, np.argsort(seriate(similarity.matrix().numpy(force=True))))
