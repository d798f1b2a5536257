"""A server on PostgreSQL beside one on SQLite, both through HTTP and both syncing each commit."""

import itertools
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np

import lossd
from benchmarks import workloads
from benchmarks.harness import CannotRun, Comparison, Within, Work, compare
from tests.postgres import Postgres
from tests.servers import Server


def comparisons() -> Iterator[Comparison]:
    if Postgres.programs() is None:
        raise CannotRun("PostgreSQL's initdb is not on the PATH.")
    with (
        tempfile.TemporaryDirectory() as directory,
        Postgres() as postgres,
        Server(Path(directory, "postgres"), database_url=postgres.url()) as replica,
        Server(Path(directory, "sqlite")) as alone,
        lossd.Client(replica.url) as ours,
        lossd.Client(alone.url) as theirs,
    ):
        cases: dict[str, Callable[[lossd.Client], Work]] = {
            "`score`, 32 × 10, naming a similarity": _score,
            "`run.add`, 32 × 10, with ids": partial(_add, 32, 10),
            "`run.add`, 50,000 × 1,000, with ids": partial(_add, 50_000, 1_000),
            "`run.add`, 1,000,000 × 10, with ids": partial(_add, 1_000_000, 10),
            "`run.worst` of one class, over 1,000,000 rows": _worst,
        }
        for work, prepare in cases.items():
            yield compare(work, prepare(ours), "SQLite", prepare(theirs), Within(1.5), rounds=7)


def _score(client: lossd.Client) -> Work:
    client.similarities.ordinal("age", 10, 0.5)
    return partial(client.score, *workloads.predictions(32, 10), similarity="age")


def _add(rows: int, classes: int, client: lossd.Client) -> Work:
    run, starts = client.runs.create(f"add-{rows}"), itertools.count(0, rows)
    arrays = workloads.predictions(rows, classes)
    return lambda: run.add(*arrays, ids=next(starts) + np.arange(rows))


def _worst(client: lossd.Client) -> Work:
    run = client.runs.create("worst")
    run.add(*workloads.predictions(1_000_000, 10))
    return partial(run.worst, label=3)
