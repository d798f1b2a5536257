"""The store on disk: its format, and what it survives."""

import itertools
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np
import pytest

import lossd
from lossd import Unavailable
from lossd_service import embedded
from lossd_service.store.database import Database
from tests.servers import Server


def sql(data_dir, statement):
    with closing(sqlite3.connect(data_dir / "lossd.db", isolation_level=None)) as connection:
        return connection.execute(statement).fetchall()


def test_a_directory_that_cannot_hold_a_store(tmp_path):
    (tmp_path / "lossd.db").write_text("something else " * 100)
    with pytest.raises(Unavailable, match="not a database"):
        embedded(tmp_path)
    with pytest.raises(Unavailable, match="Cannot use the data directory"):
        embedded(tmp_path / "lossd.db")


@pytest.mark.parametrize("directories", [1, 6])
def test_stores_that_start_together(tmp_path, directories):
    together = threading.Barrier(6)

    def start(number):
        together.wait()
        with embedded(tmp_path / str(number % directories), device="cpu") as client:
            return client.weights.put("w", [number]).version

    with ThreadPoolExecutor(6) as pool:
        versions = sorted(pool.map(start, range(6)))
    assert versions == ([1, 2, 3, 4, 5, 6] if directories == 1 else [1] * 6)


def test_a_start_waits_for_another_process_that_is_creating_the_store(tmp_path):
    with closing(sqlite3.connect(tmp_path / "lossd.db", check_same_thread=False)) as other:
        other.execute("BEGIN IMMEDIATE")
        release = threading.Timer(0.2, other.rollback)
        release.start()
        try:
            Database(tmp_path).close()
        finally:
            release.join()
    assert sql(tmp_path, "PRAGMA journal_mode") == [("wal",)]


def test_entries_outlive_a_client_only_with_a_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for data_dir, kept in [(None, []), (tmp_path / "50% of ?a #dir", ["w@1"])]:
        assert list(tmp_path.iterdir()) == []
        with embedded(data_dir) as client:
            client.weights.put("w", [1, 2])
        with embedded(data_dir) as client:
            assert [entry.ref for entry in client.weights.list()] == kept


def test_a_write_that_fails_midway_changes_nothing(tmp_path):
    with embedded(tmp_path) as client:
        client.similarities.ordinal("s", 2, 0.5)
        sql(
            tmp_path,
            "CREATE TRIGGER fail BEFORE INSERT ON entry_chunks WHEN NEW.position = 1 "
            "BEGIN SELECT abs(-9223372036854775808); END",
        )
        with pytest.raises(Unavailable, match="nothing changed"):
            client.similarities.from_matrix("s", np.eye(2))
        assert client.similarities.get("s").versions == [1]
        client.similarities.delete("s")
    assert sql(tmp_path, "SELECT * FROM entry_chunks") == []


def test_a_failed_lookup_does_not_spoil_the_next(tmp_path):
    with embedded(tmp_path) as client:
        entry = client.weights.put("w", [1, 2])
        assert client.weights.get("w") == entry
        sql(tmp_path, "ALTER TABLE entries RENAME TO away")
        with pytest.raises(Unavailable, match="no such table"):
            client.weights.get("w")
        sql(tmp_path, "ALTER TABLE away RENAME TO entries")
        assert client.weights.get("w") == entry


def test_a_server_shares_its_store_and_survives_a_kill(tmp_path):
    def matrix(version):
        return np.eye(300) + (1 - np.eye(300)) * version / 1000

    with Server(tmp_path) as server:
        with lossd.Client(server.url, retries=0) as remote, embedded(server.data_dir) as local:
            for step, (writer, reader) in enumerate([(local, remote), (remote, local)] * 2, 1):
                writer.weights.put("w", [step, 1])
                assert reader.score([[1, 3]], [0], weights="w").weight_sum == step

        with lossd.Client(server.url, retries=0) as remote, suppress(Unavailable):
            for version in itertools.count(1):
                acknowledged = remote.similarities.from_matrix("s", matrix(version)).version
                if version == 3:
                    threading.Timer(0.03, server.kill).start()
        server.kill()

        server.start()
        with lossd.Client(server.url) as remote:
            assert remote.weights.get("w").values == [4, 1]
            versions = remote.similarities.get("s").versions
            assert versions in (list(range(1, acknowledged + extra)) for extra in (1, 2))
            for version in versions:
                found = remote.similarities.matrix(f"s@{version}")
                np.testing.assert_array_equal(found, matrix(version))
