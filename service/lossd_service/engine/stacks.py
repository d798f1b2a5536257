"""Several similarities over the same classes, laid out so that a kernel reads them in one pass."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np

from lossd.tensors import Array
from lossd_service.engine.similarities import Similarity, bytes_held

_MOST_VALUES = 1 << 26  # 256 MiB as float32


class Stack:
    """Row y of member k lies in `table` from `steps[k, 0] + y · steps[k, 1]` on."""

    def __init__(self, members: Sequence[Similarity]) -> None:
        self.members = members
        self._lengths = [m.size**2 if m.band is None else len(m.band) for m in members]
        self._starts = np.cumsum([0, *self._lengths])
        self.steps = np.array(
            [(0, m.size) if m.band is None else (m.size - 1, -1) for m in members]
        )
        self.steps[:, 0] += self._starts[:-1]
        self._tables: dict[np.dtype[Any], Array] = {}
        self._lock = threading.Lock()

    @property
    def fits(self) -> bool:
        """Whether the table is small enough to be made."""
        return sum(self._lengths) <= _MOST_VALUES

    def table(self, dtype: np.dtype[Any]) -> Array:
        """On the CPU, of shape (1, M). Reading it is most of the cost, which float32 halves."""
        with self._lock:
            if dtype not in self._tables:
                table = np.empty((1, self._starts[-1]), dtype)
                parts = np.split(table[0], self._starts[1:-1])
                for part, member in zip(parts, self.members, strict=True):
                    values = member.matrix() if member.band is None else member.band
                    part[:] = values.numpy().ravel()
                self._tables[dtype] = table
            return self._tables[dtype]

    @property
    def nbytes(self) -> int:
        """At the most: with a table in float32 and one in float64."""
        tables = (4 + 8) * sum(self._lengths) if self.fits else 0
        return tables + bytes_held(self.members)
