"""What only PostgreSQL has: a URL with a password, and connections that are few and can die."""

import subprocess
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import psycopg
import pytest
import sqlalchemy as sa

from lossd import InvalidInput, Unavailable
from lossd_service import embedded
from lossd_service.cli.shared import connect
from lossd_service.errors import InDoubt, Overloaded
from lossd_service.gate.access import Access
from lossd_service.settings import Settings
from lossd_service.store import schema
from lossd_service.store.database import Database
from lossd_service.store.runs import tables
from tests.postgres import sql

LOGITS, LABELS = [[2.0, -1.0, 0.5], [0.0, 3.0, 1.0]], [0, 2]
OURS = "FROM pg_stat_activity WHERE datname = current_database() AND application_name = 'lossd'"


@pytest.fixture
def url(postgres):
    return postgres.new_database()


def end_connections(url):
    assert sql(url, f"SELECT pg_terminate_backend(pid, 10000) {OURS}")


def test_both_schemes_and_a_password_that_needs_escapes(postgres, url):
    password = "p@ss/w:rd %?#"
    sql(url, f"CREATE ROLE odd SUPERUSER LOGIN PASSWORD '{password}'")
    other = url.replace(f"lossd:{postgres.password}", f"odd:{quote(password, safe='')}")
    with embedded(database_url=url) as client:
        client.weights.put("w", [1, 2])
    with embedded(database_url=other.replace("postgresql://", "postgres://")) as client:
        assert client.weights.get("w").values == [1, 2]


@pytest.mark.parametrize(
    ("form", "error", "message"),
    [
        ("postgresql://lossd:SECRET@{at}/postgres", Unavailable, "authentication failed"),
        ("postgresql://lossd@{at}/postgres?password=SECRET", Unavailable, "authentication failed"),
        ("postgresql://lossd:a@SECRET@{at}/postgres", InvalidInput, "write @ as %40"),
        ("postgresql://lossd:SECRET/a@{at}/postgres", InvalidInput, "/ as %2F"),
        ("postgresql://lossd:SECRET%zz@{at}/postgres", InvalidInput, "% as %25"),
        ("postgresql://lossd:SECRET%ff@{at}/postgres", InvalidInput, "% as %25"),
        ("postgresql://lossd@{at}/postgres?password=a&SECRET", InvalidInput, "options"),
        ("mysql://lossd:SECRET@{at}/postgres", InvalidInput, "must start with postgresql://"),
        ("password=SECRET", InvalidInput, "must start with postgresql://"),
    ],
)
def test_no_refusal_shows_the_password(postgres, caplog, form, error, message):
    url = form.format(at=f"127.0.0.1:{postgres.port}")
    with pytest.raises(error, match=message) as raised:
        embedded(database_url=url)
    shown = "".join(traceback.format_exception(raised.value)), repr(Settings(database_url=url))
    assert "SECRET" not in f"{shown} {caplog.text}"


