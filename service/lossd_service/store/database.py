"""The connection to the database, its transactions and its migrations."""

import sqlite3
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from lossd.errors import Unavailable

_LOCK_WAIT_SECONDS = 60
_MIGRATING = threading.Lock()  # Alembic keeps its connection in a module global


class Database:
    def __init__(self, data_dir: Path) -> None:
        try:
            data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise Unavailable(f"Cannot use the data directory {data_dir}: {error}.") from error
        self.data_dir = data_dir.resolve()
        self._engine = sa.create_engine(
            sa.URL.create("sqlite", database=str(self.data_dir / "lossd.db")),
            # sqlite3 begins no transaction by itself, so `_transaction` can say which kind.
            connect_args={"timeout": _LOCK_WAIT_SECONDS, "isolation_level": None},
            max_overflow=-1,
        )
        sa.event.listen(self._engine, "connect", _configure_sqlite)
        self._writer = threading.Lock()  # SQLite's own wait is a poll, and not a fair one
        self._idle: list[sa.Connection] = []  # for `first`
        try:
            self._migrate()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A snapshot that no write disturbs."""
        with self._transaction("BEGIN") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """All or nothing, and on disk once it ends."""
        with self._writer, self._transaction("BEGIN IMMEDIATE") as connection:
            yield connection

    def first(self, query: sa.Select[Any], parameters: Mapping[str, Any]) -> sa.Row[Any] | None:
        """One query's first row, as of now. For the read that every request makes.

        A lone statement needs no transaction, and keeping its connection out of the pool saves
        twice the time that the query takes.
        """
        try:
            try:
                connection = self._idle.pop()
            except IndexError:
                connection = self._engine.connect()
            try:
                row = connection.execute(query, parameters).first()
            except BaseException:
                connection.close()
                raise
        except sa.exc.DatabaseError as error:
            raise _failed(error) from error
        self._idle.append(connection)
        return row

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()
        self._engine.dispose()

    @contextmanager
    def _transaction(self, begin: str) -> Iterator[sa.Connection]:
        try:
            with self._engine.begin() as connection:
                connection.exec_driver_sql(begin)
                yield connection
        except sa.exc.IntegrityError:
            raise
        except sa.exc.DatabaseError as error:
            raise _failed(error) from error

    def _migrate(self) -> None:
        config = Config()
        location = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", location.replace("%", "%%"))
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        with _MIGRATING, self.writing() as connection:
            found = MigrationContext.configure(connection).get_current_revision()
            if found is not None and found not in known:
                raise Unavailable(
                    f"The store has format {found}, and this lossd knows only up to {max(known)}. "
                    "Upgrade lossd, or use another data directory."
                )
            if found != max(known):
                config.attributes["connection"] = connection
                command.upgrade(config, "head")


def _failed(error: sa.exc.DatabaseError) -> Unavailable:
    return Unavailable(f"The store failed, and nothing changed: {error.orig}.")


def _configure_sqlite(connection: sqlite3.Connection, record: object) -> None:
    try:
        connection.execute("PRAGMA journal_mode = WAL")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        # Another process is making the same switch. The pragma does not wait for it, but this does.
        connection.executescript("BEGIN IMMEDIATE; ROLLBACK; PRAGMA journal_mode = WAL")
    for pragma in ("synchronous = FULL", "foreign_keys = ON"):
        connection.execute(f"PRAGMA {pragma}")
