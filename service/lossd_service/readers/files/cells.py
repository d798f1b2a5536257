"""A column's cells as numbers or as text, whichever type the file gave them."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lossd.errors import TooLarge, brief
from lossd.tensors import Array, widen
from lossd_service.readers.files.names import tidy

Cells: TypeAlias = Any  # a pyarrow array

NUMBER = r"^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf(inity)?|nan)$"
_LIST = r'(?s)^\s*\[[\s"]*[+-]?(\.?\d|inf|nan).*\]\s*$'  # as pandas writes a list into a cell
UNREADABLE = pa.ArrowException, UnicodeDecodeError
_TEXTS = pa.string(), pa.large_string(), pa.binary(), pa.large_binary()
_MOST_TEXT_BYTES = 256 << 20
_FLOATS = pa.float64(), pa.float32()


class Fault(Exception):
    """One cell is unusable."""

    def __init__(self, offset: int, cause: str) -> None:
        self.offset = offset
        self.cause = cause


def require(fine: Any, cause: str, shown: Cells | None = None) -> None:
    fine = np.asarray(fine)
    if not fine.all():
        offset = int(fine.argmin())
        value = None if shown is None else shown[offset].as_py()
        raise Fault(offset, cause.format(brief(value)))


def from_array(array: Array) -> Cells:
    """One cell for each index of the leading axis, without a copy."""
    flat = widen(np.require(array, array.dtype.newbyteorder("="), ["C", "A"])).reshape(-1)
    if flat.dtype.kind in "iuf":
        buffers = [None, pa.py_buffer(flat)]
        cells = pa.Array.from_buffers(pa.from_numpy_dtype(flat.dtype), flat.size, buffers)
    else:
        cells = pa.array(flat)
    for length in reversed(array.shape[1:]):
        cells = pa.FixedSizeListArray.from_arrays(cells, length)
    return cells


def plain(cells: Cells) -> Cells:
    """Without the wrappers that say nothing about the values."""
    if isinstance(cells, pa.ChunkedArray):
        cells = cells.chunk(0) if cells.num_chunks == 1 else cells.combine_chunks()
    if isinstance(cells, pa.ExtensionArray):
        cells = cells.storage
    if not isinstance(cells, pa.DictionaryArray):
        return cells
    if cells.dictionary.type in _TEXTS:
        lengths = pc.binary_length(cells.dictionary).take(cells.indices)
        if (nbytes := pc.sum(lengths).as_py() or 0) > _MOST_TEXT_BYTES:
            raise TooLarge(f"{len(cells):,} cells of a column unpack to {nbytes:,} bytes of text.")
    return cells.dictionary_decode()


def is_numeric(cells: Cells) -> bool:
    kind = cells.type
    return bool(pa.types.is_floating(kind) or pa.types.is_integer(kind) or kind == pa.bool_())


def is_list(cells: Cells) -> bool:
    if isinstance(cells, pa.ListArray | pa.LargeListArray | pa.FixedSizeListArray):
        return True
    if cells.type not in _TEXTS:
        return False
    return bool(_mask(pc.match_substring_regex(cells[:8], _LIST, ignore_case=True)).any())


def text(cells: Cells) -> Cells:
    """Trimmed strings, with "" for a missing one."""
    if pa.types.is_nested(cells.type):
        raise Fault(0, "holds a list where one value belongs")
    try:
        strings = cells.cast(pa.string())
    except pa.ArrowInvalid:
        valid = [value is None or _is_utf8(value) for value in cells.to_pylist()]
        require(valid, "is not UTF-8 text; save the file as UTF-8")
        raise
    return pc.utf8_trim_whitespace(strings.fill_null("") if strings.null_count else strings)


def _is_utf8(value: bytes) -> bool:
    return value.decode(errors="ignore").encode() == value


def coded(cells: Cells) -> tuple[Array, list[str]]:
    """The distinct texts, and each cell's position among them."""
    encoded = text(cells).dictionary_encode()
    return _values(encoded.indices), [tidy(name) for name in encoded.dictionary.to_pylist()]


