"""The caller's files as tensors of bytes, which are read a span at a time and never parsed here."""

import os
import stat
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from lossd.errors import InvalidInput, brief
from lossd.tensors import Array, Tensor

FilePath: TypeAlias = str | os.PathLike[str]
Paths: TypeAlias = FilePath | Iterable[FilePath]
Progress: TypeAlias = Callable[[int], object]


class FileBytes(Tensor):
    """Files end to end. `progress` is told the size of each span that is read."""

    def __init__(self, paths: Paths, progress: Progress | None = None) -> None:
        many = isinstance(paths, Iterable) and not isinstance(paths, str | bytes)
        self._paths = [_as_path(path) for path in (paths if many else [paths])]  # type: ignore[union-attr]
        self.names = [_name(path) for path in self._paths]
        self.sizes = [_size(path) for path in self._paths]
        self._ends = list(accumulate(self.sizes))
        self._progress = progress
        super().__init__((sum(self.sizes),), np.dtype(np.uint8))

    def read(self, start: int, stop: int) -> Array:
        span = np.empty(stop - start, np.uint8)
        position = start
        while position < stop:
            at = bisect_right(self._ends, position)
            end = min(stop, self._ends[at])
            try:
                with self._paths[at].open("rb") as file:
                    file.seek(position - self._ends[at] + self.sizes[at])
                    count = file.readinto(span[position - start : end - start].data)
            except OSError as error:
                raise InvalidInput(f"Cannot read {self.names[at]}: {error.strerror}.") from error
            if count < end - position:
                raise InvalidInput(f"{self.names[at]} became shorter while it was read.")
            position = end
        if self._progress:
            self._progress(len(span))
        return span


def file_arguments(
    paths: Paths, labels: Paths | None, progress: Progress | None
) -> Mapping[str, Any]:
    arguments: dict[str, Any] = {}
    for field, given in (("file", paths), ("labels_file", labels)):
        if given is not None:
            files = FileBytes(given, progress)
            if not files.names:
                raise InvalidInput("The list of files is empty.")
            arguments |= {field: files, f"{field}name": files.names, f"{field}_sizes": files.sizes}
    return arguments


def _as_path(path: object) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InvalidInput(f"Expected a file's path, not {brief(path)}. Arrays go to evaluate().")
    return Path(path)


def _name(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def _size(path: Path) -> int:
    try:
        status = path.stat()
    except (OSError, ValueError) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise InvalidInput(f"Cannot read {_name(path)}: {cause}.") from error
    if stat.S_ISDIR(status.st_mode):
        raise InvalidInput(f"{_name(path)} is a directory; name its files, as in {path / '*'}.")
    if not stat.S_ISREG(status.st_mode):
        raise InvalidInput(f"{_name(path)} is a pipe or a device; save it to a file first.")
    return status.st_size
