"""Kills a server at random moments under four writers, and checks its store after each.

python -m tests.stress.kills [ROUNDS] [SEED]
"""

import random
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import log_softmax

import lossd
from tests.predictions import predictions
from tests.servers import Server

SIZES = [1, 300, 300, 2000, 2000, 40_000]
LOGITS, LABELS = predictions(50_000, 10)
LOSSES = -log_softmax(LOGITS, axis=1)[np.arange(len(LABELS)), LABELS]


class Worker:
    """Two write to a run with ids, and two to one where only the batch id can stop a repeat."""

    def __init__(self, rank, seed):
        self.rank, self.run = rank, "with-ids" if rank < 2 else "without-ids"
        self.seed = seed
        self.acknowledged = 0

    def batch_id(self, number):
        return f"{self.rank}:{number}"

    def batch(self, number):
        """Its rows among the predictions, and its ids."""
        chance = random.Random(f"{self.seed} {self.batch_id(number)}")
        rows = np.arange(chance.choice(SIZES)) + chance.randrange(10_000)
        return rows, (self.rank * 10_000 + number) * 100_000 + rows

    def write_until_killed(self, run):
        """As after a crash of its own, it begins with a batch that it has sent."""
        for number in range(max(self.acknowledged - 1, 0), 10_000):
            rows, ids = self.batch(number)
            if self.run == "with-ids":  # padded, as by a distributed sampler
                rows, ids = np.append(rows, rows[0]), np.append(ids, ids[0])
            try:
                run.add(
                    LOGITS[rows],
                    LABELS[rows],
                    ids=ids if self.run == "with-ids" else None,
                    slices={"rank": np.full(len(rows), self.rank)},
                    batch_id=self.batch_id(number),
                )
            except lossd.Unavailable:
                return
            self.acknowledged = number + 1


def check(run, workers, scratch):
    """Returns how many batches were stored although their answer never came."""
    stored, report = set(run.batch_ids()), run.report(by="rank")
    run.export(scratch / "rows.parquet")
    exported, unanswered, batches = pd.read_parquet(scratch / "rows.parquet"), 0, 0
    for worker in workers:
        in_flight = worker.batch_id(worker.acknowledged) in stored
        numbers = range(worker.acknowledged + in_flight)
        assert set(map(worker.batch_id, numbers)) <= stored, "an acknowledged batch is lost"
        unanswered, batches = unanswered + in_flight, batches + len(numbers)
        if not numbers:
            continue
        rows, ids = map(np.concatenate, zip(*map(worker.batch, numbers), strict=True))
        part, kept = (
            report.slices[worker.rank],
            exported[exported["slices.rank"] == str(worker.rank)],
        )
        assert part.count == len(kept) == len(rows), "a batch counts twice, or in part"
        np.testing.assert_allclose(part.loss, LOSSES[rows].mean(), rtol=1e-9)
        np.testing.assert_allclose(kept["loss"], LOSSES[rows], rtol=1e-9, atol=1e-9)
        assert "id" not in kept or np.array_equal(kept["id"], ids)
    info = run.info()
    assert info.batches == len(stored) == batches
    assert (
        info.count == report.count == len(exported) == sum(r.count for r in report.slices.values())
    )
    assert report.repeats == (batches if info.has_ids else 0)
    return unanswered


def kill_and_check(directory, rounds, seed):
    chance, workers = random.Random(seed), [Worker(rank, seed) for rank in range(4)]
    figures = Counter()
    with ThreadPoolExecutor(4) as pool, Server(directory) as server:
        for _ in range(rounds):
            clients = [lossd.Client(url, retries=0) for url in (server.url, server.grpc_url) * 2]
            runs = [c.runs.create(w.run) for c, w in zip(clients, workers, strict=True)]
            before = [worker.acknowledged for worker in workers]
            writing = list(map(partial(pool.submit, Worker.write_until_killed), workers, runs))
            # However slow the machine, the kill finds all four at work.
            while any(w.acknowledged == count for w, count in zip(workers, before, strict=True)):
                assert not (ended := wait(writing, 0.01).done), ended.pop().result()
            time.sleep(chance.uniform(0, 0.5))
            server.kill()
            for each in writing:
                each.result()
            for client in clients:
                client.close()
            server.start()
            with lossd.Client(server.url) as client:
                for pair in (workers[:2], workers[2:]):
                    run = client.runs.get(pair[0].run)
                    figures["stored but unanswered"] += check(run, pair, directory)
                figures["rows"] = sum(run.count for run in client.runs.list())
    with closing(sqlite3.connect(server.data_dir / "lossd.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return {"kills": rounds, "acknowledged": sum(w.acknowledged for w in workers), **figures}


if __name__ == "__main__":
    rounds, seed = [*map(int, sys.argv[1:]), *(50, 0)[len(sys.argv[1:]) :]]
    with tempfile.TemporaryDirectory() as directory:
        print(kill_and_check(Path(directory), rounds, seed))
