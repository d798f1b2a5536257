"""The store as a file in the data directory, which the processes of one machine can share."""

import sqlite3
from pathlib import Path

import sqlalchemy as sa

from lossd_service.store.driver import Driver, Use


class Sqlite(Driver):
    begin_reading = "BEGIN"
    begin_writing = "BEGIN IMMEDIATE"

    def __init__(self, data_dir: Path, seconds: float) -> None:
        self.place = str(data_dir)
        self.shares = {Use.WRITING: 1}  # SQLite's own wait is a poll, and not a fair one
        self.wait_seconds = None
        self.engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(data_dir / "lossd.db")),
            connect_args={"timeout": seconds, "isolation_level": None, "check_same_thread": False},
            poolclass=sa.NullPool,
        )
        sa.event.listen(self.engine, "connect", _configure)

    def lock(self, connection: sa.Connection, name: str) -> None:
        """A write has the whole file to itself."""

    def cause(self, error: sa.exc.DBAPIError) -> str:
        return str(error.orig)


def _configure(connection: sqlite3.Connection, record: object) -> None:
    try:
        connection.execute("PRAGMA journal_mode = WAL")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        # Another process is making the same switch. The pragma does not wait for it, but this does.
        connection.executescript("BEGIN IMMEDIATE; ROLLBACK; PRAGMA journal_mode = WAL")
    for pragma in ("synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
