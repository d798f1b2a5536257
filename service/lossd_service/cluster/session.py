"""One job's hold on a cluster: its tasks, and the parcels that each worker gets once."""

import asyncio
import threading
import uuid
import weakref
from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Any, Self

import distributed

from lossd.errors import Unavailable

_MAKING = threading.Lock()


class Parcel(distributed.WorkerPlugin):  # type: ignore[misc]
    """Dask hands a plugin to every worker, also to a later one, and never shows what it holds."""

    def __init__(self, value: object) -> None:
        self.value = value
        self.job: Any = None

    def teardown(self, worker: Any) -> None:
        if self.job is not None:
            self.job.close()


class _Janitor(distributed.SchedulerPlugin):  # type: ignore[misc]
    """Takes back the parcels of a driver that has died."""

    def __init__(self, job: str, owner: str) -> None:
        self._job = job
        self._owner = owner

    def remove_client(self, scheduler: Any, client: str) -> None:
        if client == self._owner:
            self._sweeping = asyncio.ensure_future(self._sweep(scheduler))

    async def _sweep(self, scheduler: Any) -> None:
        for name in [name for name in scheduler.worker_plugins if name.startswith(self._job)]:
            with suppress(OSError):
                await scheduler.unregister_worker_plugin(None, name)
        scheduler.remove_plugin(self._job)


def _perform(job: str, step: str, *arguments: object) -> object:
    """Imports late, so that neither the driver nor the scheduler loads torch."""
    from lossd_service.cluster.worker import WorkerJob

    plugins = distributed.get_worker().plugins

    def parcels() -> list[Any]:
        return [plugin.value for name, plugin in list(plugins.items()) if name.startswith(job)]

    if (first := plugins.get(f"{job}-0")) is None:
        raise CancelledError("The job is over.")
    with _MAKING:
        first.job = first.job or WorkerJob(first.value, parcels)
    return getattr(first.job, step)(*arguments)


class Session:
    def __init__(self, dask: Any) -> None:
        self.dask = dask
        self.name = f"lossd-{uuid.uuid4().hex}"
        self._parcels: list[str] = []
        self._futures: weakref.WeakSet[Any] = weakref.WeakSet()
        self._subjects: dict[object, str] = {}

    def send(self, value: object) -> None:
        self._parcels.append(name := f"{self.name}-{len(self._parcels)}")
        try:
            self.dask.register_plugin(Parcel(value), name=name)
        except ImportError as error:
            raise Unavailable(
                f"The scheduler and every worker need lossd with its dask extra: {error}."
            ) from error

    def submit(self, step: str, subject: str, *arguments: object, priority: int = 0) -> Any:
        """A method of `WorkerJob`. Keys are counted, so that they tell nothing of the arguments."""
        key = f"{step}-{self.name}", len(self._subjects)
        self._subjects[key] = subject
        future = self.dask.submit(_perform, self.name, step, *arguments, key=key, priority=priority)
        self._futures.add(future)
        return future

    def result(self, future: Any) -> Any:
        try:
            return future.result()
        except distributed.KilledWorker as error:
            raise Unavailable(
                f"Workers kept dying over {self._subjects.get(error.task, 'this job')}. Their logs "
                "say why; often it is too little memory."
            ) from error

    def __enter__(self) -> Self:
        self.dask.register_plugin(_Janitor(self.name, self.dask.id), name=self.name)
        return self

    def __exit__(self, *exception: object) -> None:
        # Not `cancel`, on which the scheduler fails if a task's dependent has no future any more.
        for future in list(self._futures):
            future.release()
        # A lost worker or scheduler has dropped these already.
        for name in self._parcels:
            with suppress(Exception):
                self.dask.unregister_worker_plugin(name)
        with suppress(Exception):
            self.dask.unregister_scheduler_plugin(self.name)


@contextmanager
def open_session(dask: Any, brief: object) -> Iterator[Session]:
    """`brief` is the first parcel, from which each worker makes its `WorkerJob`."""
    try:
        with Session(dask) as opened:
            opened.send(brief)
            yield opened
    except (CancelledError, OSError) as error:
        raise Unavailable(f"The Dask cluster dropped the job: {error}") from error
