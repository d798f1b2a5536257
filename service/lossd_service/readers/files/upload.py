"""Files in a request: a plain upload as a call, and a call's bytes as sources."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import accumulate, chain, count
from typing import Any, TypeVar

import numpy as np

from lossd.calls import Call, make_call
from lossd.errors import InvalidInput
from lossd.models.files import FileOptions
from lossd.tensors import Array, HostTensor, Tensor
from lossd_service.readers.buffers import BUFFER_BYTES, ByteSource, borrow
from lossd_service.readers.files.source import Source
from lossd_service.readers.spool import Spool

T = TypeVar("T")

UNNAMED = "The upload"


def uploaded(
    body: ByteSource, length: int | None, query: Mapping[str, Any], spool: Spool
) -> Call[FileOptions]:
    """A body that is nothing but a file. It is held whole, since Parquet is read from its end."""
    call = make_call(FileOptions, query)

    def pieces() -> Iterator[Array]:
        while nbytes := body.readinto((piece := borrow(BUFFER_BYTES)).data):
            yield piece[:nbytes]

    if length is None:
        data = spool.to_disk(pieces())
    else:
        data = spool.collect((length,), np.dtype(np.uint8), pieces())
    return Call(call.options, {**call.tensors, "file": spool.tensor(data)})


def sources_in(
    call: Call[FileOptions], reserve: Callable[[int], None] = lambda nbytes: None
) -> list[tuple[Source, Source | None]]:
    """Each file of predictions, with its file of labels if there is one."""
    options = call.options

    def split(field: str, called: str, names: Sequence[str], sizes: Sequence[int]) -> list[Source]:
        data = _as_bytes(field, call.required(field))
        sizes = sizes or [data.size]
        if sum(sizes) != data.size or len(names) not in (0, len(sizes)):
            raise InvalidInput(f"{field}_sizes must fit {field} and {field}name.")
        names = [_printable(name) for name in names] or [called] * len(sizes)
        spans = zip(names, sizes, accumulate(sizes), _in_turn(reserve), strict=False)
        return [Source.within(name, data, end - size, end, own) for name, size, end, own in spans]

    files = split("file", UNNAMED, options.filename, options.file_sizes)
    if "labels_file" not in call.tensors:
        return paired(files, None)
    labels = split("labels_file", "The labels", options.labels_filename, options.labels_file_sizes)
    return paired(files, labels)


def _in_turn(reserve: Callable[[int], None]) -> Iterator[Callable[[int], None]]:
    """A `reserve` for each file. The first stays open, and the others take each other's room."""
    taken: Counter[int] = Counter()
    charged = 0

    def of_file(number: int, nbytes: int) -> None:
        nonlocal charged
        taken[number] += nbytes
        if taken[number] > charged:
            reserve(taken[number] - charged)
            charged = taken[number]

    return chain([reserve], (partial(of_file, number) for number in count()))


def paired(files: Sequence[T], labels: Sequence[T] | None) -> list[tuple[T, T | None]]:
    if labels is None:
        return [(file, None) for file in files]
    if len(labels) != len(files):
        raise InvalidInput(
            f"There are {len(files):,} files of scores and {len(labels):,} of labels; "
            "give one file of labels for each."
        )
    return list(zip(files, labels, strict=True))


def _as_bytes(field: str, tensor: Tensor) -> Tensor:
    if tensor.dtype == np.uint8:
        return tensor
    values = tensor.whole() if tensor.dtype.kind in "iuf" else None  # as JSON gives them
    if values is None or not np.isin(values, np.arange(256)).all():
        raise InvalidInput(f"{field} must be bytes: a U8 tensor, or numbers from 0 to 255.")
    return HostTensor(values.astype(np.uint8))


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)
