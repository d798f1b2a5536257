"""Tensors whose bytes come one after the other, read once from front to back while they arrive."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from lossd.calls import Call
from lossd.errors import InvalidInput
from lossd.models.base import Options
from lossd.models.scoring import SCORE_KINDS
from lossd.tensors import Array, Tensor
from lossd.wire import Slot
from lossd_service.readers.buffers import BUFFER_BYTES, ByteSource, borrow
from lossd_service.readers.spool import Spool

# Read front to back and only once, so never worth holding when they come last.
_STREAMED = (*SCORE_KINDS, "matrix", "vectors")
_ENTRY_MEMORY_PER_VALUE = 20  # as float32, as float64, and normalised


def take(source: ByteSource, nbytes: int) -> Array:
    buffer = borrow(nbytes)
    if source.readinto(buffer.data) < nbytes:
        raise InvalidInput("The body ends too early: it has fewer bytes than it announced.")
    return buffer


def pieces(source: ByteSource, nbytes: int) -> Iterator[Array]:
    """`take`, such that a mere claim of size costs nothing."""
    for start in range(0, nbytes, BUFFER_BYTES):
        yield take(source, min(BUFFER_BYTES, nbytes - start))


class TensorStream:
    """`slots` are in the order of their bytes, without gaps, and have distinct names."""

    def __init__(self, source: ByteSource, slots: Sequence[Slot], spool: Spool) -> None:
        self._source = source
        self._spool = spool
        self.reserve = spool.reserve
        self._position = 0
        self._end = slots[-1].stop if slots else 0
        self._unread = iter(slots)
        self._held: dict[str, Array] = {}

    def tensors(self, slots: Mapping[str, Slot]) -> dict[str, Tensor]:
        """One call's tensors, given in order. The last may still be on its way."""
        tensors: dict[str, Tensor] = {}
        for position, (name, slot) in enumerate(slots.items(), start=1):
            self._hold_all_before(slot)
            if slot.name not in self._held:
                if position == len(slots) and name in _STREAMED and slot.stop > slot.start:
                    tensors[name] = _Arriving(slot, self)
                    continue
                self._hold(slot)
            tensors[name] = self._spool.tensor(self._held.pop(slot.name))
        return tensors

    def finish(self, call: Call[Options] | None = None) -> None:
        """Reads to the end, and refuses a body that is longer or shorter than it claims.

        If one of `call`'s tensors is on its way, this is left to the reading of its last span.
        """
        if call and any(isinstance(tensor, _Arriving) for tensor in call.tensors.values()):
            return
        self._skip_to(self._end)
        if self._source.readinto(memoryview(bytearray(1))):
            raise InvalidInput("The body goes on after its last tensor.")

    def read_span(self, start: int, stop: int) -> Array:
        self._skip_to(start)
        span = take(self._source, stop - start)
        self._position = stop
        if stop == self._end:
            self.finish()  # before anything is stored or answered
        return span

    def spooled(self, slot: Slot) -> Tensor:
        array = self._read_whole(slot)
        if slot.stop == self._end:
            self.finish()
        return self._spool.tensor(array)

    def _hold_all_before(self, wanted: Slot) -> None:
        if wanted.name in self._held:
            return
        for slot in self._unread:
            if slot is wanted:
                return
            self._hold(slot)

    def _hold(self, slot: Slot) -> None:
        self._held[slot.name] = self._read_whole(slot)

    def _read_whole(self, slot: Slot) -> Array:
        self._skip_to(slot.start)
        dtype = np.dtype(np.uint8) if slot.dtype == bool else slot.dtype  # any byte may come
        typed = (piece.view(dtype) for piece in self._pieces(slot.stop - slot.start))
        return self._spool.collect(slot.shape, dtype, typed)

    def _skip_to(self, position: int) -> None:
        if position < self._position:
            raise RuntimeError("A stream cannot be read backwards.")
        for _ in self._pieces(position - self._position):
            pass

    def _pieces(self, nbytes: int) -> Iterator[Array]:
        for piece in pieces(self._source, nbytes):
            self._position += piece.nbytes
            yield piece


class _Arriving(Tensor):
    """A tensor whose bytes are still on their way. Spans must be asked for in order."""

    def __init__(self, slot: Slot, stream: TensorStream) -> None:
        super().__init__(slot.shape, slot.dtype)
        self._slot = slot
        self._stream = stream

    def read(self, start: int, stop: int) -> Array:
        offset, size = self._slot.start, self.dtype.itemsize
        return self._stream.read_span(offset + start * size, offset + stop * size).view(self.dtype)

    def whole(self) -> Array:
        self._stream.reserve(self.nbytes + _ENTRY_MEMORY_PER_VALUE * self.size)
        return super().whole()

    def reserve(self, start: int, stop: int) -> Callable[[], Array]:
        span = self.read(start, stop)
        return lambda: span

    def move_last(self, axis: int) -> Tensor:
        return self._stream.spooled(self._slot).move_last(axis)
