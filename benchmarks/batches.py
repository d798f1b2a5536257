"""What a batch costs in a run that has ten thousand, beside one that has ten."""

from collections.abc import Iterator
from statistics import fmean

import numpy as np

import lossd
import lossd_service
from benchmarks import workloads
from benchmarks.harness import Comparison, Within, timed

_ROWS = 1000
_BATCHES = 10_000
_TIMED = 300


def comparisons() -> Iterator[Comparison]:
    with lossd_service.embedded(device="cpu") as client:
        yield from (_compare(client, ids) for ids in ("no ids", "random integer ids", "text ids"))


def _compare(client: lossd.Client, kind: str) -> Comparison:
    """Means and not medians, so that the occasional merge of pieces counts."""
    logits, labels = workloads.predictions(100 * _ROWS, 100)
    random = np.random.default_rng(0)

    def add(run: lossd.Run) -> float:
        start = random.integers(len(labels) - _ROWS + 1)
        at, numbers = slice(start, start + _ROWS), random.integers(2**63, size=_ROWS)
        ids = {"no ids": None, "random integer ids": numbers}.get(kind, numbers)
        ids = list(map(hex, numbers.tolist())) if kind == "text ids" else ids
        return timed(lambda: run.add(logits[at], labels[at], ids=ids))

    long = client.runs.create("long")
    for _ in range(_BATCHES):
        add(long)
    late, early = [], []
    for _ in range(_TIMED // 10):
        short = client.runs.create("short")
        early += [add(short) for _ in range(15)][5:]
        late += [add(long) for _ in range(10)]
        short.delete()
    long.delete()
    work = f"`run.add`, {_ROWS:,} × 100, after {_BATCHES:,} batches, {kind}"
    return Comparison(work, fmean(late), "batches 6 to 15", fmean(early), Within(2))
