"""Where a file's bytes come from, and how text is cut into blocks of whole lines."""

import codecs
import gzip
import io
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, Self, cast

import numpy as np
import pyarrow as pa

from lossd.errors import InvalidInput, LossdError
from lossd.tensors import Array, Tensor
from lossd_service.settings import Settings

GZIP = b"\x1f\x8b"
TEXT_BLOCK_BYTES = 4 << 20
_DAMAGE = OSError, EOFError, ValueError, RuntimeError, zlib.error, zipfile.BadZipFile


@dataclass(frozen=True, slots=True)
class Source:
    name: str  # for messages, and for its extension; never opened
    open: Callable[[], IO[bytes]]  # a new seekable file each time
    reserve: Callable[[int], None] = lambda nbytes: None  # before taking much memory

    @classmethod
    def within(
        cls, name: str, tensor: Tensor, start: int, stop: int, *reserve: Callable[[int], None]
    ) -> Self:
        """A span of a tensor of bytes: an upload, or the caller's own file."""
        return cls(name, lambda: cast(IO[bytes], _Span(tensor, start, stop)), *reserve)

    @contextmanager
    def opened(self) -> Iterator[IO[bytes]]:
        """Whatever a parser raises in here is put down to the file."""
        try:
            with self.open() as file:
                yield file
        except LossdError:
            raise
        except (*_DAMAGE, pa.ArrowException) as error:
            cause = " ".join(str(error).split())[:200].rstrip(".")
            raise InvalidInput(f"{self.name} is damaged or cut short: {cause}.") from error

    @contextmanager
    def unpacked(self) -> Iterator[IO[bytes]]:
        with self.opened() as file:
            packed = file.read(len(GZIP)) == GZIP
            file.seek(0)
            yield cast(IO[bytes], gzip.GzipFile(fileobj=file)) if packed else file


@dataclass(frozen=True, slots=True)
class Lines:
    text: bytes
    first: int  # the number of the first line, counted from 1
    ends: int  # how many line ends the text holds


def blocks_of_lines(source: Source, settings: Settings, *, quoted: bool) -> Iterator[Lines]:
    """The whole file. With `quoted`, a block ends outside quotes."""
    with source.unpacked() as file:
        line, total = 1, 0
        text = file.read(TEXT_BLOCK_BYTES).removeprefix(codecs.BOM_UTF8)
        while text:
            more = file.read(TEXT_BLOCK_BYTES)
            newline = b"\n" if b"\n" in text or more.startswith(b"\n") else b"\r"
            end = _last_line_end(text, newline, quoted) if more else len(text)
            if end:
                total += end
                if isinstance(file, gzip.GzipFile):
                    settings.enforce("max_unpacked_bytes", total, f"bytes in {source.name}")
                block = text[:end]
                yield Lines(block, line, ends := _count(block, newline))
                line += ends
            what = f"bytes in line {line} of {source.name}"
            settings.enforce("max_row_bytes", len(text) - end, what)
            text = text[end:] + more


def _last_line_end(text: bytes, newline: bytes, quoted: bool) -> int:
    last = end = text.rfind(newline) + 1
    if quoted and b'"' in text:
        quotes = _count(text[:end], b'"')
        while quotes % 2 and end:
            before = text.rfind(newline, 0, max(text.rfind(b'"', 0, end), 0)) + 1
            quotes -= text.count(b'"', before, end)
            end = before
    return end or last  # a lone quote, as in 5", opens nothing


def _count(text: bytes, character: bytes) -> int:
    """Several times as quick as `bytes.count`."""
    return int(np.count_nonzero(np.frombuffer(text, np.uint8) == ord(character)))


class _Span(io.RawIOBase):
    def __init__(self, tensor: Tensor, start: int, stop: int) -> None:
        self._tensor = tensor
        self._start = start
        self._size = stop - start
        self._position = 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            raise OSError("an offset lies before its start")
        self._position = position
        return position

    def read(self, size: int | None = -1) -> bytes:
        return self.read_buffer(self._size if size is None or size < 0 else size).tobytes()

    def readinto(self, buffer: Any) -> int:
        found = self.read_buffer(len(buffer))
        buffer[: len(found)] = found.data
        return len(found)

    def read_buffer(self, size: int) -> Array:
        """A read without a copy, under the name that pyarrow looks for."""
        start = min(self._position, self._size)
        self._position = min(start + size, self._size)
        return self._tensor.read(self._start + start, self._start + self._position)
