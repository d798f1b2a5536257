"""Fills a small file system under a server, which must refuse clearly and stay whole.

unshare --map-root-user --mount python -m tests.stress.full_disk
"""

import itertools
import sqlite3
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
import pytest

import lossd
from tests.predictions import predictions
from tests.servers import Server

LOGITS, LABELS = predictions(400_000, 3)


def add(run, number, rows):
    ids = number * len(LABELS) + np.arange(rows)
    return run.add(LOGITS[:rows], LABELS[:rows], ids=ids, batch_id=number)


def fill(run, numbers, rows):
    """Adds batches until one is refused. Returns its number, and checks that nothing changed."""
    for number in numbers:
        before = run.info(), run.report(), run.worst(), run.batch_ids()
        try:
            add(run, number, rows)
        except lossd.Unavailable as error:
            message = str(error)
            break
    print(f"batch {number} of {rows:,} rows: {message}")
    assert "disk is full" in message or "No space left" in message
    assert "nothing changed" in message
    assert (run.info(), run.report(), run.worst(), run.batch_ids()) == before
    return number


def fill_and_recover(directory, disk):
    (disk / "ballast").write_bytes(bytes(32 << 20))
    numbers = itertools.count()
    with Server(directory, data_dir=disk / "data") as server:
        with lossd.Client(server.url, retries=0) as client:
            run = client.runs.create("filling")
            refused = fill(run, numbers, 20_000)
            fill(run, numbers, 400_000)  # which is spooled on its way
            fill(run, numbers, 1)
            with suppress(OSError):
                (disk / "rest").write_bytes(bytes(64 << 20))
            with pytest.raises(lossd.Unavailable, match="No space left"):
                run.export(directory / "rows.csv")
            report = run.report()
        server.kill()
        server.start()
        with lossd.Client(server.url, retries=0) as client:
            run = client.runs.get("filling")
            assert run.report() == report
            print(f"restarted on the full disk, with all {report.count:,} acknowledged rows")
            (disk / "ballast").unlink()
            assert add(run, refused, 20_000).count == 20_000
            assert add(run, 0, 20_000).already_stored
            assert run.export(directory / "rows.parquet") == report.count + 20_000
            fill(run, numbers, 20_000)
            run.delete()
            assert add(client.runs.create("next"), 0, 20_000).count == 20_000
            print("deleting the run made room")
    with closing(sqlite3.connect(disk / "data" / "lossd.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        (disk := Path(directory, "disk")).mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=56m", "tmpfs", disk], check=True)
        try:
            fill_and_recover(Path(directory), disk)
        finally:
            subprocess.run(["umount", "--lazy", disk], check=True)
