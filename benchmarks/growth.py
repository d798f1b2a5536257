"""What ten times the rows cost, in time and in memory."""

import os
import tempfile
from collections.abc import Iterator
from functools import partial

import psutil

import lossd
import lossd_service
from benchmarks import workloads
from benchmarks.harness import AtMost, Comparison, Within, Work, compare
from benchmarks.memory import peak_growth
from tests.servers import Server

_ROWS, _CLASSES = 2_000_000, 101  # a tenth of this is already past the processor's caches
_NO_MORE = AtMost(32e6)  # a few blocks, by which two runs of one job can differ


def comparisons() -> Iterator[Comparison]:
    logits, labels = workloads.predictions(_ROWS, _CLASSES)
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(directory) as server,
        lossd.Client(server.url) as remote,
        lossd_service.embedded(device="cpu") as local,
    ):
        for way, client, pid in (
            ("embedded", local, os.getpid()),
            ("HTTP", remote, server.process.pid),
        ):
            for method in client.score, client.evaluate:
                tenth = partial(method, logits[: _ROWS // 10], labels[: _ROWS // 10])
                whole = partial(method, logits, labels)
                work = f"`client.{method.__name__}`, {_ROWS:,} × {_CLASSES}, {way}"
                before = max(_peak(pid, tenth) for _ in range(3))
                more = max(_peak(pid, whole) - before, 0)
                yield compare(work, whole, "a tenth of the rows", tenth, Within(11), rounds=7)
                beyond = f"{work}: peak memory beyond that of a tenth"
                yield Comparison(beyond, more, target=_NO_MORE, unit="bytes")


def _peak(pid: int, work: Work) -> int:
    return psutil.Process(pid).memory_info().rss + peak_growth(pid, work)
