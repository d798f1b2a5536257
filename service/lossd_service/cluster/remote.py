"""A run on its server, as a worker deals with it."""

import tempfile
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import fields, replace
from typing import IO, Any

import numpy as np
import pyarrow as pa
import xxhash

from lossd import Client
from lossd.api import runs as api
from lossd.calls import Call
from lossd.errors import Conflict, InvalidInput, NotFound, TooLarge
from lossd.models.base import Options
from lossd.models.records import RecordOptions
from lossd.models.runs import Receipt, RunInfo
from lossd.tags import SLICE_PREFIX, Tag
from lossd.tensors import Array, HostTensor, Tensor
from lossd.transports import connect
from lossd_service.cluster.ledger import changed
from lossd_service.cluster.messages import Brief, Part
from lossd_service.engine.report.records import Records
from lossd_service.engine.runs.chunks import Chunk, as_text, filled, text_arrays
from lossd_service.operations.context import Context
from lossd_service.operations.files import FileJob
from lossd_service.operations.runs.files import run_call
from lossd_service.operations.runs.intake import Intake
from lossd_service.operations.runs.schemes import run_scheme
from lossd_service.operations.runs.staging import ScoredBatch, Staging
from lossd_service.store.runs.tables import Columns, Head, Progress, StoredRun


class _Unsummarised(Intake):
    """The server makes its own summary, of records that it has checked."""

    def _summary_of(self, chunks: Iterator[Chunk]) -> None:
        deque(chunks, maxlen=0)


class RemoteRun:
    def __init__(self, context: Context, brief: Brief) -> None:
        assert brief.run is not None
        assert brief.link is not None
        self._context, self._name, link = context, brief.run, brief.link
        with tempfile.NamedTemporaryFile(buffering=0) as authorities:
            authorities.write(brief.authorities or b"")
            self._transport = connect(
                link.url,
                token=brief.token or link.token,
                timeout=link.timeout,
                retries=link.retries,
                ca_file=authorities.name if brief.authorities else None,
            )

    def find(self) -> StoredRun | None:
        try:
            return _stored(self._transport.call(api.GET_RUN, Call(Options()).at(name=self._name)))
        except NotFound:
            return None

    def create(self, job: FileJob, found: StoredRun | None) -> StoredRun:
        def put_ordinal(name: str, count: int, r: float) -> str:
            return Client(transport=self._transport).similarities.ordinal(name, count, r).ref

        call = run_call(job, found, put_ordinal).at(name=self._name)
        run = _stored(self._transport.call(api.CREATE_RUN, call))
        run_scheme(self._context, run.options, run.weight_values, None)  # asks for its entries
        return replace(run, columns=None)  # it is for the server to hold a batch to those

    def intake(self, run: StoredRun, staging: Staging) -> Intake:
        return _Unsummarised(self._context, run, staging)

    def records(self, run: StoredRun, part: Part, batch: ScoredBatch) -> Call[RecordOptions]:
        """Equal row groups at different places in a file, or in unlike files, all count."""
        assert batch.columns is not None
        fingerprint = f"{batch.fingerprint} {part.identity.mark} {part.span}"
        options = RecordOptions(
            **dict(batch.columns),
            fingerprint=xxhash.xxh3_128_hexdigest(fingerprint.encode()),
            rows=batch.rows,
            rows_per_id=batch.rows_per_id or 1,
            from_logits=batch.has_logits,
            device=batch.device,
            run_created_at=run.head.created_at,
        )
        if not batch.count:  # its ignored rows still take their numbers
            return Call(options)
        return Call(options, _tensors(self._context, batch))

    def send(self, part: Part, batch_id: str, call: Call[RecordOptions]) -> Receipt:
        try:
            call = call.at(name=self._name, batch_id=batch_id)
            return self._transport.call(api.ADD_RECORDS, call)
        except (Conflict, InvalidInput, TooLarge) as error:
            if isinstance(error, Conflict) and error.row is None:
                raise changed(self._name, part) from None
            raise type(error)(f"{part.name}: {error}") from None

    def close(self) -> None:
        self._transport.close()


def _stored(info: RunInfo) -> StoredRun:
    """As `Intake` needs it here: every row is staged, and logits were judged for the whole job."""
    listed = ("name", "step", "similarity", "weights", "created_at", "updated_at")
    own: dict[str, Any] = {name: getattr(info, name) for name in listed}
    head = Head(id=0, keep_rows=True, progress=Progress(has_logits=True), headline=None, **own)
    columns = None
    if info.class_count:
        columns = Columns(class_count=info.class_count, classes=info.classes, label_rows=False)
    return StoredRun(head, info.options, info.weight_values, columns)


def _tensors(context: Context, batch: ScoredBatch) -> dict[str, Tensor]:
    """Each column end to end in a file, so that a shard of any size takes little memory."""
    assert batch.columns is not None
    present = {name for chunk in batch.chunks for name in _columns_in(chunk.records)}
    classes, rows = map(np.min_scalar_type, (batch.columns.class_count, batch.rows))
    dtypes = {"row": rows, "sample": rows, "label": classes, "prediction": classes, "rank": classes}
    slices: defaultdict[str, dict[str, int]] = defaultdict(dict)
    with ExitStack() as stack:
        files: dict[str, tuple[IO[bytes], np.dtype[Any]]] = {}

        def append(name: str, values: Array) -> None:
            if name not in files:
                dtype = dtypes.get(name, values.dtype)
                files[name] = stack.enter_context(context.scratch()), dtype
            file, dtype = files[name]
            file.write(np.ascontiguousarray(values, dtype).data)

        text_bytes = 0
        if batch.text_ids:
            append("offsets.ids", np.zeros(1, np.int64))
        for chunk in batch.chunks:
            for name in present:
                append(name, filled(chunk.records, name))
            for name, slicing in chunk.slices.items():
                numbers = [slices[name].setdefault(v, len(slices[name])) for v in slicing.values]
                append(SLICE_PREFIX + name, np.array(numbers, np.int32)[slicing.codes])
            if chunk.ids and batch.text_ids:
                text, offsets = text_arrays(as_text(chunk.ids.of()))
                append("text.ids", text)
                append("offsets.ids", offsets[1:] + text_bytes)
                text_bytes += len(text)
            elif chunk.ids:
                append("ids", chunk.ids.of().to_numpy())
        tensors = {name: _mapped(*each) for name, each in files.items()}
    for name, values in slices.items():
        tensors |= _text(values).tensors(SLICE_PREFIX + name)
    return tensors


def _columns_in(records: Records) -> list[str]:
    return [field.name for field in fields(records) if getattr(records, field.name) is not None]


def _mapped(file: IO[bytes], dtype: np.dtype[Any]) -> Tensor:
    file.flush()
    return HostTensor(np.memmap(file, dtype, "r") if file.tell() else np.empty(0, dtype))


def _text(values: Iterable[str]) -> Tag:
    text, offsets = text_arrays(pa.array(list(values), pa.large_string()))
    return Tag(None, HostTensor(text), HostTensor(offsets))
