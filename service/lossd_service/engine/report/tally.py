"""Sums by key that merge, and hold only the keys that occur."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lossd.tensors import Array

_FEWEST_PENDING = 1 << 14
_PIECE_COST = 256  # so that many tiny pieces are folded in too


@dataclass(frozen=True, slots=True)
class Groups:
    """Which of `count` groups each row is in: the values of a slice, or the one whole."""

    codes: Array | None = None
    count: int = 1

    def keys(self, inner: Array, width: int) -> Array:
        return inner if self.codes is None else self.codes * width + inner

    def sizes(self, rows: int) -> Array:
        if self.codes is None:
            return np.array([rows])
        return np.bincount(self.codes, minlength=self.count)

    def sums(self, values: Array, factors: Array | None = None) -> Array:
        """For each group, Σ values · factors."""
        if self.codes is not None:
            terms = values if factors is None else values * factors
            return np.bincount(self.codes, terms, self.count)
        # Not a dot product, for which BLAS would start threads beside ours.
        return np.array([values.sum() if factors is None else np.einsum("i,i", values, factors)])


def distinct(keys: Array) -> tuple[Array, Array]:
    """The distinct keys in order, and each key's position among them."""
    if keys.dtype.kind in "iu" and _are_dense(keys):
        keys = keys.astype(np.int64, copy=False)
        seen = np.bincount(keys) > 0
        return np.flatnonzero(seen), (seen.cumsum() - 1)[keys]
    return np.unique(keys, return_inverse=True)


def sum_by_key(keys: Array, columns: Sequence[Array | None] | Array) -> tuple[Array, Array]:
    """The distinct keys in order, and a row of sums for each column. None is a column of ones."""
    found = None
    if not _are_dense(keys):
        found, keys = np.unique(keys, return_inverse=True)
    counts = np.bincount(keys)
    seen = np.flatnonzero(counts)
    sums = [(counts if column is None else np.bincount(keys, column))[seen] for column in columns]
    return seen if found is None else found, np.array(sums, np.float64)


def _merged(keys: Array, sums: Array) -> tuple[Array, Array]:
    """`sum_by_key` for keys that lie in a few sorted stretches, which a stable sort only merges."""
    if _are_dense(keys):
        return sum_by_key(keys, sums)
    order = keys.argsort(kind="stable")
    first = np.diff(keys := keys[order], prepend=-1) != 0
    places = np.empty(len(keys), np.int64)
    places[order] = first.cumsum() - 1
    return keys[first], np.array([np.bincount(places, column) for column in sums])


def _are_dense(keys: Array) -> bool:
    """Whether a table of every key up to the largest costs less than sorting."""
    return not len(keys) or (int(keys.max()) < 4 * len(keys) + 1024 and int(keys.min()) >= 0)


class Tally:
    """Columns of sums under the keys group · width + inner. Whole numbers stay exact to 2^53.

    Merged pieces wait until they are as many as the rest, so a merge costs what it brings.
    """

    def __init__(self, width: int, keys: Array, sums: Array) -> None:
        """`keys` are distinct and in order."""
        self.width = width
        self._pieces = [(keys, sums)]
        self._pending = 0

    @classmethod
    def of(cls, width: int, keys: Array, columns: Sequence[Array | None]) -> "Tally":
        return cls(width, *sum_by_key(keys, columns))

    @classmethod
    def by_group(cls, columns: Sequence[Array] | Array) -> "Tally":
        """From sums that have a place for every group."""
        sums = np.array(columns, np.float64)
        return cls(1, np.arange(sums.shape[1]), sums)

    @property
    def nbytes(self) -> int:
        keys, sums = self._pieces[0]
        return 8 * (1 + len(sums)) * (len(keys) + self._pending)

    def merge(self, other: "Tally", regroup: Array | None = None) -> None:
        """`regroup` gives each of the other's groups its number here."""
        for keys, sums in other._pieces:
            groups = None if regroup is None else keys // self.width
            moved = keys if regroup is None else keys + (regroup[groups] - groups) * self.width
            self._pieces.append((moved, sums))
            self._pending += max(len(keys), _PIECE_COST)
        if self._pending > max(len(self._pieces[0][0]), _FEWEST_PENDING):
            self.totals()

    def totals(self) -> tuple[Array, Array]:
        if len(self._pieces) > 1:
            keys, sums = zip(*self._pieces, strict=True)
            self._pieces = [_merged(np.concatenate(keys), np.concatenate(sums, axis=1))]
            self._pending = 0
        return self._pieces[0]

    def group(self, group: int) -> tuple[Array, Array]:
        """One group's inner keys and their sums."""
        keys, sums = self.totals()
        start, stop = keys.searchsorted([group * self.width, (group + 1) * self.width])
        return keys[start:stop] - group * self.width, sums[:, start:stop]

    def to_arrays(self) -> dict[str, Array]:
        keys, sums = self.totals()
        return {"keys": keys, "sums": sums}

    def load(self, arrays: Mapping[str, Array]) -> None:
        self._pieces, self._pending = [(arrays["keys"], arrays["sums"])], 0
