"""Several similarities over the same classes, laid out so that a kernel reads them in one pass."""

import threading
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from lossd.tensors import Array
from lossd_service.engine.similarities import Rescaled, Similarity, bytes_held

_MOST_VALUES = 1 << 26  # 256 MiB as float32
_CACHED_VALUES = 1 << 21


class Stack:
    """Its members are some similarities, and then `source` under each of some lower bounds.

    Row y of similarity k lies in `table` from `steps[k, 0] + y · steps[k, 1]` on. The lower bounds
    need no table: a kernel reads the source's row once, and applies each.
    """

    def __init__(
        self, tabled: Sequence[Similarity], source: Similarity | None, bounds: Sequence[float]
    ) -> None:
        self.members = [*tabled, *(Rescaled(source, bound) for bound in bounds if source)]
        self.source = source
        self.bounds = np.array([bounds], np.float64)
        self._tabled = tabled
        self._starts = np.cumsum(
            [0, *(m.size**2 if m.band is None else len(m.band) for m in tabled)]
        )
        steps = [(0, m.size) if m.band is None else (m.size - 1, -1) for m in tabled]
        self.steps = np.array(steps, np.int64).reshape(-1, 2)
        self.steps[:, 0] += self._starts[:-1]
        self._tables: dict[np.dtype[Any], Array] = {}
        self._lock = threading.Lock()

    @property
    def fits(self) -> bool:
        """Whether the table is small enough to be made."""
        return int(self._starts[-1]) <= _MOST_VALUES

    @property
    def outgrows_cache(self) -> bool:
        """Whether a block fetches its labels' part of the table from memory."""
        return self.fits and int(self._starts[-1]) > _CACHED_VALUES

    def table(self, dtype: np.dtype[Any]) -> Array:
        """On the CPU, of shape (1, M). Reading it is most of the cost, which float32 halves."""
        with self._lock:
            if dtype not in self._tables:
                table = np.empty((1, self._starts[-1]), dtype)
                for (start, stop), member in zip(pairwise(self._starts), self._tabled, strict=True):
                    values = member.matrix() if member.band is None else member.band
                    table[0, start:stop] = values.numpy().ravel()
                self._tables[dtype] = table
            return self._tables[dtype]

    @property
    def nbytes(self) -> int:
        """At the most: with a table in float32 and one in float64."""
        tables = (4 + 8) * int(self._starts[-1]) if self.fits else 0
        return tables + bytes_held(self.members)
