"""npy, npz and safetensors, whose arrays are read as columns along their leading axis."""

import io
import math
import zipfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy

from lossd import wire
from lossd.errors import InvalidInput, brief
from lossd.tensors import BFLOAT16, Array, Shape, widen
from lossd.transports.http_format import option_from_text
from lossd_service.readers.files import cells
from lossd_service.readers.files.records import common_length
from lossd_service.readers.files.source import Source
from lossd_service.readers.files.table import (
    BARE,
    PIECE_BYTES,
    SAMPLE_ROWS,
    Piece,
    Table,
    by_row,
    ready,
)
from lossd_service.settings import Settings

_MOST_ARRAYS = 4096
_CONVERTERS = {
    "torch": "import torch, safetensors.torch as st; x = torch.load(FILE, 'cpu'); "
    "st.save_file(x if isinstance(x, dict) else {'array': x}, 'out.safetensors')",
    "numpy": "import numpy as np; "
    "np.save('out.npy', np.load(FILE, allow_pickle=True)[MEMBER].tolist(), allow_pickle=False)",
    "pandas": "import pandas as pd; pd.DataFrame(pd.read_pickle(FILE)).to_parquet('out.parquet')",
}


@dataclass(frozen=True, slots=True)
class Stored:
    """An array in a file."""

    open: Callable[[], AbstractContextManager[IO[bytes]]]
    start: int
    shape: Shape
    dtype: np.dtype[Any]
    by_column: bool = False  # Fortran's order, which arrays from pandas have

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * self.dtype.itemsize

    def rows(self, file: IO[bytes], start: int, stop: int) -> Array:
        length, inner = (self.shape or (1,))[0], self.shape[1:]
        count, size = min(stop, length) - start, self.dtype.itemsize
        if not self.by_column:
            data = self._read(file, start * self.row_bytes, count * self.row_bytes)
            return np.frombuffer(data, self.dtype).reshape(count, *inner)
        offsets = ((column * length + start) * size for column in range(math.prod(inner)))
        data = b"".join(self._read(file, offset, count * size) for offset in offsets)
        return np.frombuffer(data, self.dtype).reshape(*inner[::-1], count).T

    def first(self, rows: int) -> Array:
        with self.open() as file:
            return self.rows(file, 0, rows)

    def _read(self, file: IO[bytes], offset: int, size: int) -> bytes:
        file.seek(self.start + offset)
        if len(data := file.read(size)) < size:
            raise EOFError(f"an array of shape {self.shape} ends early")
        return data


