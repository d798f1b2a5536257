"""The one thing that lossd asks of the C library's allocator."""

import numpy as np


def keep_freed_memory() -> None:
    """Messages and blocks are fresh allocations, whose page faults would cost more than the work.

    glibc keeps freed memory up to twice the largest block that it has seen freed.
    """
    np.empty(16 << 20, np.uint8)
