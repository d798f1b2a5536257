"""How lossd calls numba."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import numba

T = TypeVar("T")

_LOOPS: list[Callable[[], Any]] = []


def compiled(function: Callable[..., Any], signature: tuple[Any, ...], **options: Any) -> Any:
    """Compiled now, for use on many threads, and kept on disk where that is possible."""
    options |= {"nogil": True, "error_model": "numpy"}
    try:
        return numba.njit(signature, cache=True, **options)(function)
    except RuntimeError:  # nowhere to write the cache
        return numba.njit(signature, **options)(function)


def loop(*signature: Any, **options: Any) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Compiles a function for these types only: on its first call, or with `compile_loops`."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        build = functools.cache(lambda: compiled(function, signature, **options))
        _LOOPS.append(build)
        return lambda *arguments: build()(*arguments)  # noqa: PLW0108 - building must wait

    return decorate


def compile_loops() -> None:
    """Every `loop` that has been imported."""
    for build in _LOOPS:
        build()
