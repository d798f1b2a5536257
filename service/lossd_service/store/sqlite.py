"""The store as a file in the data directory, which the processes of one machine can share."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path
from typing import cast

import sqlalchemy as sa

from lossd.errors import Unavailable
from lossd_service.store.driver import Driver, Use

_PAGES_AT_ONCE = 1024
_PRAGMAS = (
    "synchronous = FULL",
    "foreign_keys = ON",
    "wal_autocheckpoint = 512",  # pages
    f"journal_size_limit = {64 << 20}",  # so that one large batch does not keep its room in the log
    "secure_delete = FAST",  # ON, which some builds have, needs disk for all that is deleted
)

_connected: dict[sqlite3.Connection, tuple[Path, int]] = {}  # each one's file and process


class Sqlite(Driver):
    begin_reading = "BEGIN"
    begin_writing = "BEGIN IMMEDIATE"

    def __init__(self, data_dir: Path, seconds: float) -> None:
        self.place = str(data_dir)
        self._file = data_dir / "lossd.db"
        self._inode: int | None = None
        here = self._file.resolve(), os.getpid()
        # SQLite would take the parent's locks for this process's own, and writes could be lost.
        if any(file == here[0] and pid != here[1] for file, pid in list(_connected.values())):
            raise Unavailable(
                f"The store in {data_dir} was open when this process was forked. Close it before "
                "the fork, start workers with spawn, or let them call a server."
            )
        self.shares = {Use.WRITING: 1}  # SQLite's own wait is a poll, and not a fair one
        self.wait_seconds = None
        self.engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(self._file)),
            connect_args={"timeout": seconds, "isolation_level": None, "check_same_thread": False},
            poolclass=sa.NullPool,
        )
        sa.event.listen(self.engine, "connect", _configure)
        sa.event.listen(self.engine, "connect", lambda raw, _: _connected.update({raw: here}))
        sa.event.listen(self.engine, "close", lambda raw, _: _connected.pop(raw, None))

    def lock(self, connection: sa.Connection, name: str) -> None:
        """A write has the whole file to itself."""

    def confirm(self) -> None:
        """SQLite would go on writing to a file that was deleted, and all of that would be lost."""
        with suppress(FileNotFoundError):
            inode = self._file.stat().st_ino
            self._inode = self._inode or inode
            if inode == self._inode:
                return
        raise Unavailable("The store's file was deleted or replaced; restart lossd.")

    def shrink(self, connection: sa.Connection) -> bool:
        raw = cast(sqlite3.Connection, connection.connection.driver_connection)
        [(free,)] = raw.execute("PRAGMA freelist_count").fetchall()
        # A spill would put the pages that are cut off in the log, on a disk that may be full.
        with suppress(sqlite3.OperationalError):
            raw.executescript(
                f"PRAGMA cache_spill = OFF; PRAGMA incremental_vacuum({_PAGES_AT_ONCE})"
            )
            raw.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        raw.execute("PRAGMA cache_spill = ON")
        [(left,)] = raw.execute("PRAGMA freelist_count").fetchall()
        return bool(0 < left < free)

    def in_doubt(self, error: sa.exc.DBAPIError) -> bool:
        return getattr(error.orig, "sqlite_errorcode", None) != sqlite3.SQLITE_FULL

    def cause(self, error: sa.exc.DBAPIError) -> str:
        return str(error.orig)


def _configure(connection: sqlite3.Connection, record: object) -> None:
    if connection.execute("PRAGMA page_count").fetchone() == (0,):
        # Megabytes of rows are written twice as fast as in 4 KiB pages.
        connection.executescript("PRAGMA page_size = 32768; PRAGMA auto_vacuum = INCREMENTAL")
    try:
        connection.execute("PRAGMA journal_mode = WAL")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        # Another process is making the same switch. The pragma does not wait for it, but this does.
        connection.executescript("BEGIN IMMEDIATE; ROLLBACK; PRAGMA journal_mode = WAL")
    for pragma in _PRAGMAS:
        connection.execute(f"PRAGMA {pragma}")
