"""Comparing two runs of 10 million rows, beside pandas on their exported rows."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

import lossd_service
from benchmarks.harness import AtMost, Comparison, Faster, compare, timed
from benchmarks.memory import peak_growth
from benchmarks.workloads import overlapping_predictions
from lossd import Client

ROWS, CLASSES, BATCH = 10_000_000, 100, 250_000
_COLUMNS = ["id", "label", "prediction", "rank", "confidence", "brier", "cross_entropy"]


def fill(client: Client, name: str, skip: int, order: np.ndarray) -> None:
    """`order` gives each row its id. Labels and folds follow the id, and scores do not."""
    logits, _ = overlapping_predictions(ROWS + skip, CLASSES)
    run = client.runs.create(name)
    for start in range(0, ROWS, BATCH):
        ids, scores = order[start : start + BATCH], logits[skip + start :][:BATCH].copy()
        truth = np.random.default_rng(0).permutation(CLASSES)[ids * 7919 % CLASSES]
        scores[np.arange(BATCH), truth] += 9
        run.add(scores, truth, ids=ids, slices={"fold": ids // 3 % 10})


def with_pandas(baseline: Path, candidate: Path) -> object:
    """The tests of the means, classes and slices, the flips, and the sums behind F1 and ECE."""
    ours = pd.read_parquet(baseline, columns=_COLUMNS)
    theirs = pd.read_parquet(candidate, columns=[*_COLUMNS, "slices.fold"])
    both = ours.merge(theirs, on="id", suffixes=("_a", "_b"))
    both = both[both.label_a == both.label_b]
    right = [both[f"label_{run}"] == both[f"prediction_{run}"] for run in "ab"]
    changes = pd.DataFrame(
        {
            "accuracy": right[1].astype(float) - right[0],
            "top5": (both.rank_b < 5).astype(float) - (both.rank_a < 5),
            "cross_entropy": both.cross_entropy_b - both.cross_entropy_a,
            "brier": both.brier_b - both.brier_a,
        }
    )
    broke, fixed = changes.accuracy < 0, changes.accuracy > 0
    judged = changes[["accuracy", "cross_entropy"]]
    return (
        changes.agg(["mean", "sem"]),
        stats.binomtest(int(fixed.sum()), int(fixed.sum() + broke.sum())),
        [judged.groupby(by).agg(["mean", "sem"]) for by in (both.label_a, both["slices.fold"])],
        [both.groupby([f"label_{run}", f"prediction_{run}"]).size() for run in "ab"],
        [
            (correct - confidence).groupby((confidence * 15).astype(int)).sum()
            for correct, confidence in zip(
                right, (both.confidence_a, both.confidence_b), strict=True
            )
        ],
        both.loc[changes.cross_entropy[broke].nlargest(100).index],
        both.loc[changes.cross_entropy[fixed].nsmallest(100).index],
    )


def comparisons() -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as folder, lossd_service.embedded(folder) as client:
        in_order, mixed = np.arange(ROWS), np.random.default_rng(0).permutation(ROWS)
        for skip, (name, order) in enumerate({"a": in_order, "b": in_order, "c": mixed}.items()):
            fill(client, name, skip, order)
            client.runs.get(name).export(Path(folder, f"{name}.parquet"))
        del in_order, mixed
        whole = partial(client.runs.compare, "a", "c")
        work = f"compare, {ROWS:,} × {CLASSES}"
        growth = peak_growth(os.getpid(), whole)
        yield Comparison(f"{work}, shuffled: memory", growth, target=AtMost(1e9), unit="bytes")
        yield Comparison(f"{work}, shuffled, with the bootstrap", timed(whole))
        for order, name in (("same order", "b"), ("shuffled", "c")):
            ours = partial(client.runs.compare, "a", name, bootstrap=False)
            theirs = partial(
                with_pandas, Path(folder, "a.parquet"), Path(folder, f"{name}.parquet")
            )
            yield compare(
                f"{work}, {order}", ours, "pandas", theirs, Faster(3), rounds=2, warm_up=False
            )
