"""Which format a file has: its first bytes say, and for text its extension may."""

import codecs
import json
import re
from collections.abc import Collection
from typing import Literal, TypeAlias

from lossd.errors import InvalidInput
from lossd_service.readers.files import arrays
from lossd_service.readers.files.delimited import DelimitedTable
from lossd_service.readers.files.parquet import ParquetTable
from lossd_service.readers.files.records import JsonLinesTable, JsonTable, read_document
from lossd_service.readers.files.source import GZIP, Source
from lossd_service.readers.files.table import Table
from lossd_service.settings import Settings

Format: TypeAlias = Literal["npy", "npz", "safetensors", "parquet", "json", "jsonl", "delimited"]

_HEAD_BYTES = 1 << 20
_BINARY: dict[Format, bytes] = {
    "npy": rb"\x93NUMPY",
    "npz": rb"PK(\x03\x04|\x05\x06)",
    "parquet": rb"PAR1[\x00-\x1f]",
    "safetensors": rb"....\0\0\0\0\{",
}


def open_table(
    source: Source,
    settings: Settings,
    *,
    expected: Collection[str] = (),
    options: Collection[str] = (),
    row_groups: range | None = None,
) -> Table:
    """`expected` are keys of names that mark a header; `options` those a file may state."""
    name = source.name
    match format_of(source):
        case "npy":
            return arrays.ArraysTable(name, arrays.in_npy(source), {}, options, settings)
        case "npz":
            return arrays.ArraysTable(name, arrays.in_npz(source, settings), {}, options, settings)
        case "safetensors":
            return arrays.ArraysTable(name, *arrays.in_safetensors(source), options, settings)
        case "parquet":
            return ParquetTable(source, settings, row_groups)
        case "json":
            return JsonTable(name, read_document(source, settings), options)
        case "jsonl":
            return JsonLinesTable(source, settings)
        case "delimited":
            return DelimitedTable(source, expected, settings)


def format_of(source: Source) -> Format:
    name = source.name
    extension = name.lower().removesuffix(".gz").rpartition(".")[2]
    with source.opened() as file:
        packed = file.read(len(GZIP)) == GZIP
    with source.unpacked() as file:
        head = file.read(_HEAD_BYTES)
    for found, signature in _BINARY.items():
        if re.match(signature, head, re.DOTALL):
            if packed:
                raise InvalidInput(f"{name} is gzipped {found}; only text may be. Unpack it.")
            return found
    if extension in ("pt", "pth"):
        raise arrays.refuse_pickle(name, "torch")
    if extension in ("pkl", "pickle") or re.match(rb"\x80[\x02-\x05]", head):
        raise arrays.refuse_pickle(name, "pandas")
    text = head.removeprefix(codecs.BOM_UTF8).strip()
    if not text and len(head) < _HEAD_BYTES:
        raise InvalidInput(f"{name} is empty.")
    if extension in _BINARY:
        raise InvalidInput(f"{name} does not begin as {extension} does, but as {head[:24]!r}.")
    if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise InvalidInput(f"{name} is UTF-16; save it as UTF-8.")
    if re.search(rb"[\x00-\x08]", head[:16]) or re.match(rb"BZh\d1AY|\x28\xb5|\x89HDF", head):
        raise InvalidInput(
            f"{name} is none of npy, npz, safetensors, Parquet, or CSV, TSV, JSON or JSON Lines "
            "in UTF-8, which may be gzipped."
        )
    if extension in ("jsonl", "ndjson") and not re.match(rb"\[\s*\{", text):
        return "jsonl"
    if extension == "json" or (text.startswith((b"{", b"[")) and extension not in ("csv", "tsv")):
        return "jsonl" if _has_a_value_per_line(text) else "json"
    return "delimited"


def _has_a_value_per_line(text: bytes) -> bool:
    first, *others = text.splitlines() or [b""]
    try:
        return bool(others) and json.loads(first) is not None
    except (ValueError, RecursionError):
        return False
