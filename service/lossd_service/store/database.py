"""The database, whichever kind it is: its transactions and its migrations."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory

from lossd.errors import InvalidInput, Unavailable
from lossd_service.errors import InDoubt
from lossd_service.settings import Settings
from lossd_service.store.driver import Driver, Use
from lossd_service.store.pool import Pool, one_line
from lossd_service.store.sqlite import Sqlite

_MIGRATING = threading.Lock()  # Alembic keeps its connection in a module global
_ANYTHING = sa.select(sa.literal_column("1", sa.Integer))


class Database:
    """Inside `reading` a thread may write or look up, and inside `writing` it may look up.

    `on_loss` is called when a connection dies: the database may come back with another history.
    """

    def __init__(
        self,
        data_dir: Path,
        settings: Settings | None = None,
        on_loss: Callable[[], None] = lambda: None,
    ) -> None:
        try:
            data_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        except OSError as error:
            why = "It is a file" if isinstance(error, FileExistsError) else error.strerror
            raise Unavailable(
                f"Cannot use the data directory {data_dir}: {why}. "
                "Choose another with --data-dir or LOSSD_DATA_DIR."
            ) from error
        self.data_dir = data_dir.resolve()
        self._driver = _driver(self.data_dir, settings or Settings.model_construct())
        self._pool = Pool(self._driver, on_loss)
        self.place = self._driver.place
        try:
            self._migrate()
        except BaseException as error:
            self.close()
            if isinstance(
                cause := error.__cause__, sa.exc.DBAPIError
            ):  # whoever starts it may know
                message = f"Cannot open the store in {self.place}: {one_line(cause)}."
                raise Unavailable(message) from cause
            raise

    def reading(self) -> AbstractContextManager[sa.Connection]:
        """A snapshot that no write disturbs."""
        return self._snapshot(Use.READING)

    def looking_up(self) -> AbstractContextManager[sa.Connection]:
        """A snapshot for a caller that waits for nothing else, and so not for long readings."""
        return self._snapshot(Use.LOOKING_UP)

    @contextmanager
    def writing(self, lock: str | None = None) -> Iterator[sa.Connection]:
        """All or nothing, and on disk once it ends. Writes that name one `lock` take turns.

        Others may run meanwhile, so lock a row before deciding anything from it.
        """
        committing = False
        try:
            with self._begun(Use.WRITING, self._driver.begin_writing) as (connection, _):
                if lock is not None:
                    self._driver.lock(connection, lock)
                yield connection
                self._driver.confirm()
                committing = True
                connection.commit()
        except sa.exc.IntegrityError:
            raise
        except sa.exc.DBAPIError as error:
            cause = self._driver.cause(error)
            if committing and self._driver.in_doubt(error):
                raise InDoubt(cause) from error
            raise Unavailable(f"The store failed, and nothing changed: {cause}.") from error

    def first(self, query: sa.Select[Any], parameters: Mapping[str, Any]) -> sa.Row[Any] | None:
        """One query's first row, as of now. A lone statement needs no transaction."""

        def ask(connection: sa.Connection) -> sa.Row[Any] | None:
            return connection.execute(query, parameters).first()

        try:
            with self._pool.connection(Use.LOOKING_UP, ask) as (_, row):
                return row
        except sa.exc.DBAPIError as error:
            raise self._unreadable(error) from error

    def shrink(self) -> None:
        """As far as the disk allows, and a step at a time, so that others can write in between."""
        more = True
        with suppress(Unavailable, sa.exc.DBAPIError):
            while more:
                with self._pool.connection(Use.WRITING, self._driver.shrink) as (_, more):
                    pass

    def check(self) -> None:
        """Raises `Unavailable` unless the database answers."""
        self.first(_ANYTHING, {})
        self._driver.confirm()

    def close(self) -> None:
        self._pool.close()

    @contextmanager
    def _snapshot(self, use: Use) -> Iterator[sa.Connection]:
        try:
            with self._begun(use, self._driver.begin_reading) as (connection, _):
                yield connection
                connection.commit()  # a rollback would cost psycopg its prepared statements
        except sa.exc.DBAPIError as error:
            raise self._unreadable(error) from error

    def _begun(self, use: Use, begin: str) -> AbstractContextManager[tuple[sa.Connection, object]]:
        return self._pool.connection(use, lambda connection: connection.exec_driver_sql(begin))

    def _unreadable(self, error: sa.exc.DBAPIError) -> Unavailable:
        """Promises nothing, as the same request may have written before it read."""
        return Unavailable(f"The store cannot be read: {self._driver.cause(error)}.")

    def _migrate(self) -> None:
        config = Config()
        location = str(Path(__file__).with_name("migrations"))
        config.set_main_option("script_location", location.replace("%", "%%"))
        known = {script.revision for script in ScriptDirectory.from_config(config).walk_revisions()}
        with self.writing(lock="migrations") as connection:
            found = MigrationContext.configure(connection).get_current_revision()
            if found is not None and found not in known:
                raise Unavailable(
                    f"The store has format {found}, and this lossd knows only up to {max(known)}. "
                    "Upgrade lossd, or use another data directory or database."
                )
            if found != max(known):
                config.attributes["connection"] = connection
                with _MIGRATING:
                    command.upgrade(config, "head")


def _driver(data_dir: Path, settings: Settings) -> Driver:
    if settings.database_url is None:
        return Sqlite(data_dir, settings.database_seconds)
    if find_spec("psycopg") is None:
        raise InvalidInput(
            "LOSSD_DATABASE_URL needs psycopg. Install lossd with its postgres extra, as in: "
            "pip install '.[postgres]'"
        )
    from lossd_service.store.postgres import Postgres

    url = settings.database_url.get_secret_value().strip()
    return Postgres(url, settings.database_connections, settings.database_seconds)
