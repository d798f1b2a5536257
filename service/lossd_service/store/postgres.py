"""The store in PostgreSQL, which any number of machines can share."""

import math
from typing import Any, Self

import psycopg
import sqlalchemy as sa
import xxhash
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from lossd.errors import InvalidInput
from lossd_service.store.driver import Driver, Use

_PROMPT_SECONDS = 5  # for what no lock or large value can hold up, so that a hang shows early
_LOCK = sa.select(sa.func.pg_advisory_xact_lock(sa.bindparam("key", type_=sa.BigInteger)))
# Rows are found by key. A scan that was planned for a small table would outlast its growing large,
# and the price that rules scans out would set off the compiler where one cannot be avoided.
_SESSION = """
    SET statement_timeout = {milliseconds};
    SET tcp_keepalives_idle = 60;
    SET enable_seqscan = off;
    SET jit = off;
    SELECT set_config('synchronous_commit', 'on', false)
        WHERE current_setting('synchronous_commit') = 'off'
"""


class Postgres(Driver):
    begin_reading = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"

    def __init__(self, url: str, connections: int, seconds: float) -> None:
        self._seconds = self.wait_seconds = seconds
        self._prompt_seconds = min(seconds, _PROMPT_SECONDS)
        self._milliseconds = math.ceil(seconds * 1000)
        self._parameters: dict[str, Any] = {
            "fallback_application_name": "lossd",
            "connect_timeout": math.ceil(self._prompt_seconds),
            "target_session_attrs": "read-write",  # a standby's latest version may be an old one
            **_parsed(url),
            "client_encoding": "UTF8",
        }
        said = [key for key in ("host", "port", "dbname") if key in self._parameters]
        self.place = " ".join(["PostgreSQL", *(f"{k}={self._parameters[k]}" for k in said)])
        # Having waited for a lock, a write must see what its holder did. If the holder's machine
        # hangs or vanishes, the database takes the lock back.
        self.begin_writing = (
            "BEGIN ISOLATION LEVEL READ COMMITTED; "
            f"SET LOCAL idle_in_transaction_session_timeout = {self._milliseconds}"
        )
        lookups = max(connections // 4, 1)
        writes = (connections - lookups) // 2
        reads = connections - lookups - writes
        self.shares = {Use.READING: reads, Use.WRITING: writes, Use.LOOKING_UP: lookups}
        self.engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=self._connect,  # so that the engine never knows the password
            poolclass=sa.NullPool,
            use_native_hstore=False,
        )

    def lock(self, connection: sa.Connection, name: str) -> None:
        key = int.from_bytes(xxhash.xxh3_64_digest(f"lossd {name}".encode()), signed=True)
        connection.execute(_LOCK, {"key": key}).all()

    def cause(self, error: sa.exc.DBAPIError) -> str:
        assert isinstance(error.orig, psycopg.Error)
        # The driver's own messages name hosts and users.
        return error.orig.diag.message_primary or "the database does not answer"

    def _connect(self) -> "_Connection":
        connection = _Connection.connect(
            autocommit=True, cursor_factory=_Cursor, **self._parameters
        )
        connection.prompt_seconds = self._prompt_seconds
        # A database that is only slow gets to cancel the statement itself, and say why.
        connection.statement_seconds = self._seconds + self._prompt_seconds
        try:
            if (encoding := connection.info.parameter_status("server_encoding")) != "UTF8":
                raise psycopg.NotSupportedError(
                    f"its encoding is {encoding}; create the database with ENCODING 'UTF8'"
                )
            connection.execute(_SESSION.format(milliseconds=self._milliseconds))
        except BaseException:
            connection.close()
            raise
        return connection


class _Connection(psycopg.Connection[Any]):
    """Gives up on a database that hangs, which neither libpq nor TCP would ever notice."""

    prompt_seconds: float = _PROMPT_SECONDS
    statement_seconds: float = _PROMPT_SECONDS

    def wait(self, *args: Any, **kwargs: Any) -> Any:
        idle = self.pgconn.transaction_status == TransactionStatus.IDLE
        seconds = kwargs["timeout"] = self.prompt_seconds if idle else self.statement_seconds
        try:
            return super().wait(*args, **kwargs)
        except psycopg.errors._WaitTimeout:
            self.close()
            raise psycopg.OperationalError(f"no answer in {seconds:g} seconds") from None


class _Cursor(psycopg.Cursor[Any]):
    def execute(self, query: Any, params: Any = None, **options: Any) -> Self:
        """As text, arrays would come back in hexadecimal."""
        # Only text can carry two statements at once, or the types that Alembic reads.
        options["binary"] = bool(params) and "pg_catalog" not in query
        return super().execute(query, params, **options)


def _parsed(url: str) -> dict[str, Any]:
    """No refusal quotes the URL, as libpq's would: any part of it may be the password."""
    scheme, _, rest = url.partition("://")
    if scheme not in ("postgres", "postgresql"):
        raise InvalidInput(
            "LOSSD_DATABASE_URL must start with postgresql:// or postgres://. "
            "For SQLite, leave it unset and use LOSSD_DATA_DIR."
        )
    authority, _, path = rest.partition("/")
    # Otherwise libpq takes the password's tail for a host, and names that in its errors.
    if authority.count("@") <= 1 and "@" not in path:
        try:
            return conninfo_to_dict(url)
        except (psycopg.Error, UnicodeError):
            pass
    raise InvalidInput(
        "LOSSD_DATABASE_URL is not of the form postgresql://USER:PASSWORD@HOST:PORT/NAME?OPTIONS, "
        "with options that libpq knows. In a password or an option, write @ as %40, / as %2F, "
        "% as %25 and a space as %20."
    )
