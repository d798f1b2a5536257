"""Connections: kept for the next use, bounded in number, and replaced when they die."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TypeVar

import sqlalchemy as sa

from lossd_service.errors import Overloaded
from lossd_service.store.driver import Driver, Use

T = TypeVar("T")

log = logging.getLogger("lossd")

_OUTAGE_WAIT_SECONDS = 0.25


class _Holding(threading.local):
    use = -1


class Pool:
    """SQLAlchemy's own takes longer than a lookup, and needs a round trip to find a dead one."""

    def __init__(self, driver: Driver, on_loss: Callable[[], None]) -> None:
        self._driver = driver
        self._on_loss = on_loss
        self._shares = {use: threading.Semaphore(most) for use, most in driver.shares.items()}
        self._holding = _Holding()
        self._idle: list[sa.Connection] = []
        self._outage: BaseException | None = None  # why the last attempt to connect failed
        self._trying = threading.Lock()
        self._has_connected = self._closed = False

    @contextmanager
    def connection(
        self, use: Use, start: Callable[[sa.Connection], T]
    ) -> Iterator[tuple[sa.Connection, T]]:
        """One on which `start` has worked, and its result. `start` must be safe to repeat."""
        outer, share = self._holding.use, self._shares.get(use)
        assert use > outer, f"{use.name} inside {Use(outer).name} could deadlock"
        if share and not share.acquire(timeout=self._driver.wait_seconds):
            raise Overloaded("Every connection to the database stayed busy; try again shortly.")
        self._holding.use = use
        try:
            connection, result = self._started(start)
            try:
                yield connection, result
            except BaseException:
                self._recover(connection)
                raise
            self._keep(connection)
        finally:
            self._holding.use = outer
            if share:
                share.release()

    def close(self) -> None:
        self._closed = True
        self._close_idle()

    def _started(self, start: Callable[[sa.Connection], T]) -> tuple[sa.Connection, T]:
        try:
            kept = self._idle.pop()
        except IndexError:
            kept = None
        while True:
            connection = kept or self._connect()
            try:
                return connection, start(connection)
            except BaseException as error:
                self._recover(connection)
                lost = isinstance(error, sa.exc.DBAPIError) and error.connection_invalidated
                if not (kept and lost):
                    raise
            kept = None

    def _connect(self) -> sa.Connection:
        """In an outage one thread at a time tries, so that the others are free for other work."""
        if (outage := self._outage) is None:
            return self._attempt()
        if not self._trying.acquire(timeout=_OUTAGE_WAIT_SECONDS):
            raise sa.exc.OperationalError(None, None, outage)
        try:
            return self._attempt()
        finally:
            self._trying.release()

    def _attempt(self) -> sa.Connection:
        try:
            connection = self._driver.engine.connect()
        except sa.exc.DBAPIError as error:
            if self._has_connected and str(error.orig) != str(self._outage):
                log.warning("Cannot connect to the database: %s", one_line(error))
            self._outage = error.orig
            raise
        if self._outage is not None:
            log.info("The database answers again")
        self._outage, self._has_connected = None, True
        return connection

    def _recover(self, connection: sa.Connection) -> None:
        if not connection.invalidated:
            with suppress(sa.exc.DBAPIError):
                connection.rollback()
                self._keep(connection)
                return
        connection.invalidate()
        connection.close()
        self._close_idle()  # whatever ended this one has probably ended them
        self._on_loss()

    def _keep(self, connection: sa.Connection) -> None:
        self._idle.append(connection)
        if self._closed:
            self._close_idle()

    def _close_idle(self) -> None:
        with suppress(IndexError):
            while True:
                self._idle.pop().close()


def one_line(error: sa.exc.DBAPIError) -> str:
    """The driver's own words, without the statement and its values."""
    return " ".join(str(error.orig).split()).rstrip(".")