def test_without_psycopg(url, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    with pytest.raises(InvalidInput, match=r"needs psycopg.*\[postgres\]"):
        embedded(database_url=url)


def test_a_database_that_cannot_hold_the_store(postgres, url):
    latin = postgres.new_database("ENCODING 'LATIN1' TEMPLATE template0")
    with pytest.raises(Unavailable, match="its encoding is LATIN1"):
        embedded(database_url=latin)
    with pytest.raises(Unavailable, match='database "absent" does not exist'):
        embedded(database_url=postgres.url("absent"))
    with pytest.raises(Unavailable, match="read-only"):
        embedded(database_url=f"{url}?options=-cdefault_transaction_read_only%3Don")
    sql(url, "CREATE TABLE runs (theirs int)")
    with pytest.raises(Unavailable, match='"runs" already exists'):
        embedded(database_url=url)
    assert sql(url, "SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == [("runs",)]


def test_the_databases_own_defaults_weaken_nothing(url, tmp_path):
    options = "-csynchronous_commit=off -cdefault_transaction_isolation=serializable"
    settings = Settings(database_url=f"{url}?options={quote(options)}")
    with closing(Database(tmp_path, settings)) as database, database.writing() as connection:
        assert connection.scalar(sa.text("SHOW synchronous_commit")) == "on"
        assert connection.scalar(sa.text("SHOW transaction_isolation")) == "read committed"


def test_who_takes_the_url_from_the_environment(url, tmp_path, monkeypatch):
    with embedded(database_url=url) as client:
        client.weights.put("w", [1, 2])
    monkeypatch.setenv("LOSSD_DATABASE_URL", url)
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.chdir(tmp_path)
    with connect(None, None, stores=True) as command:
        assert [entry.ref for entry in command.weights.list()] == ["w@1"]
    assert list(tmp_path.iterdir()) == []
    with embedded() as nothing_kept, connect(None, tmp_path, stores=True) as with_data_dir:
        assert nothing_kept.weights.list() == with_data_dir.weights.list() == []


@pytest.mark.parametrize("needs_one", [{"host": "0.0.0.0"}, {"read_token": "reader"}])
def test_a_replica_makes_no_token_of_its_own(url, tmp_path, needs_one):
    settings = {"database_url": url, "data_dir": tmp_path, **needs_one}
    with pytest.raises(InvalidInput, match="LOSSD_TOKEN, to the same value on every replica"):
        Access(Settings(**settings))
    Access(Settings(**settings, token="shared")).check_token("Bearer shared", writes=True)
    assert list(tmp_path.iterdir()) == []


def test_the_fewest_connections_serve_many_threads(postgres, url):
    sql(url, "CREATE ROLE few LOGIN PASSWORD 'few' CONNECTION LIMIT 3")
    sql(url, "GRANT CREATE ON SCHEMA public TO few")
    limited = url.replace(f"lossd:{postgres.password}", "few:few")
    # With no cache, every use of the similarity needs a connection inside another.
    settings = {"database_connections": 3, "database_seconds": 20, "cache_bytes": 0}
    with embedded(database_url=limited, device="cpu", **settings) as client:
        client.similarities.ordinal("s", 3, 0.5)

        def work(number):
            run = client.runs.create(f"r{number % 3}", similarity="s")
            run.add(LOGITS, LABELS, ids=[2 * number, 2 * number + 1])
            sql(url, "UPDATE runs SET headline = NULL")  # so that a reading writes
            run.report(), run.info(), client.runs.list()

        with ThreadPoolExecutor(12) as pool:
            list(pool.map(work, range(12)))
        assert [run.count for run in client.runs.list()] == [8, 8, 8]


def test_long_readings_hold_up_only_other_readings(url):
    with embedded(database_url=url, database_connections=3, database_seconds=0.5) as client:
        run = client.runs.create("r")
        with client._transport.database.reading(), ThreadPoolExecutor(1) as pool:
            assert pool.submit(client.weights.put, "w", [1, 2]).result().version == 1
            assert pool.submit(run.add, LOGITS, LABELS).result().count == 2
            assert isinstance(pool.submit(run.report).exception(), Overloaded)
        assert run.report().count == 2


def test_dead_connections_are_replaced_unnoticed(url):
    with embedded(database_url=url, device="cpu") as client:
        database = client._transport.database
        client.weights.put("w", [1, 2])
        for work in (
            lambda: client.weights.get("w").version,
            lambda: len(client.weights.list()),
            lambda: client.weights.put("other", [1, 2]).version,
        ):
            with database.reading(), database.writing():
                database.check()  # which leaves three
            end_connections(url)
            assert work() == 1


def test_a_write_that_loses_its_connection_changes_nothing(url, tmp_path):
    def write():
        with database.writing() as connection:
            for name in "ab":
                row = {"collection": "weights", "name": name, "last_version": 1}
                connection.execute(schema.entry_names.insert(), row)
                end_connections(url)

    with closing(Database(tmp_path, Settings(database_url=url))) as database:
        with pytest.raises(Unavailable, match="nothing changed"):
            write()
        assert database.first(sa.select(schema.entry_names), {}) is None


def test_a_commit_whose_answer_is_lost(url, monkeypatch):
    commit = psycopg.Connection.commit

    def commit_unheard(connection):
        wrote = connection.execute("SELECT pg_current_xact_id_if_assigned()").fetchone()[0]
        commit(connection)
        if wrote:
            end_connections(url)
            connection.execute("SELECT")

    with embedded(database_url=url, device="cpu") as client:
        run = client.runs.create("r")
        with monkeypatch.context() as patch:
            patch.setattr(psycopg.Connection, "commit", commit_unheard)
            with pytest.raises(InDoubt, match="may or may not be saved"):
                run.add(LOGITS, LABELS, ids=[1, 2], batch_id="b")
        assert run.add(LOGITS, LABELS, ids=[1, 2], batch_id="b").already_stored
        assert run.add(LOGITS, LABELS, ids=[3, 2]).repeats == 1
        assert run.report().count == 3


def test_a_replica_that_hangs_loses_its_lock(url, tmp_path):
    def hang():
        with hung.writing() as connection:
            tables.lock(connection, "r")
            with ThreadPoolExecutor(1) as pool:
                receipts.append(pool.submit(run.add, LOGITS, LABELS).result())

    settings, receipts = Settings(database_url=url, database_seconds=0.5), []
    with embedded(database_url=url) as client, closing(Database(tmp_path, settings)) as hung:
        run = client.runs.create("r")
        with pytest.raises(Unavailable):
            hang()
        assert [receipt.count for receipt in receipts] == [2]


def test_the_wait_for_a_lock_ends(url):
    with embedded(database_url=url, database_seconds=0.5) as client:
        run = client.runs.create("r")
        with psycopg.connect(url) as other:
            other.execute("SELECT * FROM runs FOR UPDATE")
            with pytest.raises(Unavailable, match=r"nothing changed.*timeout"):
                run.add(LOGITS, LABELS)
        assert run.add(LOGITS, LABELS).count == run.report().count == 2


def test_ids_are_read_again_from_a_database_that_comes_back_with_another_history(url):
    with embedded(database_url=url) as stale, embedded(database_url=url) as other:
        stale.runs.create("r").add(LOGITS, LABELS, ids=[1, 2])
        sql(url, "TRUNCATE runs RESTART IDENTITY CASCADE")
        end_connections(url)
        other.runs.create("r").add(LOGITS, LABELS, ids=[3, 4])
        assert stale.runs.get("r").add(LOGITS, LABELS, ids=[3, 4]).repeats == 2


def test_a_dump_restores_the_whole_store(postgres, url, tmp_path):
    programs, dump, restored = postgres.programs(), tmp_path / "lossd.dump", postgres.new_database()
    with embedded(database_url=url) as client:
        client.similarities.ordinal("s", 3, 0.5)
        run = client.runs.create("r", similarity="s")
        run.add(LOGITS, LABELS, ids=[1, 2], batch_id="b")
        backup = ["--format=custom", "--file", dump, "--dbname", url]
        subprocess.run([programs / "pg_dump", *backup], check=True)
        before = run.report()
    restore = ["--single-transaction", "--no-owner", "--dbname", restored, dump]
    subprocess.run([programs / "pg_restore", *restore], check=True)
    with embedded(database_url=restored) as client:
        run = client.runs.get("r")
        assert run.report().model_dump_json() == before.model_dump_json()
        assert run.add(LOGITS, LABELS, ids=[1, 2], batch_id="b").already_stored
        assert run.add(LOGITS, LABELS, ids=[3, 2]).repeats == 1
        assert client.similarities.ordinal("s", 3, 0.25).version == 2
        assert client.runs.create("another").name == "another"
