"""What a file says about an entry, and how that meets the classes that a user names."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from lossd.keyed import in_class_order
from lossd.models.base import Name


@dataclass(frozen=True, slots=True)
class Defined:
    values: Any
    classes: list[Name] | int | None
    read: Sequence[str]  # what was read as what
    square: bool = False  # the columns are classes too

    def in_order(self, classes: list[Name] | int | None) -> Self:
        """Values with names of their own are reordered. Those without take these names."""
        if not (isinstance(classes, list) and isinstance(self.classes, list)):
            return replace(self, classes=self.classes or classes)
        rows = {name: at for at, name in enumerate(self.classes)}
        if not len(rows) == len(self.classes) == len(self.values):
            return self  # storing it says what is wrong
        order, _ = in_class_order("The file", rows, classes)
        values = np.array(self.values)[order]
        return replace(self, values=values[:, order] if self.square else values, classes=classes)

    def with_leaves(self, ids: Sequence[str] | None, classes: list[Name] | int | None) -> Self:
        """Where a tree's nodes are ids, its leaves get their names, and those are the classes."""
        nodes = {str(node) for edge in self.values for node in edge}
        if not (ids and isinstance(classes, list) and nodes >= set(ids)):
            return replace(self, classes=classes or self.classes)
        inner = {str(edge[0]) for edge in self.values}
        leaves = {node: name for node, name in zip(ids, classes, strict=True) if node not in inner}
        edges = [[leaves.get(str(node), node) for node in edge] for edge in self.values]
        return replace(self, values=edges, classes=list(leaves.values()))
