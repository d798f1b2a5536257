"""The largest of the values between two places, in constant time."""

import numpy as np

from lossd.tensors import Array


class RangeMaximum:
    """`gaps[i]` lies between place i and place i + 1."""

    def __init__(self, gaps: Array) -> None:
        # Level k holds the largest of the 2^k gaps from each place on.
        self._levels = np.tile(gaps, (max(1, len(gaps).bit_length()), 1))
        for level in range(1, len(self._levels)):
            below, half = self._levels[level - 1], 1 << (level - 1)
            np.maximum(below[:-half], below[half:], out=self._levels[level, :-half])
        self.nbytes = self._levels.nbytes

    def between(self, places: Array, others: Array) -> Array:
        """For places that differ."""
        start, stop = np.minimum(places, others), np.maximum(places, others)
        level = np.frexp(stop - start)[1].astype(np.int64) - 1
        largest: Array = np.maximum(
            self._levels[level, start], self._levels[level, stop - (1 << level)]
        )
        return largest
