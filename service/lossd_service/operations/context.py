"""What an operation has to work with, and how it is tied to its declaration."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from io import BufferedRandom
from typing import Any, TypeAlias

from lossd.api import Operation, ResultT
from lossd.calls import Call, OptionsT
from lossd.errors import LossdError
from lossd.models.base import Result
from lossd_service.engine.backend import Backend
from lossd_service.engine.report.summary import Summary
from lossd_service.operations.catalogue import Catalogue
from lossd_service.readers.spool import Collect
from lossd_service.settings import Settings
from lossd_service.store.database import Database
from lossd_service.store.runs.ids import IdIndexes

_UNCHARGED_BYTES = 16 << 20  # so that a small request that was let in is not turned away later


class Headroom:
    """Memory for a request's summaries, which grow and replace each other. Its peak is charged."""

    def __init__(self, reserve: Callable[[int], None]) -> None:
        self._reserve = reserve
        self._peak = _UNCHARGED_BYTES

    def fit(self, *summaries: Summary | None) -> None:
        """These are held at once."""
        needed = sum(summary.memory_needed for summary in summaries if summary)
        if needed > self._peak:
            self._reserve(needed - self._peak)
            self._peak = needed


@dataclass(frozen=True, slots=True)
class Context:
    settings: Settings
    backend: Backend
    database: Database
    catalogue: Catalogue
    id_indexes: IdIndexes
    collect: Collect  # where this request's arrays of results go
    scratch: Callable[[], BufferedRandom]  # makes an empty file, under the spool's quota
    reserve: Callable[[int], None]  # call it before taking more memory than a stream does
    headroom: Headroom


Handlers: TypeAlias = dict[Operation[Any, Any], Callable[[Context, Any], Result]]


def handles(
    operation: Operation[OptionsT, ResultT], handler: Callable[[Context, Call[OptionsT]], ResultT]
) -> Handlers:
    """Pairs the two, so that the type checker sees that they fit."""
    return {operation: handler}


def handles_batch(
    operation: Operation[OptionsT, ResultT],
    handler: Callable[[Context, Iterable[Call[OptionsT] | LossdError]], ResultT],
) -> Handlers:
    return {operation: handler}
