"""A safetensors body, read once from front to back while it arrives."""

from collections.abc import Iterator, Mapping
from difflib import get_close_matches
from typing import Any

from lossd import wire
from lossd.calls import Call, OptionsT
from lossd.errors import InvalidInput, LossdError, attempt, brief
from lossd.models.base import unknown
from lossd.transports.http_format import option_from_text
from lossd_service.readers.buffers import ByteSource
from lossd_service.readers.json import MEMORY_PER_BYTE
from lossd_service.readers.spool import Spool
from lossd_service.readers.stream import TensorStream, pieces, take
from lossd_service.settings import Settings

_FREE_HEADER_BYTES = 4096


class TensorBody:
    def __init__(
        self, source: ByteSource, length: int | None, spool: Spool, settings: Settings
    ) -> None:
        self._settings = settings
        size = wire.header_length(take(source, wire.PREFIX_BYTES).tobytes())
        settings.enforce("max_json_bytes", size, "bytes of header")
        text = b"".join(piece.tobytes() for piece in pieces(source, size))
        if size > _FREE_HEADER_BYTES:
            spool.reserve(MEMORY_PER_BYTE * size)
        self._header = wire.parse_header(text)
        expected = wire.PREFIX_BYTES + size + self._header.data_bytes
        if length not in (None, expected):
            raise InvalidInput(f"The body has {length:,} bytes, but its header says {expected:,}.")
        self._stream = TensorStream(source, self._header.slots, spool)

    def call(self, model: type[OptionsT], query: Mapping[str, Any]) -> Call[OptionsT]:
        slots = {slot.name: slot for slot in self._header.slots}
        call = self._call(model, slots, self._header.metadata, query)
        self._stream.finish(call)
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
        self._stream.finish()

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
            if not model.takes_tensor(name):
                raise unknown("tensor", name, model.arrays)
        return Call(options, self._stream.tensors(slots))


def _options_in(metadata: Mapping[str, str], model: type[OptionsT]) -> dict[str, Any]:
    """Files carry other programs' metadata too, so only a near miss of an option is an error."""
    options = {}
    for name, text in metadata.items():
        if name in model.model_fields:
            options[name] = option_from_text(text)
        elif get_close_matches(name[:100].lower(), model.model_fields, cutoff=0.85):
            raise unknown("option in the metadata,", name, model.model_fields)
    return options
