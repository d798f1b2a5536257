"""One request's way through the server, whichever door it came in by."""

import asyncio
import logging
import random
import re
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any, Self, TypeAlias, TypeVar

from lossd.api import Operation, ResultT
from lossd.api.scoring import LOG_SOFTMAX, SCORE
from lossd.calls import Call
from lossd.errors import LossdError
from lossd.models.base import Result
from lossd.models.runs import Receipt
from lossd.models.scoring import BatchResult, LogSoftmax, Score
from lossd_service.gate.access import Access
from lossd_service.gate.admission import Admission, Ticket
from lossd_service.gate.metrics import Metrics
from lossd_service.operations import Operations
from lossd_service.readers.spool import REQUEST_MEMORY_BYTES, DiskQuota, Spool

T = TypeVar("T")
Request: TypeAlias = Call[Any] | Iterable[Call[Any] | LossdError]

log = logging.getLogger("lossd")

_REQUEST_ID = re.compile(r"[A-Za-z0-9._-]{1,64}")
_BASE_BYTES = 64 << 10
_STREAM_BYTES = 3 * REQUEST_MEMORY_BYTES  # held arrays, blocks in hand, and their rows
_BRIEF_BYTES = 16 << 10  # scored in less time than handing it to a thread takes
_BRIEF_BINARY_BYTES, _BRIEF_ROWS = 1280 << 10, 4096  # and so are the scores of a few long rows
_INLINE = (SCORE, LOG_SOFTMAX)


@dataclass(frozen=True)
class Gate:
    """What all requests share."""

    operations: Operations
    access: Access
    admission: Admission
    quota: DiskQuota
    metrics: Metrics

    @classmethod
    def before(cls, operations: Operations) -> Self:
        settings = operations.settings
        admission, quota = Admission(settings), operations.quota
        metrics = Metrics(operations, admission, quota)
        return cls(operations, Access(settings), admission, quota, metrics)


class Visit:
    """A door fills in `operation`, `status` and `received`. Leaving frees all, and logs a line."""

    def __init__(self, gate: Gate, door: str, request_id: str | None) -> None:
        offered = request_id is not None and _REQUEST_ID.fullmatch(request_id)
        self.id = str(request_id) if offered else f"{random.getrandbits(64):016x}"
        self.operation = "other"  # never the client's own text, which would flood the metrics
        self.status = "cancelled"
        self.received = 0
        self.quiet = False  # probes would drown the log
        self.spool = Spool(gate.quota, self._reserve)
        self._gate = gate
        self._door = door
        self._rows = 0
        self._started = time.perf_counter()
        self._ticket: Ticket | None = None
        self._work: asyncio.Future[Any] | None = None

    async def perform(
        self,
        operation: Operation[Any, Any],
        read: Callable[[], Request],
        reply: Callable[[Result], T],
        *,
        length: int | None,
        in_hand: bool,
        extra_bytes: int = 0,
    ) -> T:
        """Waits for admission, then reads, operates and replies without holding up the event loop.

        `length` is the body's, if known. Only a `read` whose body is `in_hand` never blocks.
        `extra_bytes` is the memory that it takes beyond a binary stream's.
        """
        await self.admit(length, extra_bytes)

        def work(request: Request | None = None) -> T:
            return reply(self.call(operation, read() if request is None else request))

        request = None
        brief = operation in _INLINE and (length or 0) <= _BRIEF_BYTES
        binary = operation is SCORE and not extra_bytes and (length or 0) <= _BRIEF_BINARY_BYTES
        if in_hand and (brief or binary):
            request = read()
            on_cpu = self._gate.operations.backend.device.type == "cpu"
            if on_cpu and not _names_entries(request) and (brief or _has_few_rows(request)):
                return work(request)
        return await self.on_thread(partial(work, request))

    async def admit(self, length: int | None, extra_bytes: int) -> None:
        """The first of the steps of `perform`, for a door that makes several calls."""
        streaming = _STREAM_BYTES if length is None else min(3 * length, _STREAM_BYTES)
        self._ticket = await self._gate.admission.admit(_BASE_BYTES + streaming + extra_bytes)

    async def on_thread(self, work: Callable[[], T]) -> T:
        assert self._ticket is not None
        self._work = running = asyncio.wrap_future(self._ticket.lane.threads.submit(work))
        return await asyncio.shield(running)

    def call(self, operation: Operation[Any, ResultT], request: Request) -> ResultT:
        result = self._gate.operations.call(operation, request, self.spool)
        self._rows += _rows_in(result) if operation.has_body else 0
        return result

    def crashed(self, error: BaseException) -> LossdError:
        """Logs a fault of lossd's own, and gives what the client may know of it."""
        log.error("Unexpected failure", exc_info=error, extra={"fields": {"id": self.id}})
        return LossdError(f"lossd failed unexpectedly; its log has the cause, under id {self.id}.")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._work is None or self._work.done():
            self._release()
        else:  # its thread still holds the memory
            self._work.add_done_callback(lambda work: self._release())
        seconds = time.perf_counter() - self._started
        door, operation, status = self._door, self.operation, self.status
        self._gate.metrics.record(door, operation, status, seconds, self._rows, self.received)
        fields = {"id": self.id, "door": door, "operation": operation, "status": status}
        sizes = {"ms": round(seconds * 1000, 2), "rows": self._rows, "bytes": self.received}
        level = logging.DEBUG if self.quiet else logging.INFO
        log.log(level, "request", extra={"fields": fields | sizes})

    def _reserve(self, nbytes: int) -> None:
        if self._ticket is not None:
            self._gate.admission.extend(self._ticket, nbytes)

    def _release(self) -> None:
        if self._work is not None and not self._work.cancelled():
            error = self._work.exception()
            # Its frames hold the request's buffers, in a cycle that would wait for the collector.
            while error is not None:
                error.__traceback__, error = None, error.__context__
        self._work = None
        self.spool.close()
        if self._ticket is not None:
            self._gate.admission.release(self._ticket)


def _has_few_rows(request: Any) -> bool:
    return bool(request.required("labels").size <= _BRIEF_ROWS)


def _names_entries(request: Any) -> bool:
    """Finding them takes the database, which may be slow."""
    fields = "similarity", "similarities", "weights"
    return any(getattr(request.options, field, None) for field in fields)


def _rows_in(result: Result) -> int:
    if isinstance(result, BatchResult):
        return sum(outcome.score.count for outcome in result.results if outcome.score)
    if isinstance(result, LogSoftmax):
        return result.log_probs.size // max(result.log_probs.shape[-1], 1)
    return result.count if isinstance(result, Score | Receipt) else 0
