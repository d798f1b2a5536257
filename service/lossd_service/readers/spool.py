"""Room for arrays that cannot be streamed: memory for a little, and disk under a quota for more."""

import io
import math
import mmap
import os
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from lossd.errors import Unavailable
from lossd.tensors import Array, HostTensor, Shape, Tensor
from lossd_service.errors import Overloaded
from lossd_service.settings import Settings

Collect: TypeAlias = Callable[[Shape, np.dtype[Any], Iterable[Array]], Array]
"""Joins pieces, in order, into one array of a shape and a dtype."""

REQUEST_MEMORY_BYTES = 32 << 20


def in_memory(shape: Shape, dtype: np.dtype[Any], pieces: Iterable[Array]) -> Array:
    array = np.empty(math.prod(shape), dtype)
    end = 0
    for piece in pieces:
        array[end : end + piece.size] = piece.reshape(-1)
        end += piece.size
    return array.reshape(shape)


class DiskQuota:
    """The spool's share of the disk, over all requests."""

    def __init__(self, settings: Settings, directory: Path) -> None:
        self.settings = settings
        self.directory = directory
        self.used = 0
        self._lock = threading.Lock()

    def take(self, nbytes: int) -> None:
        with self._lock:
            if self.used + nbytes > self.settings.max_spool_bytes:
                raise Overloaded("Other requests fill the spool; try again shortly.")
            self.used += nbytes

    def give_back(self, nbytes: int) -> None:
        with self._lock:
            self.used -= nbytes


class Spool:
    """One request's held arrays. Its files have no name, so not even a kill leaves them behind."""

    def __init__(
        self, quota: DiskQuota, reserve: Callable[[int], None] = lambda nbytes: None
    ) -> None:
        self.reserve = reserve  # call it before taking more memory than a stream does
        self._quota = quota
        self._in_memory = 0
        self._on_disk = 0
        self._maps: list[mmap.mmap] = []

    def collect(self, shape: Shape, dtype: np.dtype[Any], pieces: Iterable[Array]) -> Array:
        nbytes = math.prod(shape) * dtype.itemsize
        if self._in_memory + nbytes <= REQUEST_MEMORY_BYTES:
            self._in_memory += nbytes
            return in_memory(shape, dtype, pieces)
        self._check_room(nbytes)
        return self.to_disk(pieces).view(dtype).reshape(shape)

    def to_disk(self, pieces: Iterable[Array]) -> Array:
        """The pieces' bytes, however many they turn out to be."""
        with _disk_errors(), tempfile.TemporaryFile(dir=self._quota.directory) as file:
            for piece in pieces:
                self._take(piece.nbytes)
                file.write(piece.reshape(-1).view(np.uint8).data)
            file.flush()
            if not file.tell():
                return np.empty(0, np.uint8)
            self._maps.append(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        return np.frombuffer(self._maps[-1], np.uint8)

    def scratch(self) -> io.BufferedRandom:
        """An empty file, which counts against the quota until its taker closes it."""
        with _disk_errors(), tempfile.TemporaryFile(dir=self._quota.directory) as file:
            return io.BufferedRandom(_Scratch(os.dup(file.fileno()), self._take, self._give_back))

    def _take(self, nbytes: int) -> None:
        """Bytes are charged as they arrive, so that a mere claim of size costs others nothing."""
        self._check_room(nbytes)
        self._quota.take(nbytes)
        self._on_disk += nbytes

    def _give_back(self, nbytes: int) -> None:
        nbytes = min(nbytes, self._on_disk)  # a file may be closed after its spool
        self._quota.give_back(nbytes)
        self._on_disk -= nbytes

    def _check_room(self, nbytes: int) -> None:
        what = "bytes that cannot be streamed"
        self._quota.settings.enforce("max_spool_bytes", self._on_disk + nbytes, what)

    def tensor(self, array: Array) -> Tensor:
        """An array from `collect`, such that reading it through does not grow the process."""
        return _Spooled(array, self) if self._maps else HostTensor(array)

    def drop_pages(self) -> None:
        for mapped in self._maps:
            mapped.madvise(mmap.MADV_DONTNEED)

    def close(self) -> None:
        self._maps = []  # each closes with the last array that views it
        self._give_back(self._on_disk)


class _Scratch(io.FileIO):
    def __init__(
        self, descriptor: int, take: Callable[[int], None], give_back: Callable[[int], None]
    ) -> None:
        super().__init__(descriptor, "r+")
        self._take, self._give_back = take, give_back
        self._taken = 0

    def write(self, data: Any) -> int:
        if (more := self.tell() + memoryview(data).nbytes - self._taken) > 0:
            self._take(more)
            self._taken += more
        with _disk_errors():
            return super().write(data)

    def close(self) -> None:
        super().close()
        self._give_back(self._taken)
        self._taken = 0


@contextmanager
def _disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Unavailable(
            f"Cannot spool to disk, and nothing changed: {error.strerror}."
        ) from error


class _Spooled(HostTensor):
    def __init__(self, array: Array, spool: Spool) -> None:
        super().__init__(array)
        self._spool = spool

    def read(self, start: int, stop: int) -> Array:
        self._spool.drop_pages()
        return super().read(start, stop)

    def reserve(self, start: int, stop: int) -> Callable[[], Array]:
        self._spool.drop_pages()
        return super().reserve(start, stop)

    def move_last(self, axis: int) -> Tensor:
        return _Spooled(np.moveaxis(self._array, axis, -1), self._spool)
