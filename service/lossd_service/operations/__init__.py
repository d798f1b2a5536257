"""What lossd does, for any door. `Operations` is also the embedded client's transport."""

import os
import shutil
import tempfile
import weakref
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import NoReturn, cast

import torch

from lossd.api import Operation, ResultT
from lossd.calls import Call, OptionsT
from lossd.errors import InvalidInput, LossdError, Unavailable
from lossd_service.engine.backend import Backend, choose_kernel
from lossd_service.engine.kernels.rows import Kernel
from lossd_service.errors import Overloaded
from lossd_service.operations import charts, comparison, evaluation, files, registry, runs, scoring
from lossd_service.operations.catalogue import Catalogue
from lossd_service.operations.context import Context, Headroom
from lossd_service.readers.spool import DiskQuota, Spool, in_memory
from lossd_service.settings import Settings
from lossd_service.store.database import Database
from lossd_service.store.entries import EntryStore
from lossd_service.store.runs.ids import IdIndexes

HANDLERS = (
    scoring.HANDLERS
    | evaluation.HANDLERS
    | files.HANDLERS
    | registry.HANDLERS
    | runs.HANDLERS
    | charts.HANDLERS
    | comparison.HANDLERS
)

_ONE_PROCESS = (
    "An embedded client works only in the process that made it. Call embedded() in each process, "
    "or start `lossd serve` and share a Client."
)


class Operations:
    """Safe to call from many threads."""

    def __init__(
        self, settings: Settings, *, temporary: bool = False, kernel: Kernel | None = None
    ) -> None:
        self.settings = settings
        self.backend = Backend(kernel or choose_kernel(settings.device), settings.threads)
        data_dir = Path(tempfile.mkdtemp(prefix="lossd-")) if temporary else settings.data_dir
        id_indexes = IdIndexes(settings.id_cache_bytes)
        self.database = Database(data_dir, settings, on_loss=id_indexes.clear)
        self.catalogue = Catalogue(EntryStore(self.database), self.backend.device, settings)
        self.quota = DiskQuota(settings, self.database.data_dir)
        shared = self.backend, self.database, self.catalogue, id_indexes
        self._context = partial(Context, settings, *shared)
        self._process = os.getpid()
        self._release = weakref.finalize(
            self, _release, self._process, self.database, data_dir if temporary else None
        )

    def call(
        self,
        operation: Operation[OptionsT, ResultT],
        request: Call[OptionsT] | Iterable[Call[OptionsT] | LossdError],
        spool: Spool | None = None,
    ) -> ResultT:
        """`request` is one call or, for a batch, many. A `spool` keeps its memory in bounds."""
        if not self._release.alive:
            raise Unavailable("This client is closed; make a new one.")
        if self._process != os.getpid():  # threads and SQLite's locks do not survive a fork
            raise InvalidInput(_ONE_PROCESS)
        try:
            return cast(ResultT, HANDLERS[operation](self.context(spool), request))
        except (torch.OutOfMemoryError, MemoryError):
            pass  # leaving the handler frees what the traceback holds
        if self.backend.device.type == "cuda":
            self.catalogue.unload()
            torch.cuda.empty_cache()
        raise Overloaded("lossd ran out of memory; try again shortly, or send less at once.")

    def context(self, spool: Spool | None = None) -> Context:
        collect = spool.collect if spool else in_memory
        spool = spool or Spool(self.quota)
        return self._context(collect, spool.scratch, spool.reserve, Headroom(spool.reserve))

    def close(self) -> None:
        self.backend.close()
        self._release()

    def __reduce__(self) -> NoReturn:
        raise InvalidInput(_ONE_PROCESS)


def _release(process: int, database: Database, temporary_dir: Path | None) -> None:
    if process != os.getpid():
        return  # a forked child is ending, and its parent still needs the store
    database.close()
    if temporary_dir is not None:
        shutil.rmtree(temporary_dir, ignore_errors=True)