def filled(cells: Cells) -> Cells:
    strings = text(cells)
    require(_values(pc.binary_length(strings)) > 0, "is empty")
    return strings


def numbers(cells: Cells, decimal: str) -> Array:
    """A number for each cell, or an array for each list."""
    if cells.null_count:
        require(_mask(cells.is_valid()), "is empty")
    if is_numeric(cells):
        return _values(cells)
    if is_list(cells):
        return _rows(cells, decimal)
    strings = filled(cells)
    values, fine = _parsed(strings, decimal)
    mark = "comma" if decimal == "," else "point"
    require(fine, f"holds {{}}, which is not a plain number with a decimal {mark}", strings)
    return values


def integers(cells: Cells) -> Array | None:
    """The cells, if the file itself says that they are integers."""
    return _values(cells) if pa.types.is_integer(cells.type) and not cells.null_count else None


def lenient_numbers(cells: Cells, decimal: str) -> Array | None:
    """With NaN for a few empty or broken cells; None for a column of something else."""
    if is_numeric(cells):
        floats = cells.cast(pa.float64(), safe=False)
        return _values(floats.fill_null(np.nan) if floats.null_count else floats)
    try:
        strings = text(cells)
    except (Fault, *UNREADABLE):
        return None
    values, fine = _parsed(strings, decimal)
    return (
        values if 2 * fine.sum() >= np.count_nonzero(_values(pc.binary_length(strings))) else None
    )


def are_floats(cells: Cells) -> bool:
    return not cells.null_count and cells.type in _FLOATS


def matrix(columns: Sequence[Cells]) -> Array:
    """Columns of floats side by side. Arrow does this five times as fast as numpy."""
    batch = pa.RecordBatch.from_arrays(columns, [""] * len(columns))
    return np.asarray(batch.to_tensor(row_major=True).to_numpy())


def _parsed(strings: Cells, decimal: str) -> tuple[Array, Array]:
    if decimal == ".":
        with suppress(pa.ArrowInvalid):
            return _values(strings.cast(pa.float64())), np.ones(len(strings), bool)
    # The other mark is a decimal one too, except where it could group thousands.
    grouped = rf"^[+-]?[1-9]\d{{0,2}}[{'.' if decimal == ',' else ','}]\d{{3}}$"
    strings = pc.replace_substring_regex(pc.replace_substring(strings, "−", "-"), grouped, "?")
    strings = pc.replace_substring(strings, ",", ".")
    fine = _mask(pc.match_substring_regex(strings, NUMBER, ignore_case=True))
    values = np.full(len(strings), np.nan)
    values[fine] = _values(strings.take(from_array(np.flatnonzero(fine))).cast(pa.float64()))
    return values, fine


def _rows(cells: Cells, decimal: str) -> Array:
    if not pa.types.is_nested(cells.type):
        inside = pc.utf8_trim(pc.replace_substring(filled(cells), ",", " "), '[] \t\r\n"')
        cells, decimal = pc.ascii_split_whitespace(pc.replace_substring(inside, '"', "")), "."
    if not len(cells):
        return np.empty((0, 0))
    lengths = _values(pc.list_value_length(cells))
    width = int(lengths[0])
    require(lengths > 0, "is empty")
    require(lengths == width, f"holds {{}} values, and others {width}", from_array(lengths))
    try:
        inner = numbers(plain(cells.flatten()), decimal)
    except Fault as fault:
        raise Fault(fault.offset // width, f"at {fault.offset % width} {fault.cause}") from None
    return inner.reshape(len(cells), width, *inner.shape[1:])


def _values(cells: Cells) -> Array:
    """Of numbers without nulls. `to_numpy` would import pandas, which takes longer than a file."""
    if cells.type == pa.bool_():
        cells = cells.cast(pa.uint8())
    return np.from_dlpack(cells)


def _mask(cells: Cells) -> Array:
    return _values(cells.fill_null(False) if cells.null_count else cells).view(bool)
