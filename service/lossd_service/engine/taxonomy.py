"""A tree of classes, from (parent, child) pairs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lossd.errors import InvalidInput, brief, listing
from lossd.models.base import Name
from lossd.tensors import Array


@dataclass(frozen=True, slots=True)
class Taxonomy:
    positions: Array  # of each class, among the classes in depth-first order
    meeting_heights: Array  # of the lowest common ancestor of each two neighbours in that order
    root_height: int


def read_taxonomy(
    edges: Sequence[Sequence[Name]], classes: Sequence[Name] | int | None
) -> Taxonomy:
    """Nodes are told apart by their text, so 7 and "7" are one node."""
    parents: dict[str, str] = {}
    children: dict[str, list[str]] = {}
    for parent, child in (map(str, edge) for edge in edges):
        if child not in parents:
            parents[child] = parent
            children.setdefault(parent, []).append(child)
        elif parents[child] != parent:
            raise InvalidInput(
                f"edges: {brief(child)} has two parents, {listing([parents[child], parent])}. "
                "Each edge is (parent, child), and together they must form a tree."
            )
    nodes = _depth_first(parents, children)
    heights = dict.fromkeys(nodes, 0)
    for node in reversed(nodes[1:]):
        heights[parents[node]] = max(heights[parents[node]], heights[node] + 1)

    numbers = _number_classes([node for node in nodes if node not in children], classes)
    positions = np.empty(len(numbers), np.int64)
    meeting_heights: list[int] = []
    # Between two classes, the walk turns at their lowest common ancestor and never goes higher.
    highest = 0
    for node in nodes[1:]:
        highest = max(highest, heights[parents[node]])
        if node in numbers:
            positions[numbers[node]] = len(meeting_heights)
            meeting_heights.append(highest)
            highest = 0
    return Taxonomy(positions, np.array(meeting_heights[1:], np.float64), heights[nodes[0]])


def _depth_first(parents: dict[str, str], children: dict[str, list[str]]) -> list[str]:
    roots = [node for node in children if node not in parents]
    if len(roots) > 1:
        raise InvalidInput(
            f"edges: the tree has {len(roots):,} roots, {listing(roots)}. Join them under one."
        )
    nodes, waiting = [], roots
    while waiting:
        nodes.append(waiting.pop())
        waiting += children.get(nodes[-1], ())
    if unreached := sorted(parents.keys() - set(nodes)):
        raise InvalidInput(f"edges: there is a cycle at or above {listing(unreached)}.")
    return nodes


def _number_classes(leaves: list[str], classes: Sequence[Name] | int | None) -> dict[str, int]:
    if isinstance(classes, int) and classes > len(leaves):
        raise InvalidInput(f"classes is {classes:,}, but the tree has {len(leaves):,} leaves.")
    names = classes if isinstance(classes, Sequence) else range(classes or len(leaves))
    numbers = {str(name): number for number, name in enumerate(names)}
    known = set(leaves)
    if strangers := [name for name in numbers if name not in known]:
        if classes is None:
            raise InvalidInput(f"Pass classes: the leaves ({listing(leaves)}) in column order.")
        raise InvalidInput(f"classes must be leaves of the tree, but not so: {listing(strangers)}.")
    return numbers
