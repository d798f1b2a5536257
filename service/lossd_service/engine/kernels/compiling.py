"""How lossd calls numba."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any], signature: tuple[Any, ...], **options: Any) -> Any:
    """Compiled now, for use on many threads, and kept on disk where that is possible."""
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(signature, cache=True, **options)(function)
    except RuntimeError:  # nowhere to write the cache
        return numba.njit(signature, **options)(function)
