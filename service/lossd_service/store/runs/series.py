"""Data that only grows at its end, kept as few pieces however small the additions are."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import sqlalchemy as sa

from lossd import wire
from lossd.tensors import Array, HostTensor
from lossd_service.store.schema import run_pieces

T = TypeVar("T")

_START = run_pieces.c.start
_OF_SERIES = (run_pieces.c.run_id == sa.bindparam("run")) & (
    run_pieces.c.series == sa.bindparam("named")
)
_BACKWARDS = sa.select(_START, run_pieces.c.stop).where(_OF_SERIES).order_by(_START.desc())
_LAST_SIZES = _BACKWARDS.add_columns(run_pieces.c.nbytes).limit(32)
_COVERING = _BACKWARDS.add_columns(run_pieces.c.data).where(sa.bindparam("at") >= _START).limit(1)
_TAKE_FROM = (
    run_pieces.delete()
    .where(_OF_SERIES, sa.bindparam("at") <= _START)
    .returning(_START, run_pieces.c.data)
)
_INSERT = run_pieces.insert()


def pack(arrays: Mapping[str, Array]) -> bytes:
    """As a safetensors file, the widest dtypes first so that every array is aligned."""
    ordered = sorted(arrays.items(), key=lambda item: -item[1].itemsize)
    return b"".join(wire.Body({name: HostTensor(array) for name, array in ordered}, {}))


def unpack(data: bytes) -> dict[str, Array]:
    return wire.load(np.frombuffer(data, np.uint8))[0]


def narrowed(values: Array) -> Array:
    """Integers in the smallest dtype that holds them."""
    if values.min(initial=0) < 0:
        return values
    return values.astype(np.min_scalar_type(values.max(initial=0)), copy=False)


class Piece(NamedTuple, Generic[T]):
    start: int
    stop: int
    value: T


class Series(ABC, Generic[T]):
    """A new piece absorbs those before it that are small, or at most twice its size.

    So sizes fall steeply towards the end, and each byte is rewritten only a few times.
    """

    small_bytes: int
    most_bytes: int  # that absorbing makes

    def __init__(self, connection: sa.Connection, run_id: int, name: str) -> None:
        self._connection = connection
        self._key = {"run": run_id, "named": name}
        self._just_wrote = 0  # bytes; a large batch does not take back the piece that it just wrote

    @abstractmethod
    def _encode(self, value: T) -> Mapping[str, Array]: ...

    @abstractmethod
    def _decode(self, arrays: dict[str, Array]) -> T: ...

    @abstractmethod
    def _join(self, values: Sequence[T]) -> T: ...

    def append(self, start: int, stop: int, value: T) -> Piece[T]:
        """Returns the series' last piece, of which `value` is now the end."""
        arrays = self._encode(value)
        if (first := self._absorbed_from(start, sum(a.nbytes for a in arrays.values()))) < start:
            taken = sorted(
                map(tuple, self._connection.execute(_TAKE_FROM, self._key | {"at": first}))
            )
            value = self._join([*(self._decode(unpack(data)) for _, data in taken), value])
            arrays, start = self._encode(value), first
        data = pack(arrays)
        key = {"run_id": self._key["run"], "series": self._key["named"], "start": start}
        self._connection.execute(_INSERT, key | {"stop": stop, "nbytes": len(data), "data": data})
        self._just_wrote = len(data)
        return Piece(start, stop, value)

    def covering(self, position: int) -> Piece[T]:
        start, stop, data = self._connection.execute(_COVERING, self._key | {"at": position}).one()
        assert position < stop
        return Piece(start, stop, self._decode(unpack(data)))

    def pieces(self, start: int, stop: int) -> Iterator[Piece[T]]:
        """Those that cover these positions, each read only when it is wanted."""
        while start < stop:
            yield (piece := self.covering(start))
            start = piece.stop

    def _absorbed_from(self, start: int, nbytes: int) -> int:
        if not start or 2 * nbytes > self.most_bytes or self._just_wrote > self.small_bytes:
            return start
        for earlier, _, size in self._connection.execute(_LAST_SIZES, self._key).all():
            if size > max(2 * nbytes, self.small_bytes) or size + nbytes > self.most_bytes:
                break
            start, nbytes = earlier, nbytes + size
        return start
