"""A cache of bounded size for values that never change."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar


class Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


T = TypeVar("T", bound=Sized)


class Cache:
    """Drops what was used longest ago. Callers that miss together share one load."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._lock = threading.Lock()
        self._held: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._loading: dict[Hashable, Future[Any]] = {}
        self.nbytes = 0

    def get(self, key: Hashable, load: Callable[[], T]) -> T:
        value: T
        with self._lock:
            if key in self._held:
                self._held.move_to_end(key)
                value, _ = self._held[key]
                return value
            mine: Future[T] = Future()
            shared = self._loading.setdefault(key, mine)
        if shared is not mine:
            # The other caller's failure may be its own, such as a name deleted under it.
            return self.get(key, load) if shared.exception() else shared.result()
        try:
            value = load()
        except BaseException as error:
            with self._lock:
                del self._loading[key]
            mine.set_exception(error)
            raise
        with self._lock:
            del self._loading[key]
            self._keep(key, value)
        mine.set_result(value)
        return value

    def _keep(self, key: Hashable, value: Sized) -> None:
        if (nbytes := value.nbytes) > self._capacity:
            return
        self._held[key] = value, nbytes
        self.nbytes += nbytes
        while self.nbytes > self._capacity:
            _, (_, freed) = self._held.popitem(last=False)
            self.nbytes -= freed
