"""A safetensors body, read once from front to back while it arrives."""

from collections.abc import Callable, Iterator, Mapping
from difflib import get_close_matches
from typing import Any

import numpy as np

from lossd import wire
from lossd.calls import Call, OptionsT
from lossd.errors import InvalidInput, LossdError, attempt, brief
from lossd.models.base import unknown
from lossd.models.scoring import SCORE_KINDS
from lossd.tensors import Array, Tensor
from lossd.transports.http_format import option_from_text
from lossd_service.readers.buffers import BUFFER_BYTES, ByteSource, borrow
from lossd_service.readers.json import MEMORY_PER_BYTE
from lossd_service.readers.spool import Spool
from lossd_service.settings import Settings

# Read front to back and only once, so never worth holding when they come last.
_STREAMED = (*SCORE_KINDS, "matrix", "vectors")
_ENTRY_MEMORY_PER_VALUE = 20  # as float32, as float64, and normalised
_FREE_HEADER_BYTES = 4096


class TensorBody:
    def __init__(
        self, source: ByteSource, length: int | None, spool: Spool, settings: Settings
    ) -> None:
        self._source = source
        self._spool = spool
        self.reserve = spool.reserve
        self._settings = settings
        self._position = 0
        size = wire.header_length(self._take(wire.PREFIX_BYTES).tobytes())
        settings.enforce("max_json_bytes", size, "bytes of header")
        text = b"".join(piece.tobytes() for piece in self._pieces(size))
        if size > _FREE_HEADER_BYTES:
            spool.reserve(MEMORY_PER_BYTE * size)
        self._header = wire.parse_header(text)
        expected = wire.PREFIX_BYTES + size + self._header.data_bytes
        if length not in (None, expected):
            raise InvalidInput(f"The body has {length:,} bytes, but its header says {expected:,}.")
        self._position = 0  # from here on, within the tensors' bytes
        self._unread = iter(self._header.slots)
        self._held: dict[str, Array] = {}

    def call(self, model: type[OptionsT], query: Mapping[str, Any]) -> Call[OptionsT]:
        slots = {slot.name: slot for slot in self._header.slots}
        call = self._call(model, slots, self._header.metadata, query)
        if not any(isinstance(tensor, _Arriving) for tensor in call.tensors.values()):
            self.finish()
        return call

    def calls(
        self, model: type[OptionsT], query: Mapping[str, Any]
    ) -> Iterator[Call[OptionsT] | LossdError]:
        """A batch's calls, whose tensors and options are named `0.logits`, `0.loss`, and so on.

        Each must be done with before the next is asked for.
        """
        slots: dict[str, dict[str, wire.Slot]] = {}
        for slot in self._header.slots:
            number, _, name = slot.name.partition(".")
            slots.setdefault(number, {})[name] = slot
        self._settings.enforce("max_batch_requests", len(slots), "requests in a batch")
        numbers = [str(number) for number in range(len(slots))]
        if strays := sorted(slots.keys() - set(numbers)):
            raise InvalidInput(
                "A batch's tensors are numbered from 0 without gaps, as 0.logits, 0.labels, "
                f"1.logits; found {brief(strays[0])}."
            )
        options: dict[str, dict[str, str]] = {number: {} for number in numbers}
        shared = {}
        for key, text in self._header.metadata.items():
            number, _, name = key.partition(".")
            if number in options:
                options[number][name] = text
            elif key in model.model_fields:
                shared[key] = text
        for number in numbers:
            yield attempt(self._call, model, slots[number], shared | options[number], query)
        self.finish()

    def finish(self) -> None:
        """Reads to the end, and refuses a body that is longer or shorter than it claims."""
        self._skip_to(self._header.data_bytes)
        if self._source.readinto(memoryview(bytearray(1))):
            raise InvalidInput("The body goes on after its last tensor.")

    def _call(
        self,
        model: type[OptionsT],
        slots: Mapping[str, wire.Slot],
        metadata: Mapping[str, str],
        query: Mapping[str, Any],
    ) -> Call[OptionsT]:
        model = model.variant({**metadata, **query})
        options = model.parse({**_options_in(metadata, model), **query})
        for name in slots:
            if name not in model.arrays:
                raise unknown("tensor", name, model.arrays)
        tensors: dict[str, Tensor] = {}
        for position, (name, slot) in enumerate(slots.items(), start=1):
            self._hold_all_before(slot)
            if slot.name not in self._held:
                if position == len(slots) and name in _STREAMED and slot.stop > slot.start:
                    tensors[name] = _Arriving(slot, self)
                    continue
                self._hold(slot)
            tensors[name] = self._spool.tensor(self._held.pop(slot.name))
        return Call(options, tensors)

    def _hold_all_before(self, wanted: wire.Slot) -> None:
        if wanted.name in self._held:
            return
        for slot in self._unread:
            if slot is wanted:
                return
            self._hold(slot)

    def _hold(self, slot: wire.Slot) -> None:
        self._held[slot.name] = self.read_whole(slot)

    def read_whole(self, slot: wire.Slot) -> Array:
        self._skip_to(slot.start)
        dtype = np.dtype(np.uint8) if slot.dtype == bool else slot.dtype  # any byte may come
        pieces = (piece.view(dtype) for piece in self._pieces(slot.stop - slot.start))
        return self._spool.collect(slot.shape, dtype, pieces)

    def read_span(self, start: int, stop: int) -> Array:
        self._skip_to(start)
        span = self._take(stop - start)
        if stop == self._header.data_bytes:
            self.finish()  # before anything is stored or answered
        return span

    def spooled(self, slot: wire.Slot) -> Tensor:
        array = self.read_whole(slot)
        if slot.stop == self._header.data_bytes:
            self.finish()
        return self._spool.tensor(array)

    def _skip_to(self, position: int) -> None:
        if position < self._position:
            raise RuntimeError("A stream cannot be read backwards.")
        for _ in self._pieces(position - self._position):
            pass

    def _pieces(self, nbytes: int) -> Iterator[Array]:
        for start in range(0, nbytes, BUFFER_BYTES):
            yield self._take(min(BUFFER_BYTES, nbytes - start))

    def _take(self, nbytes: int) -> Array:
        buffer = borrow(nbytes)
        if self._source.readinto(buffer.data) < nbytes:
            raise InvalidInput("The body is not valid safetensors: it ends too early.")
        self._position += nbytes
        return buffer


