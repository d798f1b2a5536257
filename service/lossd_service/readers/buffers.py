"""Buffers for arriving bytes. Fresh memory costs more in page faults than scoring it does."""

import weakref
from collections import deque
from typing import Protocol

import numpy as np

from lossd.tensors import Array

BUFFER_BYTES = 4 << 20
_FEWEST_POOLED_BYTES = 256 << 10

_spare: deque[memoryview] = deque(maxlen=8)


class ByteSource(Protocol):
    def readinto(self, buffer: memoryview, /) -> int:
        """Fills the buffer, unless the bytes end first, and says how many came."""


def borrow(nbytes: int) -> Array:
    """Uninitialised bytes, which return to the pool when the last view of them is gone."""
    if not _FEWEST_POOLED_BYTES <= nbytes <= BUFFER_BYTES:
        return np.empty(nbytes, np.uint8)
    try:
        memory = _spare.pop()
    except IndexError:
        memory = np.empty(BUFFER_BYTES, np.uint8).data
    lent = np.frombuffer(memory, np.uint8, nbytes)
    weakref.finalize(lent, _spare.append, memory).atexit = False
    return lent
