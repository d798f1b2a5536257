"""Runs: what storing adds to scoring, and what stays flat as a run grows."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import lossd
import lossd_service
from benchmarks import workloads
from benchmarks.harness import AtMost, Comparison, Faster, Within, compare, medians
from benchmarks.memory import peak_growth
from tests.servers import Server

_CLASSES = 100


def comparisons() -> Iterator[Comparison]:
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(directory) as server,
        lossd.Client(server.url) as client,
    ):
        yield _adding(client, 50_000, 1_000, Within(1.3))
        yield _adding(client, 500_000, 100, Within(1.3))
    with tempfile.TemporaryDirectory() as directory, lossd_service.embedded(directory) as client:
        yield from _reading(client, Path(directory))


def _adding(client: lossd.Client, rows: int, classes: int, target: Within) -> Comparison:
    arrays, run = workloads.predictions(rows, classes), client.runs.create(f"wide-{classes}")
    add, evaluate = partial(run.add, *arrays), partial(client.evaluate, *arrays)
    work = f"`run.add`, {rows:,} × {classes:,} (200 MB), HTTP"
    return compare(work, add, "`client.evaluate`", evaluate, target, rounds=7)


def _reading(client: lossd.Client, directory: Path) -> Iterator[Comparison]:
    logits, labels = workloads.predictions(100_000, _CLASSES)
    logits[np.arange(len(labels)), labels] += 9
    random = np.random.default_rng(0)
    small, large = client.runs.create("small"), client.runs.create("large")
    for run, batches in (small, 1), (large, 100):
        for _ in range(batches):
            ids, folds = random.integers(2**63, size=100_000), random.integers(10, size=100_000)
            run.add(logits, labels, ids=ids, slices={"fold": folds})
    size = sum(file.stat().st_size for file in directory.iterdir()) / 10_100_000
    yield Comparison(
        "The store, a row with an id and a slice", size, target=AtMost(64 + 9), unit="bytes"
    )
    yield compare(
        "`run.report()`, 10 million rows", large.report, "100,000 rows", small.report, Within(2)
    )

    path, by_fold = directory / "rows.parquet", partial(large.report, by="fold")
    growth = peak_growth(os.getpid(), partial(large.export, path))
    yield Comparison(
        "`run.export`, 10 million rows: memory", growth, target=AtMost(1e9), unit="bytes"
    )
    growth = peak_growth(os.getpid(), by_fold)
    yield Comparison(
        "A slice report, 10 million rows: memory", growth, target=AtMost(1e9), unit="bytes"
    )
    columns = ["label", "prediction", "rank", "cross_entropy", "brier", "slices.fold"]
    theirs = partial(_in_pandas, pd.read_parquet(path, columns=columns))
    found = [report.metrics["accuracy"] for report in by_fold().slices.values()]
    np.testing.assert_allclose(found, theirs()["correct"])
    peer = "pandas on the exported rows, already loaded: four means and the confusions"
    yield compare(
        "`run.report(by=...)`, 10 million rows", by_fold, peer, theirs, Faster(3), rounds=3
    )
    [seconds] = medians(partial(large.worst, label=3, prediction=4), rounds=3)
    yield Comparison("`run.worst` of a confusion, 10 million rows", seconds, target=AtMost(1))

    for step in range(998):
        client.runs.create(f"run-{step}", tags={"model": "m"}, step=step).add(
            logits[:9], labels[:9]
        )
    [seconds] = medians(client.runs.list, rounds=3)
    yield Comparison("`runs.list()`, 1,000 runs with their metrics", seconds, target=AtMost(1))


def _in_pandas(rows: pd.DataFrame) -> pd.DataFrame:
    rows = rows.assign(correct=rows["label"] == rows["prediction"], top5=rows["rank"] < 5)
    rows.groupby(["slices.fold", "label", "prediction"]).size()
    return rows.groupby("slices.fold")[["cross_entropy", "brier", "correct", "top5"]].mean()