class _Arriving(Tensor):
    """A tensor whose bytes are still on their way. Spans must be asked for in order."""

    def __init__(self, slot: wire.Slot, body: TensorBody) -> None:
        super().__init__(slot.shape, slot.dtype)
        self._slot = slot
        self._body = body

    def read(self, start: int, stop: int) -> Array:
        offset, size = self._slot.start, self.dtype.itemsize
        return self._body.read_span(offset + start * size, offset + stop * size).view(self.dtype)

    def whole(self) -> Array:
        self._body.reserve(self.nbytes + _ENTRY_MEMORY_PER_VALUE * self.size)
        return super().whole()

    def reserve(self, start: int, stop: int) -> Callable[[], Array]:
        span = self.read(start, stop)
        return lambda: span

    def move_last(self, axis: int) -> Tensor:
        return self._body.spooled(self._slot).move_last(axis)


def _options_in(metadata: Mapping[str, str], model: type[OptionsT]) -> dict[str, Any]:
    """Files carry other programs' metadata too, so only a near miss of an option is an error."""
    options = {}
    for name, text in metadata.items():
        if name in model.model_fields:
            options[name] = option_from_text(name, text)
        elif get_close_matches(name[:100].lower(), model.model_fields, cutoff=0.85):
            raise unknown("option in the metadata,", name, model.model_fields)
    return options