class ArraysTable(Table):
    """Arrays named as one of `options`, such as `classes`, are that option and no column."""

    def __init__(
        self,
        name: str,
        arrays: Mapping[str, Stored],
        metadata: Mapping[str, str],
        options: Collection[str],
        settings: Settings,
    ) -> None:
        stated = {key: option_from_text(metadata[key]) for key in metadata if key in options}
        self._arrays = {}
        for key, array in arrays.items():
            size = array.row_bytes * (math.prod(array.shape[:1]) if key in options else 1)
            settings.enforce("max_row_bytes", size, f"bytes at once in {brief(key)} of {name}")
            if key in options:
                values = widen(array.first(math.prod(array.shape[:1]))).reshape(array.shape)
                stated[key] = (values.astype(str) if values.dtype.kind == "S" else values).tolist()
            elif array.shape and array.row_bytes:
                self._arrays[key] = array
        budget = PIECE_BYTES // max(len(self._arrays), 1)
        sample = [
            cells.from_array(array.first(min(budget // array.row_bytes + 1, SAMPLE_ROWS)))
            for array in self._arrays.values()
        ]
        super().__init__(name, list(self._arrays), sample)
        self.named = list(self._arrays) != [BARE]
        self.stated = stated

    def pieces(
        self, columns: Sequence[str], numeric: Collection[str] = ()
    ) -> Iterator[Callable[[], Piece]]:
        arrays = {name: self._arrays[name] for name in columns}
        count = common_length(self.name, {name: array.shape[0] for name, array in arrays.items()})
        step = PIECE_BYTES // sum(max(array.row_bytes, 8) for array in arrays.values()) + 1
        with ExitStack() as stack:
            files = {name: stack.enter_context(array.open()) for name, array in arrays.items()}
            for start in range(0, count, step):
                found = {
                    name: cells.from_array(array.rows(files[name], start, start + step))
                    for name, array in arrays.items()
                }
                yield ready(Piece(found, by_row(self.name, start)))


def in_npy(source: Source) -> dict[str, Stored]:
    return {BARE: _described(source, source.opened, "")}


def in_npz(source: Source, settings: Settings) -> dict[str, Stored]:
    with source.opened() as file, zipfile.ZipFile(file) as archive:
        members = archive.infolist()
    if any(member.filename.endswith(".pkl") for member in members):
        raise refuse_pickle(source.name, "torch")
    if not 0 < len(members) <= _MOST_ARRAYS or any(m.filename[-4:] != ".npy" for m in members):
        raise InvalidInput(
            f"{source.name} is a zip archive or a workbook, not an npz file of up to "
            f"{_MOST_ARRAYS:,} arrays. Unpack it, or save the sheet as CSV."
        )
    total = sum(member.file_size for member in members)
    settings.enforce("max_unpacked_bytes", total, f"bytes in {source.name}")

    @contextmanager
    def opened(member: zipfile.ZipInfo, whole: bool = False) -> Iterator[IO[bytes]]:
        with source.opened() as file, zipfile.ZipFile(file) as zipped, zipped.open(member) as inner:
            yield io.BytesIO(inner.read(member.file_size)) if whole else inner

    arrays = {}
    for member in members:
        key = member.filename.removesuffix(".npy")
        which = f"[{brief(key)}]"
        array = _described(source, partial(opened, member), which)
        if array.by_column:  # rows then lie all over the member, and an archive cannot seek
            what = f"bytes of {brief(key)} in column order (save np.ascontiguousarray of it)"
            settings.enforce("max_json_bytes", member.file_size, what)
            source.reserve(member.file_size)
            array = _described(source, partial(opened, member, whole=True), which)
        arrays[key] = array
    return arrays


def in_safetensors(source: Source) -> tuple[dict[str, Stored], Mapping[str, str]]:
    with source.opened() as file:
        try:
            size = wire.header_length(file.read(wire.PREFIX_BYTES))
            header = wire.parse_header(file.read(size))
        except InvalidInput as error:
            raise InvalidInput(str(error).replace("The body", source.name)) from None
    start = wire.PREFIX_BYTES + size
    arrays = {
        s.name: Stored(source.opened, start + s.start, s.shape, s.dtype) for s in header.slots
    }
    return arrays, header.metadata


def refuse_pickle(name: str, writer: str, member: str = "") -> InvalidInput:
    convert = _CONVERTERS[writer].replace("FILE", repr(name)).replace("[MEMBER]", member)
    return InvalidInput(
        f"{name} holds a pickle, which lossd never loads because it can run code. "
        f"If you trust it, convert it in Python: {convert}"
    )


def _described(
    source: Source, opened: Callable[[], AbstractContextManager[IO[bytes]]], member: str
) -> Stored:
    with opened() as file:
        old = npy.read_magic(file) == (1, 0)
        shape, fortran, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(
            file
        )
        start = file.tell()
    if dtype.hasobject:
        raise refuse_pickle(source.name, "numpy", member)
    if dtype.kind not in "biufSU" and dtype != BFLOAT16:
        raise InvalidInput(f"{source.name} holds {brief(str(dtype))}, not plain numbers or text.")
    if min(shape, default=0) < 0:
        raise InvalidInput(f"{source.name} claims the impossible shape {brief(shape)}.")
    return Stored(opened, start, shape, dtype, fortran and len(shape) > 1)
