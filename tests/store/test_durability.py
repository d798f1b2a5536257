"""What runs survive: kills, a full disk, a write that fails midway, and a backup."""

import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from lossd import Unavailable
from lossd_service import embedded
from tests.predictions import predictions
from tests.stress.kills import kill_and_check

OWN_MOUNTS = ["unshare", "--map-root-user", "--mount"]


def sql(data_dir, statement, *parameters):
    with closing(sqlite3.connect(data_dir / "lossd.db", isolation_level=None)) as connection:
        return connection.execute(statement, parameters).fetchall()


def test_kills_under_four_writers(tmp_path):
    assert kill_and_check(tmp_path, rounds=3, seed=0)["acknowledged"] >= 12


def test_a_full_disk(tmp_path):
    probe = [*OWN_MOUNTS, "mount", "-t", "tmpfs", "tmpfs", tmp_path]
    if not shutil.which("unshare") or subprocess.run(probe, check=False).returncode:
        pytest.skip("cannot mount a small file system here")
    command = [*OWN_MOUNTS, sys.executable, "-m", "tests.stress.full_disk"]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)


def test_a_batch_that_fails_at_its_last_statement_claims_nothing(tmp_path):
    with embedded(tmp_path) as client:
        run, rows = client.runs.create("r"), predictions(10)
        run.add(*rows, ids=range(10))
        report = run.report()
        fail = "SELECT abs(-9223372036854775808)"
        sql(tmp_path, f"CREATE TRIGGER fail BEFORE INSERT ON run_batches BEGIN {fail}; END")
        with pytest.raises(Unavailable, match="nothing changed"):
            run.add(*rows, ids=range(10, 20), batch_id="b")
        assert run.report() == report
        sql(tmp_path, "DROP TRIGGER fail")
        assert run.add(*rows, ids=range(19, 9, -1), batch_id="b").count == 10
        run.delete()
    for table in ("runs", "run_definitions", "run_batches", "run_pieces"):
        assert sql(tmp_path, f"SELECT * FROM {table}") == []


def test_a_backup_of_a_store_in_use(tmp_path):
    (backup := tmp_path / "backup").mkdir()
    rows = predictions(10)
    with embedded(tmp_path) as client:
        run = client.runs.create("r")
        run.add(*rows, ids=range(10), batch_id="a")
        report = run.report()
        sql(tmp_path, "VACUUM INTO ?", str(backup / "lossd.db"))
        run.add(*rows, ids=range(10, 20), batch_id="b")
        with embedded(backup) as restored:
            again = restored.runs.get("r")
            assert (again.report(), again.batch_ids()) == (report, ["a"])
            again.add(*rows, ids=range(10, 20), batch_id="b")
            assert again.report() == run.report()


@pytest.mark.parametrize(("keep_rows", "most"), [(True, 64 * 6400), (False, 10_000)])
def test_small_batches_take_little_room(tmp_path, keep_rows, most):
    with embedded(tmp_path) as client:
        client.similarities.ordinal("s", 7, 0.5)
        run = client.runs.create("r", similarity="s", keep_rows=keep_rows)
        for logits, labels in zip(*predictions((200, 32)), strict=True):
            run.add(logits, labels, sample_weights=np.ones(32))
    [(pieces, nbytes)] = sql(tmp_path, "SELECT count(*), sum(length(data)) FROM run_pieces")
    assert pieces < 10
    assert nbytes < most


def test_deleting_a_run_gives_its_room_back(tmp_path):
    with embedded(tmp_path) as client:
        client.runs.create("large").add(*predictions(300_000))
        (later := client.runs.create("later")).add(*predictions(1000))
        worst = later.worst()
        client.runs.delete("large")
        assert (tmp_path / "lossd.db").stat().st_size < 2e6
        assert later.worst() == worst
