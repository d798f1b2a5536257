"""Similarity matrices, held in the least memory that their kind allows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch

from lossd.tensors import Array
from lossd_service.engine.ranges import RangeMaximum

_ROWS_AT_ONCE_ELEMENTS = 1 << 22


class Chain(NamedTuple):
    """The classes in a line, where two are as alike as the weakest link between them."""

    places: torch.Tensor  # of each class
    classes: torch.Tensor  # at each place
    links: torch.Tensor  # before each place and after the last; 0 at both ends

    @classmethod
    def of(cls, classes: torch.Tensor, neighbours: torch.Tensor) -> "Chain":
        return cls(classes.argsort(), classes, torch.nn.functional.pad(neighbours, (1, 1)))


class Similarity(ABC):
    """S[true class, other class] in float64, on one device."""

    size: int
    device: torch.device
    band: torch.Tensor | None = None  # 2C - 1 values, if row y is the C of them from C - 1 - y on
    chain: Chain | None = None
    in_bulk = False  # `rows` takes every core, and costs about as much for one row as for twenty

    @abstractmethod
    def rows(self, labels: torch.Tensor) -> torch.Tensor:
        """S[labels], as a new tensor."""

    @abstractmethod
    def pairs(self, labels: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
        """S[labels[i], others[i]] for classes that differ, without reading whole rows."""

    def log_rows(self, labels: torch.Tensor) -> torch.Tensor:
        return self.rows(labels).log_()

    def lookup(self, labels: Array) -> tuple[Array, Array]:
        """On the CPU: a table that holds the labels' rows, and where in it each one is."""
        distinct, positions = np.unique(np.maximum(labels, 0), return_inverse=True)
        return self.rows(torch.from_numpy(distinct)).contiguous().numpy(), positions

    def matrix(self) -> torch.Tensor:
        matrix = torch.empty(self.size, self.size, dtype=torch.float64, device=self.device)
        every = torch.arange(self.size, device=self.device)
        for labels in torch.split(every, max(1, _ROWS_AT_ONCE_ELEMENTS // self.size)):
            matrix[labels] = self.rows(labels)
        return matrix

    @property
    def nbytes(self) -> int:
        return bytes_held([self])


def bytes_held(similarities: Iterable[Similarity]) -> int:
    """What they share counts once."""

    def tensors(holders: Iterable[object]) -> Iterator[torch.Tensor]:
        for holder in holders:
            if isinstance(holder, Similarity):
                yield from tensors(vars(holder).values())
            elif isinstance(holder, Chain):
                yield from holder
            elif isinstance(holder, torch.Tensor):
                yield holder

    return sum({id(tensor): tensor.nbytes for tensor in tensors(similarities)}.values())


def rescale(similarities: torch.Tensor, lower_bound: float) -> torch.Tensor:
    """max(0, s - l) / (1 - l), in place."""
    if lower_bound:
        similarities.sub_(lower_bound).div_(1 - lower_bound)
    return similarities.clamp_(0, 1)


def _with_unit_diagonal(rows: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    return rows.scatter_(1, labels[:, None], 1.0)


class Dense(Similarity):
    def __init__(self, matrix: torch.Tensor) -> None:
        self.size, self.device = len(matrix), matrix.device
        self._matrix = matrix

    def rows(self, labels: torch.Tensor) -> torch.Tensor:
        return self._matrix.index_select(0, labels)

    def pairs(self, labels: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
        return self._matrix[labels, others]

    def lookup(self, labels: Array) -> tuple[Array, Array]:
        return self._matrix.numpy(), labels


class Tabulated(Dense):
    """Another similarity, written out so that its rows cost nothing."""

    def __init__(self, source: Similarity) -> None:
        super().__init__(source.matrix())
        self._source = source
        self.band = source.band

    def log_rows(self, labels: torch.Tensor) -> torch.Tensor:
        return self._source.log_rows(labels)  # the table may have underflowed


class Ordinal(Similarity):
    """Every row is a window on r^(C-1), ..., r, 1, r, ..., r^(C-1)."""

    def __init__(self, size: int, r: float, device: torch.device) -> None:
        self.size, self.device = size, device
        distances = torch.arange(1 - size, size, dtype=torch.float64, device=device).abs()
        self.band = self._powers = torch.pow(r, distances)
        log_r = math.log(r) if r else -math.inf
        self._log_powers = torch.where(distances == 0, 0.0, distances * log_r)

    def rows(self, labels: torch.Tensor) -> torch.Tensor:
        return self._windows(self._powers, labels)

    def pairs(self, labels: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
        return self._powers[self.size - 1 - labels + others]

    def log_rows(self, labels: torch.Tensor) -> torch.Tensor:
        return self._windows(self._log_powers, labels)

    def lookup(self, labels: Array) -> tuple[Array, Array]:
        return self._powers.unfold(0, self.size, 1).numpy()[::-1], labels

    def _windows(self, values: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return values.unfold(0, self.size, 1)[self.size - 1 - labels]


class Groups(Similarity):
    def __init__(self, groups: torch.Tensor, within: float) -> None:
        self.size, self.device = len(groups), groups.device
        self.groups = groups
        self._within = within
        in_line, classes = groups.sort(stable=True)
        self.chain = Chain.of(classes, (in_line[1:] == in_line[:-1]).double().mul_(within))

    def rows(self, labels: torch.Tensor) -> torch.Tensor:
        together = self.groups[labels, None] == self.groups
        return _with_unit_diagonal(together.double().mul_(self._within), labels)

    def pairs(self, labels: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
        return (self.groups[labels] == self.groups[others]).double().mul_(self._within)


class Embeddings(Similarity):
    def __init__(self, vectors: torch.Tensor, lower_bound: float) -> None:
        self.size, self.device = len(vectors), vectors.device
        # Scaled first, so that the squares of huge or tiny entries stay in range.
        units = vectors / torch.linalg.vector_norm(vectors, math.inf, dim=1, keepdim=True)
        units /= torch.linalg.vector_norm(units, dim=1, keepdim=True)
        self._units = units.T.contiguous().T  # a row or two times all is quicker so
        self._lower_bound = lower_bound
        self.in_bulk = vectors.is_cpu

    def rows(self, labels: torch.Tensor) -> torch.Tensor:
        cosines = self._units[labels] @ self._units.T
        return _with_unit_diagonal(rescale(cosines, self._lower_bound), labels)

    def pairs(self, labels: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
        step = max(1, _ROWS_AT_ONCE_ELEMENTS // self._units.shape[1])
        parts = zip(torch.split(labels, step), torch.split(others, step), strict=True)
        cosines = [torch.linalg.vecdot(self._units[a], self._units[b]) for a, b in parts]
        return rescale(torch.cat(cosines), self._lower_bound)


class Tree(Similarity):
    """Leaves in depth-first order, where two are as alike as the least alike neighbours between."""

    def __init__(self, neighbours: torch.Tensor) -> None:
        self.size, self.device = len(neighbours) + 1, neighbours.device
        self._to_previous = torch.nn.functional.pad(neighbours, (1, 0), value=1.0)
        self._to_next = torch.nn.functional.pad(neighbours, (0, 1), value=1.0)
        self.chain = Chain.of(torch.arange(self.size, device=self.device), neighbours)

    def rows(self, labels: torch.Tensor) -> torch.Tensor:
        leaves = torch.arange(self.size, device=self.device)
        after = torch.where(leaves > labels[:, None], self._to_previous, 1.0)
        before = torch.where(leaves < labels[:, None], self._to_next, 1.0)
        return torch.minimum(after.cummin(1).values, before.flip(1).cummin(1).values.flip(1))

    def pairs(self, labels: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
        least = -self._negated.between(labels.numpy(force=True), others.numpy(force=True))
        return torch.from_numpy(least).to(self.device)

    @cached_property
    def _negated(self) -> RangeMaximum:
        return RangeMaximum(-self._to_next[:-1].numpy(force=True))


class Rescaled(Similarity):
    """Another similarity, with a lower bound."""

    def __init__(self, source: Similarity, lower_bound: float) -> None:
        self.size, self.device, self.in_bulk = source.size, source.device, source.in_bulk
        self._source = source
        self._lower_bound = lower_bound
        if chain := source.chain:
            self.chain = chain._replace(links=rescale(chain.links.clone(), lower_bound))

    def rows(self, labels: torch.Tensor) -> torch.Tensor:
        return rescale(self._source.rows(labels), self._lower_bound)

    def pairs(self, labels: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
        return rescale(self._source.pairs(labels, others), self._lower_bound)


class Reordered(Similarity):
    """Another similarity, of which class `order[i]` is class i here."""

    def __init__(self, source: Similarity, order: Array) -> None:
        self.size, self.device, self.in_bulk = source.size, source.device, source.in_bulk
        self._source = source
        self._order = torch.tensor(order, device=source.device)
        if chain := source.chain:
            places = chain.places[self._order]
            self.chain = Chain(places, places.argsort(), chain.links)

    def rows(self, labels: torch.Tensor) -> torch.Tensor:
        return self._reorder(self._source.rows(self._order[labels]))

    def log_rows(self, labels: torch.Tensor) -> torch.Tensor:
        return self._reorder(self._source.log_rows(self._order[labels]))

    def pairs(self, labels: torch.Tensor, others: torch.Tensor) -> torch.Tensor:
        return self._source.pairs(self._order[labels], self._order[others])

    def _reorder(self, rows: torch.Tensor) -> torch.Tensor:
        return rows.gather(1, self._order.expand_as(rows))
